//! A request that acted twice would be refused the second time, because of its own first effect.
//! Clients here never repeat a call, so they must never get such a refusal.

use super::Violation;
use crate::history::{Call, History, Op};

pub fn check(history: &History) -> Vec<Violation> {
    let met_itself = |op: &&Op| {
        matches!(
            (&op.call, op.refusal()),
            (Call::StartScan { .. } | Call::Join { .. }, Some("AlreadyExists"))
                | (Call::BeginMove { .. }, Some("WrongState"))
                | (Call::BeginMove { .. } | Call::Release { .. }, Some("NotFound"))
                | (_, Some("Protocol"))
        )
    };
    let claim = "a call was refused as if it had been made before, or its hold lost";
    let mut violations: Vec<_> =
        history.ops.iter().filter(met_itself).map(|op| Violation::of_ops(claim, [op])).collect();
    for scan in history.scans().values() {
        for &(refused, sent) in scan.commits.iter().filter(|(op, _)| op.refusal().is_some()) {
            let counted = scan.answers.iter().find(|(_, commits)| commits.contains(sent));
            let claim = "a commit was refused, and counts all the same";
            violations
                .extend(counted.map(|&(answer, _)| Violation::of_ops(claim, [refused, answer])));
        }
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let release = done(0..1, Call::Release { number: 1, trusted_until: 0 });
    accepts(check, of([refused(release.clone(), "LeaseExpired")]));
    rejects(check, of([refused(release, "NotFound")]), "made before");
    rejects(check, of([refused(start(0..1, None), "AlreadyExists")]), "made before");

    let sent = result("1", 0..1, 1);
    accepts(check, of([unknown(commit(0..1, &sent)), answer(2..3, &[&sent])]));
    rejects(
        check,
        of([refused(commit(0..1, &sent), "StaleToken"), answer(2..3, &[&sent])]),
        "counts",
    );
}
