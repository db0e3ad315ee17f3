//! Nothing crashes or hangs. Every scan ends, and fails only through a pin that was lost.

use super::Violation;
use crate::history::{Call, Event, History, Op};

pub fn check(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for note in &history.notes {
        let claim = match &note.event {
            Event::Crashed { how } => format!("{} crashed: {how}", note.process),
            Event::Hung { waiting_for } => format!("it waited in vain for {waiting_for}"),
            _ => continue,
        };
        violations.push(Violation::of_notes(claim, [note]));
    }
    let has_settled = history.notes.iter().any(|note| matches!(note.event, Event::Settled));
    for scan in history.scans().values() {
        let is_open_pin = |op: &&Op| {
            let Call::Pin { task, .. } = &op.call else { return false };
            let is_committed =
                scan.commits.iter().any(|(op, sent)| op.succeeded() && sent.task == *task);
            op.refusal().is_none() && !is_committed
        };
        match scan.all.iter().find(|op| op.refusal() == Some("ScanFailed")) {
            Some(&failed) if !scan.all.iter().any(is_open_pin) => {
                violations.push(Violation::of_ops("a scan failed with no pin lost", [failed]));
            }
            None if has_settled && scan.all[0].succeeded() && scan.answers.is_empty() => {
                violations.push(Violation::of_ops("a scan never gave its answer", [scan.all[0]]));
            }
            _ => {}
        }
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let with = |event, ops: &[Op]| History { notes: vec![note(9, "node1", event)], ..of(ops) };
    rejects(check, with(Event::Crashed { how: "SIGSEGV".into() }, &[]), "node1 crashed: SIGSEGV");
    rejects(
        check,
        with(Event::Hung { waiting_for: "a leader".into() }, &[]),
        "in vain for a leader",
    );
    accepts(check, with(Event::Settled, &[start(0..1, None), answer(2..3, &[])]));
    accepts(check, with(Event::Settled, &[unknown(start(0..1, None))]));
    rejects(check, with(Event::Settled, &[start(0..1, None)]), "never gave its answer");

    let (sent, failed) = (result("1", 0..1, 1), refused(answer(2..5, &[]), "ScanFailed"));
    let pin = done(0..1, Call::Pin { scan: "q".into(), task: sent.task.clone() });
    accepts(check, of([pin.clone(), failed.clone()]));
    rejects(check, of([pin, commit(1..2, &sent), failed]), "no pin lost");
}
