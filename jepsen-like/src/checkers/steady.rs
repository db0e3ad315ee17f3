//! Slow links, slow disks, or one follower's refused link cause no election if they come alone, while
//! they last or when they end. Nor does the leader give up serving for a while.

use super::Violation;
use super::leaders::{has_stalled_around, needless_election};
use crate::history::{Event, Fault, History};

const BEARABLE: [&str; 3] = ["delay-peers", "disk-slow", "partition-refusal"];

pub fn judged(history: &History) -> impl Iterator<Item = &Fault> {
    history.faults.iter().filter(|fault| fault.alone && BEARABLE.contains(&&*fault.kind))
}

pub fn check(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for fault in judged(history) {
        let claim = |effect| format!("{} {effect}: {}", fault.kind, fault.target);
        if let Some(leaders) = needless_election(history, fault, fault.start) {
            violations.push(Violation::of_notes(claim("caused an election"), leaders));
        }
        let mut notes = history.notes.iter().filter(|it| (fault.start..fault.end).contains(&it.at));
        let stop = notes.find(|note| {
            matches!(note.event, Event::LostQuorum) && !has_stalled_around(history, note.at)
        });
        violations
            .extend(stop.map(|it| Violation::of_notes(claim("cost the leader its quorum"), [it])));
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let elected_at = |at, slowness| {
        let leads = |at, term| note(at, "1", Event::Leading { term });
        let faults = vec![slowness, fault(20..30, "kill-one")];
        History { notes: vec![leads(1, 2), leads(at, 3)], faults, ..of([]) }
    };
    for kind in BEARABLE {
        accepts(check, elected_at(4, fault(5..10, kind)));
        accepts(check, elected_at(21, fault(5..10, kind)));
        accepts(check, elected_at(7, Fault { alone: false, ..fault(5..10, kind) }));
        rejects(check, elected_at(7, fault(5..10, kind)), "caused an election");
        rejects(check, elected_at(11, fault(5..10, kind)), "caused an election");
    }
    accepts(check, elected_at(7, fault(5..10, "delay-election")));

    let slow_disk = |notes| History { notes, faults: vec![fault(5..10, "disk-slow")], ..of([]) };
    let stop = |at| note(at, "1", Event::LostQuorum);
    accepts(check, slow_disk(vec![stop(4)]));
    accepts(check, slow_disk(vec![note(6, "harness", Event::MachineStalled), stop(7)]));
    rejects(check, slow_disk(vec![stop(7)]), "cost the leader its quorum");
}
