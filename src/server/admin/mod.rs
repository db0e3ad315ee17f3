//! The operators' gRPC service. It forwards nothing: a call that needs the leader is sent there.

mod founding;
mod handover;
mod members;

use std::sync::Arc;

use allot_ledger::{Reply, check_admin};
use allot_proto::internal::command;
use allot_proto::v1::{self, ErrorCode, admin_server};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tonic::{Request, Response, Status, Streaming};

use crate::coordinator::Coordinator;
use crate::net::Connection;
use crate::storage::{blocking, chunks};
use crate::{backup, reads};
pub(crate) use members::finish_changes;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct AdminService(pub Arc<Coordinator>);

#[tonic::async_trait]
impl admin_server::Admin for AdminService {
    type SaveBackupStream = BoxStream<'static, Result<v1::BackupPiece, Status>>;

    async fn get_node_status(
        &self,
        _: Request<v1::GetNodeStatusRequest>,
    ) -> Answer<v1::NodeStatus> {
        Ok(Response::new(self.0.diagnosis().await))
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
        let restored = self.0.found(members, backup).await?;
        Ok(Response::new(v1::InitClusterResponse { restored }))
    }

    async fn change_members(
        &self,
        request: Request<v1::ChangeMembersRequest>,
    ) -> Answer<v1::ChangeMembersResponse> {
        let done = self.0.change_members(from_admin(request, "change the members")?).await?;
        Ok(Response::new(v1::ChangeMembersResponse { done }))
    }

    async fn hand_over(
        &self,
        request: Request<v1::HandOverRequest>,
    ) -> Answer<v1::HandOverResponse> {
        let to = from_admin(request, "move the leadership")?.to;
        self.0.confirm_leadership().await?;
        Ok(Response::new(v1::HandOverResponse { leader: self.0.hand_over(to).await? }))
    }

    async fn get_limits(&self, _: Request<v1::GetLimitsRequest>) -> Answer<v1::LimitList> {
        self.0.confirm_leadership().await?;
        Ok(Response::new(self.0.applied.ledger.read().await.limit_list()))
    }

    async fn set_limits(&self, request: Request<v1::SetLimitsRequest>) -> Answer<v1::LimitList> {
        let set = from_admin(request, "change limits")?;
        self.0.record(command::Kind::SetLimits(set)).await?;
        Ok(Response::new(self.0.applied.ledger.read().await.limit_list()))
    }

    async fn save_backup(
        &self,
        request: Request<v1::SaveBackupRequest>,
    ) -> Answer<Self::SaveBackupStream> {
        from_admin(request, "save a backup")?;
        self.0.confirm_leadership().await?;
        let taken = backup::take(&self.0.applied, self.0.status().cluster_id).await;
        let file = blocking(move || Ok(backup::encode(&taken))).await?;
        let pieces = chunks(file.into()).map(|data| v1::BackupPiece { data });
        Ok(Response::new(stream::iter(pieces).map(Ok).boxed()))
    }
}

impl Coordinator {
    async fn confirm_leadership(&self) -> Result<(), Status> {
        reads::confirm_leadership(self).await.map_err(status)
    }

    async fn record(&self, command: command::Kind) -> Result<(), Status> {
        match self.proposer.propose(command, None).await {
            Ok(Reply::Error(refusal)) | Err(refusal) => Err(status(refusal)),
            Ok(_) => Ok(()),
        }
    }
}

fn from_admin<T>(request: Request<T>, deed: &str) -> Result<T, Status> {
    check_admin(&Connection::of(&request).caller(), deed).map_err(status)?;
    Ok(request.into_inner())
}

fn status(refusal: v1::Error) -> Status {
    match refusal.code() {
        ErrorCode::Unavailable => Status::unavailable(refusal.message),
        ErrorCode::Denied => Status::permission_denied(refusal.message),
        _ => Status::invalid_argument(refusal.message),
    }
}

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}
