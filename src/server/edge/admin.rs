//! The operators' gRPC service. It forwards nothing: a call that needs the leader is sent there.

use std::sync::Arc;

use allot_ledger::check_admin;
use allot_proto::internal::command;
use allot_proto::v1::{self, admin_server};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::connection::Connection;
use super::health::Health;
use crate::consensus::{Founder, Leadership, Quorum};
use crate::requests::{Access, Members, Writes, status};
use crate::state::{Applied, backup};

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct AdminService {
    pub health: Arc<Health>,
    pub founder: Founder,
    pub members: Members,
    pub access: Access,
    pub leadership: Arc<Leadership>,
    pub quorum: Quorum,
    pub writes: Arc<Writes>,
    pub applied: Arc<Applied>,
}

#[tonic::async_trait]
impl admin_server::Admin for AdminService {
    type SaveBackupStream = BoxStream<'static, Result<v1::BackupPiece, Status>>;

    async fn get_node_status(
        &self,
        _: Request<v1::GetNodeStatusRequest>,
    ) -> Answer<v1::NodeStatus> {
        Ok(Response::new(self.health.diagnosis().await))
    }

    async fn init_cluster(
        &self,
        request: Request<Streaming<v1::InitClusterRequest>>,
    ) -> Answer<v1::InitClusterResponse> {
        let mut pieces = from_admin(request, "found a cluster")?;
        let (mut members, mut backup) = (Vec::new(), Vec::new());
        while let Some(piece) = pieces.message().await? {
            members.extend(piece.members);
            backup.extend_from_slice(&piece.backup);
        }
        let restored = self.founder.found(members, backup).await?;
        Ok(Response::new(v1::InitClusterResponse { restored }))
    }

    async fn change_members(
        &self,
        request: Request<v1::ChangeMembersRequest>,
    ) -> Answer<v1::ChangeMembersResponse> {
        let change = self.confirm_admin(request, "change the members").await?;
        let done = self.members.change(change).await?;
        Ok(Response::new(v1::ChangeMembersResponse { done }))
    }

    async fn hand_over(
        &self,
        request: Request<v1::HandOverRequest>,
    ) -> Answer<v1::HandOverResponse> {
        let to = self.confirm_admin(request, "move the leadership").await?.to;
        Ok(Response::new(v1::HandOverResponse { leader: self.leadership.hand_over(to).await? }))
    }

    async fn get_limits(&self, _: Request<v1::GetLimitsRequest>) -> Answer<v1::LimitList> {
        self.quorum.confirm().await.map_err(status)?;
        Ok(Response::new(self.applied.ledger().await.limit_list()))
    }

    async fn set_limits(&self, request: Request<v1::SetLimitsRequest>) -> Answer<v1::LimitList> {
        let set = self.confirm_admin(request, "change limits").await?;
        self.writes.record(command::Kind::SetLimits(set)).await.map_err(status)?;
        Ok(Response::new(self.applied.ledger().await.limit_list()))
    }

    async fn get_access(&self, request: Request<v1::GetAccessRequest>) -> Answer<v1::Access> {
        self.access.show(&Connection::of(&request).caller()).await.map(Response::new)
    }

    async fn change_access(&self, request: Request<v1::ChangeAccessRequest>) -> Answer<v1::Access> {
        let caller = Connection::of(&request).caller();
        self.access.change(from_admin(request, "change access")?, caller).await.map(Response::new)
    }

    async fn save_backup(
        &self,
        request: Request<v1::SaveBackupRequest>,
    ) -> Answer<Self::SaveBackupStream> {
        self.confirm_admin(request, "save a backup").await?;
        let file = backup::save(&self.applied, self.health.statuses.own().cluster_id).await?;
        let pieces = file.chunks().map(|data| v1::BackupPiece { data });
        Ok(Response::new(stream::iter(pieces).map(Ok).boxed()))
    }
}

impl AdminService {
    /// A new leader may not have applied a revocation when the gate lets a call through. After this it has.
    async fn confirm_admin<T>(&self, request: Request<T>, deed: &str) -> Result<T, Status> {
        let holder = Connection::of(&request).holder.clone();
        let message = from_admin(request, deed)?;
        self.quorum.confirm().await.map_err(status)?;
        let checked =
            holder.map(|it| self.applied.revocations.borrow().check(&it.name, &it.serial));
        checked.transpose().map_err(Status::unauthenticated)?;
        Ok(message)
    }
}

fn from_admin<T>(request: Request<T>, deed: &str) -> Result<T, Status> {
    check_admin(&Connection::of(&request).caller(), deed).map_err(status)?;
    Ok(request.into_inner())
}
