//! The settings that decide what a job's outputs mean, such as its command.
//!
//! They are stored as the spec of the job's scans. A run with other settings is refused, so that it
//! never takes the earlier outputs for its own.

use allot_client::Scan;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

/// Its JSON is stored with every job. A new field must be left out while it has its default.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Empty in a job of a function.
    pub command: Vec<String>,
    /// A Python function's name, or the version that was given in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// Whether the commits are receipts for files.
    pub has_output_dir: bool,
    /// Whether an input has a mark for each row group.
    pub reads_parquet: bool,
    /// How many of those a task has. None if it has all.
    pub task_marks: Option<u64>,
}

impl Definition {
    /// Fails if the scan's commits are not those that this would give.
    pub fn check_same(&self, scan: &Scan) -> Result<()> {
        let id = scan.id();
        let earlier = serde_json::from_slice::<Self>(scan.spec()).ok().filter(|earlier| {
            !scan.has_ref() && earlier.function.is_some() == self.function.is_some()
        });
        let Some(earlier) = earlier else {
            let starter = if self.function.is_some() { "`map`" } else { "`allot run`" };
            bail!("{id:?} is the id of a scan that {starter} did not start. Choose another name")
        };
        let how = match earlier {
            _ if earlier == *self => return Ok(()),
            Self { command, .. } if command != self.command => {
                format!("with another COMMAND, {command:?}")
            }
            Self { function: Some(name), .. } if Some(&name) != self.function.as_ref() => {
                format!("with another function or version, {name:?}")
            }
            Self { has_output_dir: true, .. } if !self.has_output_dir => "with --output-dir".into(),
            Self { has_output_dir: false, .. } if self.has_output_dir => {
                "without --output-dir".into()
            }
            Self { function: Some(_), task_marks: None, .. } => "on whole inputs".into(),
            Self { function: Some(_), task_marks: Some(marks), .. } => {
                format!("on row groups, {marks} to a task")
            }
            Self { reads_parquet: false, .. } => "with --files, on whole files".into(),
            Self { task_marks: None, .. } => "with --dir, on whole files".into(),
            Self { task_marks: Some(marks), .. } => format!("with --task-marks {marks}"),
        };
        bail!("job {id:?} was run {how}. To drop its record and do every input again, pass --fresh")
    }
}

/// Whether the scan's spec is a [`Definition`].
pub fn is_a_job(scan: &Scan) -> bool {
    serde_json::from_slice::<Definition>(scan.spec()).is_ok()
}
