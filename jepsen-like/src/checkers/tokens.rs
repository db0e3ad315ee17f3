//! No token is given twice, and a grant that was asked for after another was heard of has a higher one.

use std::collections::HashMap;

use super::Violation;
use crate::history::{Call, History, Micros, Op, Reply};

struct Grant<'a> {
    token: u64,
    /// A task may have been claimed ahead of need, at any time since its replica joined.
    not_before: Micros,
    op: &'a Op,
}

pub fn check(history: &History) -> Vec<Violation> {
    let (mut joined, mut grants) = (HashMap::new(), Vec::new());
    for op in &history.ops {
        match (&op.call, op.reply()) {
            (Call::Join { scan, .. }, _) => _ = joined.insert((&op.process, scan), op.start),
            (Call::NextTask { scan }, Some(Reply::Task(task))) => {
                let not_before = joined.get(&(&op.process, scan)).copied().unwrap_or_default();
                grants.push(Grant { token: task.token, not_before, op });
            }
            (_, Some(&Reply::Held { token, .. })) => {
                grants.push(Grant { token, not_before: op.start, op })
            }
            _ => {}
        }
    }
    grants.sort_by_key(|grant| grant.token);
    let repeats = grants.windows(2).filter(|pair| pair[0].token == pair[1].token);
    let mut violations: Vec<_> = repeats
        .map(|pair| Violation::of_ops("a token was given twice", [pair[0].op, pair[1].op]))
        .collect();
    let Some(mut latest) = grants.first() else { return violations };
    for grant in &grants {
        if grant.op.end < latest.not_before {
            violations
                .push(Violation::of_ops("a later grant has a lower token", [grant.op, latest.op]));
        } else if grant.not_before > latest.not_before {
            latest = grant;
        }
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let grant = |time, token| hold(time, HoldKind::Ref, "s", token, token);
    accepts(check, of([grant(0..3, 2), grant(2..4, 1), grant(5..6, 3)]));
    rejects(check, of([grant(0..1, 3), grant(0..9, 2), grant(2..4, 1)]), "lower token");
    rejects(check, of([grant(0..3, 1), grant(2..4, 1)]), "given twice");

    let task =
        ok(8..9, Call::NextTask { scan: "q".into() }, Reply::Task(result("1", 0..1, 1).task));
    accepts(check, of([join(0..1, &["1"]), grant(2..3, 2), task.clone()]));
    rejects(check, of([grant(2..3, 2), join(4..5, &["1"]), task]), "lower token");
}
