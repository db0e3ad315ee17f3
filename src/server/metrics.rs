//! What `/metrics` shows. No label holds users' text, so their number is fixed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use allot_ledger::Reply;
use allot_proto::v1::{ScanState, outcome};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::coordinator::Coordinator;
use crate::usage;

type Labelled<M> = Family<[(&'static str, String); 1], M>;

/// What is counted as it happens. The rest is read off the node at each scrape.
pub(crate) struct Metrics {
    pub leader_changes: Counter,
    pub expired_leases: Counter,
    pub shed_requests: Counter,
    pub refused_calls: Counter,
    pub failed_handshakes: Counter,
    pub sync_seconds: Histogram,
    write_seconds: Histogram,
    requests: Counter,
    refusals: Labelled<Counter>,
    dropped_log_lines: Arc<AtomicU64>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new(Arc::default())
    }
}

impl Metrics {
    pub fn new(dropped_log_lines: Arc<AtomicU64>) -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        Self {
            leader_changes: Counter::default(),
            expired_leases: Counter::default(),
            shed_requests: Counter::default(),
            refused_calls: Counter::default(),
            failed_handshakes: Counter::default(),
            sync_seconds: seconds(),
            write_seconds: seconds(),
            requests: Counter::default(),
            refusals: Family::default(),
            dropped_log_lines,
        }
    }

    pub fn count(&self, reply: &Reply, took: Duration) {
        let refused = |error: &allot_proto::v1::Error| {
            let code = error.code().as_str_name().trim_start_matches("ERROR_CODE_").to_lowercase();
            self.refusals.get_or_create(&[("code", code)]).inc();
        };
        self.requests.inc();
        match reply {
            Reply::Error(error) => {
                self.shed_requests.inc_by(error.is_overload.into());
                refused(error);
            }
            Reply::Write(write) => {
                self.write_seconds.observe(took.as_secs_f64());
                for outcome in &write.outcomes {
                    if let Some(outcome::Kind::Error(error)) = &outcome.kind {
                        refused(error);
                    }
                }
            }
            _ => {}
        }
    }

    fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("leader_changes", "Leaders that this node has come to know", &self.leader_changes),
            ("expired_leases", "Leases that ran out", &self.expired_leases),
            ("requests", "Requests that this node's clients got an answer to", &self.requests),
            ("shed_requests", "Requests and replies dropped at buffer_bytes", &self.shed_requests),
            ("refused_calls", "Calls refused before they were read", &self.refused_calls),
            ("failed_handshakes", "Connections with no valid certificate", &self.failed_handshakes),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register(
            "dropped_log_lines",
            "Lines of the log that standard error did not take",
            ConstCounter::new(self.dropped_log_lines.load(Relaxed)),
        );
        registry.register("refusals", "Refused requests and operations", self.refusals.clone());
        registry.register("write_seconds", "Time to answer a write", self.write_seconds.clone());
        registry.register(
            "sync_seconds",
            "Time to write and sync the log",
            self.sync_seconds.clone(),
        );
    }
}

pub(crate) async fn render(node: &Coordinator) -> String {
    let mut registry = Registry::with_prefix("allot");
    node.metrics.register(&mut registry);
    let (is_ready, status) = (node.check_ready().await.is_ok(), node.status());
    registry.register("build", "The binary", Info::new([("version", status.version)]));

    let ledger = node.applied.ledger.read().await;
    let (limits, used, scans): (Labelled<Gauge>, Labelled<Gauge>, Labelled<Gauge>) =
        Default::default();
    // The node's own come last, and so take the place of the ledger's.
    for limit in ledger.limit_list().limits.into_iter().chain(node.own_limits()) {
        let label = [("name", limit.name.clone())];
        limits.get_or_create(&label).set(usage::in_force(&limit) as i64);
        limit.used.into_iter().for_each(|in_use| _ = used.get_or_create(&label).set(in_use as i64));
    }
    use ScanState::*;
    for state in [Queued, Gathering, Running, Done, Failed, Cancelled] {
        let count = ledger.scan_states().filter(|&own| own == state).count();
        scans.get_or_create(&[("state", format!("{state:?}").to_lowercase())]).set(count as i64);
    }
    registry.register("limit", "Each limit that can be changed", limits);
    registry.register("limit_used", "How much of a limit is used", used);
    registry.register("scans", "Scans that are not closed", scans);
    let expires = node.tls.as_ref().and_then(|tls| tls.expires.duration_since(UNIX_EPOCH).ok());
    let expires = expires.map(|time| {
        ("certificate_expiry_timestamp_seconds", "When the node's certificate ends", time.as_secs())
    });
    let gauges = [
        ("ready", "Whether /readyz succeeds", is_ready.into()),
        ("leader", "Whether this node leads, with a quorum", status.has_quorum.into()),
        ("voters", "Members that vote", status.voters.len() as u64),
        ("learners", "Members that do not", (status.members.len() - status.voters.len()) as u64),
        ("repairing", "Whether this node lacks data that damage took", status.is_repairing.into()),
        ("rules", "The version of the rules in force", status.rules_in_force.into()),
        ("term", "The Raft term", status.term),
        ("last_log_index", "The last entry in the log", status.last_log_index),
        ("applied_index", "The last entry applied", status.applied_index),
        ("snapshot_index", "The last entry in the snapshot", status.snapshot_index),
        ("abandoned_moves", "Moves that have lost their mover", ledger.abandoned_moves()),
    ];
    drop(ledger);
    for (name, help, value) in gauges.into_iter().chain(expires) {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes all");
    text
}
