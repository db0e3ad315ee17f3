//! How a node sees itself, and what the others say of themselves.
//!
//! A status is one node's own word, and may be out of date by the time that it is read.

use std::sync::Arc;
use std::time::Duration;

use allot_ledger::RULES;
use allot_proto::v1::{self, Role};
use futures::future::join_all;
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::identity::Identity;
use super::leader::Leader;
use super::line::Dialer;
use super::neighbours::Neighbours;
use super::peer::Peer;
use super::settings::Raft;
use crate::disk::Disk;
use crate::state::Applied;
use crate::types::{Location, LogId, members};

const NEIGHBOUR_INTERVAL: Duration = Duration::from_millis(500);
/// Enough for the handshakes of a new connection on a long link.
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Statuses {
    pub raft: Raft,
    pub identity: Arc<Identity>,
    pub leader: watch::Receiver<Leader>,
    pub dialer: Dialer,
    pub neighbours: Arc<Neighbours>,
    pub applied: Arc<Applied>,
    pub disk: Arc<Disk>,
    pub held_rules: Option<u32>,
    /// None without TLS.
    pub certificate: Option<watch::Receiver<v1::Certificate>>,
}

impl Statuses {
    /// Without problems and warnings.
    pub fn own(&self) -> v1::NodeStatus {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let members = members(metrics.membership_config.membership());
        let loss = self.disk.loss();
        let is_repairing = loss.is_some();
        let role = match metrics.state {
            _ if members.is_empty() && !is_repairing => Role::Uninitialized,
            ServerState::Leader => Role::Leader,
            ServerState::Follower => Role::Follower,
            ServerState::Candidate => Role::Candidate,
            ServerState::Learner | ServerState::Shutdown => Role::Learner,
        };
        let index = |id: Option<LogId>| id.map_or(0, |id| id.index);
        let last_log = self.disk.last_log().filter(|id| Some(id.index) == metrics.last_log_index);
        v1::NodeStatus {
            node: Some(self.identity.member.clone()),
            role: role.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            term: metrics.current_term,
            leader_id: metrics.current_leader,
            has_quorum: matches!(*self.leader.borrow(), Leader::Here { .. }),
            last_log_index: metrics.last_log_index.unwrap_or(0),
            last_log_term: match metrics.last_log_index {
                _ if loss.is_some_and(|loss| !loss.is_only_last_write) => None,
                Some(_) => last_log.map(|id| id.leader_id.term),
                None => Some(0),
            },
            applied_index: index(metrics.last_applied),
            snapshot_index: index(metrics.snapshot),
            purged_index: index(metrics.purged),
            voters: metrics.membership_config.voter_ids().collect(),
            cluster_id: self.identity.cluster_id().unwrap_or_default().into(),
            rules: RULES,
            rules_in_force: self.applied.limits().rules(),
            held_rules: self.held_rules,
            certificate: self.certificate.as_ref().map(|latest| latest.borrow().clone()),
            is_repairing,
            members,
            ..Default::default()
        }
    }

    /// Asks the node at an address, which need not be a member. The error is for people.
    pub async fn at(&self, address: &str) -> Result<v1::NodeStatus, String> {
        let location = Location { address: address.into(), directory_id: String::new() };
        let peer = Peer(self.dialer.open(location));
        let answer = timeout(FIRST_CALL_TIMEOUT, peer.status()).await;
        answer
            .map_err(|_| "no answer in time")?
            .map_err(|status| allot_transport::describe(&status))
    }

    /// None for a member that does not answer, or in whose place another node does.
    pub async fn of(&self, members: &[v1::Member]) -> Vec<Option<v1::NodeStatus>> {
        let ask = async |member: &v1::Member| match *member == self.identity.member {
            true => Some(self.own()),
            false => self.neighbours.status(member).await.ok(),
        };
        join_all(members.iter().map(ask)).await
    }

    /// Keeps the standing connections open, and their round trips measured.
    pub async fn watch_neighbours(self: Arc<Self>) {
        loop {
            let members = self.own().members;
            self.neighbours.keep_only(&members);
            tokio::join!(self.of(&members), sleep(NEIGHBOUR_INTERVAL));
        }
    }
}
