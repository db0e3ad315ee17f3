//! A run in which little succeeded, or little broke, passes every checker and shows nothing.

use std::collections::{BTreeMap, HashMap};

use super::{service, steady};
use crate::history::{Call, Event, History, HoldKind, NEVER, Op, Record, RunEnd, Workload};

/// Fewer successes than this show too little, and this many faults that all miss are no chance.
const FEW: usize = 3;

pub fn doubts(history: &History) -> Vec<String> {
    let mut doubts = too_few_successes(history);
    doubts.extend(toothless_faults(history));
    if !history.notes.iter().any(|note| matches!(note.event, Event::Settled)) {
        doubts.push("the history ends before the cluster had settled".into());
    }
    if history.leaders().next().is_none() {
        doubts.push("no node's log names a leader".into());
    }
    doubts
}

/// Whether the run's workload and faults gave this checker anything to judge.
pub fn is_exercised(checker: &str, history: &History) -> bool {
    match checker {
        "once" | "complete" | "durable" => history.workload.has_scans(),
        "resumes" | "published" => history.workload == Workload::Jobs,
        "totals" => history.workload.has(Workload::Moving),
        "exclusion" => history.workload.has_moves(),
        "quotas" => history.workload.has(Workload::Holds),
        "service" => service::judged(history).next().is_some(),
        "steady" => steady::judged(history).next().is_some(),
        _ => true,
    }
}

/// Only what came after the first fault's start counts.
pub fn too_few_successes(history: &History) -> Vec<String> {
    let from = history.faults.first().map_or(NEVER, |fault| fault.start);
    let counts_as_success = |op: &Op| op.succeeded() && op.start >= from;
    let count = |fits: &dyn Fn(&Call) -> bool| {
        history.ops.iter().filter(|op| counts_as_success(op) && fits(&op.call)).count()
    };
    let scans = history.scans();
    let answered = |with_ref| {
        let answered =
            scans.values().filter(|scan| scan.answers.iter().any(|(op, _)| counts_as_success(op)));
        let is_of_kind = |call: &&Call| matches!(call, Call::StartScan { total, .. } if total.is_some() == with_ref);
        answered.map(|scan| &scan.all[0].call).filter(is_of_kind).count()
    };
    let mut reporters = HashMap::<_, usize>::new();
    for note in history.notes.iter().filter(|note| note.at >= from) {
        if let Event::State { index, .. } = note.event {
            *reporters.entry(index).or_default() += 1;
        }
    }
    let compared = reporters.values().filter(|&&nodes| nodes >= 3).count();
    let has = |part| history.workload.has(part);
    let holds = history.workload.has_moves();
    let runs = |how| {
        let is_so =
            |note: &&Record| matches!(note.event, Event::RunEnded { end, .. } if end == how);
        history.notes.iter().filter(is_so).count()
    };
    let counts = [
        ("acknowledged probes", true, count(&|call| matches!(call, Call::SetCounter { .. }))),
        ("reads", true, count(&|call| *call == Call::ReadCounter)),
        ("states compared on three nodes", true, compared),
        ("scans of diverging parts", has(Workload::Scans), answered(false)),
        ("scans of moving files", has(Workload::Moving), answered(true)),
        ("runs that succeeded", has(Workload::Jobs), runs(RunEnd::Succeeded)),
        ("runs that lost power", has(Workload::Jobs), runs(RunEnd::PowerCut)),
        ("refs", holds, count(&|call| matches!(call, Call::Hold { kind: HoldKind::Ref, .. }))),
        ("moves", holds, count(&|call| matches!(call, Call::BeginMove { .. }))),
    ];
    let few = counts.iter().filter(|&&(_, is_due, count)| is_due && count < FEW);
    few.map(|(what, _, count)| format!("too few {what}: {count}")).collect()
}

/// One fault may leave nothing for another to bite, as when a partition finds all nodes dead.
fn toothless_faults(history: &History) -> Vec<String> {
    let mut bites = BTreeMap::<_, Vec<_>>::new();
    for fault in &history.faults {
        bites.entry(&fault.kind).or_default().push(fault.bite.is_some());
    }
    let (all, bitten) =
        (history.faults.len(), bites.values().flatten().filter(|&&bit| bit).count());
    let never = bites.iter().filter(|(_, bites)| bites.len() >= FEW && !bites.contains(&true));
    let never = never.map(|(kind, _)| format!("{kind:?} never bit"));
    never.chain((2 * bitten <= all).then(|| format!("only {bitten} of {all} faults bit"))).collect()
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let busy = |rounds: u64| {
        let round = [
            done(1..2, Call::SetCounter { value: 1 }),
            ok(1..2, Call::ReadCounter, Reply::Count(1)),
            hold(1..2, HoldKind::Ref, "s", 1, 1),
            done(1..2, Call::BeginMove { number: 2 }),
        ];
        let states = (0..9).map(|n| Event::State { index: n / 3, digest: 0 });
        let events = states.chain([Event::Leading { term: 1 }, Event::Settled]);
        let notes = events.map(|event| note(1, "node", event)).collect();
        let ops: Vec<_> = (0..rounds).flat_map(|_| round.clone()).collect();
        History { workload: Workload::Holds, notes, faults: vec![fault(0..1, "loss")], ..of(ops) }
    };
    assert_eq!(doubts(&busy(3)), [""; 0]);
    assert!(doubts(&busy(2)).contains(&"too few moves: 2".into()));
    assert_eq!(doubts(&History { workload: Workload::All, ..busy(3) }).len(), 2);
    assert_eq!(doubts(&History { notes: vec![], ..busy(3) }).len(), 3);

    let under = |faults| doubts(&History { faults, ..busy(3) });
    assert_eq!(under(vec![fault(5..6, "loss")]).len(), 5);
    let toothless = Fault { bite: None, ..fault(0..1, "loss") };
    assert_eq!(under(vec![toothless.clone()]), ["only 0 of 1 faults bit"]);
    let mixed = [vec![toothless; 3], vec![fault(0..1, "kill-one"); 4]].concat();
    assert_eq!(under(mixed), ["\"loss\" never bit"]);
    assert!(is_exercised("quotas", &busy(3)) && !is_exercised("once", &busy(3)));
}
