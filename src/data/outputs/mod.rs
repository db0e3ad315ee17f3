//! Writes each task's output to a file, so that a final name shows only a whole output that counts.
//!
//! Several attempts at a task may run, and the ledger accepts the commit of one, the *winner*. So
//! each [`Attempt`] writes under a hidden name, syncs the file, and commits a *receipt* that has
//! that name. Only the winner's file is then *published*: renamed to its final name. If its maker
//! dies first, anyone who sees the commit can do that. [`ScanOutputs::settle`] does, and removes
//! the losers' files.
//!
//! Before a process publishes anything for a scan, it removes the hidden files of earlier scans
//! that this one has not inherited. So a worker that was frozen after its commit cannot put an
//! outdated output in the place of a new one.
//!
//! In an object store, an unfinished upload stands for the hidden file, and completing it for the
//! rename.

mod attempt;
mod destination;
mod folder;
mod names;
mod settle;
mod uploads;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use allot_client::{Commit, ErrorKind, Scan, Task, TaskOutcome, TaskReport};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::store::{Buckets, Purpose};
use crate::{Location, Scratch, Url, blocking};
pub use attempt::Attempt;
pub use destination::Inventory;
use destination::{Destination, Stock};
use folder::Folder;
use names::Receipt;
pub use names::check_name;
pub(crate) use names::without_marks;
use uploads::Uploads;

/// The device and inode of each file that no output may replace, by whatever links it is reached.
pub type InputIds = HashSet<(u64, u64)>;

/// Publishes a process's outputs as their commits are accepted. Clones share all.
#[derive(Clone, Default)]
pub struct Publisher {
    /// By token, until the outcome of the commit is known.
    sealed: Arc<Mutex<HashMap<u64, Sealed>>>,
    buckets: Buckets,
    scratch: Scratch,
}

type Sealed = (Destination, Receipt);

impl Publisher {
    /// Makes the folder if it is missing, and fails unless something can be written there.
    pub async fn prepare(&self, dir: &Location) -> Result<()> {
        match self.open(dir, "").await? {
            Destination::Folder(folder) => folder.check_writable(),
            Destination::Bucket(uploads) => uploads.check_writable().await,
        }
    }

    /// For the scan's outputs in this folder, which is made if it is missing.
    pub async fn outputs(&self, scan: &Scan, dir: &Location) -> Result<ScanOutputs> {
        Ok(ScanOutputs {
            publisher: self.clone(),
            scan: scan.clone(),
            destination: self.open(dir, scan.id()).await?,
            swept: OnceCell::new(),
        })
    }

    /// It changes nothing in the folder.
    pub async fn inventory(&self, dir: &Location) -> Result<Inventory> {
        match dir {
            Location::Local(dir) => Ok(Inventory(Stock::Folder(dir.clone()))),
            Location::Remote(_) => self.open(dir, "").await?.inventory().await,
        }
    }

    /// Reads an output that is an object.
    pub async fn fetch(&self, url: &Url) -> Result<Bytes> {
        let found = self.buckets.of(url, Purpose::Outputs)?.get(&url.key).await?;
        found.with_context(|| format!("{url} is missing"))
    }

    async fn open(&self, dir: &Location, id: &str) -> Result<Destination> {
        let path = match dir {
            Location::Local(path) => path,
            Location::Remote(_) => self.scratch.path().await?,
        };
        let (path, id) = (path.to_owned(), id.to_owned());
        let folder = Arc::new(blocking(move || Folder::create(&path, &id)).await?);
        let Location::Remote(url) = dir else { return Ok(Destination::Folder(folder)) };
        let bucket = self.buckets.of(url, Purpose::Outputs)?;
        Ok(Destination::Bucket(Arc::new(Uploads { bucket, url: url.clone(), spool: folder })))
    }

    /// Takes each report of the executor. It does not block.
    pub fn conclude(&self, report: &TaskReport) {
        let Some((destination, receipt)) = self.sealed.lock().remove(&report.task.token) else {
            return;
        };
        let has_won = match &report.outcome {
            TaskOutcome::Committed => true,
            TaskOutcome::Refused(error) if error.kind() != ErrorKind::StaleToken => return,
            _ => false,
        };
        // What goes wrong here is tried again, and reported, when the scan is settled.
        destination.folder().renames.clone().spawn(async move {
            if !has_won {
                _ = destination.discard([receipt.staged].into()).await;
            } else if !destination
                .publish(vec![receipt.clone()])
                .await
                .is_ok_and(|lost| lost.is_empty())
            {
                destination.folder().overdue.lock().push(receipt);
            }
        });
    }
}

/// The outputs of one scan.
pub struct ScanOutputs {
    publisher: Publisher,
    scan: Scan,
    destination: Destination,
    swept: OnceCell<()>,
}

impl ScanOutputs {
    /// Begins the task's output. Its final name is the part's, with the marks added unless it has them all.
    pub async fn attempt(&self, task: &Task, inputs: Arc<InputIds>) -> Result<Attempt> {
        self.sweep_once().await?;
        Attempt::new(self, task, inputs).await
    }

    /// Returns once the commit's output has its final name, whether or not its maker still lives.
    pub async fn publish(&self, commit: &Commit) -> Result<()> {
        let receipt = Receipt::of(commit).context("a commit is no receipt for an output")?;
        self.sweep_once().await?;
        if commit.inherited {
            return Ok(());
        }
        let lost = self.destination.publish(vec![receipt]).await?;
        ensure!(lost.is_empty(), "the upload of {:?} was lost after its commit", lost[0]);
        Ok(())
    }

    async fn sweep_once(&self) -> Result<()> {
        // A task rides out an outage of the cluster, which is no failure of its own.
        let sweep = async || self.publish_and_sweep().await.map(drop);
        while let Err(error) = self.swept.get_or_try_init(sweep).await {
            if error.downcast_ref().map(allot_client::Error::kind) != Some(ErrorKind::Unavailable) {
                return Err(error);
            }
        }
        Ok(())
    }
}
