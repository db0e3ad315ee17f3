//! An acknowledged scan stays until it is closed, and an acknowledged commit is in every answer.
//! A lost grant shows as a repeated token, and a lost write as a stale read.

use super::Violation;
use crate::history::{Call, History, Op};

pub fn check(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for scan in history.scans().values() {
        for &(answer, commits) in &scan.answers {
            let lost =
                scan.commits.iter().filter(|(op, sent)| op.succeeded() && !commits.contains(sent));
            let claim = "an acknowledged commit is not in the answer";
            violations.extend(lost.map(|&(commit, _)| Violation::of_ops(claim, [commit, answer])));
            let (first, firsts) = scan.answers[0];
            if commits != firsts {
                violations.push(Violation::of_ops("a scan has two answers", [first, answer]));
            }
        }
        let closes = scan.all.iter().filter(|op| matches!(op.call, Call::CloseScan { .. }));
        let may_be_closed = |op: &Op| {
            closes.clone().any(|&close| close.start <= op.end && !std::ptr::eq(close, op))
        };
        let missing =
            scan.all.iter().find(|op| op.refusal() == Some("NotFound") && !may_be_closed(op));
        let claim = "a scan is gone that nobody closed";
        violations.extend(missing.map(|&missing| Violation::of_ops(claim, [scan.all[0], missing])));
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let (first, second) = (result("1", 0..1, 1), result("1", 0..1, 2));
    accepts(
        check,
        of([unknown(commit(0..1, &first)), commit(2..3, &second), answer(4..5, &[&second])]),
    );
    rejects(check, of([commit(0..1, &first), answer(4..5, &[&second])]), "not in the answer");
    rejects(check, of([answer(0..1, &[&first]), answer(2..3, &[&second])]), "two answers");

    let close = |at| unknown(done(at..at, Call::CloseScan { scan: "q".into() }));
    let closed_at =
        |at| of([start(0..1, None), refused(commit(2..5, &first), "NotFound"), close(at)]);
    accepts(check, closed_at(4));
    rejects(check, closed_at(6), "nobody closed");
    let in_vain = refused(done(2..3, Call::CloseScan { scan: "q".into() }), "NotFound");
    accepts(check, of([start(0..1, None), close(1), in_vain.clone()]));
    rejects(check, of([start(0..1, None), in_vain]), "nobody closed");
}
