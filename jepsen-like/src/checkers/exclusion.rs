//! A ref and a move never hold one storage at once. Each hold is taken at its shortest: from when its
//! client heard of the grant, for as long as it was promised to last.

use std::collections::HashMap;

use super::Violation;
use crate::history::{Call, History, HoldKind, Micros, NEVER, Op, Reply};

struct Span<'a> {
    kind: HoldKind,
    storages: &'a [String],
    from: Micros,
    until: Micros,
    proof: Vec<&'a Op>,
}

pub fn check(history: &History) -> Vec<Violation> {
    let mut spans: Vec<_> = of_clients(history).into_iter().chain(of_scans(history)).collect();
    spans.retain(|span| span.from < span.until);
    spans.sort_by_key(|span| span.from);
    let mut violations = Vec::new();
    for (position, held) in spans.iter().enumerate() {
        let mut meanwhile = spans[position + 1..].iter().take_while(|span| span.from < held.until);
        let shares = |span: &Span| span.storages.iter().any(|name| held.storages.contains(name));
        if let Some(intruder) = meanwhile.find(|span| span.kind != held.kind && shares(span)) {
            let claim = format!("a {:?} was granted while a {:?} held", intruder.kind, held.kind);
            let proof = held.proof.iter().chain(&intruder.proof).copied();
            violations.push(Violation::of_ops(claim.to_lowercase(), proof));
        }
    }
    violations
}

fn of_clients<'a>(history: &'a History) -> Vec<Span<'a>> {
    let mut by_number = HashMap::<_, Vec<_>>::new();
    for op in &history.ops {
        if let Call::BeginMove { number } | Call::Release { number, .. } = op.call {
            by_number.entry(number).or_default().push(op);
        }
    }
    let span = |grant: &'a Op| {
        let Op { call: Call::Hold { kind, storages }, .. } = grant else { return None };
        let &Reply::Held { number, trusted_until, .. } = grant.reply()? else { return None };
        let later = by_number.get(&number).map_or(&[][..], Vec::as_slice);
        let is_begin = |op: &&Op| matches!(op.call, Call::BeginMove { .. });
        let begin = later.iter().copied().find(is_begin);
        let release = later.iter().copied().find(|op| !is_begin(op) && op.refusal().is_none());
        let until = match (begin, release.or(later.last().copied())) {
            // A begun move outlives its lease, until its mover or an adopter finishes it.
            (Some(begin), _) if begin.succeeded() => release.map_or(NEVER, |release| release.start),
            (Some(begin), _) => begin.start.min(trusted_until),
            (None, Some(release)) if release.succeeded() => release.start,
            (None, Some(&Op { start, call: Call::Release { trusted_until, .. }, .. })) => {
                start.min(trusted_until)
            }
            (None, _) => trusted_until,
        };
        let proof = [grant].into_iter().chain(later.iter().copied()).collect();
        Some(Span { kind: *kind, storages, from: grant.end, until, proof })
    };
    history.ops.iter().filter_map(span).collect()
}

/// A scan holds its ref from before any replica lists its parts until its last commit.
fn of_scans(history: &History) -> Vec<Span<'_>> {
    let mut spans = Vec::new();
    for scan in history.scans().values() {
        let join = scan.all.iter().find(|op| matches!(op.call, Call::Join { .. }));
        let commit = scan.commits.iter().rfind(|(op, _)| op.succeeded());
        if let (Call::StartScan { storages, .. }, Some(&join), Some(&(commit, _))) =
            (&scan.all[0].call, join, commit)
        {
            let proof = vec![scan.all[0], join, commit];
            spans.push(Span {
                kind: HoldKind::Ref,
                storages,
                from: join.start,
                until: commit.start,
                proof,
            });
        }
    }
    spans
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    use HoldKind::{Move, Ref};
    let release =
        |at, number, trusted_until| done(at..at + 1, Call::Release { number, trusted_until });
    let beside = |held: &[Op], kind, storage, at| {
        of([held, &[hold(0..at, kind, storage, 2, 2), release(at + 1, 2, 0)]].concat())
    };

    let released = [hold(0..1, Ref, "s", 1, 1), release(10, 1, 0)];
    accepts(check, beside(&released, Move, "s", 10));
    accepts(check, beside(&released, Move, "other", 5));
    accepts(check, beside(&released, Ref, "s", 5));
    rejects(check, beside(&released, Move, "s", 5), "a move was granted while a ref held");

    let expired = [hold(0..1, Ref, "s", 1, 1), refused(release(10, 1, 6), "LeaseExpired")];
    accepts(check, beside(&expired, Move, "s", 7));
    rejects(check, beside(&expired, Move, "s", 4), "while a ref held");

    let begun = done(1..2, Call::BeginMove { number: 1 });
    let lost = refused(release(3, 1, 0), "LeaseExpired");
    let adopted = [hold(0..1, Move, "s", 1, 1), begun, lost, unknown(release(20, 1, 0))];
    accepts(check, beside(&adopted, Ref, "s", 21));
    rejects(check, beside(&adopted, Ref, "s", 10), "a ref was granted while a move held");

    let scan = [start(0..1, Some(1)), join(2..3, &["1"]), commit(9..10, &result("1", 0..1, 1))];
    accepts(check, beside(&scan, Move, "s", 9));
    rejects(check, beside(&scan, Move, "s", 5), "while a ref held");
}
