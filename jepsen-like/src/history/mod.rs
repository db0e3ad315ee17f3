//! What happened in a run: the file that is written, and the form in which checkers read it.

mod facts;
mod log_line;
mod record;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use facts::Facts;
pub use log_line::read_log_line;
pub use record::*;

pub const FILE: &str = "history.jsonl";

/// The end of what never returned.
pub const NEVER: Micros = Micros::MAX;

/// One call of the client crate. If it acted, it did so after `start`; if it succeeded, before `end`.
#[derive(Clone, Debug)]
pub struct Op {
    pub process: String,
    pub start: Micros,
    pub end: Micros,
    pub call: Call,
    pub outcome: Outcome,
}

impl Op {
    pub fn reply(&self) -> Option<&Reply> {
        match &self.outcome {
            Outcome::Succeeded(reply) => Some(reply),
            _ => None,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.reply().is_some()
    }

    /// The kind of its error, if it certainly did nothing.
    pub fn refusal(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Failed { kind, .. } => Some(kind),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: String,
    pub target: String,
    pub alone: bool,
    pub start: Micros,
    pub end: Micros,
    pub bite: Option<String>,
}

#[derive(Default)]
pub struct History {
    pub seed: u64,
    pub workload: Workload,
    /// In the order of their starts.
    pub ops: Vec<Op>,
    pub faults: Vec<Fault>,
    /// All that is neither a call nor a fault.
    pub notes: Vec<Record>,
}

/// The calls on one scan.
#[derive(Default)]
pub struct ScanOps<'a> {
    pub all: Vec<&'a Op>,
    /// The parts that any replica tried to announce.
    pub parts: Vec<(&'a Op, &'a Part)>,
    /// Attempts, whatever their outcome.
    pub commits: Vec<(&'a Op, &'a Commit)>,
    /// What initiators were given as the whole answer.
    pub answers: Vec<(&'a Op, &'a [Commit])>,
}

impl History {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || Self::parse(&std::fs::read_to_string(path)?);
        read().with_context(|| format!("cannot read the history {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let records = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        Self::of(records.into_iter().collect::<Result<_, _>>()?)
    }

    pub fn of(mut records: Vec<Record>) -> Result<Self> {
        ensure!(!records.is_empty(), "it is empty");
        records.sort_by_key(|record| record.at);
        let (mut history, mut ops, mut faults) = (Self::default(), HashMap::new(), HashMap::new());
        for Record { at, process, event } in records {
            match event {
                Event::Began { seed, workload } => {
                    (history.seed, history.workload) = (seed, workload)
                }
                Event::Invoked { op, call } => {
                    ops.insert((process.clone(), op), history.ops.len());
                    let outcome = Outcome::Unknown;
                    history.ops.push(Op { process, start: at, end: NEVER, call, outcome });
                }
                Event::Returned { op, outcome } => {
                    let op = ops.remove(&(process, op)).context("a call ends that never began")?;
                    (history.ops[op].end, history.ops[op].outcome) = (at, outcome);
                }
                Event::FaultBegan { fault, kind, target, alone } => {
                    faults.insert(fault, history.faults.len());
                    let (start, end) = (at, NEVER);
                    history.faults.push(Fault { kind, target, alone, start, end, bite: None });
                }
                Event::FaultEnded { fault, bite } => {
                    let fault = faults.remove(&fault).context("a fault ends that never began")?;
                    (history.faults[fault].end, history.faults[fault].bite) = (at, bite);
                }
                event => history.notes.push(Record { at, process, event }),
            }
        }
        Ok(history)
    }

    pub fn scans(&self) -> BTreeMap<&str, ScanOps<'_>> {
        let mut scans = BTreeMap::<_, ScanOps>::new();
        for op in &self.ops {
            let (Call::StartScan { scan, .. }
            | Call::Join { scan, .. }
            | Call::NextTask { scan }
            | Call::Pin { scan, .. }
            | Call::Commit { scan, .. }
            | Call::CountCommits { scan }
            | Call::Collect { scan }
            | Call::CloseScan { scan }) = &op.call
            else {
                continue;
            };
            let scan = scans.entry(scan.as_str()).or_default();
            scan.all.push(op);
            match (&op.call, op.reply()) {
                (Call::Join { parts, .. }, _) => scan.parts.extend(parts.iter().map(|p| (op, p))),
                (Call::Commit { commit, .. }, _) => scan.commits.push((op, commit)),
                (_, Some(Reply::Commits(commits))) => scan.answers.push((op, commits)),
                _ => {}
            }
        }
        scans
    }

    /// The counter's writes, by which service is measured.
    pub fn probes(&self) -> impl Iterator<Item = &Op> {
        self.ops.iter().filter(|op| matches!(op.call, Call::SetCounter { .. }))
    }

    /// Each time that a node said it leads: the note, and the term.
    pub fn leaders(&self) -> impl Iterator<Item = (&Record, u64)> {
        self.notes.iter().filter_map(|note| match note.event {
            Event::Leading { term } => Some((note, term)),
            _ => None,
        })
    }

    /// When the calm after this fault ends.
    pub fn next_fault_after(&self, fault: &Fault) -> Micros {
        let starts = self.faults.iter().map(|next| next.start);
        starts.filter(|&start| start >= fault.end).min().unwrap_or(NEVER)
    }

    /// The longest time between two acknowledged probes, from the fault's start until service is
    /// back after its end.
    pub fn longest_gap(&self, fault: &Fault) -> Option<Micros> {
        let acks: Vec<_> = self.probes().filter(|op| op.succeeded()).map(|op| op.end).collect();
        let gaps = acks.windows(2).filter(|gap| gap[0] < fault.end && gap[1] > fault.start);
        gaps.map(|gap| gap[1] - gap[0]).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_paired_by_process_and_one_that_never_returns_is_unknown() {
        let text = r#"
            {"at": 3, "process": "b", "event": {"returned": {"op": 1, "outcome": {"succeeded": {"count": 7}}}}}
            {"at": 1, "process": "a", "event": {"invoked": {"op": 1, "call": "read_counter"}}}
            {"at": 2, "process": "b", "event": {"invoked": {"op": 1, "call": "read_counter"}}}"#;
        let ops = History::parse(text).unwrap().ops;
        let ends: Vec<_> = ops.into_iter().map(|op| (op.start, op.end, op.outcome)).collect();
        assert_eq!(
            ends,
            [(1, NEVER, Outcome::Unknown), (2, 3, Outcome::Succeeded(Reply::Count(7)))]
        );
        assert!(History::parse(&text[..text.len() - 3]).is_err());
        assert!(History::parse("").is_err());
    }
}
