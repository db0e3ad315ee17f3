//! Outputs of any size that count once: a final name never shows a partial file, or a loser's.
//!
//! An [`Attempt`] writes under a hidden name, syncs it, and commits a *receipt* that has that name. Only
//! then is the file renamed. Whoever dies in between, anyone who sees the commit can finish that, and
//! [`ScanOutputs::settle`] does. It also removes what losers left.
//!
//! Before a process publishes anything for a scan, it removes the hidden files of earlier scans that
//! this one has not inherited. So a worker that was frozen after its commit cannot put an outdated
//! output in the place of a new one.

mod attempt;
mod folder;
mod names;
mod settle;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use allot_client::{ErrorKind, Scan, Task, TaskOutcome, TaskReport};
use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::blocking;
pub use attempt::Attempt;
use folder::Folder;
use names::Receipt;
pub use names::check_name;

/// The device and inode of each file that no output may replace, by whatever links it is reached.
pub type InputIds = HashSet<(u64, u64)>;

/// Publishes a process's outputs as their commits are accepted. Clones share all.
#[derive(Clone, Default)]
pub struct Publisher {
    /// By token, until the outcome of the commit is known.
    sealed: Arc<Mutex<HashMap<u64, Sealed>>>,
}

type Sealed = (Arc<Folder>, Receipt);

impl Publisher {
    /// For the scan's outputs in this folder, which is made if it is missing.
    pub async fn outputs(&self, scan: &Scan, dir: &Path) -> Result<ScanOutputs> {
        let (dir, id) = (dir.to_owned(), scan.id().to_owned());
        let folder = Arc::new(blocking(move || Folder::create(&dir, &id)).await?);
        Ok(ScanOutputs {
            publisher: self.clone(),
            scan: scan.clone(),
            folder,
            swept: OnceCell::new(),
        })
    }

    /// Takes each report of the executor. It does not block.
    pub fn conclude(&self, report: &TaskReport) {
        let Some((folder, receipt)) = self.sealed.lock().remove(&report.task.token) else { return };
        let has_won = match &report.outcome {
            TaskOutcome::Committed => true,
            TaskOutcome::Refused(error) if error.kind() != ErrorKind::StaleToken => return,
            _ => false,
        };
        // What goes wrong here is tried again, and reported, when the scan is settled.
        folder.renames.clone().spawn_blocking(move || match has_won {
            true => folder.publish(&receipt),
            false => folder.remove(&receipt.staged),
        });
    }
}

/// The outputs of one scan.
pub struct ScanOutputs {
    publisher: Publisher,
    scan: Scan,
    folder: Arc<Folder>,
    swept: OnceCell<()>,
}

impl ScanOutputs {
    /// Begins the task's output. Its final name is the part's, with the marks added unless it has them all.
    pub async fn attempt(&self, task: &Task, inputs: Arc<InputIds>) -> Result<Attempt> {
        // A task rides out an outage of the cluster, which is no failure of its own.
        while let Err(error) = self.swept.get_or_try_init(|| self.publish_and_sweep()).await {
            if error.downcast_ref().map(allot_client::Error::kind) != Some(ErrorKind::Unavailable) {
                return Err(error);
            }
        }
        Attempt::new(self, task, inputs).await
    }
}

/// Makes the folder if it is missing, and fails unless a file can be written there. Blocks.
pub fn prepare(dir: &Path) -> Result<()> {
    Folder::create(dir, "")?.check_writable()
}

/// Whether the folder has the output of a commit, under its final name or still hidden. Blocks.
pub fn is_there(dir: &Path, commit: &allot_client::Commit) -> bool {
    Receipt::of(commit).is_some_and(|it| it.is_published(dir) || dir.join(it.staged).exists())
}
