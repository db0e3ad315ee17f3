//! A read sees every write that was acknowledged, and all that any read had seen, before it began.

use super::Violation;
use crate::history::{Call, History, Op, Reply};

pub fn check(history: &History) -> Vec<Violation> {
    let mut violations = counter(history);
    for scan in history.scans().values() {
        for &read in &scan.all {
            let Some(&Reply::Count(count)) = read.reply() else { continue };
            let commits = scan.commits.iter().map(|&(op, _)| op);
            let before: Vec<_> =
                commits.filter(|op| op.succeeded() && op.end < read.start).collect();
            if before.len() > count as usize {
                let claim = format!("a read saw {count} of {} acknowledged commits", before.len());
                violations.push(Violation::of_ops(claim, [before[before.len() - 1], read]));
            }
        }
    }
    violations
}

/// The counter only ever rises.
fn counter(history: &History) -> Vec<Violation> {
    let value = |op| match op {
        &Op { call: Call::SetCounter { value }, .. } if op.succeeded() => Some((op, value)),
        Op { call: Call::ReadCounter, .. } => match op.reply()? {
            &Reply::Count(value) => Some((op, value)),
            _ => None,
        },
        _ => None,
    };
    let mut by_end: Vec<_> = history.ops.iter().filter_map(value).collect();
    let reads: Vec<_> =
        by_end.iter().copied().filter(|(op, _)| op.call == Call::ReadCounter).collect();
    by_end.sort_by_key(|(op, _)| op.end);
    let (mut ended, mut highest, mut violations) =
        (by_end.into_iter().peekable(), None, Vec::new());
    for (read, seen) in reads {
        let newly_ended = std::iter::from_fn(|| ended.next_if(|(op, _)| op.end < read.start));
        highest = newly_ended.chain(highest).max_by_key(|&(_, value)| value);
        if let Some((earlier, value)) = highest.filter(|&(_, value)| value > seen) {
            let claim = format!("a read saw {seen} after the counter had reached {value}");
            violations.push(Violation::of_ops(claim, [earlier, read]));
        }
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let set = |time, value| done(time, Call::SetCounter { value });
    let read = |time, value| ok(time, Call::ReadCounter, Reply::Count(value));
    accepts(
        check,
        of([set(0..3, 1), read(2..4, 0), unknown(set(4..5, 2)), read(6..7, 1), read(8..9, 2)]),
    );
    rejects(check, of([set(0..1, 1), read(2..3, 0)]), "saw 0 after the counter had reached 1");
    rejects(check, of([unknown(set(0..1, 1)), read(2..3, 1), read(4..5, 0)]), "saw 0 after");

    let count = |time| ok(time, Call::CountCommits { scan: "q".into() }, Reply::Count(0));
    accepts(check, of([commit(0..2, &result("1", 0..1, 1)), count(1..3)]));
    rejects(check, of([commit(0..2, &result("1", 0..1, 1)), count(3..4)]), "saw 0 of 1");
}
