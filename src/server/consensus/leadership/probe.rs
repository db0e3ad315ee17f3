//! Finds out that the leader is gone, without waiting for its silence.
//!
//! When a process dies on a host that lives, its connections break and its port refuses new ones. A
//! broken connection alone proves nothing, so a follower whose pulses end calls the leader, and takes it
//! for *gone* only if that call is refused. A frozen process or a lost host gives no such sign.

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use super::Leadership;
use crate::consensus::elections::News;
use crate::types::members;

impl Leadership {
    pub async fn probe_lost_leaders(self: Arc<Self>) {
        loop {
            self.elections.pulses_ended.notified().await;
            let (News::Leader(vote), _) = self.elections.last_news() else { continue };
            let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
            let mut members = members(membership.membership()).into_iter();
            if let Some(leader) = members.find(|member| member.id == vote.leader_id.voted_for)
                && timeout(self.election_timeout(), self.neighbours.refuses(&leader)).await
                    == Ok(true)
                && self.elections.note_gone(vote)
            {
                tracing::info!(leader = leader.id, "the leader refuses connections");
            }
        }
    }
}
