//! Ends a node's [`Loss`](crate::storage::Loss) once that is safe.
//!
//! The leader refills the log as it would any follower's. Raft's elections compare only the ends of
//! logs, so the node is whole again as soon as its log ends no sooner than the lost one did.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use allot_proto::internal as wire;
use allot_proto::v1::{NodeStatus, Role};

use crate::coordinator::Coordinator;
use crate::raft::{LogId, Wire};
use crate::storage::blocking;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) async fn run(node: Arc<Coordinator>) -> io::Result<()> {
    if let Some(loss) = node.disk.loss() {
        let mut goal = loss.up_to;
        while node.disk.last_log() < Some(goal) {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let own = node.status();
            let statuses = node.statuses_of(&own.members).await;
            // Within a term, the node acknowledged nothing beyond the log of that term's leader.
            let leaders = statuses.iter().flatten().filter(|it| it.role() == Role::Leader);
            let of_the_term = leaders.filter(|leader| leader.term == goal.leader_id.term);
            goal = of_the_term.map(|it| log_id(it.term, it.last_log_index)).fold(goal, LogId::min);

            let lacks_it = |status: &Option<_>| status.as_ref().is_some_and(|it| lacks(it, goal));
            if loss.is_only_last_write && !statuses.is_empty() && statuses.iter().all(lacks_it) {
                tracing::warn!("no member has the write that it lost, so it goes on without");
                node.went_on_without_last_write.store(true, Ordering::Relaxed);
                break;
            }
        }
        let disk = node.disk.clone();
        blocking(move || disk.end_loss()).await?;
        tracing::info!("its data is repaired");
    }
    std::future::pending().await
}

/// A leader would soon settle the matter, and an older version does not say where its log ends.
fn lacks(status: &NodeStatus, entry: LogId) -> bool {
    let end = status.last_log_term.map(|term| log_id(term, status.last_log_index));
    status.role() != Role::Leader && end.is_some_and(|end| end < entry)
}

fn log_id(term: u64, index: u64) -> LogId {
    LogId::from_wire(wire::LogId { term, index })
}
