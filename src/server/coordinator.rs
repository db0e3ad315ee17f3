//! The parts of a running node that its services share, and what it can tell of its own health.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use allot_ledger::RULES;
use allot_proto::v1::{self, Role};
use futures::future::join_all;
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Mutex, watch};

use crate::error::REPLACE_IT;
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::net::Budget;
use crate::peer::{Followers, Peer};
use crate::proposer::Proposer;
use crate::raft::{Location, LogId, Raft, members};
use crate::route::Route;
use crate::state_machine::Applied;
use crate::tls::Tls;

/// Nodes are asked at slightly different times, so a busy cluster always shows some lag.
pub(crate) const TOLERATED_LAG_ENTRIES: u64 = 1000;

pub(crate) struct Coordinator {
    pub raft: Raft,
    pub identity: Arc<Identity>,
    pub tls: Option<Tls>,
    pub applied: Arc<Applied>,
    pub proposer: Proposer,
    pub route: watch::Receiver<Route>,
    pub followers: Arc<Followers>,
    pub budget: Budget,
    pub metrics: Arc<Metrics>,
    /// Held while the cluster is founded, or its members change.
    pub changing: Mutex<()>,
}

impl Coordinator {
    pub fn election_timeout(&self) -> Duration {
        Duration::from_millis(self.raft.config().election_timeout_max)
    }

    pub fn status(&self) -> v1::NodeStatus {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let members = members(metrics.membership_config.membership());
        let role = match metrics.state {
            _ if members.is_empty() => Role::Uninitialized,
            ServerState::Leader => Role::Leader,
            ServerState::Follower => Role::Follower,
            ServerState::Candidate => Role::Candidate,
            ServerState::Learner | ServerState::Shutdown => Role::Learner,
        };
        let index = |id: Option<LogId>| id.map_or(0, |id| id.index);
        v1::NodeStatus {
            node: Some(self.identity.member.clone()),
            role: role.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            term: metrics.current_term,
            leader_id: metrics.current_leader,
            has_quorum: matches!(*self.route.borrow(), Route::Here { .. }),
            last_log_index: metrics.last_log_index.unwrap_or(0),
            applied_index: index(metrics.last_applied),
            snapshot_index: index(metrics.snapshot),
            purged_index: index(metrics.purged),
            voters: metrics.membership_config.voter_ids().collect(),
            cluster_id: self.identity.cluster_id().unwrap_or_default().into(),
            rules: RULES,
            problems: self.problems(&members, metrics.current_term),
            warnings: self.warnings(),
            members,
        }
    }

    /// Asks the node at an address, which need not be a member.
    pub async fn status_at(&self, address: &str) -> Result<v1::NodeStatus, String> {
        let location = Location { address: address.into(), directory_id: String::new() };
        Peer::new(self.identity.clone(), location).status(self.patience()).await
    }

    /// None for a member that does not answer, or in whose place another node does.
    pub async fn statuses_of(&self, members: &[v1::Member]) -> Vec<Option<v1::NodeStatus>> {
        let ask = async |member: &v1::Member| {
            let status = self.status_at(&member.address).await.ok();
            status.filter(|status| status.node.as_ref() == Some(member))
        };
        join_all(members.iter().map(ask)).await
    }

    /// Ready means that a leader has a quorum, and that this node is a member that keeps up with it.
    pub async fn check_ready(&self) -> Result<(), String> {
        let route = self.route.borrow().clone();
        let leader = match route {
            Route::Here { .. } => return Ok(()),
            Route::Leader(leader) => leader.status(self.patience()).await,
            Route::Nowhere if self.identity.cluster_id().is_none() => {
                return Err(self.identity.why_outside().into());
            }
            Route::Nowhere => return Err("it knows of no leader with a quorum".into()),
        };
        let leader = leader.map_err(|why| format!("it cannot reach the leader: {why}"))?;
        let lag = leader.applied_index.saturating_sub(self.status().applied_index);
        if !leader.has_quorum {
            Err("its leader has no quorum".into())
        } else if !leader.members.contains(&self.identity.member) {
            Err("it was removed from the cluster".into())
        } else if lag > TOLERATED_LAG_ENTRIES {
            Err(format!("it is {lag} entries behind"))
        } else {
            Ok(())
        }
    }

    fn patience(&self) -> Duration {
        2 * self.election_timeout()
    }

    fn problems(&self, members: &[v1::Member], term: u64) -> Vec<String> {
        let forgetful = members.iter().filter(|member| self.followers.lost_log(member.id, term));
        let problems = forgetful.map(|member| {
            format!(
                "finds that node {} has lost entries that it had acknowledged, as with an old copy \
                 of a data directory. Stop that node, {REPLACE_IT}",
                member.id
            )
        });
        problems.collect()
    }

    fn warnings(&self) -> Vec<String> {
        let expiring = self.tls.iter().filter(|tls| tls.renew_from < SystemTime::now()).map(|tls| {
            format!(
                "has a certificate that is valid only until {}. Renew it with `allot certs`, and \
                 restart the node",
                humantime::format_rfc3339_seconds(tls.expires)
            )
        });
        expiring.collect()
    }
}
