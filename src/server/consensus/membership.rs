//! The steps of a change of members, and the checks that keep a step from costing the quorum.
//!
//! A new node first joins as a *learner*, which gets the log and does not vote. Raft then changes the
//! voters in two entries, and between them needs a majority of both the old set and the new. Which steps
//! an operator's request needs is decided in the layer above.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::v1::{self, Member, NodeStatus};
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::leadership::Leadership;
use super::line::unavailable;
use super::settings::Raft;
use super::statuses::Statuses;
use crate::types::{Location, LogId, locations};

/// With one, the death of a single disk would lose the ledger.
const FEWEST_VOTERS: usize = 2;
/// Nodes are asked at slightly different times, so a busy cluster always shows some lag.
const TOLERATED_LAG_ENTRIES: u64 = 1000;
/// How long one call waits for a learner, or for a change to commit.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Membership {
    pub raft: Raft,
    pub statuses: Arc<Statuses>,
    pub leadership: Arc<Leadership>,
    /// Held while the cluster is founded, or its members or its rules change.
    pub changing: Mutex<()>,
}

impl Membership {
    pub async fn add_learner(&self, learner: Member) -> Result<(), Status> {
        self.change(ChangeMembers::AddNodes(locations(vec![learner]))).await
    }

    /// A voter that is left out ceases to be a member, and so does the learner that is named.
    pub async fn set_voters(&self, ids: BTreeSet<u64>, learner: Option<u64>) -> Result<(), Status> {
        let mut steps = vec![ChangeMembers::ReplaceAllVoters(ids)];
        steps.extend(learner.map(|id| ChangeMembers::RemoveNodes([id].into())));
        self.change(ChangeMembers::Batch(steps)).await
    }

    /// Completes a change whose caller or leader went away between its two entries.
    pub async fn finish_changes(self: Arc<Self>) {
        loop {
            sleep(self.leadership.election_timeout()).await;
            if self.statuses.own().has_quorum
                && let Ok(_changing) = self.changing.try_lock()
            {
                _ = self.leave_joint_config().await;
            }
        }
    }

    pub async fn check_reachable(&self, member: &Member) -> Result<v1::NodeStatus, Status> {
        let why = match self.statuses.at(&member.address).await {
            Ok(status) if status.node.as_ref() == Some(member) => return Ok(status),
            Ok(_) => "another node answers there".into(),
            Err(why) => why,
        };
        let (own, Member { id, address, .. }) = (self.leadership.own_id, member);
        Err(unavailable(format!(
            "node {own} cannot reach node {id} at {address}, which that advertises: {why}"
        )))
    }

    /// Asks the voters that stay, since a heartbeat from a moment ago would not show a death.
    pub async fn check_quorum(&self, staying: &[Member], has_newcomer: bool) -> Result<(), Status> {
        let voters = staying.len() + usize::from(has_newcomer);
        if voters < FEWEST_VOTERS {
            return Err(Status::failed_precondition(
                "that would leave one member with the only copy. Add another first",
            ));
        }
        let own = self.statuses.own();
        let keeps_up = |status: &v1::NodeStatus| {
            status.term == own.term
                && !status.is_repairing
                && status.last_log_index + TOLERATED_LAG_ENTRIES >= own.applied_index
        };
        let statuses = staying.iter().zip(self.statuses.of(staying).await);
        let down = statuses.filter(|(_, status)| !status.as_ref().is_some_and(keeps_up));
        let down: Vec<_> = down.map(|(member, _)| format!("node {}", member.id)).collect();
        if 2 * (voters - down.len()) > voters {
            return Ok(());
        }
        Err(Status::failed_precondition(format!(
            "that would lose the quorum: of the {voters} members that it leaves, {} would be down or \
             behind. Bring that back, or replace it, first",
            down.join(" and ")
        )))
    }

    /// It has once it copies all that it lacks within an election timeout, beyond what any write takes.
    pub async fn catches_up(&self, id: u64) -> bool {
        let (began, goal) = (Instant::now(), self.statuses.own().last_log_index);
        let waiting = self.raft.wait(Some(STEP_TIMEOUT));
        let has_copied = |metrics: &openraft::RaftMetrics<_>| {
            let copied: Option<LogId> = metrics.replication.as_ref()?.get(&id).copied()?;
            Some(copied?.index >= goal)
        };
        let copied = waiting.metrics(|metrics| has_copied(metrics) == Some(true), "").await;
        copied.is_ok()
            && began.elapsed()
                < self.leadership.election_timeout() + 2 * self.leadership.vote_delay()
    }

    /// Writes the second entry of a change that has only its first.
    pub async fn leave_joint_config(&self) -> Result<(), Status> {
        let membership = self.raft.metrics().borrow_watched().membership_config.clone();
        match membership.get_joint_config().len() {
            0 | 1 => Ok(()),
            _ => {
                tracing::debug!("finishing a change of members");
                self.change(ChangeMembers::AddVoterIds(BTreeSet::new())).await
            }
        }
    }

    async fn change(&self, change: ChangeMembers<u64, Location>) -> Result<(), Status> {
        let changed = timeout(STEP_TIMEOUT, self.raft.change_membership(change, false)).await;
        let changed = changed.map_err(|_| unavailable("the change got no quorum in time"))?;
        changed.map(drop).map_err(unavailable)
    }
}

/// The error is for people.
pub(crate) fn check_can_follow(newcomer: &NodeStatus, rules: u32) -> Result<(), String> {
    if newcomer.rules >= rules {
        return Ok(());
    }
    Err(format!(
        "{} knows only version {} of the rules, and the cluster uses {rules}. Upgrade it first",
        newcomer.node.as_ref().map_or("a node", |node| &node.address),
        newcomer.rules
    ))
}
