//! Adds, removes and replaces members, on the leader.
//!
//! A request says what the end state has and lacks, and each call takes the steps that are still
//! missing. So one that was interrupted anywhere can simply be sent again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::internal::command;
use allot_proto::v1::{self, Member};
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::unavailable;
use crate::coordinator::Coordinator;
use crate::error::REPLACE_IT;
use crate::raft::{Location, locations};
use crate::rules::check_can_follow;

/// With one, the death of a single disk would lose the ledger.
const FEWEST_VOTERS: usize = 2;
/// Nodes are asked at slightly different times, so a busy cluster always shows some lag.
const TOLERATED_LAG_ENTRIES: u64 = 1000;
/// How long one call waits for a learner, or for a change to commit.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

impl Coordinator {
    /// Returns false while the new node is catching up.
    pub(super) async fn change_members(
        &self,
        change: v1::ChangeMembersRequest,
    ) -> Result<bool, Status> {
        let v1::ChangeMembersRequest { add, remove } = change;
        let changing = self.changing.try_lock();
        let _changing =
            changing.map_err(|_| unavailable("another change of members is under way"))?;
        self.confirm_leadership().await?;
        self.leave_joint_config().await?;
        let now = self.status();
        let leaver = self.leaver(remove, &now).await?;
        let newcomer = match add {
            Some(address) => Some(self.newcomer(&address, leaver, &now).await?),
            None => None,
        };

        let mut voters = now.members.clone();
        voters.retain(|member| now.voters.contains(&member.id) && Some(member.id) != leaver);
        let promoted = newcomer.clone().filter(|newcomer| !voters.contains(newcomer));
        if let (Some(newcomer), Some(old)) = (&newcomer, remove) {
            check_replacement(newcomer, promoted.is_some(), old, leaver.is_some())?;
        }
        if promoted.is_none() && leaver.is_none() {
            return Ok(true);
        }
        self.check_quorum(&voters, promoted.is_some()).await?;
        if leaver == Some(self.identity.member.id) {
            self.hand_over(None).await?;
            return Err(unavailable("it has handed over, so that the new leader can remove it"));
        }
        if let Some(learner) = &promoted {
            if !now.members.contains(learner) {
                self.change(ChangeMembers::AddNodes(locations(vec![learner.clone()]))).await?;
            }
            if !self.catches_up(learner.id).await {
                return Ok(false);
            }
            self.check_quorum(&voters, true).await?;
        }

        let ids = voters.iter().chain(&promoted).map(|member| member.id).collect();
        let mut steps = vec![ChangeMembers::ReplaceAllVoters(ids)];
        if let Some(leaver) = leaver {
            self.record(command::Kind::RetireNode(leaver)).await?;
            if !now.voters.contains(&leaver) {
                steps.push(ChangeMembers::RemoveNodes([leaver].into()));
            }
        }
        self.change(ChangeMembers::Batch(steps)).await?;
        tracing::info!(added = promoted.map(|new| new.id), removed = leaver, "changed the members");
        Ok(true)
    }

    /// None if there is nobody to remove, or no longer.
    async fn leaver(&self, id: Option<u64>, now: &v1::NodeStatus) -> Result<Option<u64>, Status> {
        match id {
            Some(id) if now.members.iter().any(|member| member.id == id) => Ok(Some(id)),
            Some(id) if !self.applied.ledger.read().await.is_retired(id) => Err(Status::not_found(
                format!("no member has the id {id}. See `allot member list`"),
            )),
            _ => Ok(None),
        }
    }

    async fn newcomer(
        &self,
        address: &str,
        leaver: Option<u64>,
        now: &v1::NodeStatus,
    ) -> Result<Member, Status> {
        let status = self.status_at(address).await.map_err(|why| {
            unavailable(format!("the leader cannot reach {address}: {why}. Start that node first"))
        })?;
        check_can_follow(&status, now.rules_in_force).map_err(Status::failed_precondition)?;
        let node = status.node.unwrap_or_default();
        let id = node.id;
        let mut staying = now.members.iter().filter(|member| Some(member.id) != leaver);
        let why = if staying.clone().any(|member| *member == node) {
            return Ok(node);
        } else if !status.cluster_id.is_empty() && status.cluster_id != now.cluster_id {
            format!("{address} belongs to another cluster. Start it with an empty data directory")
        } else if now.members.iter().any(|member| member.id == id)
            || self.applied.ledger.read().await.is_retired(id)
        {
            format!(
                "{address} has the id {id}, and a cluster uses an id only once. Stop it, {REPLACE_IT} or `add`"
            )
        } else if let Some(Member { id, .. }) =
            staying.find(|member| member.address == node.address)
        {
            let way_out = match now.voters.contains(id) {
                true => format!("To take its place, run `allot member replace {id} {address}`"),
                false => format!("It never came to vote. Run `allot member remove {id}` first"),
            };
            format!("member {id} has that address. {way_out}")
        } else {
            return self.check_reachable(&node).await.map(|_| node);
        };
        Err(Status::failed_precondition(why))
    }

    pub(super) async fn check_reachable(&self, member: &Member) -> Result<v1::NodeStatus, Status> {
        let why = match self.status_at(&member.address).await {
            Ok(status) if status.node.as_ref() == Some(member) => return Ok(status),
            Ok(_) => "another node answers there".into(),
            Err(why) => why,
        };
        let (own, Member { id, address, .. }) = (self.identity.member.id, member);
        Err(unavailable(format!(
            "node {own} cannot reach node {id} at {address}, which that advertises: {why}"
        )))
    }

    /// Asks the voters that stay, since a heartbeat from a moment ago would not show a death.
    async fn check_quorum(&self, staying: &[Member], has_newcomer: bool) -> Result<(), Status> {
        let voters = staying.len() + usize::from(has_newcomer);
        if voters < FEWEST_VOTERS {
            return Err(Status::failed_precondition(
                "that would leave one member with the only copy. Add another first",
            ));
        }
        let own = self.status();
        let keeps_up = |status: &v1::NodeStatus| {
            status.term == own.term
                && !status.is_repairing
                && status.last_log_index + TOLERATED_LAG_ENTRIES >= own.applied_index
        };
        let statuses = staying.iter().zip(self.statuses_of(staying).await);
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
    async fn catches_up(&self, id: u64) -> bool {
        let (began, goal) = (Instant::now(), self.status().last_log_index);
        let waiting = self.raft.wait(Some(STEP_TIMEOUT));
        let has_copied = |metrics: &openraft::RaftMetrics<_>| {
            let copied: Option<crate::raft::LogId> =
                metrics.replication.as_ref()?.get(&id).copied()?;
            Some(copied?.index >= goal)
        };
        let copied = waiting.metrics(|metrics| has_copied(metrics) == Some(true), "").await;
        copied.is_ok() && began.elapsed() < self.election_timeout() + 2 * self.vote_delay()
    }

    /// Raft changes voters in two entries, and between them needs a majority of the old and the new.
    async fn leave_joint_config(&self) -> Result<(), Status> {
        let membership = self.raft.metrics().borrow_watched().membership_config.clone();
        match membership.get_joint_config().len() {
            0 | 1 => Ok(()),
            _ => self.change(ChangeMembers::AddVoterIds(BTreeSet::new())).await,
        }
    }

    async fn change(&self, change: ChangeMembers<u64, Location>) -> Result<(), Status> {
        let changed = timeout(STEP_TIMEOUT, self.raft.change_membership(change, false)).await;
        let changed = changed.map_err(|_| unavailable("the change got no quorum in time"))?;
        changed.map(drop).map_err(unavailable)
    }
}

/// A replacement is done whole or not at all, so half of one is a mistyped id or address.
fn check_replacement(
    new: &Member,
    new_is_to_come: bool,
    old: u64,
    old_is_to_go: bool,
) -> Result<(), Status> {
    let Member { id, address, .. } = new;
    Err(Status::failed_precondition(match (new_is_to_come, old_is_to_go) {
        (false, true) => format!(
            "{address} is member {id}, which votes already. Name a new node, or run `allot member remove {old}`"
        ),
        (true, false) => format!(
            "member {old} was removed earlier. Check the id, or run `allot member add {address}`"
        ),
        _ => return Ok(()),
    }))
}

/// Completes a change whose caller or leader went away between its two entries.
pub(crate) async fn finish_changes(node: Arc<Coordinator>) {
    loop {
        sleep(node.election_timeout()).await;
        if node.status().has_quorum
            && let Ok(_changing) = node.changing.try_lock()
        {
            _ = node.leave_joint_config().await;
        }
    }
}
