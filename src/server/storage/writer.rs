//! The one thread that writes the log and the vote, in order, with one sync for all that waits.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use allot_proto::internal as wire;
use openraft::LogIdOptionExt;
use prometheus_client::metrics::histogram::Histogram;
use prost::Message;
use rocksdb::{ColumnFamily, WriteBatch};

use super::{COMMITTED, Disk, LOG, PURGED, Receipt, VOTE};
use crate::raft::{Entry, LogId, Vote, Wire};

pub(super) enum Change {
    Append { previous: Option<LogId>, entries: Vec<Entry>, committed: Option<LogId> },
    TruncateAfter(Option<LogId>),
    Purge(LogId),
    Vote(Vote),
}

impl Change {
    fn make(self, log: &ColumnFamily, batch: &mut WriteBatch, receipt: &mut Receipt) {
        let key = u64::to_be_bytes;
        match self {
            Self::Append { mut previous, entries, committed } => {
                committed.iter().for_each(|id| batch.put(COMMITTED, id.encode()));
                for entry in entries {
                    let previous_term = previous.replace(entry.log_id).map(|id| id.leader_id.term);
                    let stored = wire::Entry { previous_term, ..entry.to_wire() };
                    batch.put_cf(log, key(entry.log_id.index), stored.encode_to_vec());
                    receipt.last_log = receipt.last_log.max(Some(entry.log_id));
                }
            }
            Self::TruncateAfter(last) => {
                batch.delete_range_cf(log, key(last.next_index()), key(u64::MAX));
                receipt.last_log = receipt.last_log.min(last);
            }
            Self::Purge(last) => {
                batch.put(PURGED, last.encode());
                batch.delete_range_cf(log, key(0), key(last.index + 1));
            }
            Self::Vote(vote) => {
                batch.put(VOTE, vote.encode());
                receipt.vote = Some(vote);
            }
        }
    }
}

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;
type Job = (Change, Callback);

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn spawn(disk: Arc<Disk>, sync_seconds: Option<Histogram>) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("log-writer".into());
        Ok(Self {
            jobs: Some(jobs),
            thread: Some(thread.spawn(move || run(&disk, &queue, sync_seconds))?),
        })
    }

    pub fn send(&self, change: Change, on_synced: Callback) -> io::Result<()> {
        let sent = self.jobs.as_ref().and_then(|jobs| jobs.send((change, on_synced)).ok());
        sent.ok_or_else(|| io::Error::other("the log's writer has stopped"))
    }

    pub async fn write_synced(&self, change: Change) -> io::Result<()> {
        let (done, synced) = tokio::sync::oneshot::channel();
        self.send(change, Box::new(move |result| _ = done.send(result)))?;
        synced.await.map_err(io::Error::other)?
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.jobs = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(disk: &Disk, queue: &mpsc::Receiver<Job>, sync_seconds: Option<Histogram>) {
    let log = disk.family(LOG);
    // After a failed write the state of the disk is unknown, so nothing more may succeed.
    let mut failure: Option<String> = None;
    while let Ok(first) = queue.recv() {
        let (changes, callbacks): (Vec<_>, Vec<_>) =
            [first].into_iter().chain(queue.try_iter()).unzip();
        let started = Instant::now();
        if failure.is_none() {
            let written = disk.write(|batch, receipt| {
                changes.into_iter().for_each(|change| change.make(log, batch, receipt));
            });
            failure = written.err().map(|error| error.to_string());
        }
        if let Some(histogram) = &sync_seconds {
            histogram.observe(started.elapsed().as_secs_f64());
        }
        for callback in callbacks {
            callback(failure.clone().map_or(Ok(()), |message| Err(io::Error::other(message))));
        }
    }
}
