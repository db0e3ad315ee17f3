//! The parts of a running node that its services share, and how it sees itself and the others.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use allot_ledger::RULES;
use allot_proto::v1::{self, Role};
use allot_transport as transport;
use futures::future::join_all;
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use crate::identity::Identity;
use crate::leadership::Elections;
use crate::metrics::Metrics;
use crate::net::Budget;
use crate::peer::{Followers, Neighbours, Peer};
use crate::proposer::Proposer;
use crate::raft::{Location, LogId, Raft, members};
use crate::route::Route;
use crate::state_machine::Applied;
use crate::storage::Disk;
use crate::tls::Tls;

const NEIGHBOUR_INTERVAL: Duration = Duration::from_millis(500);
/// Enough for the handshakes of a new connection on a long link.
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Coordinator {
    pub raft: Raft,
    pub identity: Arc<Identity>,
    pub tls: Option<Tls>,
    pub applied: Arc<Applied>,
    pub proposer: Proposer,
    pub route: watch::Receiver<Route>,
    pub followers: Arc<Followers>,
    pub neighbours: Arc<Neighbours>,
    pub elections: Elections,
    pub disk: Arc<Disk>,
    /// Set if a repair has found that no member has the write that this node lost.
    pub went_on_without_last_write: AtomicBool,
    pub budget: Budget,
    pub metrics: Arc<Metrics>,
    /// Held while the cluster is founded, or its members or its rules change.
    pub changing: Mutex<()>,
    pub held_rules: Option<u32>,
}

impl Coordinator {
    pub fn election_timeout(&self) -> Duration {
        self.elections.timeout
    }

    /// Without the problems and warnings, which [`Self::diagnosis`] adds.
    pub fn status(&self) -> v1::NodeStatus {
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
            has_quorum: matches!(*self.route.borrow(), Route::Here { .. }),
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
            is_repairing,
            members,
            ..Default::default()
        }
    }

    /// Asks the node at an address, which need not be a member. The error is for people.
    pub async fn status_at(&self, address: &str) -> Result<v1::NodeStatus, String> {
        let location = Location { address: address.into(), directory_id: String::new() };
        let peer = Peer::new(self.identity.clone(), location);
        let answer = timeout(FIRST_CALL_TIMEOUT, peer.status()).await;
        answer.map_err(|_| "no answer in time")?.map_err(|status| transport::describe(&status))
    }

    /// None for a member that does not answer, or in whose place another node does.
    pub async fn statuses_of(&self, members: &[v1::Member]) -> Vec<Option<v1::NodeStatus>> {
        let ask = async |member: &v1::Member| match *member == self.identity.member {
            true => Some(self.status()),
            false => self.neighbours.status(member).await.ok(),
        };
        join_all(members.iter().map(ask)).await
    }

    /// Keeps the standing connections open, and their round trips measured.
    pub async fn watch_neighbours(self: Arc<Self>) {
        loop {
            let members = self.status().members;
            self.neighbours.keep_only(&members);
            tokio::join!(self.statuses_of(&members), sleep(NEIGHBOUR_INTERVAL));
        }
    }
}
