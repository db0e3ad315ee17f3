//! Prints each output once, in the order of the inputs' names.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;

use allot_client::Commit;
use allot_data::inputs::Inputs;
use anyhow::{Result, ensure};

use crate::output;

const OUTDATED: &str = "another run has resumed the job with other inputs, so what was printed is no longer its result. Run it again";

#[derive(Default)]
pub struct Printer {
    /// The tokens of all that it has printed. A later scan of the job must begin with the same.
    printed: Vec<u64>,
}

/// The outputs of one scan.
pub struct Order<'a> {
    printed: &'a mut Vec<u64>,
    position: usize,
    /// The parts that are still to come. Empty if the scan's tasks are not known here.
    expected: VecDeque<&'a str>,
    /// By part and first mark, with the token.
    early: BTreeMap<(String, u64), (u64, Vec<u8>)>,
}

impl Printer {
    /// Outputs are printed as they come only if the scan has a task for each input, and no other.
    pub fn begin<'a>(&'a mut self, inputs: &'a Inputs, tasks: usize) -> Order<'a> {
        let read = inputs.all().iter().filter(|input| input.marks() > 0).map(|input| input.name());
        let expected = Some(VecDeque::from_iter(read)).filter(|names| names.len() == tasks);
        Order {
            printed: &mut self.printed,
            position: 0,
            expected: expected.unwrap_or_default(),
            early: BTreeMap::new(),
        }
    }
}

impl Order<'_> {
    pub async fn take(&mut self, Commit { mut tasks, output, .. }: Commit) -> Result<()> {
        let task = tasks.swap_remove(0);
        self.early.insert((task.part, task.begin), (task.token, output));
        let mut due = Vec::new();
        while let Some(first) = self.early.first_entry()
            && self.expected.pop_front_if(|name| *name == first.key().0).is_some()
        {
            due.push(first.remove());
        }
        self.print(due).await
    }

    /// Prints the rest, which passes over the inputs that have no output.
    pub async fn finish(mut self) -> Result<()> {
        let rest = std::mem::take(&mut self.early).into_values().collect();
        self.print(rest).await?;
        ensure!(self.position == self.printed.len(), OUTDATED);
        Ok(())
    }

    async fn print(&mut self, outputs: Vec<(u64, Vec<u8>)>) -> Result<()> {
        let mut bytes = Vec::new();
        for (token, output) in outputs {
            match self.printed.get(self.position) {
                Some(&printed) => ensure!(printed == token, OUTDATED),
                None => {
                    self.printed.push(token);
                    bytes.extend(output);
                }
            }
            self.position += 1;
        }
        if bytes.is_empty() {
            return Ok(());
        }
        // A reader that takes nothing must not keep the run from hearing a signal.
        let write = move || output::print(|stdout| stdout.write_all(&bytes));
        tokio::task::spawn_blocking(write).await?
    }
}
