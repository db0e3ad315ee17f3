//! The majority serves during a partition, a delay or slow syncs that come alone. The harness keeps
//! such a fault up until it has seen that, or has run out of patience, so a slow machine is no
//! violation.

use super::Violation;
use crate::history::{Call, Fault, History, Micros, NEVER, Op, SECOND};

/// For about this long a leader that is cut off does not know it. Service must show after that.
pub const SETTLING_TIME: Micros = 3 * SECOND / 2;

pub fn judged(history: &History) -> impl Iterator<Item = &Fault> {
    let whole_and_alone = history.faults.iter().filter(|fault| fault.alone && fault.end != NEVER);
    whole_and_alone.filter(|fault| fault.kind.starts_with("partition") || only_slows(fault))
}

/// Such a fault cuts no reader off, so reads must be served too.
fn only_slows(fault: &Fault) -> bool {
    fault.kind.starts_with("delay") || fault.kind == "disk-slow"
}

pub fn check(history: &History) -> Vec<Violation> {
    let writes: Vec<_> = history.probes().collect();
    let reads: Vec<_> = history.ops.iter().filter(|op| op.call == Call::ReadCounter).collect();
    let mut violations = Vec::new();
    for fault in judged(history) {
        violations.extend(unserved(fault, "write", &writes));
        violations.extend(unserved(fault, "read", &reads).filter(|_| only_slows(fault)));
    }
    violations
}

fn unserved(fault: &Fault, what: &str, ops: &[&Op]) -> Option<Violation> {
    let is_served =
        |op: &&Op| op.succeeded() && op.start > fault.start + SETTLING_TIME && op.end <= fault.end;
    let claim = format!("no {what} was served during {}: {}", fault.kind, fault.target);
    let last = ops.iter().copied().take_while(|op| op.start < fault.end).last();
    (!ops.iter().any(is_served)).then(|| Violation::of_ops(claim, last))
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
    rejects(check, with("partition-bridge", 2, 10), "no write was served");
    rejects(check, with("partition-bridge", 0, 1), "no write was served");

    for kind in ["delay-peers", "delay-election", "disk-slow"] {
        let with_a_read = |mut history: History| {
            history.ops.push(ok(2 * SECOND..3 * SECOND, Call::ReadCounter, Reply::Count(1)));
            history
        };
        accepts(check, with_a_read(with(kind, 2, 3)));
        rejects(check, with_a_read(with(kind, 2, 10)), "no write was served");
        rejects(check, with(kind, 2, 3), "no read was served");
    }
}
