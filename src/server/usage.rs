//! How much of each limit is used, and the warnings of those that are near.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allot_ledger::way_to_raise;
use allot_proto::v1;
use bytesize::ByteSize;

use crate::coordinator::Coordinator;

/// The alert rules have the same.
const NEAR_PERCENT: u64 = 80;
/// A status must not wait long for a large snapshot, or the plan of a large scan.
const LEDGER_PATIENCE: Duration = Duration::from_millis(500);

impl Coordinator {
    /// The limits that each node applies for itself.
    pub fn own_limits(&self) -> [v1::Limit; 2] {
        let (budget, limits) = (&self.budget, self.applied.limits());
        let most = budget.most_connections(&limits);
        let connections = v1::Limit {
            name: "connections".into(),
            value: limits.connections,
            used: Some(budget.connections.load(Relaxed)),
            lowered: (most < limits.connections)
                .then(|| v1::LoweredLimit { value: most, cause: self.too_few_files() }),
        };
        let buffers = v1::Limit {
            name: "buffer_bytes".into(),
            value: limits.buffer_bytes,
            used: Some(budget.bytes.load(Relaxed)),
            lowered: None,
        };
        [connections, buffers]
    }

    /// Of the limits on what the whole cluster holds, by this node's copy of the ledger.
    pub async fn ledger_warnings(&self) -> Vec<String> {
        let ledger = tokio::time::timeout(LEDGER_PATIENCE, self.applied.ledger.read()).await;
        let limits = ledger.map(|ledger| ledger.limit_list().limits).unwrap_or_default();
        let findings = limits.iter().filter_map(warning);
        findings.map(|finding| format!("finds that the cluster {finding}")).collect()
    }

    fn too_few_files(&self) -> String {
        format!(
            "node {} may open only {} files, and gives half to clients. Raise that with \
             `ulimit -n` or LimitNOFILE, and restart it",
            self.identity.member.id, self.budget.files
        )
    }
}

pub(crate) fn in_force(limit: &v1::Limit) -> u64 {
    limit.lowered.as_ref().map_or(limit.value, |lowered| lowered.value)
}

/// What to do about a limit that is too low.
pub(crate) fn way_out(limit: &v1::Limit) -> String {
    let look = match (&limit.lowered, &*limit.name) {
        (Some(lowered), _) => return format!("The cause is that {}", lowered.cause),
        (_, "leases") => "`allot lease list` shows who has them. ",
        (_, "scans" | "scan_memory_bytes" | "admission_memory_bytes" | "total_memory_bytes") => {
            "`allot scan list` shows what each scan takes, and `allot scan close` frees it. "
        }
        (_, "storages" | "waiters" | "hold_memory_bytes") => "`allot storage list` shows them. ",
        _ => "",
    };
    format!("{look}{}", way_to_raise(&limit.name, limit.value))
}

/// None unless the limit is near. It completes a sentence that begins with whoever has the limit.
pub(crate) fn warning(limit: &v1::Limit) -> Option<String> {
    let (name, most) = (&limit.name, in_force(limit));
    let used = limit.used.filter(|&used| used > 0 && 100 * used > NEAR_PERCENT * most)?;
    let stands = if used >= most { "has reached" } else { "is near" };
    let [used, most] = [used, most].map(|number| match name.ends_with("_bytes") {
        true => ByteSize(number).to_string(),
        false => number.to_string(),
    });
    Some(format!("{stands} the limit `{name}`, with {used} of {most}. {}", way_out(limit)))
}
