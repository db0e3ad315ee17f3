//! The one stored snapshot, which is the ledger's state at some entry of the log.
//!
//! It never moves backwards, and a crash leaves the old one or the new one, whole. A new one is written
//! in chunks under a generation of its own. Those bypass the write-ahead log, so that the log's syncs do
//! not wait behind them. They are flushed, and only then does a synced write point at them.
//!
//! A snapshot is read a chunk at a time, for as long as a follower takes to receive it. One that is
//! replaced meanwhile keeps its chunks, until the first save after its last reader has gone.

use std::io;
use std::sync::{Arc, OnceLock, Weak};

use allot_proto::internal::StoredSnapshot;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use prost::Message;

use super::chunks::{ChunkReader, meta_of};
use super::drive::{Durability, Edit, Family};
use super::keys::{self, SNAPSHOT};
use super::store::Disk;
use crate::rope::Rope;
use crate::types::{Proto, Snapshot, SnapshotData, SnapshotMeta};

/// The log is kept back to the oldest of this many snapshots. A follower that is sent the newest
/// thus has two whole intervals to install it, before it would need another.
const SNAPSHOTS_OF_LOG_KEPT: usize = 3;

pub(crate) struct Snapshots {
    disk: Arc<Disk>,
    /// Each reader shares it.
    current: Mutex<Option<Arc<StoredSnapshot>>>,
    /// The earlier ones that may still have a reader, oldest first. It is held through each save.
    replaced: Mutex<Vec<Weak<StoredSnapshot>>>,
    /// Why it could not be read. A follower's transfer finds that out, and must not hide it.
    damage: OnceLock<String>,
}

impl Snapshots {
    pub fn open(disk: Arc<Disk>) -> io::Result<Arc<Self>> {
        let current = Mutex::new(disk.get(SNAPSHOT)?.map(Arc::new));
        Ok(Arc::new(Self { disk, current, replaced: Mutex::default(), damage: OnceLock::new() }))
    }

    pub fn current(self: &Arc<Self>) -> Option<Snapshot> {
        let stored = self.current.lock().clone()?;
        let (meta, digest) = (meta_of(&stored), stored.digest.unwrap_or_default());
        let reading = (ChunkReader::new(&stored), self.clone(), stored);
        let chunks = stream::try_unfold(reading, async |(mut reader, this, stored)| {
            let read = this.disk.blocking(move |disk| Ok((reader.next(&*disk.db)?, reader))).await;
            let (chunk, reader) =
                read.inspect_err(|error| _ = this.damage.set(error.to_string()))?;
            Ok(chunk.map(|chunk| (chunk, (reader, this, stored))))
        });
        Some(Snapshot { meta, snapshot: SnapshotData { digest, chunks: chunks.boxed() } })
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

    /// Blocks. Stores nothing unless the snapshot is newer than the stored one, and `accept` succeeds.
    /// That is given the data once it is written, and may free it as it goes.
    pub fn save<T>(
        &self,
        meta: &SnapshotMeta,
        data: Rope,
        accept: impl FnOnce(Rope) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut replaced = self.replaced.lock();
        let old = self.current.lock().as_deref().cloned();
        if old.as_ref().is_some_and(|old| meta_of(old).last_log_id >= meta.last_log_id) {
            return accept(data);
        }
        let StoredSnapshot { generation, mut recent_indexes, .. } = old.unwrap_or_default();
        let generation = generation + 1;
        let (db, family) = (&self.disk.db, Family::Snapshot);
        for (number, chunk) in (0..).zip(data.clone().chunks()) {
            let put = Edit::Put(family, keys::chunk(generation, number), chunk.into());
            db.write(vec![put], Durability::Unlogged)?;
        }
        db.flush(family)?;
        let (digest, accepted) = (Some(data.digest()), accept(data)?);

        recent_indexes.extend(meta.last_log_id.map(|id| id.index));
        recent_indexes.drain(..recent_indexes.len().saturating_sub(SNAPSHOTS_OF_LOG_KEPT));
        let stored =
            StoredSnapshot { meta: Some(meta.to_proto()), digest, generation, recent_indexes };
        self.disk.write(|edits, receipt| {
            edits.push(keys::put(SNAPSHOT, stored.encode_to_vec()));
            receipt.last_log = receipt.last_log.max(meta.last_log_id);
        })?;
        replaced.extend(self.current.lock().replace(stored.into()).as_ref().map(Arc::downgrade));
        replaced.retain(|old| old.strong_count() > 0);
        let in_use = replaced.iter().filter_map(|old| Some(old.upgrade()?.generation));
        self.delete_all_but(in_use.chain([generation]))?;
        Ok(accepted)
    }

    /// The generations must ascend.
    fn delete_all_but(&self, kept: impl Iterator<Item = u64>) -> io::Result<()> {
        let (db, family, mut from) = (&self.disk.db, Family::Snapshot, 0);
        for generation in kept {
            if from < generation {
                let (first, end) = (keys::chunk(from, 0), keys::chunk(generation, 0));
                db.write(vec![Edit::Delete(family, first.clone(), end)], Durability::Unlogged)?;
                db.compact(family, &first, &keys::chunk(generation - 1, u64::MAX));
            }
            from = generation + 1;
        }
        Ok(())
    }
}
