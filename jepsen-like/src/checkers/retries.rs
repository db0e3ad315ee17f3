//! A request that acted twice would be refused the second time, because of its own first effect.
//! Clients here never repeat a call, so they must never get such a refusal.

use super::Violation;
use crate::history::{Call, History, Op};

pub fn check(history: &History) -> Vec<Violation> {
    let has_no_cause = |op: &&Op| op.refusal().is_some_and(|kind| !may_refuse(&op.call, kind));
    let claim = "a call was refused as if it had been made before, or for no cause";
    let mut violations: Vec<_> =
        history.ops.iter().filter(has_no_cause).map(|op| Violation::of_ops(claim, [op])).collect();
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

/// Other checkers ask whether the scan really was closed, or had a reason to fail.
fn may_refuse(call: &Call, kind: &str) -> bool {
    let of_call: &[_] = match call {
        Call::Pin { .. } | Call::Commit { .. } => &["NotFound", "ScanFailed", "StaleToken"],
        Call::Join { .. } | Call::NextTask { .. } | Call::Collect { .. } => {
            &["NotFound", "ScanFailed"]
        }
        Call::CountCommits { .. } | Call::CloseScan { .. } => &["NotFound"],
        // Another adopter was first.
        Call::AdoptMove { .. } => &["NotFound", "WrongState"],
        _ => &[],
    };
    ["Unavailable", "LeaseExpired"].iter().chain(of_call).any(|&allowed| allowed == kind)
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let release = done(0..1, Call::Release { number: 1, trusted_until: 0 });
    accepts(check, of([refused(release.clone(), "LeaseExpired")]));
    rejects(check, of([refused(release, "NotFound")]), "made before");
    rejects(check, of([refused(start(0..1, None), "AlreadyExists")]), "made before");
    rejects(check, of([refused(done(0..1, Call::ReadCounter), "WrongCluster")]), "for no cause");

    let sent = result("1", 0..1, 1);
    accepts(check, of([unknown(commit(0..1, &sent)), answer(2..3, &[&sent])]));
    rejects(
        check,
        of([refused(commit(0..1, &sent), "StaleToken"), answer(2..3, &[&sent])]),
        "counts",
    );
}
