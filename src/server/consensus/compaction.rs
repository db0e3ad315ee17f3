//! Decides when to take a snapshot and how much log to purge, so that the disk needs no upkeep.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::settings::Raft;
use crate::config::Config;
use crate::disk::Snapshots;
use crate::state::{Applied, Backlog};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) async fn run(
    raft: Raft,
    applied: Arc<Applied>,
    snapshots: Arc<Snapshots>,
    config: Config,
) -> io::Result<()> {
    let mut purged = None;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        snapshots.check_readable()?;
        let Backlog { entries, bytes } = applied.backlog();
        let due = entries >= config.snapshot_entries || bytes >= config.snapshot_bytes.as_u64();
        // A large state is saved less often. That keeps the cost of snapshots in proportion to the
        // writes, and gives a follower time to receive one before the log after it is purged.
        if due && bytes > snapshots.current_bytes() / 2 {
            raft.trigger().snapshot().await.map_err(io::Error::other)?;
        }
        if let Some(index) = snapshots.purgeable_index().filter(|&index| Some(index) > purged) {
            raft.trigger().purge_log(index).await.map_err(io::Error::other)?;
            purged = Some(index);
        }
    }
}
