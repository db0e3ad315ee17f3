//! One coordinator's settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytesize::ByteSize;

/// It names no other node: `allot cluster init` does that.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The node's id, unique in its cluster. With None a new data directory gets a random one.
    pub id: Option<u64>,
    /// Where the log, the vote and the snapshot are kept. Created if missing.
    pub data_dir: PathBuf,
    /// The `host:port` to serve clients and other coordinators on.
    pub listen: String,
    /// The `host:port` that others reach this node at, if not the one that it listens on.
    pub advertise: Option<String>,
    /// The `host:port` of the status page. By default on loopback, 100 above the port of `listen`.
    pub http_listen: Option<String>,
    /// The `host:port` at which anybody may ask whether the node is alive and ready, and no more.
    pub probe_listen: Option<String>,
    /// A folder with `ca.crt`, and a coordinator's `tls.crt` and `tls.key`.
    pub tls_dir: Option<PathBuf>,
    /// Allows plain text off loopback.
    pub insecure: bool,
    /// How long a leader stays in office without being heard. Raft's other timings follow from it.
    pub election_timeout: Duration,
    /// A snapshot is due after this many log entries.
    pub snapshot_entries: u64,
    /// A snapshot is also due after this much log.
    pub snapshot_bytes: ByteSize,
    /// Keeps the cluster from rising above this version of the rules, so that its nodes can step back.
    pub hold_rules: Option<u32>,
    /// Logs a hash of the whole ledger every 32 entries, by which tests compare nodes. It is slow.
    pub log_digests: bool,
    /// The sizes at which the node changes its ways. Only the simulation has other ones.
    pub thresholds: Thresholds,
    /// Counts the lines that the program's log has dropped, for the metrics.
    pub dropped_log_lines: Arc<AtomicU64>,
    pub(crate) is_alone: bool,
}

impl Config {
    /// With the defaults for all else.
    pub fn new(id: impl Into<Option<u64>>, data_dir: PathBuf, listen: String) -> Self {
        Self {
            id: id.into(),
            data_dir,
            listen,
            advertise: None,
            http_listen: None,
            probe_listen: None,
            tls_dir: None,
            insecure: false,
            election_timeout: Duration::from_millis(400),
            snapshot_entries: 100_000,
            snapshot_bytes: ByteSize::mib(64),
            hold_rules: None,
            log_digests: false,
            thresholds: Thresholds::default(),
            dropped_log_lines: Arc::default(),
            is_alone: false,
        }
    }
}

/// Sizes past which a node takes a slower path. Small ones make those paths common.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// How much of the log's end stays in memory.
    pub tail_bytes: usize,
    /// A request to a follower ends with the entry that takes it past this.
    pub append_bytes: usize,
    /// Past this one entry can take long, as in planning a scan, and is applied off the async threads.
    pub large_ledger_bytes: u64,
}

impl Default for Thresholds {
    /// With this tail, neither applying nor a healthy follower ever needs to read the disk.
    fn default() -> Self {
        Self { tail_bytes: 8 << 20, append_bytes: 1 << 20, large_ledger_bytes: 64 << 20 }
    }
}
