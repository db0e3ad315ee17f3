//! While one kind waits for a storage, the other gets at most its quota in a row.
//!
//! Numbers are given in the order of requests, and tokens in that of grants, so together they show who
//! overtook whom. This judges the storage that is only ever asked for alone, where the bound is exact.

use super::Violation;
use crate::history::{Call, History, HoldKind, Op, Reply};

pub const STORAGE: &str = "contended";
pub const REF_QUOTA: u32 = 4;
pub const MOVE_QUOTA: u32 = 1;

pub fn check(history: &History) -> Vec<Violation> {
    let requests = history.ops.iter().filter_map(|op| match &op.call {
        Call::Hold { kind, storages } if storages == &[STORAGE] => Some((op, *kind)),
        _ => None,
    });
    let requests: Vec<_> = requests.collect();
    let grant = |op: &Op| match op.reply()? {
        &Reply::Held { number, token, .. } => Some((number, token)),
        _ => None,
    };
    let overtaken = |&(waiter, kind): &(&Op, HoldKind)| {
        let (number, token) = grant(waiter)?;
        let meanwhile =
            requests.iter().filter(|(op, _)| op.start <= waiter.end && op.end >= waiter.start);
        let (own_kind, others): (Vec<_>, Vec<_>) = meanwhile.partition(|(_, other)| *other == kind);
        let overtakes =
            |op: &&Op| grant(op).is_some_and(|other| other.0 > number && other.1 < token);
        let overtakers: Vec<_> = others.iter().map(|&&(op, _)| op).filter(overtakes).collect();
        // Each of its own kind that was ahead of it may have ended one run.
        let quota = if kind == HoldKind::Move { REF_QUOTA } else { MOVE_QUOTA };
        let (count, most) = (overtakers.len(), quota as usize * own_kind.len());
        let claim = format!("a waiter was overtaken {count} times, and the quota allows {most}");
        (count > most).then(|| {
            Violation::of_ops(
                claim,
                [waiter].into_iter().chain(overtakers.into_iter().take(most + 1)),
            )
        })
    };
    requests.iter().filter_map(overtaken).collect()
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let behind = |refs: u64, ahead: &[Op]| {
        let refs = (0..refs).map(|n| hold(2..8, HoldKind::Ref, STORAGE, 10 + n, 10 + n));
        of([ahead, &[hold(1..9, HoldKind::Move, STORAGE, 5, 99)], &Vec::from_iter(refs)].concat())
    };
    accepts(check, behind(4, &[hold(0..8, HoldKind::Ref, STORAGE, 4, 4)]));
    rejects(check, behind(5, &[]), "overtaken 5 times, and the quota allows 4");
    accepts(check, behind(8, &[unknown(hold(0..1, HoldKind::Move, STORAGE, 0, 0))]));
}
