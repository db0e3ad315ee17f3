//! Runs the replicas' part of a plan over one task's row groups, and makes the output to commit:
//! the rows if they are few, else a key to fetch them by, or the error that the query has met.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use allot_client::{Job, Part};
use anyhow::{Context, Result, anyhow};
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use super::Host;
use super::listing::Listing;
use super::parquet::{Counts, FileRead, Unreadable};
use crate::batches;
use crate::errors::in_words;
use crate::plan::{ReadExec, TaskSource};
use crate::spool::Spool;
use crate::wire::{Outcome, Partial, Rows};

/// It must fit in a commit, and may quote a value of any length.
const MOST_ERROR_BYTES: usize = 2048;

/// What all tasks of a scan have in common.
pub struct Assignment {
    pub host: Arc<Host>,
    pub listing: Arc<Listing>,
    /// All tasks run the same nodes, so that a join builds its hash table once.
    pub fragment: Arc<dyn ExecutionPlan>,
    pub read: Arc<ReadExec>,
    pub run: u64,
    pub scan_number: u64,
    pub inline_bytes: u64,
}

impl Assignment {
    /// Each file, with the row groups that the filter leaves.
    pub async fn parts(self: Arc<Self>) -> Result<Vec<Part>> {
        let parts = move || {
            let part = |file| FileRead::new(file, &self.read).map(|read| read.part());
            self.listing.files.iter().map(part).collect()
        };
        tokio::task::spawn_blocking(parts).await?
    }

    pub async fn run(self: Arc<Self>, job: Job) -> Result<Vec<u8>> {
        let (host, counts) = (self.host.clone(), Arc::new(Counts::default()));
        if !host.settings.pace.is_zero() {
            tokio::time::sleep(host.settings.pace).await;
        }
        let file = self.listing.get(job.task().part()).context("it has no such file")?;
        let (read, marks, stamp) =
            (FileRead::new(file, &self.read)?, job.task().marks(), file.stamp());
        let (network, counting) = (host.network.clone(), counts.clone());
        let source = TaskSource(Box::new(move |context| {
            read.rows(marks.clone(), network.clone(), counting.clone(), context)
        }));
        let context = source.into_context(host.engine.clone());
        let computing = host.settings.compute.spawn(self.clone().compute(context));
        let outcome = match AbortOnDropHandle::new(computing).await?? {
            Err(error) if may_pass(&error) => return Err(anyhow!(in_words(&error))),
            Err(error) => {
                let words = in_words(&error);
                Outcome::Error(words[..words.floor_char_boundary(MOST_ERROR_BYTES)].into())
            }
            Ok(spool) if spool.bytes() <= self.inline_bytes => {
                Outcome::Inline(Rows { messages: Arc::new(spool).messages().try_collect().await? })
            }
            Ok(spool) => Outcome::Held(host.shelves.put(self.scan_number, spool)),
        };
        let [rows_read, bytes_read] =
            [&counts.rows, &counts.bytes].map(|it| it.load(Ordering::Relaxed));
        Ok(Partial { run: self.run, stamp, rows_read, bytes_read, outcome: Some(outcome) }
            .encode_to_vec())
    }

    /// The inner error is DataFusion's.
    async fn compute(
        self: Arc<Self>,
        context: Arc<TaskContext>,
    ) -> Result<Result<Spool, DataFusionError>> {
        let mut fragment = self.fragment.clone();
        // A top-k remembers its worst row so far, and each task's result must stand on its own.
        if let Some(top) = fragment.downcast_ref::<SortExec>() {
            fragment = Arc::new(
                SortExec::new(top.expr().clone(), top.input().clone()).with_fetch(top.fetch()),
            );
        }
        let mut messages =
            batches::encode(futures::stream::iter([fragment.execute(0, context)]).try_flatten());
        let mut spool = Spool::new(&self.host.shelves.room);
        while let Some(message) = messages.next().await {
            match message {
                Ok(message) => spool.push(message).await?,
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(spool))
    }
}

/// Whether another try, or another replica, could do better.
fn may_pass(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::External(cause) => cause.is::<Unreadable>(),
        cause => matches!(
            cause,
            DataFusionError::ResourcesExhausted(_)
                | DataFusionError::IoError(_)
                | DataFusionError::ExecutionJoin(_)
        ),
    }
}
