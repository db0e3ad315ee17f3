//! The leader's pulses, and whether a quorum answers them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::internal::append_response;
use allot_proto::v1::Member;
use allot_transport as transport;
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{News, Pulse};
use crate::coordinator::Coordinator;
use crate::raft::{Vote, is_quorum, members};

const PULSES_PER_TIMEOUT: u32 = 8;

pub(crate) async fn send_pulses(node: Arc<Coordinator>) {
    let mut changes = node.raft.server_metrics();
    let leading = |now: &openraft::metrics::RaftServerMetrics<_>| {
        (now.state == ServerState::Leader).then_some(now.vote)
    };
    while let Ok(now) = changes.wait_until(|now| leading(now).is_some()).await {
        tokio::select! {
            () = lead(&node, now.vote) => {}
            _ = changes.wait_until(|later| leading(later) != Some(now.vote)) => {}
        }
        node.elections.state.lock().followers.clear();
        node.elections.learn(News::Election);
    }
}

async fn lead(node: &Arc<Coordinator>, vote: Vote) {
    let (term, own_id) = (vote.leader_id.term, node.identity.member.id);
    let (mut tasks, beats) = (HashMap::new(), watch::Sender::new(()));
    let interval = interval(node);
    loop {
        let membership = node.raft.server_metrics().borrow_watched().membership_config.clone();
        let others = members(membership.membership()).into_iter().filter(|it| it.id != own_id);
        tasks.retain(|id, _| membership.get_node(id).is_some());
        let mut silences = HashMap::from([(own_id, Duration::ZERO)]);
        for member in others {
            let (id, round_trip) = (member.id, node.neighbours.round_trip(member.id));
            tasks.entry(id).or_insert_with(|| {
                AbortOnDropHandle::new(tokio::spawn(attend(
                    node.clone(),
                    member,
                    vote,
                    beats.subscribe(),
                )))
            });
            let mut state = node.elections.state.lock();
            let pulse = state.followers.entry(id).or_default();
            let silence = (interval * pulse.missed).saturating_sub(round_trip);
            pulse.is_prompt &= silence < node.election_timeout() / 2;
            pulse.missed = pulse.missed.saturating_add(1);
            silences.insert(id, silence);
        }
        let answers =
            |id| silences.get(&id).is_some_and(|&silence| silence < node.election_timeout());
        let has_quorum = is_quorum(membership.get_joint_config(), answers);
        node.elections.state.lock().cut_off_term = (!has_quorum).then_some(term);
        // Followers must be free to replace a leader that they hear, and that does not hear them.
        node.raft.runtime_config().heartbeat(has_quorum);
        if !node.elections.is_silent(term) {
            beats.send_replace(());
        }
        sleep(interval).await;
    }
}

/// Keeps up one follower's pulses. While the leader is cut off it only asks for the follower's
/// status, which shows when it is heard again and holds off no election.
async fn attend(node: Arc<Coordinator>, member: Member, vote: Vote, beats: watch::Receiver<()>) {
    let (term, mut is_reachable) = (vote.leader_id.term, true);
    loop {
        if !node.elections.is_silent(term) {
            let why = exchange(&node, &member, vote, beats.clone(), &mut is_reachable).await;
            if std::mem::take(&mut is_reachable) && !node.elections.is_silent(term) {
                let (peer, why) = (&member.address, transport::describe(&why));
                tracing::warn!(peer, why, "lost a follower");
            }
        } else if let Ok(status) = node.neighbours.status(&member).await {
            note_answer(&node, member.id, status.term > term, status.is_repairing).await;
        }
        sleep(interval(&node)).await;
    }
}

/// Returns why it ended.
async fn exchange(
    node: &Coordinator,
    member: &Member,
    vote: Vote,
    beats: watch::Receiver<()>,
    is_reachable: &mut bool,
) -> Status {
    let open =
        async |peer: Arc<crate::peer::Peer>| peer.open_pulses(vote, WatchStream::new(beats)).await;
    let mut answers = match node.neighbours.call(member, open).await {
        Ok(answers) => answers,
        Err(why) => return why,
    };
    loop {
        let patience = node.neighbours.patience(node.neighbours.round_trip(member.id));
        let answer = match timeout(patience, answers.message()).await {
            Ok(Ok(Some(answer))) => answer,
            Ok(Err(why)) => return why,
            Ok(Ok(None)) | Err(_) => return Status::unavailable("it has stopped answering"),
        };
        if !std::mem::replace(is_reachable, true) {
            tracing::info!(peer = member.address, "a follower is back");
            // This tells it what is committed, and tells openraft what it lacks.
            _ = node.raft.trigger().heartbeat().await;
        }
        let is_ahead = matches!(answer.result, Some(append_response::Result::HigherVote(_)));
        note_answer(node, member.id, is_ahead, answer.is_repairing).await;
    }
}

async fn note_answer(node: &Coordinator, id: u64, is_in_later_term: bool, is_repairing: bool) {
    if is_in_later_term {
        // Its answer to openraft's own heartbeat makes this node step down.
        _ = node.raft.trigger().heartbeat().await;
    } else {
        let pulse = Pulse { missed: 0, is_prompt: true, is_repairing };
        node.elections.state.lock().followers.insert(id, pulse);
    }
}

fn interval(node: &Coordinator) -> Duration {
    node.election_timeout() / PULSES_PER_TIMEOUT
}
