//! The majority serves during a partition that comes alone. The harness keeps such a partition up
//! until it has seen that, or has run out of patience, so a slow machine is no violation.

use super::Violation;
use crate::history::{Fault, History, Micros, NEVER, Op, SECOND};

/// For about this long a leader that is cut off does not know it. Service must show after that.
pub const SETTLING_TIME: Micros = 3 * SECOND / 2;

/// Those that it judges.
pub fn partitions(history: &History) -> impl Iterator<Item = &Fault> {
    let whole_and_alone = history.faults.iter().filter(|fault| fault.alone && fault.end != NEVER);
    whole_and_alone.filter(|fault| fault.kind.starts_with("partition"))
}

pub fn check(history: &History) -> Vec<Violation> {
    let unserved = |fault: &Fault| {
        let is_served = |op: &Op| {
            op.succeeded() && op.start > fault.start + SETTLING_TIME && op.end <= fault.end
        };
        let claim = format!("nobody was served during {}: {}", fault.kind, fault.target);
        let last = history.probes().take_while(|op| op.start < fault.end).last();
        (!history.probes().any(is_served)).then(|| Violation::of_ops(claim, last))
    };
    partitions(history).filter_map(unserved).collect()
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let with = |kind, start, end| {
        let probe = done(start * SECOND..end * SECOND, Call::SetCounter { value: 1 });
        History { faults: vec![fault(0..9 * SECOND, kind)], ..of([probe]) }
    };
    accepts(check, with("partition-bridge", 2, 3));
    accepts(check, with("kill-all", 2, 10));
    accepts(check, History { faults: vec![fault(0..NEVER, "partition-bridge")], ..of([]) });
    rejects(check, with("partition-bridge", 2, 10), "nobody was served");
    rejects(check, with("partition-bridge", 0, 1), "nobody was served");
}
