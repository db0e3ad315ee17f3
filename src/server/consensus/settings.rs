//! How openraft is set up. Allot turns off its timers and its snapshot policy, and keeps its own.

use std::time::Duration;

use openraft::SnapshotPolicy;

use crate::state::StateMachine;
use crate::types::Types;

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

/// The `elections` module keeps the timers that find a dead leader. openraft's own are far longer,
/// since it also uses them as the deadlines of heartbeats and votes, which wait for a link and a disk.
pub(crate) fn settings(election_timeout: Duration) -> openraft::Config {
    let timeout_ms = election_timeout.as_millis() as u64;
    openraft::Config {
        enable_elect: false,
        heartbeat_interval: 3 * timeout_ms,
        election_timeout_min: 7 * timeout_ms,
        election_timeout_max: 8 * timeout_ms,
        // `Followers` lets through only the lost entries of a node that is being repaired.
        allow_log_reversion: Some(true),
        // A restarted leader has lost the monotonic clock of its term.
        enable_leader_restore: Some(false),
        backoff: format!("{}ms ...{}ms", timeout_ms / 8, timeout_ms / 4),
        install_snapshot_timeout: 600_000,
        // The `compaction` module decides on both, since it counts bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
    }
}
