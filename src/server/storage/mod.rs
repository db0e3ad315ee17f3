//! The data directory: a `FORMAT` file, and a RocksDB with the log, the vote and the snapshot.
//!
//! | Column family | Key | Value |
//! |---|---|---|
//! | `default` | `identity`, `vote`, `committed`, `purged`, `snapshot` | a message of raft.proto |
//! | `log` | index, big-endian | `Entry` |
//! | `snapshot` | generation and chunk number, big-endian | a piece of an encoded `LedgerState` |

mod log;
mod snapshots;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use prost::Message;
use rocksdb::{ColumnFamily, DB, DBCompressionType, DBRecoveryMode, WriteBatch, WriteOptions};
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use log::Log;
pub(crate) use snapshots::{Snapshots, chunks, digest};

const FORMAT: &str = "1";
const LOG: &str = "log";
const SNAPSHOT: &str = "snapshot";
const FAMILIES: [&str; 3] = [rocksdb::DEFAULT_COLUMN_FAMILY_NAME, LOG, SNAPSHOT];

/// An open data directory. Its calls block.
pub(crate) struct Disk {
    db: DB,
    _lock: File,
    pub closed: CancellationToken,
    /// Dropped after the database.
    _closing: DropGuard,
}

impl Disk {
    pub fn open(dir: &Path) -> io::Result<Arc<Self>> {
        fs::create_dir_all(dir)?;
        let purpose = if dir.join("db").try_exists()? { Purpose::Write } else { Purpose::Create };
        let lock = lock_and_check_format(dir, purpose)?;
        // `FORMAT` must be there whenever `db` is, also after a power cut.
        File::open(dir)?.sync_all()?;
        let options = db_options();
        let families = FAMILIES.map(|name| (name, options.clone()));
        let db = DB::open_cf_with_opts(&options, dir.join("db"), families);
        let disk = Self::new(db.map_err(io::Error::other)?, lock);
        // Otherwise a power cut could lose the new directories, with all that was synced in them.
        for dir in dir.canonicalize()?.ancestors().filter_map(|dir| File::open(dir).ok()).take(2) {
            dir.sync_all()?;
        }
        Ok(disk)
    }

    /// Changes nothing, since this may be the last copy, and its disk may be full.
    pub fn open_read_only(dir: &Path) -> io::Result<Arc<Self>> {
        let lock = lock_and_check_format(dir, Purpose::Read)?;
        let options = db_options();
        let families = FAMILIES.map(|name| (name, options.clone()));
        let db = DB::open_cf_with_opts_for_read_only(&options, dir.join("db"), families, false);
        Ok(Self::new(db.map_err(io::Error::other)?, lock))
    }

    fn new(db: DB, lock: File) -> Arc<Self> {
        let closed = CancellationToken::new();
        Arc::new(Self { db, _lock: lock, _closing: closed.clone().drop_guard(), closed })
    }

    pub fn get<M: Message + Default>(&self, key: &str) -> io::Result<Option<M>> {
        let bytes = self.db.get_pinned(key).map_err(io::Error::other)?;
        Ok(bytes.map(|bytes| M::decode(&*bytes)).transpose()?)
    }

    pub fn put_synced(&self, key: &str, value: &impl Message) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(key, value.encode_to_vec());
        self.write(batch, true)
    }

    fn write(&self, batch: WriteBatch, sync: bool) -> io::Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        self.db.write_opt(batch, &options).map_err(io::Error::other)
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

fn db_options() -> rocksdb::Options {
    let mut options = rocksdb::Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    // A torn tail is what a power cut leaves. Damage before it must stop the node.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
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

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Create,
    Write,
    Read,
}

/// This comes before RocksDB, which would change a directory of another format by opening it.
fn lock_and_check_format(dir: &Path, purpose: Purpose) -> io::Result<File> {
    let unmarked =
        || io::Error::other("it has no format in a file FORMAT, so it is no data directory");
    let (is_new, writes) = (purpose == Purpose::Create, purpose != Purpose::Read);
    let opened = File::options().read(true).append(writes).create(is_new).open(dir.join("FORMAT"));
    let mut file = opened.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => unmarked(),
        _ => error,
    })?;
    let locked = if writes { file.try_lock() } else { file.try_lock_shared() };
    locked.map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("it is locked by another coordinator"),
        TryLockError::Error(error) => error,
    })?;
    let mut format = String::new();
    file.read_to_string(&mut format)?;
    // A power cut during the first start may have left zeros.
    match format.trim_matches('\0').trim() {
        "" if is_new => {
            file.set_len(0)?;
            writeln!(file, "{FORMAT}")?;
            file.sync_all()?;
        }
        "" => return Err(unmarked()),
        FORMAT => {}
        other => {
            return Err(io::Error::other(format!(
                "it has format {other:?}, and this binary reads format {FORMAT}. Upgrade it"
            )));
        }
    }
    Ok(file)
}
