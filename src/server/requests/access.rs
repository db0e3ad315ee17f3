//! An admin's changes to who may do what. The ledger keeps and applies them.

use std::sync::Arc;

use allot_ledger::Reply;
use allot_proto::internal::{Caller, command};
use allot_proto::v1::change_access_request::Kind as Change;
use allot_proto::v1::{self, ErrorCode};
use tonic::Status;

use super::rules::next_rules;
use super::{Writes, status};
use crate::consensus::{Quorum, Statuses};
use crate::state::Applied;

pub(crate) struct Access {
    pub statuses: Arc<Statuses>,
    pub quorum: Quorum,
    pub writes: Arc<Writes>,
    pub applied: Arc<Applied>,
}

impl Access {
    pub async fn show(&self, caller: &Option<Caller>) -> Result<v1::Access, Status> {
        self.quorum.confirm().await.map_err(status)?;
        Ok(self.applied.ledger().await.access(caller))
    }

    pub async fn change(
        &self,
        request: v1::ChangeAccessRequest,
        caller: Option<Caller>,
    ) -> Result<v1::Access, Status> {
        self.quorum.confirm().await.map_err(status)?;
        self.check_rules().await?;
        if let Some(Change::Revoke(revoked)) = &request.kind {
            self.check_no_member_shows(revoked).await?;
        }
        let proposed = self.writes.propose(command::Kind::ChangeAccess(request), caller).await;
        match proposed.map_err(status)? {
            Reply::Error(refusal) => Err(match refusal.code() {
                ErrorCode::WrongState => Status::failed_precondition(refusal.message),
                ErrorCode::LimitReached => Status::resource_exhausted(refusal.message),
                _ => status(refusal),
            }),
            _ => Ok(self.applied.ledger().await.access(&None)),
        }
    }

    /// A cluster that has just been founded or upgraded is about to rise, and its admin need only wait.
    async fn check_rules(&self) -> Result<(), Status> {
        let has_risen = || self.applied.limits().rules() >= 2;
        if has_risen() {
            Ok(())
        } else if next_rules(&self.statuses).await.is_some() || has_risen() {
            Err(Status::unavailable("the cluster is about to take up version 2 of the rules"))
        } else {
            Err(Status::failed_precondition(
                "access control needs version 2 of the rules. `allot status` says what is in the way",
            ))
        }
    }

    /// A cluster whose members refused each other could not take that back.
    async fn check_no_member_shows(&self, revoked: &v1::Certificate) -> Result<(), Status> {
        let members = self.statuses.own().members;
        for (member, status) in members.iter().zip(self.statuses.of(&members).await) {
            let shown = status.and_then(|status| status.certificate);
            if shown.is_some_and(|shown| revoked.covers(&shown.name, &shown.serial)) {
                return Err(Status::failed_precondition(format!(
                    "node {} ({}) uses that certificate. First give it a new one, or remove it",
                    member.id, member.address
                )));
            }
        }
        Ok(())
    }
}
