//! The one thread that writes the log and the vote, in order, with one sync for all that waits.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use prometheus_client::metrics::histogram::Histogram;
use rocksdb::WriteBatch;

use super::{Disk, LOG};
use crate::raft::{Entry, Wire};

pub(super) enum Change {
    Append(Vec<Entry>),
    /// Deletes the entries with these indexes.
    Delete(std::ops::Range<u64>),
    Set(&'static str, Vec<u8>),
}

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;

struct Job {
    changes: Vec<Change>,
    on_synced: Option<Callback>,
}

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

    /// Queues changes that take effect together. They are synced only if there is a callback.
    pub fn send(&self, changes: Vec<Change>, on_synced: Option<Callback>) -> io::Result<()> {
        let sent = self.jobs.as_ref().and_then(|jobs| jobs.send(Job { changes, on_synced }).ok());
        sent.ok_or_else(|| io::Error::other("the log's writer has stopped"))
    }

    pub async fn write_synced(&self, change: Change) -> io::Result<()> {
        let (done, synced) = tokio::sync::oneshot::channel();
        self.send(vec![change], Some(Box::new(move |result| _ = done.send(result))))?;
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
        let mut batch = WriteBatch::default();
        let mut callbacks = Vec::new();
        for job in [first].into_iter().chain(queue.try_iter()) {
            callbacks.extend(job.on_synced);
            for change in job.changes {
                match change {
                    Change::Append(entries) => entries.iter().for_each(|entry| {
                        batch.put_cf(log, entry.log_id.index.to_be_bytes(), entry.encode());
                    }),
                    Change::Delete(range) => {
                        batch.delete_range_cf(
                            log,
                            range.start.to_be_bytes(),
                            range.end.to_be_bytes(),
                        );
                    }
                    Change::Set(key, value) => batch.put(key, value),
                }
            }
        }
        let started = Instant::now();
        if failure.is_none() {
            failure = disk.write(batch, !callbacks.is_empty()).err().map(|error| error.to_string());
        }
        if let Some(histogram) = sync_seconds.as_ref().filter(|_| !callbacks.is_empty()) {
            histogram.observe(started.elapsed().as_secs_f64());
        }
        for callback in callbacks {
            callback(failure.clone().map_or(Ok(()), |message| Err(io::Error::other(message))));
        }
    }
}
