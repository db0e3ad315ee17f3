//! Turns a scan's commits into partial results for DataFusion: each one whole, and each one once.
//!
//! Rows that have gone into an aggregate cannot be taken out again. So a result is fetched to its end before any
//! of it is passed on, and when a scan is resumed, the tasks that were passed on before are skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_client::{Commit, Scan, TaskRange};
use anyhow::{Context, Result, bail, ensure};
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;

use super::{Table, Tally};
use crate::batches;
use crate::plan::{TaskSource, codec};
use crate::spool::Spool;
use crate::wire::{Fetch, Outcome, Partial, Rows};

const FETCHES_AT_ONCE: usize = 4;

/// An error in the query itself. It reads the same as if DataFusion had met it here.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct QueryFault(String);

pub struct Delivery {
    table: Arc<Table>,
    tally: Arc<Tally>,
    pub queue: mpsc::Sender<Spool>,
    /// The mark after each task's last, by its file and first mark.
    delivered: Mutex<BTreeMap<(String, u64), u64>>,
}

/// Files that must be read again, and one of the reasons.
#[derive(Default)]
pub struct Losses {
    pub files: BTreeSet<String>,
    pub why: String,
}

impl Delivery {
    pub fn new(table: Arc<Table>, tally: Arc<Tally>, queue: mpsc::Sender<Spool>) -> Self {
        Self { table, tally, queue, delivered: Mutex::default() }
    }

    pub fn delivered_tasks(&self) -> usize {
        self.delivered.lock().len()
    }

    /// Returns when the scan is done. Safe to cancel.
    pub async fn follow(&self, scan: &Scan) -> Result<Losses> {
        let losses = Mutex::new(Losses::default());
        let commits = stream::try_unfold(scan.commits(), async |mut commits| {
            anyhow::Ok(commits.next().await?.map(|commit| (commit, commits)))
        });
        commits.try_for_each_concurrent(FETCHES_AT_ONCE, |it| self.deliver(it, &losses)).await?;
        Ok(losses.into_inner())
    }

    /// A scan may have no task, but DataFusion counts on one partition at least: that of a partial aggregate
    /// gives the grand total of a `ROLLUP`, also of no rows.
    pub async fn finish(&self, plan: &[u8], broadcasts: usize) -> Result<()> {
        if self.delivered_tasks() > 0 {
            return Ok(());
        }
        let (fragment, read) = codec::decode(plan, vec![Rows::default(); broadcasts]).await?;
        let no_rows =
            TaskSource(Box::new(move |_| Ok(Box::pin(EmptyRecordBatchStream::new(read.schema())))));
        let mut messages =
            batches::encode(fragment.execute(0, no_rows.into_context(Arc::default()))?);
        let mut spool = Spool::new(&self.table.query.room);
        while let Some(message) = messages.try_next().await? {
            spool.push(message).await?;
        }
        _ = self.queue.send(spool).await;
        Ok(())
    }

    async fn deliver(&self, commit: Commit, losses: &Mutex<Losses>) -> Result<()> {
        let Commit { replica, tasks, output, .. } = commit;
        let [task] = &tasks[..] else { bail!("a commit is for several tasks") };
        if self.was_delivered(task)? {
            return Ok(());
        }
        let mut partial = Partial::decode(bytes::Bytes::from(output))?;
        let is_of_this_run = partial.run == self.table.query.root.number();
        let mut spool = Spool::new(&self.table.query.room);
        let loss = match partial.outcome.take().context("a commit has no result")? {
            _ if !is_of_this_run
                && !self.table.is_unchanged(&replica, &task.part, partial.stamp) =>
            {
                Some("the file has changed".into())
            }
            Outcome::Error(message) => return Err(QueryFault(message).into()),
            Outcome::Held(key) => self.fetch(&replica, key, &mut spool).await?,
            Outcome::Inline(rows) => {
                for message in rows.messages {
                    spool.push(message).await?;
                }
                None
            }
        };
        if let Some(why) = loss {
            let mut losses = losses.lock();
            losses.files.insert(task.part.clone());
            losses.why = why;
        } else if let Ok(place) = self.queue.reserve().await {
            self.delivered.lock().insert((task.part.clone(), task.begin), task.end);
            let reader = is_of_this_run.then_some(&*replica);
            self.tally.count(reader, task.end - task.begin, &partial, spool.bytes());
            place.send(spool);
        }
        Ok(())
    }

    fn was_delivered(&self, task: &TaskRange) -> Result<bool> {
        let delivered = self.delivered.lock();
        let before_end = (task.part.clone(), 0)..(task.part.clone(), task.end);
        match delivered.range(before_end).next_back() {
            Some((&(_, begin), &end)) if end > task.begin => {
                let is_same = (begin, end) == (task.begin, task.end);
                ensure!(is_same, "the resumed scan has cut {:?} into other tasks", task.part);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Returns why the result is lost, if it is. An error is this process's own.
    async fn fetch(&self, replica: &str, key: String, spool: &mut Spool) -> Result<Option<String>> {
        let Some(peer) = self.table.query.peers.get(replica) else {
            return Ok(Some(format!("replica {replica:?} is gone")));
        };
        // Each call to one that is frozen would take seconds to fail.
        if let Some(absence) = peer.absence() {
            return Ok(Some(absence));
        }
        let request = Fetch { key, is_last: !self.table.keeps_results() };
        let failure = match peer.link().fetch(&request).await {
            Err(status) => status,
            Ok(mut messages) => loop {
                match messages.message().await {
                    Ok(Some(message)) => spool.push(message).await?,
                    Ok(None) => return Ok(None),
                    Err(status) => break status,
                }
            },
        };
        if failure.code() != tonic::Code::NotFound {
            peer.note_failure(&failure);
        }
        Ok(Some(peer.describe(&failure)))
    }
}
