//! The data directory: the log, the vote and the snapshot in a RocksDB, and a receipt beside it.
//!
//! | Column family | Key | Value |
//! |---|---|---|
//! | `default` | `identity`, `vote`, `committed`, `purged`, `snapshot` | a message of raft.proto |
//! | `default` | `stamp` | the count of writes, and the end of the log |
//! | `log` | index, big-endian | `Entry` |
//! | `snapshot` | generation and chunk number, big-endian | a piece of an encoded `LedgerState` |
//!
//! Raft is safe only if a node keeps what it has acknowledged, or knows that it has not. RocksDB
//! cannot tell a write that a power cut tore from writes that damage took, so each write is also
//! noted in the `receipt`, and `recovery` compares the two before the node starts.

mod contents;
#[cfg(test)]
mod damage_tests;
mod directory;
mod log;
mod manifest;
mod receipt;
mod recovery;
mod snapshots;
#[cfg(test)]
mod tests;
mod wal;
mod writer;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_proto::internal::Identity;
use parking_lot::Mutex;
use prost::Message;
use rocksdb::{ColumnFamily, DB, DBCompressionType, DBRecoveryMode, WriteBatch, WriteOptions};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::raft::{LogId, Vote, Wire};
use directory::Directory;
pub(crate) use log::{Log, Reader};
pub(crate) use receipt::Loss;
use receipt::{Receipt, ReceiptFile};
pub(crate) use recovery::{Salvage, salvage};
pub(crate) use snapshots::{Snapshots, chunks, digest};
use wal::Stamp;

const LOG: &str = "log";
const SNAPSHOT: &str = "snapshot";
const FAMILIES: [&str; 3] = [rocksdb::DEFAULT_COLUMN_FAMILY_NAME, LOG, SNAPSHOT];

const IDENTITY: &str = "identity";
const VOTE: &str = "vote";
const COMMITTED: &str = "committed";
const PURGED: &str = "purged";

/// An open data directory. Its calls block, unless they say otherwise.
pub(crate) struct Disk {
    db: DB,
    /// None if it is open only for reading.
    receipts: Option<ReceiptFile>,
    /// Held through each write, so that at most one is ever unsynced.
    writing: Mutex<()>,
    last_write_time: Mutex<Duration>,
    directory: Arc<Directory>,
    pub closed: CancellationToken,
    /// Dropped after the database.
    _closing: DropGuard,
}

impl Disk {
    /// A database that has lost what it acknowledged is set aside, and the node starts with a [`Loss`].
    pub fn open(dir: &Path) -> io::Result<Arc<Self>> {
        let directory = Directory::lock_to_write(dir)?;
        // The new receipt will vouch for all that is found now.
        directory.sync_leftovers()?;
        let recovery::Verdict { receipt, is_damaged } = recovery::judge(&directory)?;
        // The loss is on record before the evidence of it goes.
        let receipts = ReceiptFile::create(&directory, receipt.clone())?;
        directory.mark_repair(receipt.loss.is_some())?;
        if is_damaged {
            directory.set_db_aside()?;
        }
        manifest::cut_torn_end(&directory.db())?;
        let options = db_options();
        let families = FAMILIES.map(|name| (name, options.clone()));
        let db = DB::open_cf_with_opts(&options, directory.db(), families).map_err(db_error)?;
        directory.sync()?;
        let disk = Self::new(db, Some(receipts), directory);
        disk.write(|batch, _| {
            receipt.identity.iter().for_each(|own| batch.put(IDENTITY, own.encode_to_vec()));
            receipt.vote.iter().for_each(|vote| batch.put(VOTE, vote.encode()));
        })?;
        if receipt.loss.is_none() {
            disk.directory.remove_damaged_db()?;
        }
        Ok(disk)
    }

    /// Changes nothing, since this may be the last copy, and its disk may be full.
    fn open_read_only(directory: &Arc<Directory>, db: &Path) -> io::Result<Arc<Self>> {
        // RocksDB would make the folder, even to read it.
        if !db.try_exists()? {
            return Err(damage(format!("{} is missing", db.display())));
        }
        let mut options = db_options();
        options.create_if_missing(false);
        let families = FAMILIES.map(|name| (name, options.clone()));
        // RocksDB opens every file at once, so the view need not outlive this call.
        let view = manifest::view_without_torn_end(db)?;
        let db = view.as_ref().map_or(db, |view| view.path());
        let db = DB::open_cf_with_opts_for_read_only(&options, db, families, false);
        Ok(Self::new(db.map_err(db_error)?, None, directory.clone()))
    }

    fn new(db: DB, receipts: Option<ReceiptFile>, directory: Arc<Directory>) -> Arc<Self> {
        let (closed, writing, last_write_time) = <(CancellationToken, _, _)>::default();
        let _closing = closed.clone().drop_guard();
        Arc::new(Self { db, receipts, writing, last_write_time, directory, closed, _closing })
    }

    pub fn identity(&self) -> io::Result<Option<Identity>> {
        self.get(IDENTITY)
    }

    pub fn set_identity(&self, identity: &Identity) -> io::Result<()> {
        self.write(|batch, receipt| {
            batch.put(IDENTITY, identity.encode_to_vec());
            receipt.identity = Some(identity.clone());
        })
    }

    /// The vote that is synced. Does not block.
    pub fn vote(&self) -> Option<Vote> {
        self.receipts.as_ref()?.with_latest(|receipt| receipt.vote)
    }

    /// The last entry that is synced, in the log or the snapshot. Does not block.
    pub fn last_log(&self) -> Option<LogId> {
        self.receipts.as_ref()?.with_latest(|receipt| receipt.last_log)
    }

    /// Set from the discovery of damage until [`Self::end_loss`]. Does not block.
    pub fn loss(&self) -> Option<Loss> {
        self.receipts.as_ref()?.with_latest(|receipt| receipt.loss)
    }

    /// How long the last write took with its sync. Does not block.
    pub fn last_write_time(&self) -> Duration {
        *self.last_write_time.lock()
    }

    pub fn lower_loss(&self, up_to: LogId) -> io::Result<()> {
        self.write(|_, receipt| receipt.loss = receipt.loss.map(|loss| Loss { up_to, ..loss }))
    }

    pub fn end_loss(&self) -> io::Result<()> {
        // In this order, a mark with no loss on record always means that the receipt is damaged.
        self.directory.mark_repair(false)?;
        self.write(|_, receipt| receipt.loss = None)?;
        self.directory.remove_damaged_db()
    }

    fn get<M: Message + Default>(&self, key: &str) -> io::Result<Option<M>> {
        let bytes = self.db.get_pinned(key).map_err(db_error)?;
        Ok(bytes.map(|bytes| M::decode(&*bytes)).transpose()?)
    }

    /// Syncs the batch, and then notes it in the receipt. `fill` makes the change to both.
    fn write(&self, fill: impl FnOnce(&mut WriteBatch, &mut Receipt)) -> io::Result<()> {
        let receipts = self.receipts.as_ref().ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
        let _writing = self.writing.lock();
        let (mut batch, mut receipt) = (WriteBatch::default(), receipts.with_latest(Clone::clone));
        fill(&mut batch, &mut receipt);
        receipt.writes += 1;
        Stamp { writes: receipt.writes, last_log: receipt.last_log }.end(&mut batch);
        let (mut options, began) = (WriteOptions::default(), Instant::now());
        options.set_sync(true);
        self.db.write_opt(batch, &options).map_err(db_error)?;
        *self.last_write_time.lock() = began.elapsed();
        receipts.record(receipt)
    }

    fn family(&self, name: &str) -> &ColumnFamily {
        self.db.cf_handle(name).expect("every column family is made on opening")
    }
}

/// Runs disk work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// The error of data that is not what was written. A value that does not decode has this kind too.
fn damage(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

/// A full disk or a lack of permission says nothing about the data. RocksDB tells them apart only
/// in its text, which may wrap one kind of error in another.
fn db_error(error: rocksdb::Error) -> io::Error {
    let text = error.into_string();
    if text.contains("IO error") && !text.contains("No such file") {
        io::Error::other(text)
    } else {
        damage(text)
    }
}

fn db_options() -> rocksdb::Options {
    let mut options = rocksdb::Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    // It stops at the first bad record, and `recovery` decides whether that has lost anything.
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    // Builds of RocksDB differ in their codecs, and each must open what another wrote.
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(16 << 20);
    // A table that was synced all at once would hold up the log's syncs.
    options.set_bytes_per_sync(1 << 20);
    options.set_max_total_wal_size(64 << 20);
    options.set_max_manifest_file_size(16 << 20);
    options.set_max_log_file_size(4 << 20);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options
}
