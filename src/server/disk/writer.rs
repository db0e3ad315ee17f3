//! The one thread that writes the log and the vote, in order, with one sync for all that waits.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use allot_proto::internal;
use openraft::LogIdOptionExt;
use prometheus_client::metrics::histogram::Histogram;
use prost::Message;

use super::drive::{Edit, Family};
use super::keys::{self, COMMITTED, PURGED, VOTE};
use super::receipt::Receipt;
use super::store::Disk;
use crate::threads::Worker;
use crate::types::{Entry, LogId, Proto, Vote};

pub(super) enum Change {
    Append { previous: Option<LogId>, entries: Vec<Entry>, committed: Option<LogId> },
    TruncateAfter(Option<LogId>),
    Purge(LogId),
    Vote(Vote),
}

impl Change {
    fn make(self, edits: &mut Vec<Edit>, receipt: &mut Receipt) {
        let (log, key) = (Family::Log, keys::entry);
        match self {
            Self::Append { mut previous, entries, committed } => {
                edits.extend(committed.map(|id| keys::put(COMMITTED, id.encode())));
                for entry in entries {
                    let previous_term = previous.replace(entry.log_id).map(|id| id.leader_id.term);
                    let stored = internal::Entry { previous_term, ..entry.to_proto() };
                    edits.push(Edit::Put(log, key(entry.log_id.index), stored.encode_to_vec()));
                    receipt.last_log = receipt.last_log.max(Some(entry.log_id));
                }
            }
            Self::TruncateAfter(last) => {
                edits.push(Edit::Delete(log, key(last.next_index()), key(u64::MAX)));
                receipt.last_log = receipt.last_log.min(last);
            }
            Self::Purge(last) => {
                edits.push(keys::put(PURGED, last.encode()));
                edits.push(Edit::Delete(log, key(0), key(last.index + 1)));
            }
            Self::Vote(vote) => {
                edits.push(keys::put(VOTE, vote.encode()));
                receipt.vote = Some(vote);
            }
        }
    }
}

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;
type Job = (Change, Callback);

pub(super) struct Writer {
    jobs: mpsc::Sender<Job>,
    worker: Box<dyn Worker>,
}

impl Writer {
    pub fn spawn(disk: Arc<Disk>, sync_seconds: Histogram) -> io::Result<Self> {
        let ((jobs, queue), threads) = (mpsc::channel(), disk.threads.clone());
        let mut desk = Desk { disk, queue, sync_seconds, failure: None };
        let step = Box::new(move || desk.write_all_that_waits());
        Ok(Self { jobs, worker: threads.dedicate("log-writer", None, step)? })
    }

    pub fn send(&self, change: Change, on_synced: Callback) -> io::Result<()> {
        let sent = self.jobs.send((change, on_synced));
        sent.map(|()| self.worker.wake())
            .map_err(|_| io::Error::other("the log's writer has stopped"))
    }

    pub async fn write_synced(&self, change: Change) -> io::Result<()> {
        let (done, synced) = tokio::sync::oneshot::channel();
        self.send(change, Box::new(move |result| _ = done.send(result)))?;
        synced.await.map_err(io::Error::other)?
    }
}

/// What the thread owns.
struct Desk {
    disk: Arc<Disk>,
    queue: mpsc::Receiver<Job>,
    sync_seconds: Histogram,
    /// After a failed write the state of the disk is unknown, so nothing more may succeed.
    failure: Option<String>,
}

impl Desk {
    fn write_all_that_waits(&mut self) {
        let (changes, callbacks): (Vec<_>, Vec<_>) = self.queue.try_iter().unzip();
        if changes.is_empty() {
            return;
        }
        let started = Instant::now();
        if self.failure.is_none() {
            let written = self.disk.write(|edits, receipt| {
                changes.into_iter().for_each(|change| change.make(edits, receipt));
            });
            self.failure = written.err().map(|error| error.to_string());
        }
        self.sync_seconds.observe(started.elapsed().as_secs_f64());
        for callback in callbacks {
            callback(self.failure.clone().map_or(Ok(()), |why| Err(io::Error::other(why))));
        }
    }
}
