//! A read sees every write that was acknowledged, and all that any read had seen, before it began.
//! It sees no write that was refused, or invoked after it ended.

use std::collections::HashMap;

use super::Violation;
use crate::history::{Call, History, Op, Reply};

pub fn check(history: &History) -> Vec<Violation> {
    let mut violations = counter(history);
    violations.extend(values_from_nowhere(history));
    for scan in history.scans().values() {
        for &read in &scan.all {
            let Some(&Reply::Count(count)) = read.reply() else { continue };
            let commits = scan.commits.iter().map(|&(op, _)| op);
            let possible =
                commits.clone().filter(|op| op.refusal().is_none() && op.start <= read.end).count();
            if possible < count as usize {
                let claim = format!("a read saw {count} commits, and only {possible} were sent");
                violations.push(Violation::of_ops(claim, [read]));
            }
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

fn values_from_nowhere(history: &History) -> impl Iterator<Item = Violation> {
    let writes =
        history.probes().filter(|op| op.refusal().is_none()).filter_map(|op| match op.call {
            Call::SetCounter { value } => Some((value, op.start)),
            _ => None,
        });
    let written: HashMap<_, _> = writes.chain([(0, 0)]).collect();
    history.ops.iter().filter(|op| op.call == Call::ReadCounter).filter_map(move |read| {
        let &Reply::Count(seen) = read.reply()? else { return None };
        let claim = || format!("a read saw {seen}, which nobody had written");
        written
            .get(&seen)
            .is_none_or(|&at| at > read.end)
            .then(|| Violation::of_ops(claim(), [read]))
    })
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
    rejects(check, of([read(0..1, 1), set(2..3, 1)]), "nobody had written");
    rejects(check, of([refused(set(0..1, 1), "Unavailable"), read(2..3, 1)]), "nobody had written");

    let counted = |time, count| {
        let read = ok(time, Call::CountCommits { scan: "q".into() }, Reply::Count(count));
        of([commit(2..4, &result("1", 0..1, 1)), read])
    };
    accepts(check, counted(3..5, 0));
    accepts(check, counted(0..3, 1));
    rejects(check, counted(5..6, 0), "saw 0 of 1");
    rejects(check, counted(0..1, 1), "only 0 were sent");
}
