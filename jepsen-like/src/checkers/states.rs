//! The ledger's state at a log index is the same on every node, and after every restart.

use std::collections::HashMap;

use super::Violation;
use crate::history::{Event, History};

pub fn check(history: &History) -> Vec<Violation> {
    let mut firsts = HashMap::new();
    let differences = history.notes.iter().filter_map(|note| {
        let Event::State { index, digest } = note.event else { return None };
        let &mut (first, expected) = firsts.entry(index).or_insert((note, digest));
        let claim = format!("there are two states at log index {index}");
        (digest != expected).then(|| Violation::of_notes(claim, [first, note]))
    });
    differences.collect()
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let with = |index| {
        let state = |node, index, digest| note(0, node, Event::State { index, digest });
        History {
            notes: vec![state("1", 32, 7), state("2", 32, 7), state("3", index, 8)],
            ..of([])
        }
    };
    accepts(check, with(64));
    rejects(check, with(32), "two states at log index 32");
}
