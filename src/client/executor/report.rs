//! The report that the executor gives as each task ends: its outcome, and how long it took.

use std::time::Duration;

use crate::{Error, Scan, Task, TaskRange};

/// How one task went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskReport {
    /// The scan's id.
    pub scan_id: String,
    /// The task, with its part as this replica spelt it.
    pub task: TaskRange,
    /// How it ended.
    pub outcome: TaskOutcome,
    /// From its grant until it had a slot.
    pub wait_time: Duration,
    /// From then until it had an output or an error, or was stopped.
    pub run_time: Duration,
    /// One for each chunk, in order. None for those that had not returned by then.
    pub chunk_times: Vec<Option<Duration>>,
}

/// How a task ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum TaskOutcome {
    /// Its output is the one that counts.
    Committed,
    /// It returned this error, panicked, or ran out of time.
    Failed(String),
    /// It was stopped: another replica won it, the scan ended, or the lease did.
    Unwanted,
    /// It was read, and its commit got this error.
    Refused(Error),
}

impl TaskReport {
    pub(super) fn new(
        scan: &Scan,
        task: &Task,
        outcome: TaskOutcome,
        run_time: Duration,
        chunk_times: Vec<Option<Duration>>,
    ) -> Self {
        let (part, marks, wait_time) = (task.part().into(), task.marks(), task.wait_time());
        let task = TaskRange { part, begin: marks.start, end: marks.end, token: task.token() };
        Self { scan_id: scan.id().into(), task, outcome, wait_time, run_time, chunk_times }
    }
}
