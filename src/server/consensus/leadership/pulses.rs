//! The leader's pulses, and whether a quorum answers them.
//!
//! A leader that no majority has answered for an election timeout is *cut off*. It then stops its pulses,
//! so that followers which it can reach, and cannot hear, are free to elect another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::internal::append_response;
use allot_proto::v1::Member;
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::Leadership;
use crate::consensus::peer::Peer;
use crate::types::{Vote, is_quorum, members};

const PULSES_PER_TIMEOUT: u32 = 8;

impl Leadership {
    pub async fn send_pulses(self: Arc<Self>) {
        let mut changes = self.raft.server_metrics();
        let leading = |now: &openraft::metrics::RaftServerMetrics<_>| {
            (now.state == ServerState::Leader).then_some(now.vote)
        };
        while let Ok(now) = changes.wait_until(|now| leading(now).is_some()).await {
            tokio::select! {
                () = self.lead(now.vote) => {}
                _ = changes.wait_until(|later| leading(later) != Some(now.vote)) => {}
            }
            self.elections.note_end_of_office();
        }
    }

    async fn lead(self: &Arc<Self>, vote: Vote) {
        let (term, own_id) = (vote.leader_id.term, self.own_id);
        let (mut tasks, beats) = (HashMap::new(), watch::Sender::new(()));
        let interval = self.interval();
        loop {
            let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
            let others = members(membership.membership()).into_iter().filter(|it| it.id != own_id);
            tasks.retain(|id, _| membership.get_node(id).is_some());
            let mut silences = HashMap::from([(own_id, Duration::ZERO)]);
            for member in others {
                let (id, round_trip) = (member.id, self.neighbours.round_trip(member.id));
                tasks.entry(id).or_insert_with(|| {
                    AbortOnDropHandle::new(tokio::spawn(self.clone().attend(
                        member,
                        vote,
                        beats.subscribe(),
                    )))
                });
                silences.insert(id, self.elections.note_pulse(id, interval, round_trip));
            }
            let answers =
                |id| silences.get(&id).is_some_and(|&silence| silence < self.election_timeout());
            let has_quorum = is_quorum(membership.get_joint_config(), answers);
            self.elections.note_quorum(term, has_quorum);
            // Followers must be free to replace a leader that they hear, and that does not hear them.
            self.raft.runtime_config().heartbeat(has_quorum);
            if !self.elections.is_silent(term) {
                beats.send_replace(());
            }
            sleep(interval).await;
        }
    }

    /// Keeps up one follower's pulses. While the leader is cut off it only asks for the follower's
    /// status, which shows when it is heard again and holds off no election.
    async fn attend(self: Arc<Self>, member: Member, vote: Vote, beats: watch::Receiver<()>) {
        let (term, mut is_reachable) = (vote.leader_id.term, true);
        loop {
            if !self.elections.is_silent(term) {
                let why = self.exchange(&member, vote, beats.clone(), &mut is_reachable).await;
                if std::mem::take(&mut is_reachable) && !self.elections.is_silent(term) {
                    let (peer, why) = (&member.address, allot_transport::describe(&why));
                    tracing::warn!(peer, why, "lost a follower");
                }
            } else if let Ok(status) = self.neighbours.status(&member).await {
                self.note_answer(member.id, status.term > term, status.is_repairing).await;
            }
            sleep(self.interval()).await;
        }
    }

    /// Returns why it ended.
    async fn exchange(
        &self,
        member: &Member,
        vote: Vote,
        beats: watch::Receiver<()>,
        is_reachable: &mut bool,
    ) -> Status {
        let open = async |peer: Arc<Peer>| peer.open_pulses(vote, WatchStream::new(beats)).await;
        let mut answers = match self.neighbours.call(member, open).await {
            Ok(answers) => answers,
            Err(why) => return why,
        };
        loop {
            let patience = self.neighbours.patience(self.neighbours.round_trip(member.id));
            let answer = match timeout(patience, answers.message()).await {
                Ok(Ok(Some(answer))) => answer,
                Ok(Err(why)) => return why,
                Ok(Ok(None)) | Err(_) => return Status::unavailable("it has stopped answering"),
            };
            if !std::mem::replace(is_reachable, true) {
                tracing::info!(peer = member.address, "a follower is back");
                // This tells it what is committed, and tells openraft what it lacks.
                _ = self.raft.trigger().heartbeat().await;
            }
            let is_ahead = matches!(answer.result, Some(append_response::Result::HigherVote(_)));
            self.note_answer(member.id, is_ahead, answer.is_repairing).await;
        }
    }

    async fn note_answer(&self, id: u64, is_in_later_term: bool, is_repairing: bool) {
        if is_in_later_term {
            // Its answer to openraft's own heartbeat makes this node step down.
            _ = self.raft.trigger().heartbeat().await;
        } else {
            self.elections.note_answer(id, is_repairing);
        }
    }

    fn interval(&self) -> Duration {
        self.election_timeout() / PULSES_PER_TIMEOUT
    }
}
