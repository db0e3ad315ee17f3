//! Decides when to take a snapshot and how much log to purge, so that the disk needs no upkeep.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::settings::Raft;
use crate::config::Config;
use crate::disk::Snapshots;
use crate::state::{Applied, Backlog};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// In percent, for the first voter, the second and so on. All apply the same log, so with one threshold all
/// would be busy with a snapshot at once, and no quorum would be quick.
const SHARES_OF_THRESHOLD: [u64; 5] = [100, 90, 80, 95, 85];

pub(crate) async fn run(
    own_id: u64,
    raft: Raft,
    applied: Arc<Applied>,
    snapshots: Arc<Snapshots>,
    config: Config,
) -> io::Result<()> {
    let mut purged = None;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        snapshots.check_readable()?;
        let turn = applied.voters().members.iter().position(|voter| voter.id == own_id);
        if is_due(applied.backlog(), snapshots.current_bytes(), turn.unwrap_or(0), &config) {
            raft.trigger().snapshot().await.map_err(io::Error::other)?;
        }
        if let Some(index) = snapshots.purgeable_index().filter(|&index| Some(index) > purged) {
            raft.trigger().purge_log(index).await.map_err(io::Error::other)?;
            purged = Some(index);
        }
    }
}

fn is_due(backlog: Backlog, last_snapshot_bytes: u64, turn: usize, config: &Config) -> bool {
    let percent = SHARES_OF_THRESHOLD[turn % SHARES_OF_THRESHOLD.len()];
    let [entries, bytes] = [backlog.entries, backlog.bytes].map(|count| count * 100 / percent);
    // A large state is saved less often. That keeps the cost of snapshots in proportion to the
    // writes, and gives a follower time to receive one before the log after it is purged.
    (entries >= config.snapshot_entries || bytes >= config.snapshot_bytes.as_u64())
        && bytes > last_snapshot_bytes / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_voter_has_a_threshold_of_its_own_and_none_is_above_the_setting() {
        let config = Config { snapshot_entries: 1000, ..Config::new(1, "".into(), "".into()) };
        let first_due = |turn, last_snapshot_bytes| {
            let backlog = |entries| Backlog { entries, bytes: entries };
            (0..).find(|&entries| is_due(backlog(entries), last_snapshot_bytes, turn, &config))
        };
        assert_eq!([0, 1, 2].map(|turn| first_due(turn, 0)), [1000, 900, 800].map(Some));
        assert_eq!([0, 1, 2].map(|turn| first_due(turn, 3998)), [2000, 1800, 1600].map(Some));
    }
}
