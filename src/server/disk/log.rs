//! Raft's log and vote, as openraft's storage.
//!
//! openraft calls in from its core task, so nothing here blocks. An appended entry is readable at
//! once from the *tail*, which is the end of the log in memory. It is reported as flushed only after the
//! `writer` has synced it, and leaves the tail no sooner.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use allot_proto::up_to_bytes;
use futures::{Stream, TryFutureExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;

use super::drive::Family;
use super::keys::{self, COMMITTED, PURGED, VOTE};
use super::store::Disk;
use super::writer::{Change, Writer};
use crate::config::Thresholds;
use crate::types::{Entry, LogId, Proto, Types, Vote, entry_bytes};

const READ_AHEAD_BYTES: usize = 1 << 20;

pub(crate) struct Log {
    reader: Reader,
    writer: Writer,
    last: Option<LogId>,
}

#[derive(Clone)]
pub(crate) struct Reader {
    disk: Arc<Disk>,
    tail: Arc<Mutex<Tail>>,
    thresholds: Thresholds,
    /// Entries that will soon be applied, by index. They are committed, since any other may yet be replaced.
    ahead: BTreeMap<u64, Entry>,
}

/// The end of the log. Every entry before it is on disk.
#[derive(Default)]
struct Tail {
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
    purged: Option<LogId>,
    committed: Option<LogId>,
    vote: Option<Vote>,
}

impl Tail {
    fn remove(&mut self, indexes: Range<u64>) {
        for (_, entry) in self.entries.extract_if(indexes, |_, _| true) {
            self.bytes -= entry_bytes(&entry);
        }
    }

    fn shrink(&mut self, written_end: u64, most_bytes: usize) {
        while self.bytes > most_bytes
            && let Some(oldest) =
                self.entries.first_entry().filter(|oldest| *oldest.key() < written_end)
        {
            self.bytes -= entry_bytes(&oldest.remove());
        }
    }
}

impl Log {
    pub fn open(
        disk: Arc<Disk>,
        thresholds: Thresholds,
        sync_seconds: Histogram,
    ) -> io::Result<Self> {
        let purged = disk.get(PURGED)?.map(LogId::from_proto);
        let vote = disk.get(VOTE)?.map(Vote::from_proto);
        let committed = disk.get(COMMITTED)?.map(LogId::from_proto);
        let last = match disk.db.last_value(Family::Log)? {
            Some(value) => Some(Entry::decode(&value)?.log_id),
            None => purged,
        };
        Ok(Self {
            last,
            writer: Writer::spawn(disk.clone(), sync_seconds)?,
            reader: Reader {
                disk,
                thresholds,
                tail: Arc::new(Mutex::new(Tail { purged, committed, vote, ..Tail::default() })),
                ahead: BTreeMap::new(),
            },
        })
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.reader.tail.lock().purged;
        Ok(LogState { last_purged_log_id: purged, last_log_id: self.last.max(purged) })
    }

    async fn get_log_reader(&mut self) -> Reader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.writer.write_synced(Change::Vote(*vote)).await?;
        self.reader.tail.lock().vote = Some(*vote);
        Ok(())
    }

    /// It is written with the next entry. An older value only means that less is replayed before the
    /// node rejoins, since a restarted leader never takes up its old term.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.reader.tail.lock().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.reader.tail.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        let mut tail = self.reader.tail.lock();
        let (previous, committed) = (self.last.max(tail.purged), tail.committed);
        for entry in &entries {
            tail.bytes += entry_bytes(entry);
            tail.entries.insert(entry.log_id.index, entry.clone());
            self.last = Some(entry.log_id);
        }
        let (tail, written_end) = (self.reader.tail.clone(), self.last.next_index());
        let most_bytes = self.reader.thresholds.tail_bytes;
        let on_synced = move |result: io::Result<()>| {
            if result.is_ok() {
                tail.lock().shrink(written_end, most_bytes);
            }
            flushed.io_completed(result);
        };
        let append = Change::Append { previous, entries, committed };
        self.writer.send(append, Box::new(on_synced))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        tracing::debug!(after = last.map(|id| id.index), "cutting the log");
        self.writer.write_synced(Change::TruncateAfter(last)).await?;
        self.reader.tail.lock().remove(last.next_index()..u64::MAX);
        if self.last.next_index() > last.next_index() {
            self.last = last;
        }
        Ok(())
    }

    /// Nothing waits for its sync: if it is lost, the entries are merely still there.
    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        let mut tail = self.reader.tail.lock();
        tail.purged = Some(last_purged);
        tail.remove(0..last_purged.index + 1);
        self.writer.send(Change::Purge(last_purged), Box::new(drop))
    }
}

impl Reader {
    pub fn of_stopped_node(disk: Arc<Disk>) -> Self {
        Self {
            disk,
            tail: Arc::default(),
            thresholds: Thresholds::default(),
            ahead: BTreeMap::new(),
        }
    }

    /// openraft applies each step of the commit index by itself. A node that has fallen behind the tail would
    /// wait for its disk at every step and might never catch up, so it reads ahead.
    async fn read_to_apply(&mut self, indexes: Range<u64>) -> io::Result<Vec<Entry>> {
        if !self.ahead.contains_key(&indexes.start) {
            let committed_end = self.tail.lock().committed.next_index();
            let entries = self.read(indexes.start..committed_end, READ_AHEAD_BYTES).await?;
            self.ahead = entries.into_iter().map(|entry| (entry.log_id.index, entry)).collect();
        }
        let mut entries = Vec::from_iter(indexes.clone().map_while(|at| self.ahead.remove(&at)));
        let rest = indexes.start + entries.len() as u64..indexes.end;
        entries.extend(self.read(rest, usize::MAX).await?);
        Ok(entries)
    }

    /// The entries in the range, up to the one that takes them past `limit_bytes`.
    async fn read(&self, indexes: Range<u64>, limit_bytes: usize) -> io::Result<Vec<Entry>> {
        let (on_disk, in_tail) = {
            let tail = self.tail.lock();
            let start = indexes.start.max(tail.purged.next_index());
            let end = indexes.end.max(start);
            let tail_start = tail.entries.keys().next().map_or(end, |&first| first.min(end));
            let in_tail = tail.entries.range(start..end).map(|(_, entry)| entry.clone());
            (start..tail_start, up_to_bytes(in_tail, limit_bytes, entry_bytes).collect())
        };
        if on_disk.is_empty() {
            return Ok(in_tail);
        }
        self.disk
            .blocking(move |disk| {
                let stored = disk
                    .db
                    .values_from(Family::Log, &keys::entry(on_disk.start))
                    .map(|value| Entry::decode(&value?))
                    .take((on_disk.end - on_disk.start) as usize)
                    .take_while(
                        |entry| !matches!(entry, Ok(entry) if entry.log_id.index >= on_disk.end),
                    );
                let entries = stored.chain(in_tail.into_iter().map(Ok));
                up_to_bytes(entries, limit_bytes, |it| it.as_ref().map_or(0, entry_bytes)).collect()
            })
            .await
    }
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(indexes_of(range), usize::MAX).await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let entries = self.read_to_apply(indexes_of(range));
        Box::pin(entries.map_ok(|it| stream::iter(it.into_iter().map(Ok))).try_flatten_stream())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut entries = self.read(start..end, self.thresholds.append_bytes).await?;
        // If a purge took the first, openraft would send the rest as though they followed on.
        if entries.first().is_some_and(|first| first.log_id.index != start) {
            entries.clear();
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.tail.lock().vote)
    }
}

fn indexes_of(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(&index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&index) => index.saturating_add(1),
        Bound::Excluded(&index) => index,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}
