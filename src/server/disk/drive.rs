//! The seam between a node and its disk.
//!
//! It is as low as RocksDB allows: a database, and the few files beside it. So the rules of what to
//! write when, and of what to trust after a crash, lie above it, where the simulation runs them too.
//! Every call blocks.

use std::io;
use std::path::Path;
use std::sync::Arc;

/// Where data directories are.
pub trait Drive: Send + Sync {
    /// Takes the directory for this process alone, and makes it if it is missing.
    fn lock(&self, path: &Path) -> io::Result<Arc<dyn Directory>>;
}

/// A data directory that is locked.
pub trait Directory: Send + Sync {
    /// Makes its names outlast a power cut.
    fn sync(&self) -> io::Result<()>;

    /// Syncs all that it holds. A process that was killed leaves writes that can be read, and that a
    /// power cut would still take.
    fn sync_leftovers(&self) -> io::Result<()>;

    /// Whether it is marked as under repair.
    fn has_repair_mark(&self) -> io::Result<bool>;

    /// Returns once the mark, or its removal, is synced.
    fn mark_repair(&self, is_under_way: bool) -> io::Result<()>;

    /// All of the receipt's file, or nothing if that is missing.
    fn read_receipt(&self) -> io::Result<Vec<u8>>;

    /// Makes the file if it is missing.
    fn open_receipt(&self) -> io::Result<Box<dyn SlotFile>>;

    /// Whether there is a live database, sound or not.
    fn has_db(&self) -> io::Result<bool>;

    /// What the live database's write-ahead log shows, also past a bad record.
    fn read_wal(&self) -> io::Result<Wal>;

    /// Opens a database with its writes up to the first bad record, and changes nothing.
    fn read_db(&self, which: Which) -> io::Result<Box<dyn Database>>;

    /// Opens the live database, or makes one. What follows a bad record is then gone for good.
    fn open_db(&self) -> io::Result<Box<dyn Database>>;

    /// Keeps the live database until the repair is over, since it may be the last copy of something. One
    /// from an earlier attempt at the repair has more than that attempt has copied, and stays instead.
    fn set_db_aside(&self) -> io::Result<()>;

    /// Succeeds also if none was set aside.
    fn remove_damaged_db(&self) -> io::Result<()>;
}

/// During a repair a directory has two databases.
#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    /// The one that the node works with.
    Live,
    /// The one that was set aside.
    Damaged,
}

/// A small file that is overwritten in place.
pub trait SlotFile: Send + Sync {
    /// A power cut before the next sync may leave any part of these bytes unwritten.
    fn write_at(&self, offset: usize, bytes: &[u8]) -> io::Result<()>;

    /// Makes all writes so far outlast a power cut.
    fn sync(&self) -> io::Result<()>;
}

/// Ordered keys in three families. Data that is not what was written gives an error of the kind
/// `InvalidData`.
pub trait Database: Send + Sync {
    /// The value of one key.
    fn get(&self, family: Family, key: &[u8]) -> io::Result<Option<Vec<u8>>>;

    /// The values of this key and all later ones.
    fn values_from(&self, family: Family, key: &[u8]) -> Values<'_>;

    /// The value of the highest key.
    fn last_value(&self, family: Family) -> io::Result<Option<Vec<u8>>>;

    /// Makes all the edits, or none.
    fn write(&self, edits: Vec<Edit>, durability: Durability) -> io::Result<()>;

    /// Makes the family's unlogged writes outlast a crash.
    fn flush(&self, family: Family) -> io::Result<()>;

    /// Frees the space of the keys that were deleted from `first` to `last`.
    fn compact(&self, family: Family, first: &[u8], last: &[u8]);

    /// Reads every stored byte, also those of deleted keys.
    fn verify(&self) -> io::Result<()>;
}

/// Values in the order of their keys.
pub type Values<'a> = Box<dyn Iterator<Item = io::Result<Vec<u8>>> + 'a>;

/// A space of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    /// Single values, by name.
    Default,
    /// Raft's entries.
    Log,
    /// The snapshot's chunks.
    Snapshot,
}

/// One change to a database.
#[derive(Clone)]
pub enum Edit {
    /// Sets a key to a value.
    Put(Family, Vec<u8>, Vec<u8>),
    /// Deletes the keys from the first on, up to and without the second.
    Delete(Family, Vec<u8>, Vec<u8>),
}

/// When a write becomes safe from a crash.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// Before the call returns. It is one record of the write-ahead log.
    Synced,
    /// At its family's next flush.
    Unlogged,
}

/// The key that each synced write sets last. Its value counts the writes.
pub const STAMP: &str = "stamp";

/// What a write-ahead log shows.
#[derive(Default)]
pub struct Wal {
    /// The value of [`STAMP`] in the last sound record that has one.
    pub last_stamp: Option<Vec<u8>>,
    /// Whether bad bytes follow the last sound record.
    pub has_bad_end: bool,
    /// Whether a sound record begins after bad bytes. A power cut tears only the last one.
    pub has_gap: bool,
    /// Whether the newest file with a sound record has no stamp. It is then from a version that keeps
    /// no receipt.
    pub is_unstamped: bool,
}

/// The error of data that is not what was written. A value that does not decode has this kind too.
pub fn damage(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

pub(super) fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}
