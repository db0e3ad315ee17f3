//! A final name only ever shows a whole output. A run that succeeds leaves one for each input, and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use super::Violation;
use crate::history::{Event, History, RunEnd};

pub fn check(history: &History) -> Vec<Violation> {
    let (mut inputs, mut violations) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
    for note in &history.notes {
        let inputs = inputs.entry(&note.process).or_default();
        let mut object = |claim| violations.push(Violation::of_notes(claim, [note]));
        match &note.event {
            Event::InputWritten { name, .. } => _ = inputs.insert(name),
            Event::RunEnded { end, outputs, hidden } => {
                if let Some((name, _)) = outputs.iter().find(|(_, origin)| origin.is_none()) {
                    object(format!("the output {name:?} is not whole"));
                }
                let names = BTreeSet::from_iter(outputs.iter().map(|(name, _)| name));
                if *end == RunEnd::Succeeded && (names != *inputs || *hidden > 0) {
                    let (count, due) = (names.len(), inputs.len());
                    object(format!(
                        "a success left {count} outputs for {due} inputs, and {hidden} hidden files"
                    ));
                }
            }
            _ => {}
        }
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let after = |end, outputs: &[_], hidden| {
        job([written("a", 1), written("b", 2), ended(end, outputs, hidden)])
    };
    accepts(check, after(RunEnd::PowerCut, &[("a", Some((1, 7)))], 3));
    accepts(check, after(RunEnd::Succeeded, &[("a", Some((1, 7))), ("b", Some((2, 8)))], 0));
    rejects(check, after(RunEnd::Killed, &[("a", None)], 0), "\"a\" is not whole");
    rejects(check, after(RunEnd::Succeeded, &[("a", Some((1, 7)))], 0), "1 outputs for 2 inputs");
    rejects(
        check,
        after(RunEnd::Succeeded, &[("a", Some((1, 7))), ("b", Some((2, 8)))], 1),
        "1 hidden",
    );
}
