//! The one stored snapshot, which is the ledger's state at some entry of the log.
//!
//! It never moves backwards, and a crash leaves the old one or the new one, whole. A new one is written
//! in chunks under a generation of its own. Those bypass the write-ahead log, so that the log's syncs do
//! not wait behind them. They are flushed, and only then does a synced write point at them.

use std::io;
use std::sync::{Arc, OnceLock};

use allot_proto::internal::StoredSnapshot;
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use prost::Message;

use super::chunks::{CHUNK_BYTES, digest, meta_of, read_chunks};
use super::drive::{Durability, Edit, Family};
use super::keys::{self, SNAPSHOT};
use super::store::Disk;
use crate::types::{Proto, Snapshot, SnapshotMeta};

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
        let threads = self.disk.threads.clone();
        let data = async move { threads.blocking(move || this.load(&stored)).await };
        Some(Snapshot { meta, snapshot: data.boxed() })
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
        let (db, family) = (&self.disk.db, Family::Snapshot);
        for (number, chunk) in (0..).zip(data.chunks(CHUNK_BYTES)) {
            let put = Edit::Put(family, keys::chunk(generation, number), chunk.into());
            db.write(vec![put], Durability::Unlogged)?;
        }
        db.flush(family)?;

        recent_indexes.extend(meta.last_log_id.map(|id| id.index));
        recent_indexes.drain(..recent_indexes.len().saturating_sub(SNAPSHOTS_OF_LOG_KEPT));
        let (last_log, meta, digest) =
            (meta.last_log_id, Some(meta.to_proto()), Some(digest(data)));
        let stored = StoredSnapshot { meta, digest, generation, recent_indexes };
        self.disk.write(|edits, receipt| {
            edits.push(keys::put(SNAPSHOT, stored.encode_to_vec()));
            receipt.last_log = receipt.last_log.max(last_log);
        })?;
        *self.current.lock() = Some(stored);

        let (first, end) = (keys::chunk(0, 0), keys::chunk(generation, 0));
        db.write(vec![Edit::Delete(family, first.clone(), end)], Durability::Unlogged)?;
        db.compact(family, &first, &keys::chunk(generation - 1, u64::MAX));
        Ok(())
    }

    fn load(&self, stored: &StoredSnapshot) -> io::Result<Bytes> {
        let _chunks = self.chunks.lock();
        if self.current.lock().as_ref() != Some(stored) {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "there is a newer snapshot"));
        }
        let mut data = Vec::with_capacity(stored.digest.unwrap_or_default().bytes as usize);
        let read = read_chunks(&*self.disk.db, stored, |chunk| data.extend_from_slice(chunk));
        read.inspect_err(|error| _ = self.damage.set(error.to_string()))?;
        Ok(data.into())
    }
}
