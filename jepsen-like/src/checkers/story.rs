//! Small histories for the checkers' tests. All are about the scan "q".

use std::ops::Range;

pub use crate::history::*;

use super::Checker;

pub fn ok(time: Range<Micros>, call: Call, reply: Reply) -> Op {
    Op {
        process: "p".into(),
        start: time.start,
        end: time.end,
        call,
        outcome: Outcome::Succeeded(reply),
    }
}

pub fn done(time: Range<Micros>, call: Call) -> Op {
    ok(time, call, Reply::Done)
}

pub fn refused(op: Op, kind: &str) -> Op {
    Op { outcome: Outcome::Failed { kind: kind.into(), why: String::new() }, ..op }
}

pub fn unknown(op: Op) -> Op {
    Op { outcome: Outcome::Unknown, end: NEVER, ..op }
}

pub fn start(time: Range<Micros>, total: Option<u64>) -> Op {
    let storages = total.iter().map(|_| "s".into()).collect();
    done(time, Call::StartScan { scan: "q".into(), storages, total })
}

/// Each digit of a part's name is a block, and has one mark.
pub fn join(time: Range<Micros>, parts: &[&str]) -> Op {
    let part = |&name: &&str| {
        let blocks = name.bytes().map(u64::from).collect();
        Part { name: name.into(), marks: name.len() as u64, blocks }
    };
    done(time, Call::Join { scan: "q".into(), parts: parts.iter().map(part).collect() })
}

/// Its output is its token.
pub fn result(part: &str, marks: Range<u64>, token: u64) -> Commit {
    Commit {
        task: Task { part: part.into(), begin: marks.start, end: marks.end, token },
        output: token,
    }
}

pub fn commit(time: Range<Micros>, commit: &Commit) -> Op {
    done(time, Call::Commit { scan: "q".into(), commit: commit.clone() })
}

pub fn answer(time: Range<Micros>, commits: &[&Commit]) -> Op {
    let commits = commits.iter().copied().cloned().collect();
    ok(time, Call::Collect { scan: "q".into() }, Reply::Commits(commits))
}

/// It is trusted for no time at all, unless its release says more.
pub fn hold(time: Range<Micros>, kind: HoldKind, storage: &str, number: u64, token: u64) -> Op {
    let call = Call::Hold { kind, storages: vec![storage.into()] };
    ok(time, call, Reply::Held { number, token, trusted_until: 0 })
}

pub fn note(at: Micros, process: &str, event: Event) -> Record {
    Record { at, process: process.into(), event }
}

pub fn fault(time: Range<Micros>, kind: &str) -> Fault {
    let (start, end, bite) = (time.start, time.end, Some("bit".into()));
    Fault { kind: kind.into(), target: String::new(), alone: true, start, end, bite }
}

pub fn written(name: &str, version: u32) -> Event {
    Event::InputWritten { name: name.into(), version }
}

/// A whole output has a version and a token.
pub fn ended(end: RunEnd, outputs: &[(&str, Option<(u32, u64)>)], hidden: u32) -> Event {
    let output = |&(name, origin): &(&str, Option<_>)| {
        (name.into(), origin.map(|(version, token)| Origin { version, token }))
    };
    Event::RunEnded { end, outputs: outputs.iter().map(output).collect(), hidden }
}

pub fn job(events: impl IntoIterator<Item = Event>) -> History {
    let notes = (0..).zip(events).map(|(at, event)| note(at, "job", event));
    History { notes: notes.collect(), ..History::default() }
}

pub fn of(ops: impl Into<Vec<Op>>) -> History {
    History { ops: ops.into(), ..History::default() }
}

#[track_caller]
pub fn accepts(check: Checker, history: History) {
    let violations = check(&history);
    assert!(violations.is_empty(), "{violations:?}");
}

#[track_caller]
pub fn rejects(check: Checker, history: History, claim: &str) {
    let violations = check(&history);
    assert!(violations.iter().any(|found| found.claim.contains(claim)), "{violations:?}");
}
