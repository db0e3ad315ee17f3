//! Standing for election, and answering those that stand.
//!
//! A node first asks for *pre-votes*, which bind nobody, and stands only if a majority would vote for it.
//! A node that still hears a leader refuses both kinds. So one follower that has lost the leader, or
//! wrongly takes it for gone, deposes nobody.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::RaftError;
use openraft::raft::{VoteRequest, VoteResponse};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::Leadership;
use crate::consensus::elections::News;
use crate::consensus::peer::Peer;
use crate::types::{Types, Vote, is_quorum, members};

/// A moment is how far apart two nodes may learn the same news.
const MOMENTS_PER_TIMEOUT: u32 = 16;

type Result<T> = std::result::Result<T, RaftError<Types>>;

impl Leadership {
    pub async fn stand_for_election(self: Arc<Self>) {
        while self.next_round().await.is_ok() {}
    }

    async fn next_round(self: &Arc<Self>) -> Result<()> {
        let (elections, chance, own_id) = (&self.elections, fastrand::f64(), self.own_id);
        let due = |(news, at)| at + self.wait_after(news, chance);
        let look = move |now: &openraft::RaftState<Types>| {
            let [latest, committed] =
                [now.membership_state.effective(), now.membership_state.committed()];
            let is_voter = latest.voter_ids().chain(committed.voter_ids()).any(|id| id == own_id);
            (*now.vote_ref(), is_voter && now.server_state != ServerState::Leader)
        };
        let (news, vote, may_stand) = loop {
            _ = timeout_at(due(elections.last_news()), elections.hastened.notified()).await;
            // This waits for a vote that is being synced, whose time then lengthens the wait.
            let (vote, may_stand) = self.raft.with_raft_state(look).await?;
            let news = elections.last_news();
            if due(news) <= Instant::now() {
                break (news, vote, may_stand);
            }
        };
        let is_willing = !elections.is_retired() && self.disk.loss().is_none();
        let would_win = may_stand && is_willing && self.would_win(vote).await;
        if elections.last_news() == news {
            elections.learn(News::Election);
            if would_win {
                self.raft.trigger().elect(false).await?;
            }
        }
        Ok(())
    }

    /// For each message of a leader's. The error is the later vote that deposes it.
    pub fn hear_leader(&self, vote: Vote, is_pulse: bool) -> std::result::Result<(), Vote> {
        match self.disk.vote() {
            Some(own) if own > vote => Err(own),
            _ => {
                self.elections.note_message(vote, is_pulse);
                Ok(())
            }
        }
    }

    /// Says whether it would vote for the candidate, in whichever term, and changes nothing.
    pub async fn pre_vote(&self, ask: VoteRequest<Types>) -> Result<VoteResponse<Types>> {
        let look = |now: &openraft::RaftState<Types>| (*now.vote_ref(), now.server_state);
        let (vote, role) = self.raft.with_raft_state(look).await?;
        let (news, at) = self.elections.last_news();
        let has_leader = match role {
            ServerState::Leader => !self.elections.is_silent(vote.leader_id.term),
            _ => matches!(news, News::Leader(_)) && at.elapsed() < self.election_timeout(),
        };
        let last_log = self.disk.last_log().max(self.disk.loss().map(|loss| loss.up_to));
        let would = (ask.leadership_transfer || !has_leader) && ask.last_log_id >= last_log;
        Ok(VoteResponse::new(vote, last_log, would))
    }

    pub async fn vote(&self, ask: VoteRequest<Types>) -> Result<VoteResponse<Types>> {
        let intent = self.pre_vote(ask.clone()).await?;
        if !intent.vote_granted {
            return Ok(intent);
        }
        if ask.vote > intent.vote {
            self.elections.learn(News::Election);
        }
        // The flag spares the candidate openraft's own, long wait for the last leader.
        let response = self.raft.vote(VoteRequest { leadership_transfer: true, ..ask }).await?;
        if response.vote_granted {
            let (id, ballot) = (self.own_id, response.vote.leader_id);
            tracing::info!(id, term = ballot.term, candidate = ballot.voted_for, "voted");
            self.elections.learn(News::Election);
        }
        Ok(response)
    }

    /// Two that stand at once would split the votes. Those that lose a leader all do so at the same
    /// time, so they take turns. Otherwise `chance`, from 0 to 1, spreads them out.
    fn wait_after(&self, news: News, chance: f64) -> Duration {
        let (timeout, delay) = (self.election_timeout(), self.vote_delay());
        let moment = timeout / MOMENTS_PER_TIMEOUT;
        let turn = moment + delay;
        match news {
            News::Leader(leader) => timeout * 5 / 4 + turn * self.place_after(leader),
            // The others need a moment to find that out too, and refuse until they have.
            News::Gone(leader) => moment + turn * self.place_after(leader),
            News::Election => timeout / 2 + 3 * delay + (timeout / 2 + 2 * delay).mul_f64(chance),
        }
    }

    /// How many of that leader's voters have their turn before this one.
    fn place_after(&self, leader: Vote) -> u32 {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let is_before = |&id: &u64| id < self.own_id && id != leader.leader_id.voted_for;
        membership.voter_ids().filter(is_before).count() as u32
    }

    /// Asking first keeps a node that was only cut off from raising the term, and so deposing the leader.
    async fn would_win(self: &Arc<Self>, vote: Vote) -> bool {
        let (own_id, term) = (self.own_id, vote.leader_id.term);
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let ask = VoteRequest::new(Vote::new(term + 1, own_id), self.disk.last_log());
        let mut answers = JoinSet::new();
        for member in members(membership.membership()).into_iter().filter(|it| it.id != own_id) {
            let (node, ask) = (self.clone(), ask.clone());
            answers.spawn(async move {
                let call = async |peer: Arc<Peer>| peer.ask_vote(&ask, true).await;
                let answer = node.neighbours.call(&member, call).await.ok()?;
                // An older version refuses a term that is behind its own. Standing catches that up.
                let minds_only_the_term =
                    answer.vote.leader_id.term > term && answer.last_log_id <= ask.last_log_id;
                (answer.vote_granted || minds_only_the_term).then_some(member.id)
            });
        }
        let mut supporters = BTreeSet::from([own_id]);
        let deadline = Instant::now() + self.wait_after(News::Election, 0.0);
        while !is_quorum(membership.get_joint_config(), |id| supporters.contains(&id))
            && let Ok(Some(answer)) = timeout_at(deadline, answers.join_next()).await
        {
            supporters.extend(answer.ok().flatten());
        }
        // A call that is still connecting leaves its connection to the next round.
        answers.detach_all();
        is_quorum(membership.get_joint_config(), |id| supporters.contains(&id))
    }
}
