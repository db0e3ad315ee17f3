//! Standing for election, and answering those that stand.
//!
//! A node first asks for *pre-votes*, which bind nobody, and stands only if a majority would vote for it.
//! A node that still hears a leader refuses both kinds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::RaftError;
use openraft::raft::{VoteRequest, VoteResponse};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Leadership;
use crate::consensus::elections::News;
use crate::consensus::peer::Peer;
use crate::types::{Types, Vote, is_quorum, members};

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
            sleep_until(due(elections.last_news())).await;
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
    pub fn hear_leader(&self, vote: Vote) -> std::result::Result<(), Vote> {
        match self.disk.vote() {
            Some(own) if own > vote => Err(own),
            _ => {
                self.elections.learn(News::Leader);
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
            _ => news == News::Leader && at.elapsed() < self.election_timeout(),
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

    /// `chance` is from 0 to 1. It spreads the followers out over more than a vote takes, so that two
    /// seldom stand at once.
    fn wait_after(&self, news: News, chance: f64) -> Duration {
        let (half, delay) = (self.election_timeout() / 2, self.vote_delay());
        let least = match news {
            News::Leader => 3 * half,
            News::Election => half + 3 * delay,
        };
        least + (half + 2 * delay).mul_f64(chance)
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
            && let Ok(Some(answer)) = tokio::time::timeout_at(deadline, answers.join_next()).await
        {
            supporters.extend(answer.ok().flatten());
        }
        // A call that is still connecting leaves its connection to the next round.
        answers.detach_all();
        is_quorum(membership.get_joint_config(), |id| supporters.contains(&id))
    }
}
