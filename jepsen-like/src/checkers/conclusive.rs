//! A run in which little succeeded, or little broke, passes every checker and shows nothing.

use std::collections::HashMap;

use crate::history::{Call, Event, History, HoldKind, Op, Workload};

const FEWEST_SUCCESSES: usize = 3;

pub fn doubts(history: &History) -> Vec<String> {
    let count = |fits: &dyn Fn(&Op) -> bool| {
        history.ops.iter().filter(|op| op.succeeded() && fits(op)).count()
    };
    let scans = history.scans();
    let answered = |with_ref| {
        let starts =
            scans.values().filter(|scan| !scan.answers.is_empty()).map(|scan| &scan.all[0].call);
        starts.filter(|start| matches!(start, Call::StartScan { total, .. } if total.is_some() == with_ref)).count()
    };
    let mut reporters = HashMap::<_, usize>::new();
    for note in &history.notes {
        if let Event::State { index, .. } = note.event {
            *reporters.entry(index).or_default() += 1;
        }
    }
    let has = |part| history.workload.has(part);
    let holds = history.workload != Workload::Scans;
    let counts = [
        ("acknowledged probes", true, history.probes().filter(|op| op.succeeded()).count()),
        ("reads", true, count(&|op| op.call == Call::ReadCounter)),
        (
            "states compared on three nodes",
            true,
            reporters.values().filter(|&&nodes| nodes >= 3).count(),
        ),
        ("scans of diverging parts", has(Workload::Scans), answered(false)),
        ("scans of moving files", has(Workload::Moving), answered(true)),
        ("refs", holds, count(&|op| matches!(op.call, Call::Hold { kind: HoldKind::Ref, .. }))),
        ("moves", holds, count(&|op| matches!(op.call, Call::BeginMove { .. }))),
    ];
    let few = counts.iter().filter(|&&(_, is_due, count)| is_due && count < FEWEST_SUCCESSES);
    let mut doubts: Vec<_> =
        few.map(|(what, _, count)| format!("too few {what}: {count}")).collect();

    // One fault may leave nothing for another to bite, as when a partition finds all nodes dead.
    let (all, bitten) =
        (history.faults.len(), history.faults.iter().filter(|f| f.bite.is_some()).count());
    if 2 * bitten <= all {
        doubts.push(format!("only {bitten} of {all} faults bit"));
    }
    if !history.notes.iter().any(|note| matches!(note.event, Event::Settled)) {
        doubts.push("the history ends before the cluster had settled".into());
    }
    doubts
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let busy = |rounds: u64| {
        let round = [
            done(0..1, Call::SetCounter { value: 1 }),
            ok(0..1, Call::ReadCounter, Reply::Count(1)),
            hold(0..1, HoldKind::Ref, "s", 1, 1),
            done(0..1, Call::BeginMove { number: 2 }),
        ];
        let states = (0..9).map(|n| note(0, "node", Event::State { index: n / 3, digest: 0 }));
        let notes = states.chain([note(1, "harness", Event::Settled)]).collect();
        let ops: Vec<_> = (0..rounds).flat_map(|_| round.clone()).collect();
        History { workload: Workload::Holds, notes, faults: vec![fault(0..1, "loss")], ..of(ops) }
    };
    assert_eq!(doubts(&busy(3)), [""; 0]);
    assert!(doubts(&busy(2)).contains(&"too few moves: 2".into()));
    assert_eq!(doubts(&History { workload: Workload::All, ..busy(3) }).len(), 2);
    assert_eq!(doubts(&History { notes: vec![], ..busy(3) }).len(), 2);
    let toothless = vec![Fault { bite: None, ..fault(0..1, "loss") }];
    assert_eq!(doubts(&History { faults: toothless, ..busy(3) }), ["only 0 of 1 faults bit"]);
}
