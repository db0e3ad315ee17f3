//! A job that is run again keeps what is committed, and nothing that is out of date.
//!
//! Only a committed output has a final name. So once one has been seen, another attempt at the same
//! version may take its place only after the harness has deleted it.

use std::collections::HashMap;

use super::Violation;
use crate::history::{Event, History, RunEnd};

pub fn check(history: &History) -> Vec<Violation> {
    let (mut versions, mut seen, mut violations) = (HashMap::new(), HashMap::new(), Vec::new());
    for note in &history.notes {
        let job = &note.process;
        match &note.event {
            Event::InputWritten { name, version } => {
                _ = versions.insert((job, name), (*version, note))
            }
            Event::OutputDeleted { name } => _ = seen.remove(&(job, name)),
            Event::RunEnded { end, outputs, .. } => {
                for (name, origin) in outputs.iter().filter_map(|(name, it)| Some((name, (*it)?))) {
                    if let Some((before, earlier)) = seen.insert((job, name), (origin, note))
                        && before.version == origin.version
                        && before.token != origin.token
                    {
                        let claim = format!("{name:?} was committed, and then run again");
                        violations.push(Violation::of_notes(claim, [earlier, note]));
                    }
                    if let Some(&(version, written)) = versions.get(&(job, name))
                        && *end == RunEnd::Succeeded
                        && version != origin.version
                    {
                        let claim =
                            format!("a success left the output of an old version of {name:?}");
                        violations.push(Violation::of_notes(claim, [written, note]));
                    }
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
    let shows = |end, origin| ended(end, &[("a", Some(origin))], 0);
    let after = |change, last| job([written("a", 1), shows(RunEnd::Killed, (1, 7)), change, last]);
    let deleted = || Event::OutputDeleted { name: "a".into() };
    accepts(check, after(written("b", 2), shows(RunEnd::Succeeded, (1, 7))));
    accepts(check, after(written("a", 2), shows(RunEnd::Succeeded, (2, 8))));
    accepts(check, after(written("a", 2), shows(RunEnd::PowerCut, (1, 7))));
    accepts(check, after(deleted(), shows(RunEnd::Succeeded, (1, 8))));
    rejects(check, after(written("b", 2), shows(RunEnd::Killed, (1, 8))), "run again");
    rejects(check, after(written("a", 2), shows(RunEnd::Succeeded, (1, 7))), "an old version");
}
