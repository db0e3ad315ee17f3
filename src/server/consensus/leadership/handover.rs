//! Passes the leadership on, which spares clients the wait for an election.

use std::cmp::Reverse;

use openraft::async_runtime::WatchReceiver;
use tonic::Status;

use super::Leadership;
use crate::consensus::line::unavailable;

impl Leadership {
    /// For the leader. Returns the id of the node that leads afterwards.
    pub async fn hand_over(&self, to: Option<u64>) -> Result<u64, Status> {
        let own = self.own_id;
        if to == Some(own) {
            return Ok(own);
        }
        let heir = self.heir(to)?;
        tracing::info!(to = heir, "handing over");
        let vote = self.raft.metrics().borrow_watched().vote;
        self.elections.note_handover(&vote);
        self.raft.trigger().transfer_leader(heir).await.map_err(unavailable)?;
        // If the heir fails just now, this is time enough for a plain election.
        let waiting = self.raft.wait(Some(4 * (self.election_timeout() + self.vote_delay())));
        let changed = waiting.metrics(|now| now.current_leader.is_some_and(|id| id != own), "");
        let leader = changed.await.ok().and_then(|metrics| metrics.current_leader);
        let leader = leader.filter(|&leader| to.is_none_or(|to| to == leader));
        leader.ok_or_else(|| unavailable(format!("node {heir} did not take over")))
    }

    fn heir(&self, wanted: Option<u64>) -> Result<u64, Status> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let voters = metrics.membership_config.voter_ids().filter(|&id| id != metrics.id);
        let voters: Vec<_> =
            voters.filter(|&id| wanted.is_none_or(|wanted| wanted == id)).collect();
        if let (Some(wanted), []) = (wanted, &voters[..]) {
            return Err(Status::not_found(format!("no member that votes has the id {wanted}")));
        }
        let copied = metrics.replication.unwrap_or_default();
        let live = voters.into_iter().filter(|&id| self.elections.could_take_over(id));
        let best =
            live.max_by_key(|&id| (copied.get(&id), Reverse(self.elections.missed_pulses(id))));
        best.ok_or_else(|| unavailable("no node that could take over answers"))
    }
}
