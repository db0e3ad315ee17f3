//! Each checker reads a history, and objects only to what no correct cluster could have produced.
//! None shares code with the ledger.

mod complete;
mod conclusive;
mod durable;
mod exclusion;
mod finishes;
mod fresh;
mod leaders;
mod once;
mod published;
pub mod quotas;
mod repairs;
mod resumes;
mod retries;
pub mod service;
mod states;
mod steady;
#[cfg(test)]
mod story;
mod tokens;
mod totals;

pub use conclusive::{is_exercised, too_few_successes};

use crate::history::{History, Micros, NEVER, Op, Record};

type Checker = fn(&History) -> Vec<Violation>;

const CHECKERS: [(&str, &str, Checker); 17] = [
    ("once", "Every mark of a done scan has exactly one commit", once::check),
    ("complete", "A done scan has every block that was announced", complete::check),
    ("totals", "A scan with a ref gets the known total while data moves", totals::check),
    ("resumes", "A job keeps what is committed, and nothing that is out of date", resumes::check),
    ("published", "An output is whole, and a success leaves one for each input", published::check),
    ("durable", "Nothing that was acknowledged is lost", durable::check),
    ("retries", "A request acts once, and is refused only with cause", retries::check),
    ("tokens", "Tokens are unique, and rise in real-time order", tokens::check),
    ("fresh", "No read is stale, or sees what nobody wrote", fresh::check),
    ("exclusion", "A ref and a move never hold one storage at once", exclusion::check),
    ("quotas", "While one kind waits, the other gets at most its quota in a row", quotas::check),
    ("states", "The nodes' states are equal at the same log index", states::check),
    ("leaders", "A term has one leader, and a healed node does not unseat it", leaders::check),
    ("steady", "Slow links or slow disks do not unseat the leader", steady::check),
    ("service", "The majority serves during a partition, a delay or slow syncs", service::check),
    ("repairs", "A node finds damage only where some was done", repairs::check),
    ("finishes", "Nothing crashes or hangs, and after healing all work finishes", finishes::check),
];

#[derive(Debug)]
pub struct Violation {
    pub claim: String,
    pub proof: Vec<Evidence>,
}

#[derive(Debug)]
pub enum Evidence {
    Op(Op),
    Note(Record),
}

impl Violation {
    fn of_ops<'a>(claim: impl Into<String>, ops: impl IntoIterator<Item = &'a Op>) -> Self {
        Self { claim: claim.into(), proof: ops.into_iter().cloned().map(Evidence::Op).collect() }
    }

    fn of_notes<'a>(claim: impl Into<String>, notes: impl IntoIterator<Item = &'a Record>) -> Self {
        Self {
            claim: claim.into(),
            proof: notes.into_iter().cloned().map(Evidence::Note).collect(),
        }
    }

    /// When the last piece of its proof was there.
    pub fn at(&self) -> Micros {
        let time = |evidence: &Evidence| match evidence {
            Evidence::Op(op) if op.end == NEVER => op.start,
            Evidence::Op(op) => op.end,
            Evidence::Note(note) => note.at,
        };
        self.proof.iter().map(time).max().unwrap_or_default()
    }
}

pub struct Finding {
    pub checker: &'static str,
    pub promise: &'static str,
    /// The earliest first.
    pub violations: Vec<Violation>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    Inconclusive,
    Violated,
}

pub struct Judgement {
    pub findings: Vec<Finding>,
    /// Why a pass would mean little.
    pub doubts: Vec<String>,
}

impl Judgement {
    pub fn of(history: &History) -> Self {
        let run = |(checker, promise, check): (_, _, Checker)| {
            let mut violations = check(history);
            violations.sort_by_key(Violation::at);
            Finding { checker, promise, violations }
        };
        Self { findings: CHECKERS.map(run).into(), doubts: conclusive::doubts(history) }
    }

    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(|finding| !finding.violations.is_empty()) {
            Verdict::Violated
        } else if self.doubts.is_empty() {
            Verdict::Passed
        } else {
            Verdict::Inconclusive
        }
    }
}
