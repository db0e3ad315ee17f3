//! A *job* does some work on each of many inputs. It resumes where it stopped, and spreads over
//! machines.
//!
//! Its progress is kept in the ledger, as a scan with the job's id. To run it again is to *resume*
//! that scan: a new one takes its place, and inherits the commits of the inputs that have not
//! changed.
//!
//! A [`Run`] is one process's part in a job. `opening` finds the scan to work on, and `round` takes
//! part in it. What is done to an input is left to a [`Runner`].

mod definition;
mod files;
mod opening;
mod round;
mod worker;

use std::path::{Path, PathBuf};

use allot_client::{ErrorKind, Progress, Replica, Scan, ScanOptions};
use anyhow::Result;
use xxhash_rust::xxh3::xxh3_128;

use crate::Location;
use crate::inputs::Inputs;
pub use definition::{Definition, is_a_job};
pub use files::Files;
pub use worker::{Assignment, Fault, Opened, Worker};

/// No part has more marks.
const WHOLE_PART: u64 = 1 << 40;

/// One process's part in a job.
pub struct Run {
    /// The job's name.
    pub id: String,
    /// A job that has another is refused.
    pub definition: Definition,
    /// Whether the rest goes on when an input has used up its attempts.
    pub keep_going: bool,
    /// How often an input may fail.
    pub attempts: u32,
    /// Whose inputs the job waits for.
    pub replicas: Replicas,
    /// This process's name in the job.
    pub replica: String,
    /// Where the outputs go, unless they ride in their commits.
    pub output_dir: Option<Location>,
    /// Whether to drop the job's record first.
    pub fresh: bool,
    /// Whether no other process can reach its coordinator.
    pub is_alone: bool,
    /// Runs its tasks.
    pub worker: Worker,
}

/// The processes that hold a job's inputs between them.
pub enum Replicas {
    /// Any so many.
    Count(u32),
    /// One of each name.
    Named(Vec<String>),
}

impl Replicas {
    /// Those of a scan that waits for them.
    pub fn scan_options(&self) -> ScanOptions {
        match self {
            Self::Count(count) => ScanOptions::new(*count),
            Self::Named(names) => ScanOptions::named(names),
        }
    }

    /// Whether every process is taken to have every input.
    pub fn see_all_inputs(&self) -> bool {
        match self {
            Self::Count(count) => *count == 1,
            Self::Named(names) => names.len() == 1,
        }
    }
}

/// What differs between a job of commands and a job of functions.
#[allow(async_fn_in_trait, reason = "a run stays on one thread")]
pub trait Runner {
    /// Lists the inputs again, for a scan with which another process has resumed the job.
    async fn list(&self) -> Result<Inputs>;

    /// Reads the replica's tasks with the run's [`Worker`], until the scan ends.
    async fn serve(&self, replica: &Replica, assignment: &Assignment<'_>) -> Result<()>;

    /// Takes the commits until the scan is done or has failed. It had come as far as `begun`.
    async fn follow(&self, assignment: &Assignment<'_>, begun: Progress) -> Result<()>;

    /// Tells the user of something that stops nothing.
    fn note(&self, text: &str);
}

impl Run {
    fn scan_options(&self) -> Result<ScanOptions> {
        Ok(self
            .replicas
            .scan_options()
            .spec(serde_json::to_vec(&self.definition)?)
            .task_marks(self.definition.task_marks.unwrap_or(WHOLE_PART))
            .keep_going(self.keep_going)
            .attempts(self.attempts)
            .keep_until_closed(true))
    }
}

/// Each job has a folder of its own, so that jobs run side by side and one can be dropped alone.
/// Its name never begins with a dot.
pub fn folder(state: &Path, id: &str) -> PathBuf {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    match id.len() <= 100 && !id.starts_with('.') && id.bytes().all(is_plain) {
        true => state.join(id),
        false => state.join(format!("~{:032x}", xxh3_128(id.as_bytes()))),
    }
}

/// None unless it comes from the client.
pub fn kind_of(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref().map(allot_client::Error::kind)
}

/// The scan that has taken this one's place, if that is what the error comes from. Otherwise the error.
pub async fn successor(scan: &Scan, error: anyhow::Error) -> Result<Scan> {
    use ErrorKind::{NotFound, ScanCancelled, ScanFailed};
    match kind_of(&error) {
        Some(NotFound | ScanCancelled | ScanFailed) => {
            scan.successor().await.ok().flatten().ok_or(error)
        }
        _ => Err(error),
    }
}
