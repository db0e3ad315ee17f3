//! What the demo's commits add up to, and who made them.

use std::collections::BTreeMap;

use allot_client::Grant;
use allot_data::parquet::Totals;
use anyhow::{Result, ensure};
use serde::Deserialize;

use super::table::REPLICAS;
use crate::output::{self, clean, note};

pub struct Commit {
    replica: String,
    tasks: Vec<Task>,
    totals: Totals,
}

#[derive(Deserialize)]
struct Task {
    part: String,
    begin: u64,
}

impl Commit {
    /// From a line of `scan wait --json`.
    pub fn parse(line: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Line {
            replica: String,
            tasks: Vec<Task>,
            output: String,
        }
        let Line { replica, tasks, output } = serde_json::from_str(line)?;
        Ok(Self { replica, tasks, totals: Totals::from_json(&output)? })
    }
}

/// Counts the grants, and says who committed their tasks in the end.
pub fn fate(grants: &[&Grant], commits: &[Commit]) -> String {
    let is_granted = |task: &Task| {
        grants.iter().any(|grant| grant.task.part == task.part && grant.task.begin == task.begin)
    };
    let mut readers = BTreeMap::<_, usize>::new();
    for commit in commits.iter().filter(|commit| commit.tasks.iter().any(is_granted)) {
        *readers.entry(&commit.replica).or_default() += 1;
    }
    let readers: Vec<_> =
        readers.iter().map(|(name, count)| format!("{name} read {count}")).collect();
    match grants.len() {
        0 => "no task".into(),
        1 => format!("1 task: {}", readers.join(", ")),
        tasks => format!("{tasks} tasks: {}", readers.join(", ")),
    }
}

pub fn compare(commits: &[Commit], direct: &Totals, sum_title: Option<String>) -> Result<()> {
    let cells = |label: &str, tasks: String, totals: &Totals| {
        let sum = sum_title.as_ref().map(|_| totals.sum.to_plain_string());
        [label.to_owned(), tasks, totals.rows.to_string(), sum.unwrap_or_default()]
    };
    let share = |name| {
        let own = commits.iter().filter(|commit| commit.replica == name);
        let totals = own.clone().map(|commit| commit.totals.clone()).sum();
        cells(&format!("replica {name}"), own.count().to_string(), &totals)
    };
    let total = commits.iter().map(|commit| commit.totals.clone()).sum();
    let rows = REPLICAS.map(share).into_iter().chain([
        cells("total", commits.len().to_string(), &total),
        cells("direct read", String::new(), direct),
    ]);
    note!("");
    output::table(["", "TASKS", "ROWS", &clean(sum_title.as_deref().unwrap_or_default())], rows)?;
    ensure!(total == *direct, "the scan's total differs from the direct read");
    output::line("\nThe totals match: every row counted exactly once.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_that_differs_is_an_error() {
        let line = r#"{"replica": "a", "tasks": [], "output": "{\"rows\": 2, \"sum\": 5}"}"#;
        let direct = |rows, sum: u32| Totals { rows, sum: sum.into() };
        let commits = [line, line].map(|line| Commit::parse(line).unwrap());
        assert!(compare(&commits, &direct(4, 10), None).is_ok());
        assert!(compare(&commits, &direct(4, 11), None).is_err());
        assert!(compare(&commits, &direct(2, 10), None).is_err());
    }
}
