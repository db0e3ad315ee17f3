//! The one stored snapshot. It never moves backwards, and a crash leaves the old or the new, whole.
//!
//! Chunks bypass the write-ahead log, so that the log's syncs do not wait behind them. They are
//! flushed, and only then does a synced write point at them.

use std::io;
use std::sync::{Arc, OnceLock};

use allot_proto::internal::{Digest, StoredSnapshot};
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use prost::Message;
use rocksdb::{ReadOptions, WriteBatch, WriteOptions};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Disk, SNAPSHOT, blocking, damage, db_error};
use crate::raft::{LogId, Snapshot, SnapshotMeta, Wire};

pub(super) const CHUNK_BYTES: usize = 1 << 20;

/// The log is kept back to the oldest of this many snapshots. A follower that is sent the newest
/// thus has two whole intervals to install it, before it would need another.
const SNAPSHOTS_OF_LOG_KEPT: usize = 3;

pub(crate) struct Snapshots {
    disk: Arc<Disk>,
    current: Mutex<Option<StoredSnapshot>>,
    /// Held while chunks are read or written.
    chunks: Mutex<()>,
    /// Why it could not be read. A follower's transfer finds that out, and must not hide it.
    damage: OnceLock<String>,
}

impl Snapshots {
    pub fn open(disk: Arc<Disk>) -> io::Result<Arc<Self>> {
        let current = Mutex::new(disk.get(SNAPSHOT)?);
        Ok(Arc::new(Self { disk, current, chunks: Mutex::new(()), damage: OnceLock::new() }))
    }

    pub fn current(self: &Arc<Self>) -> Option<Snapshot> {
        let (this, stored) = (self.clone(), self.current.lock().clone()?);
        let meta = meta_of(&stored);
        Some(Snapshot { meta, snapshot: blocking(move || this.load(&stored)).boxed() })
    }

    pub fn check_readable(&self) -> io::Result<()> {
        self.damage.get().map_or(Ok(()), |why| Err(io::Error::other(why.clone())))
    }

    pub fn current_bytes(&self) -> u64 {
        self.current
            .lock()
            .as_ref()
            .and_then(|stored| stored.digest)
            .map_or(0, |digest| digest.bytes)
    }

    /// The last log index that need not be kept.
    pub fn purgeable_index(&self) -> Option<u64> {
        let current = self.current.lock();
        let indexes = &current.as_ref()?.recent_indexes;
        indexes.len().checked_sub(SNAPSHOTS_OF_LOG_KEPT).map(|oldest| indexes[oldest])
    }

    /// Blocks. Does nothing unless the snapshot is newer than the stored one.
    pub fn save(&self, meta: &SnapshotMeta, data: &[u8]) -> io::Result<()> {
        let _chunks = self.chunks.lock();
        let old = self.current.lock().clone();
        if old.as_ref().is_some_and(|old| meta_of(old).last_log_id >= meta.last_log_id) {
            return Ok(());
        }
        let StoredSnapshot { generation, mut recent_indexes, .. } = old.unwrap_or_default();
        let generation = generation + 1;
        let (db, family) = (&self.disk.db, self.disk.family(SNAPSHOT));
        let mut unlogged = WriteOptions::default();
        unlogged.disable_wal(true);
        for (number, chunk) in (0..).zip(data.chunks(CHUNK_BYTES)) {
            db.put_cf_opt(family, key(generation, number), chunk, &unlogged).map_err(db_error)?;
        }
        db.flush_cf(family).map_err(db_error)?;

        recent_indexes.extend(meta.last_log_id.map(|id| id.index));
        recent_indexes.drain(..recent_indexes.len().saturating_sub(SNAPSHOTS_OF_LOG_KEPT));
        let (last_log, meta, digest) = (meta.last_log_id, Some(meta.to_wire()), Some(digest(data)));
        let stored = StoredSnapshot { meta, digest, generation, recent_indexes };
        self.disk.write(|batch, receipt| {
            batch.put(SNAPSHOT, stored.encode_to_vec());
            receipt.last_log = receipt.last_log.max(last_log);
        })?;
        *self.current.lock() = Some(stored);

        let (first, end) = (key(0, 0), key(generation, 0));
        let mut older = WriteBatch::default();
        older.delete_range_cf(family, &first, &end);
        db.write_opt(older, &unlogged).map_err(db_error)?;
        db.compact_range_cf(family, Some(first), Some(key(generation - 1, u64::MAX)));
        Ok(())
    }

    fn load(&self, stored: &StoredSnapshot) -> io::Result<Bytes> {
        let _chunks = self.chunks.lock();
        if self.current.lock().as_ref() != Some(stored) {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "there is a newer snapshot"));
        }
        let mut data = Vec::with_capacity(stored.digest.unwrap_or_default().bytes as usize);
        let read = self.read(stored, |chunk| data.extend_from_slice(chunk));
        read.inspect_err(|error| _ = self.damage.set(error.to_string()))?;
        Ok(data.into())
    }

    /// Blocks. Reads all of it, and returns its last entry.
    pub(super) fn verify(&self) -> io::Result<Option<LogId>> {
        let Some(stored) = self.current.lock().clone() else { return Ok(None) };
        self.read(&stored, |_| ()).map(|()| meta_of(&stored).last_log_id)
    }

    fn read(&self, stored: &StoredSnapshot, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let (expected, family) = (stored.digest.unwrap_or_default(), self.disk.family(SNAPSHOT));
        let (mut bytes, mut hash) = (0, Xxh3::new());
        // No chunk is read twice in a while, so the cache would only hold a copy.
        let mut uncached = ReadOptions::default();
        uncached.fill_cache(false);
        for number in 0..expected.bytes.div_ceil(CHUNK_BYTES as u64) {
            let chunk =
                self.disk.db.get_pinned_cf_opt(family, key(stored.generation, number), &uncached);
            let chunk = chunk.map_err(db_error)?;
            let chunk = chunk.as_deref().unwrap_or_default();
            bytes += chunk.len() as u64;
            hash.update(chunk);
            take(chunk);
        }
        if (Digest { bytes, xxh3: hash.digest() }) != expected {
            return Err(damage("the stored snapshot is damaged: its checksum is wrong"));
        }
        Ok(())
    }
}

/// In pieces that fit a message.
pub(crate) fn chunks(data: Bytes) -> impl Iterator<Item = Bytes> {
    let starts = (0..data.len()).step_by(CHUNK_BYTES);
    starts.map(move |start| data.slice(start..data.len().min(start + CHUNK_BYTES)))
}

pub(crate) fn digest(data: &[u8]) -> Digest {
    Digest { bytes: data.len() as u64, xxh3: xxh3_64(data) }
}

fn meta_of(stored: &StoredSnapshot) -> SnapshotMeta {
    SnapshotMeta::from_wire(stored.meta.clone().unwrap_or_default())
}

pub(super) fn key(generation: u64, chunk: u64) -> Vec<u8> {
    [generation.to_be_bytes(), chunk.to_be_bytes()].concat()
}
