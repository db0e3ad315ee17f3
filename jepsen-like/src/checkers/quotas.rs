//! While one kind waits for a storage, the other gets at most its quota in a row.
//!
//! Numbers are given in the order of requests, and tokens in that of grants, so together they show who
//! waited for whom. This judges the storage that is only ever asked for alone, where the bound is exact.

use super::Violation;
use crate::history::{Call, History, HoldKind, Op, Reply};

pub const STORAGE: &str = "contended";
pub const REF_QUOTA: u32 = 4;
pub const MOVE_QUOTA: u32 = 1;

struct Grant<'a> {
    op: &'a Op,
    kind: HoldKind,
    number: u64,
    token: u64,
}

pub fn check(history: &History) -> Vec<Violation> {
    let (mut grants, mut unheard) = (Vec::new(), Vec::new());
    for op in &history.ops {
        match (&op.call, op.reply()) {
            (Call::Hold { storages, .. }, _) if storages != &[STORAGE] => {}
            (&Call::Hold { kind, .. }, Some(&Reply::Held { number, token, .. })) => {
                grants.push(Grant { op, kind, number, token });
            }
            (&Call::Hold { kind, .. }, _) => unheard.push((op, kind)),
            _ => {}
        }
    }
    grants.sort_by_key(|grant| grant.token);
    let runs: Vec<_> = grants.chunk_by(|a, b| a.kind == b.kind).collect();
    let too_long = |pair: &[&[Grant]]| {
        let (run, waiter) = (pair[0], &pair[1][0]);
        let quota = if waiter.kind == HoldKind::Move { REF_QUOTA } else { MOVE_QUOTA } as usize;
        let excess = run.windows(quota + 1).find(|row| {
            // A grant that its client never heard of may have broken the row.
            let may_break = |&(op, kind): &(&Op, HoldKind)| {
                kind == waiter.kind && op.start <= row[quota].op.end && op.end >= row[0].op.start
            };
            waiter.number < row[quota].number && !unheard.iter().any(may_break)
        })?;
        let claim =
            format!("{} grants in a row passed a waiter, and the quota is {quota}", quota + 1);
        Some(Violation::of_ops(claim, excess.iter().chain([waiter]).map(|grant| grant.op)))
    };
    runs.windows(2).filter_map(too_long).collect()
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    use HoldKind::{Move, Ref};
    let row = |kind, length: u64| (1..=length).map(move |n| hold(2..8, kind, STORAGE, 10 * n, n));
    let waiter = |kind, number| hold(1..9, kind, STORAGE, number, 99);
    let before =
        |kind, length, others: &[Op]| of([&Vec::from_iter(row(kind, length)), others].concat());
    accepts(check, before(Ref, 4, &[waiter(Move, 5)]));
    rejects(check, before(Ref, 5, &[waiter(Move, 45)]), "5 grants in a row passed a waiter");
    accepts(check, before(Ref, 5, &[waiter(Move, 55)]));
    accepts(check, before(Ref, 5, &[waiter(Move, 5), unknown(waiter(Move, 0))]));
    accepts(check, before(Move, 1, &[waiter(Ref, 5)]));
    rejects(check, before(Move, 2, &[waiter(Ref, 5)]), "the quota is 1");
}
