//! Nothing crashes or hangs. Every scan ends, and fails only through a pin that was lost, or a
//! task whose replicas died under it until it had no attempts left.

use super::Violation;
use crate::history::{Call, Event, History, Op, Outcome, ScanOps};

/// The workloads leave a scan its default, and fail no task themselves.
const ATTEMPTS: usize = 5;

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
    for (id, scan) in &history.scans() {
        let is_open_pin = |op: &&Op| {
            let Call::Pin { task, .. } = &op.call else { return false };
            let is_committed =
                scan.commits.iter().any(|(op, sent)| op.succeeded() && sent.task == *task);
            op.refusal().is_none() && !is_committed
        };
        match scan.all.iter().find(|op| op.refusal() == Some("ScanFailed")) {
            Some(&failed)
                if !scan.all.iter().any(is_open_pin)
                    && deaths_blamed(history, id, scan, failed) < ATTEMPTS =>
            {
                let claim = "a scan failed with no pin lost, and too few deaths";
                violations.push(Violation::of_ops(claim, [failed]));
            }
            None if has_settled && scan.all[0].succeeded() && scan.answers.is_empty() => {
                violations.push(Violation::of_ops("a scan never gave its answer", [scan.all[0]]));
            }
            _ => {}
        }
    }
    violations
}

/// If the error blames deaths under a part: how often, by the history, its holders can have died.
fn deaths_blamed(history: &History, id: &str, scan: &ScanOps, failed: &Op) -> usize {
    let Outcome::Failed { why, .. } = &failed.outcome else { return 0 };
    let is_blamed = |part| why.contains(&format!("of {part:?} failed: its replica died under it"));
    let joins =
        scan.parts.iter().filter(|(op, part)| op.start < failed.end && is_blamed(&part.name));
    let holders = Vec::from_iter(joins.map(|(op, _)| client_of(&op.process)));
    let rejoins = history.notes.iter().filter(|note| {
        matches!(&note.event, Event::LostLease { scan } if scan == id)
            && note.at < failed.end
            && holders.contains(&client_of(&note.process))
    });
    // Such a scan ends only while a holder lives.
    (holders.len() + rejoins.count()).saturating_sub(1)
}

fn client_of(process: &str) -> &str {
    process.split('.').next().unwrap_or_default()
}

#[test]
fn deaths_excuse_a_failure_only_if_the_history_has_them() {
    use super::story::*;
    let story = |process: &str, scan: &str, part: &str, rejoins| {
        let line = format!(" the lease ran out; joining the scan again scan={scan:?}");
        let notes = (0..rejoins).map(|at| note(at, process, read_log_line(&line).unwrap()));
        let why = format!("marks 0..1 of {part:?} failed: its replica died under it 5 times");
        let outcome = Outcome::Failed { kind: "ScanFailed".into(), why };
        let restarted = Op { process: "p.2".into(), ..join(2..3, &["1"]) };
        let ops = [join(0..1, &["1"]), restarted, Op { outcome, ..answer(2..9, &[]) }];
        History { notes: notes.collect(), ..of(ops) }
    };
    accepts(check, story("p", "q", "1", 4));
    rejects(check, story("p", "q", "1", 3), "too few deaths");
    rejects(check, story("other", "q", "1", 4), "too few deaths");
    rejects(check, story("p", "other", "1", 4), "too few deaths");
    rejects(check, story("p", "q", "2", 4), "too few deaths");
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
