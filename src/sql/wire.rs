//! What initiators and replicas say to each other, and what they commit.
//!
//! Plans and partial results mean the same only to the same DataFusion, so both sides must have the same
//! [`version`]. It is also part of each scan's id, which keeps one version from another's commits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use arrow_flight::FlightData;
use bytes::Bytes;
use datafusion_proto::protobuf::{ScalarValue, Schema};
use prost::{Message, Oneof};

/// Goes up with each change to the meaning of a message.
const PROTOCOL: u32 = 1;

pub fn version() -> String {
    format!("protocol {PROTOCOL} on DataFusion {}", datafusion::DATAFUSION_VERSION)
}

/// One run of a query. Initiators that take over from each other share it, and a repeat is another.
#[derive(Clone, Message)]
pub struct Run {
    #[prost(string, tag = 1)]
    pub query: String,
    /// That of the scan that holds its ref.
    #[prost(uint64, tag = 2)]
    pub number: u64,
}

#[derive(Clone, Message)]
pub struct Describe {
    #[prost(message, required, tag = 1)]
    pub run: Run,
    /// The replica passes over those that it does not serve.
    #[prost(string, repeated, tag = 2)]
    pub tables: Vec<String>,
    /// Whether the run has had another initiator.
    #[prost(bool, tag = 3)]
    pub is_takeover: bool,
}

#[derive(Clone, Message)]
pub struct Description {
    #[prost(message, repeated, tag = 1)]
    pub listings: Vec<Listing>,
    /// How many tasks the replica runs at once.
    #[prost(uint32, tag = 2)]
    pub jobs: u32,
    /// In a takeover, whether its files are no longer those in the listings.
    #[prost(bool, tag = 3)]
    pub has_other_files: bool,
}

/// One replica's files of one table.
#[derive(Clone, Message)]
pub struct Listing {
    #[prost(string, tag = 1)]
    pub table: String,
    /// In order of name.
    #[prost(message, repeated, tag = 2)]
    pub files: Vec<File>,
    #[prost(message, repeated, tag = 3)]
    pub schemas: Vec<Schema>,
    #[prost(message, repeated, tag = 4)]
    pub bounds: Vec<Bounds>,
    /// The version of a Delta or Iceberg table that a list of files is of.
    #[prost(string, optional, tag = 5)]
    pub table_version: Option<String>,
    /// The files that have no sound footer, each with its error. They are not among `files`.
    #[prost(btree_map = "string, string", tag = 6)]
    pub unreadable: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub struct File {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub checksum: String,
    /// Changes with the file's bytes, also where the checksum does not.
    #[prost(fixed64, optional, tag = 3)]
    pub stamp: Option<u64>,
    #[prost(uint64, tag = 4)]
    pub rows: u64,
    #[prost(uint64, tag = 5)]
    pub bytes: u64,
    /// A position in the listing's schemas.
    #[prost(uint32, tag = 6)]
    pub schema: u32,
    #[prost(uint64, tag = 7)]
    pub row_groups: u64,
}

/// Stands for the names and checksums of these files, which are in order of name.
pub fn digest<'a>(files: impl IntoIterator<Item = &'a File>) -> u64 {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    for text in files.into_iter().flat_map(|file| [&file.name, &file.checksum]) {
        hash.update(text.as_bytes());
        hash.update(&[0]);
    }
    hash.digest()
}

/// Like [`digest`], but it also changes with bytes that a checksum does not cover.
pub fn stamps(files: &[File]) -> u64 {
    let stamps = Vec::from_iter(files.iter().flat_map(|it| it.stamp.unwrap_or(0).to_le_bytes()));
    xxhash_rust::xxh3::xxh3_64_with_seed(&stamps, digest(files))
}

/// A column's least and greatest value. There are none if some file does not know them.
#[derive(Clone, Message)]
pub struct Bounds {
    #[prost(string, tag = 1)]
    pub column: String,
    #[prost(message, repeated, tag = 2)]
    pub ends: Vec<ScalarValue>,
}

/// Asks a replica to take part in a scan.
#[derive(Clone, Message)]
pub struct Join {
    #[prost(message, required, tag = 1)]
    pub run: Run,
    #[prost(string, tag = 2)]
    pub scan_id: String,
    #[prost(uint64, tag = 3)]
    pub scan_number: u64,
    /// What to run for each task.
    #[prost(bytes = "bytes", tag = 4)]
    pub plan: Bytes,
    /// The small sides of its joins.
    #[prost(message, repeated, tag = 5)]
    pub broadcasts: Vec<Rows>,
    /// That of the files that this replica listed when the run began.
    #[prost(fixed64, tag = 6)]
    pub digest: u64,
    /// The most that may ride in a commit.
    #[prost(uint64, tag = 7)]
    pub inline_bytes: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Rows {
    #[prost(message, repeated, tag = 1)]
    pub messages: Vec<FlightData>,
}

/// A task's output.
#[derive(Clone, Message)]
pub struct Partial {
    /// The number of the run in which it was read.
    #[prost(uint64, tag = 1)]
    pub run: u64,
    /// That of the file that was read.
    #[prost(fixed64, optional, tag = 2)]
    pub stamp: Option<u64>,
    #[prost(uint64, tag = 3)]
    pub rows_read: u64,
    #[prost(uint64, tag = 4)]
    pub bytes_read: u64,
    #[prost(oneof = "Outcome", tags = "5, 6, 7")]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Oneof)]
pub enum Outcome {
    #[prost(message, tag = 5)]
    Inline(Rows),
    /// The key under which the replica holds the rows.
    #[prost(string, tag = 6)]
    Held(String),
    /// The query's own fault, which any replica would meet again.
    #[prost(string, tag = 7)]
    Error(String),
}

#[derive(Clone, Message)]
pub struct Fetch {
    #[prost(string, tag = 1)]
    pub key: String,
    /// Whether nobody will ask for it again.
    #[prost(bool, tag = 2)]
    pub is_last: bool,
}

#[derive(Clone, Message)]
pub struct Health {
    #[prost(uint64, tag = 1)]
    pub scans: u64,
    #[prost(uint64, tag = 2)]
    pub held_bytes: u64,
}

/// What a run reads. One with an id commits it, so that the next initiator plans alike.
#[derive(Clone, Message)]
pub struct Snapshot {
    #[prost(int64, tag = 1)]
    pub started_ns: i64,
    #[prost(message, repeated, tag = 2)]
    pub tables: Vec<TableSnapshot>,
    /// The replicas that did not answer, and were not needed.
    #[prost(string, repeated, tag = 3)]
    pub left_out: Vec<String>,
    /// Those of all replicas together.
    #[prost(uint64, tag = 4)]
    pub jobs: u64,
}

impl Snapshot {
    pub fn started(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.started_ns as u64)
    }

    pub fn holders(&self) -> BTreeSet<&String> {
        self.tables.iter().flat_map(|table| table.holders.keys()).collect()
    }
}

#[derive(Clone, Message)]
pub struct TableSnapshot {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, required, tag = 2)]
    pub schema: Schema,
    #[prost(message, repeated, tag = 3)]
    pub bounds: Vec<Bounds>,
    #[prost(uint64, tag = 4)]
    pub files: u64,
    #[prost(uint64, tag = 5)]
    pub rows: u64,
    #[prost(uint64, tag = 6)]
    pub bytes: u64,
    /// That of all files.
    #[prost(fixed64, tag = 7)]
    pub digest: u64,
    /// Each replica that serves it, with the digest of its own files.
    #[prost(btree_map = "string, fixed64", tag = 8)]
    pub holders: BTreeMap<String, u64>,
    #[prost(uint64, tag = 9)]
    pub row_groups: u64,
    /// Each holder's [`stamps`].
    #[prost(btree_map = "string, fixed64", tag = 10)]
    pub stamps: BTreeMap<String, u64>,
}
