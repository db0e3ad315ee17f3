//! One coordinator's settings.

use std::path::PathBuf;

use bytesize::ByteSize;
use serde::Deserialize;

/// What `allot serve --config` reads. It names no other node: `allot cluster init` does that.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The node's id, unique in its cluster.
    pub id: u64,
    /// Where the log, the vote and the snapshot are kept. Created if missing.
    pub data_dir: PathBuf,
    /// The `host:port` to serve clients and other coordinators on.
    pub listen: String,
    /// The `host:port` that others reach this node at, if not the one that it listens on.
    pub advertise: Option<String>,
    /// A snapshot is due after this many log entries.
    #[serde(default = "default_snapshot_entries")]
    pub snapshot_entries: u64,
    /// A snapshot is also due after this much log.
    #[serde(default = "default_snapshot_bytes")]
    pub snapshot_bytes: ByteSize,
}

fn default_snapshot_entries() -> u64 {
    100_000
}

fn default_snapshot_bytes() -> ByteSize {
    ByteSize::mib(64)
}
