//! Ends a node's *loss*, the record that damage has taken entries which it had acknowledged.
//!
//! The leader refills the log as it would any follower's. Raft's elections compare only the ends of
//! logs, so the node is whole again as soon as its log ends no sooner than the lost one did.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use allot_proto::v1::{NodeStatus, Role};

use super::statuses::Statuses;
use crate::disk::Disk;
use crate::types::{LogId, log_id};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Repair {
    pub disk: Arc<Disk>,
    pub statuses: Arc<Statuses>,
    /// Set once it has found that no member has the write that this node lost.
    pub went_on_without_last_write: Arc<AtomicBool>,
}

impl Repair {
    pub async fn run(self) -> io::Result<()> {
        if let Some(loss) = self.disk.loss() {
            let mut goal = loss.up_to;
            while self.disk.last_log() < Some(goal) {
                tokio::time::sleep(CHECK_INTERVAL).await;
                let own = self.statuses.own();
                let statuses = self.statuses.of(&own.members).await;
                // Within a term, the node acknowledged nothing beyond the log of that term's leader.
                let leaders = statuses.iter().flatten().filter(|it| it.role() == Role::Leader);
                let of_the_term = leaders.filter(|leader| leader.term == goal.leader_id.term);
                goal =
                    of_the_term.map(|it| log_id(it.term, it.last_log_index)).fold(goal, LogId::min);

                if loss.is_only_last_write
                    && let Some(end) = furthest_end(&statuses).filter(|&end| end < goal)
                {
                    tracing::warn!(
                        "no member has all of the write that it lost, so it goes on without"
                    );
                    self.went_on_without_last_write.store(true, Ordering::Relaxed);
                    // One write holds several entries, and another member may have the first of them.
                    self.disk.blocking(move |disk| disk.lower_loss(end)).await?;
                    goal = end;
                }
            }
            self.disk.blocking(Disk::end_loss).await?;
            tracing::info!("its data is repaired");
        }
        std::future::pending().await
    }
}

/// The last entry that any member has. None if one does not say, or leads and so settles the matter.
fn furthest_end(statuses: &[Option<NodeStatus>]) -> Option<LogId> {
    let end = |status: &Option<NodeStatus>| {
        let status = status.as_ref().filter(|status| status.role() != Role::Leader)?;
        Some(log_id(status.last_log_term?, status.last_log_index))
    };
    statuses.iter().map(end).collect::<Option<Vec<_>>>()?.into_iter().max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follower(last_log_term: Option<u64>, last_log_index: u64) -> Option<NodeStatus> {
        let role = Role::Follower.into();
        Some(NodeStatus { role, last_log_term, last_log_index, ..NodeStatus::default() })
    }

    #[test]
    fn only_what_lies_past_the_log_of_every_member_is_given_up() {
        let beside_two = |third| furthest_end(&[follower(Some(1), 9), follower(Some(2), 5), third]);
        assert_eq!(beside_two(follower(Some(2), 4)), Some(log_id(2, 5)));
        assert_eq!(beside_two(follower(Some(2), 6)), Some(log_id(2, 6)));
        let leader = follower(Some(2), 4).map(|it| NodeStatus { role: Role::Leader.into(), ..it });
        for unknown in [None, follower(None, 0), leader] {
            assert_eq!(beside_two(unknown), None);
        }
    }
}
