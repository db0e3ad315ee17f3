//! Remembers which results Python has been given, so that `map` yields each once.
//!
//! If a job is resumed while it runs, the new scan shows all its commits again from the first.
//! Those that were yielded before are skipped. If one has changed or is gone, the job fails, since
//! a result cannot be taken back.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use allot_client::Commit;
use anyhow::{Result, ensure};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

const OUTDATED: &str = "the job has been resumed meanwhile, with other inputs or outputs, so the results so far are no longer its own. Run it again";

#[derive(Default)]
pub struct Delivered {
    /// By part and first mark: a hash of what the result depends on.
    results: HashMap<(String, u64), u64>,
    /// How many of them the present scan has shown.
    confirmed: usize,
    /// The marks that it has still to show, if that is known here.
    marks_due: Option<u64>,
}

impl Delivered {
    pub fn begin_scan(&mut self, marks_due: Option<u64>) {
        (self.confirmed, self.marks_due) = (0, marks_due);
    }

    /// Whether it has to be yielded. An output that was made again has a new receipt, but its remark
    /// tells whether the value is the same.
    pub fn is_new(&mut self, commit: &Commit, is_receipt: bool) -> Result<bool> {
        let (task, mut hash) = (&commit.tasks[0], Xxh3Default::new());
        (task.end, &commit.checksum).hash(&mut hash);
        match is_receipt {
            true => serde_json::from_slice::<Value>(&commit.output)?["remark"].hash(&mut hash),
            false => commit.output.hash(&mut hash),
        }
        let earlier = self.results.insert((task.part.clone(), task.begin), hash.finish());
        ensure!(earlier.is_none_or(|earlier| earlier == hash.finish()), OUTDATED);
        self.confirmed += 1;
        self.marks_due = self.marks_due.map(|due| due.saturating_sub(task.end - task.begin));
        Ok(earlier.is_none())
    }

    /// For a scan that is done. Fails unless its results are all that were yielded, and all that were due.
    pub fn check_whole(&self) -> Result<()> {
        ensure!(self.confirmed == self.results.len() && self.marks_due.unwrap_or(0) == 0, OUTDATED);
        Ok(())
    }
}
