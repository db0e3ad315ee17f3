//! RocksDB as a [`Database`].

use std::io;
use std::path::Path;

use rocksdb::{
    ColumnFamily, DB, DBCompressionType, DBRecoveryMode, Direction, IteratorMode, ReadOptions,
    WriteBatch, WriteOptions,
};

use super::manifest;
use crate::disk::drive::{Database, Durability, Edit, Family, Values, damage};

/// In the order of [`Family`].
const FAMILIES: [&str; 3] = [rocksdb::DEFAULT_COLUMN_FAMILY_NAME, "log", "snapshot"];

pub(super) struct RocksDb(DB);

impl RocksDb {
    pub fn open(path: &Path) -> io::Result<Self> {
        manifest::cut_torn_end(path)?;
        let options = db_options();
        let families = FAMILIES.map(|name| (name, options.clone()));
        DB::open_cf_with_opts(&options, path, families).map(Self).map_err(db_error)
    }

    /// Changes nothing, since this may be the last copy, and its disk may be full.
    pub fn open_read_only(path: &Path) -> io::Result<Self> {
        // RocksDB would make the folder, even to read it.
        if !path.try_exists()? {
            return Err(damage(format!("{} is missing", path.display())));
        }
        let mut options = db_options();
        options.create_if_missing(false);
        let families = FAMILIES.map(|name| (name, options.clone()));
        // RocksDB opens every file at once, so the view need not outlive this call.
        let view = manifest::view_without_torn_end(path)?;
        let path = view.as_ref().map_or(path, |view| view.path());
        let db = DB::open_cf_with_opts_for_read_only(&options, path, families, false);
        db.map(Self).map_err(db_error)
    }

    fn handle(&self, family: Family) -> &ColumnFamily {
        self.0.cf_handle(FAMILIES[family as usize]).expect("every family is made on opening")
    }

    fn values(&self, family: Family, mode: IteratorMode) -> Values<'_> {
        let items = self.0.iterator_cf(self.handle(family), mode);
        Box::new(items.map(|item| Ok(item.map_err(db_error)?.1.into())))
    }
}

impl Database for RocksDb {
    fn get(&self, family: Family, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.0.get_cf_opt(self.handle(family), key, &uncached()).map_err(db_error)
    }

    fn values_from(&self, family: Family, key: &[u8]) -> Values<'_> {
        self.values(family, IteratorMode::From(key, Direction::Forward))
    }

    fn last_value(&self, family: Family) -> io::Result<Option<Vec<u8>>> {
        self.values(family, IteratorMode::End).next().transpose()
    }

    fn write(&self, edits: Vec<Edit>, durability: Durability) -> io::Result<()> {
        let (mut batch, mut options) = (WriteBatch::default(), WriteOptions::default());
        for edit in edits {
            match edit {
                Edit::Put(family, key, value) => batch.put_cf(self.handle(family), key, value),
                Edit::Delete(family, first, end) => {
                    batch.delete_range_cf(self.handle(family), first, end)
                }
            }
        }
        match durability {
            Durability::Synced => options.set_sync(true),
            Durability::Unlogged => options.disable_wal(true),
        }
        self.0.write_opt(batch, &options).map_err(db_error)
    }

    fn flush(&self, family: Family) -> io::Result<()> {
        self.0.flush_cf(self.handle(family)).map_err(db_error)
    }

    fn compact(&self, family: Family, first: &[u8], last: &[u8]) {
        self.0.compact_range_cf(self.handle(family), Some(first), Some(last));
    }

    #[allow(deprecated, reason = "the C API has no other way to read deleted keys")]
    fn verify(&self) -> io::Result<()> {
        for family in [Family::Default, Family::Log, Family::Snapshot] {
            let mut options = uncached();
            options.set_ignore_range_deletions(true);
            let mut keys = self.0.raw_iterator_cf_opt(self.handle(family), options);
            keys.seek_to_first();
            while keys.valid() {
                keys.next();
            }
            keys.status().map_err(db_error)?;
        }
        Ok(())
    }
}

/// For what is not read twice in a while, of which the cache would only hold a copy.
fn uncached() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    options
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
    // All nodes delete this much at the same moment, and a disk that discards holds up their syncs meanwhile.
    options.set_max_total_wal_size(4 << 20);
    options.set_max_manifest_file_size(16 << 20);
    options.set_max_log_file_size(4 << 20);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options
}
