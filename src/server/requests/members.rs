//! Adds, removes and replaces members, on the leader.
//!
//! A request says what the end state has and lacks, and each call takes the steps that are still
//! missing. So one that was interrupted anywhere can simply be sent again.

use std::sync::Arc;

use allot_proto::internal::command;
use allot_proto::v1::{self, Member};
use tonic::Status;

use super::refusals::status;
use super::writes::Writes;
use crate::consensus::line::unavailable;
use crate::consensus::{Membership, Quorum, check_can_follow};
use crate::error::REPLACE_IT;
use crate::state::Applied;

pub(crate) struct Members {
    pub membership: Arc<Membership>,
    pub quorum: Quorum,
    pub writes: Arc<Writes>,
    pub applied: Arc<Applied>,
}

impl Members {
    /// Returns false while the new node is catching up.
    pub async fn change(&self, change: v1::ChangeMembersRequest) -> Result<bool, Status> {
        let v1::ChangeMembersRequest { add, remove } = change;
        let changing = self.membership.changing.try_lock();
        let _changing =
            changing.map_err(|_| unavailable("another change of members is under way"))?;
        self.quorum.confirm().await.map_err(status)?;
        self.membership.leave_joint_config().await?;
        let now = self.membership.statuses.own();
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
        self.membership.check_quorum(&voters, promoted.is_some()).await?;
        if leaver == Some(self.quorum.own_id) {
            self.membership.leadership.hand_over(None).await?;
            return Err(unavailable("it has handed over, so that the new leader can remove it"));
        }
        if let Some(learner) = &promoted {
            if !now.members.contains(learner) {
                self.membership.add_learner(learner.clone()).await?;
            }
            if !self.membership.catches_up(learner.id).await {
                return Ok(false);
            }
            self.membership.check_quorum(&voters, true).await?;
        }

        let ids = voters.iter().chain(&promoted).map(|member| member.id).collect();
        if let Some(leaver) = leaver {
            self.writes.record(command::Kind::RetireNode(leaver)).await.map_err(status)?;
        }
        self.membership.set_voters(ids, leaver.filter(|id| !now.voters.contains(id))).await?;
        tracing::info!(added = promoted.map(|new| new.id), removed = leaver, "changed the members");
        Ok(true)
    }

    /// None if there is nobody to remove, or no longer.
    async fn leaver(&self, id: Option<u64>, now: &v1::NodeStatus) -> Result<Option<u64>, Status> {
        match id {
            Some(id) if now.members.iter().any(|member| member.id == id) => Ok(Some(id)),
            Some(id) if !self.applied.ledger().await.is_retired(id) => Err(Status::not_found(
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
        let status = self.membership.statuses.at(address).await.map_err(|why| {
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
            || self.applied.ledger().await.is_retired(id)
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
            return self.membership.check_reachable(&node).await.map(|_| node);
        };
        Err(Status::failed_precondition(why))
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
