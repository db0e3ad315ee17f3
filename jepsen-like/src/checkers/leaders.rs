//! A term has one leader, a node never goes back to an earlier term, and a node that returns from
//! behind a partition causes no election.

use std::collections::HashMap;

use super::Violation;
use crate::history::{Event, Fault, History, Micros, Record, SECOND};

/// When these end, the majority has a leader that is not in doubt.
const STABLE: [&str; 3] = ["partition-leader", "partition-follower", "partition-bridge"];
/// An election ends within this time of its cause.
const AFTERMATH: Micros = 3 * SECOND;

pub fn check(history: &History) -> Vec<Violation> {
    let (leaders, mut violations) = (Vec::from_iter(history.leaders()), forgotten_votes(history));
    for (position, &(note, term)) in leaders.iter().enumerate() {
        for &(earlier, earlier_term) in &leaders[..position] {
            let claim = match earlier.process == note.process {
                true if term < earlier_term => "a node leads an earlier term than it did before",
                false if term == earlier_term => "a term has two leaders",
                _ => continue,
            };
            violations.push(Violation::of_notes(claim, [earlier, note]));
        }
    }
    for fault in history.faults.iter().filter(|fault| fault.alone && STABLE.contains(&&*fault.kind))
    {
        let claim = format!("the leader was unseated when {} healed", fault.kind);
        let change = needless_election(history, fault, fault.end);
        violations.extend(change.map(|leaders| Violation::of_notes(claim, leaders)));
    }
    violations
}

/// Such a node could vote twice in one term, though it seldom gets the chance.
fn forgotten_votes(history: &History) -> Vec<Violation> {
    let (mut last_votes, mut violations) = (HashMap::new(), Vec::new());
    for note in &history.notes {
        match note.event {
            Event::Voted { member, term } => _ = last_votes.insert(member, (note, term)),
            Event::Started { member, term, .. } => {
                let forgotten = last_votes.get(&member).filter(|&&(_, voted_in)| voted_in > term);
                let claim = "a node has forgotten its vote";
                violations
                    .extend(forgotten.map(|&(vote, _)| Violation::of_notes(claim, [vote, note])));
            }
            _ => {}
        }
    }
    violations
}

/// The leader at the time `from`, and one elected between then and the end of the fault's
/// aftermath, unless the whole machine stalled around that election.
pub fn needless_election<'a>(
    history: &'a History,
    fault: &Fault,
    from: Micros,
) -> Option<[&'a Record; 2]> {
    let before = history.leaders().filter(|(note, _)| note.at <= from);
    let (sitting, term) = before.max_by_key(|&(_, term)| term)?;
    let calm = from..history.next_fault_after(fault).min(fault.end.saturating_add(AFTERMATH));
    let (usurper, _) = history.leaders().find(|&(note, new)| {
        calm.contains(&note.at) && new > term && !has_stalled_around(history, note.at)
    })?;
    Some([sitting, usurper])
}

pub fn has_stalled_around(history: &History, time: Micros) -> bool {
    let mut stalls =
        history.notes.iter().filter(|note| matches!(note.event, Event::MachineStalled));
    stalls.any(|stall| stall.at.abs_diff(time) < AFTERMATH)
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let with = |at, node, term| {
        let notes =
            vec![note(1, "1", Event::Leading { term: 2 }), note(at, node, Event::Leading { term })];
        History {
            notes,
            faults: vec![fault(5..10, "partition-leader"), fault(20..30, "kill-one")],
            ..of([])
        }
    };
    accepts(check, with(7, "2", 3));
    accepts(check, with(15, "1", 2));
    accepts(check, with(21, "2", 3));
    rejects(check, with(15, "2", 3), "unseated");
    let mut stalled = with(15, "2", 3);
    stalled.notes.push(note(14, "harness", Event::MachineStalled));
    accepts(check, stalled);
    rejects(check, with(7, "2", 2), "two leaders");
    rejects(check, with(7, "1", 1), "earlier term");

    let restarted = |member, term| {
        let vote = note(1, "1", Event::Voted { member: 1, term: 3 });
        History {
            notes: vec![vote, note(2, "1", Event::Started { member, term, is_repairing: false })],
            ..of([])
        }
    };
    accepts(check, restarted(1, 3));
    accepts(check, restarted(4, 0));
    rejects(check, restarted(1, 2), "forgotten its vote");
}
