//! A node finds damage only during a fault that damages its database. One that took a torn write
//! for damage would throw its data away, and a power cut of all nodes could stop the cluster for good.

use super::Violation;
use crate::history::{Event, Fault, History, Record};

pub fn check(history: &History) -> Vec<Violation> {
    let explains = |fault: &Fault, note: &Record| {
        let harms_database = fault.kind.starts_with("damage") && fault.kind != "damage-receipt";
        let is_its_victim = fault.target.starts_with(&note.process);
        harms_database && is_its_victim && (fault.start..=fault.end).contains(&note.at)
    };
    let alarms = history.notes.iter().filter(|note| matches!(note.event, Event::FoundDamage));
    let false_alarms = alarms.filter(|note| !history.faults.iter().any(|it| explains(it, note)));
    let claim = |note: &Record| format!("{} found damage where none was done", note.process);
    false_alarms.map(|note| Violation::of_notes(claim(note), [note])).collect()
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let found = |at, node, kind| History {
        notes: vec![note(at, node, Event::FoundDamage)],
        faults: vec![Fault { target: "node1, while node2 lags".into(), ..fault(5..10, kind) }],
        ..of([])
    };
    accepts(check, found(7, "node1", "damage-quorum-any"));
    rejects(check, found(11, "node1", "damage-quorum-any"), "node1 found damage");
    rejects(check, found(7, "node2", "damage-quorum-any"), "node2 found damage");
    rejects(check, found(7, "node1", "damage-receipt"), "node1 found damage");
    rejects(check, found(7, "node1", "power-one"), "node1 found damage");
}
