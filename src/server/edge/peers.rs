//! The gRPC service for other coordinators. Nothing reaches Raft unless it is meant for this node.

use std::sync::Arc;

use allot_proto::internal::{self, peer_server};
use allot_proto::v1;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::connection::Connection;
use super::intake::Intake;
use crate::consensus::line::{CLUSTER_HEADER, DIRECTORY_HEADER, PULSE_HEADER};
use crate::consensus::{Identity, Inbound, Statuses};
use crate::routing::Hop;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct PeerService {
    pub identity: Arc<Identity>,
    pub inbound: Inbound,
    pub intake: Arc<Intake>,
    pub statuses: Arc<Statuses>,
}

impl PeerService {
    async fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        let (headers, _, message) = request.into_parts();
        let header = |name| headers.get(name).and_then(|id| id.to_str().ok()).unwrap_or_default();
        let admitted = self.identity.admit(header(CLUSTER_HEADER), header(DIRECTORY_HEADER)).await;
        admitted.map(|()| message).map_err(Status::failed_precondition)
    }
}

#[tonic::async_trait]
impl peer_server::Peer for PeerService {
    type AppendStream = BoxStream<'static, Result<internal::AppendResponse, Status>>;

    async fn append(
        &self,
        request: Request<Streaming<internal::AppendRequest>>,
    ) -> Answer<Self::AppendStream> {
        let are_pulses = request.metadata().contains_key(PULSE_HEADER);
        Ok(Response::new(self.inbound.append(self.admit(request).await?, are_pulses)))
    }

    async fn request_vote(
        &self,
        request: Request<internal::VoteRequest>,
    ) -> Answer<internal::VoteResponse> {
        self.inbound.vote(self.admit(request).await?).await.map(Response::new)
    }

    async fn request_pre_vote(
        &self,
        request: Request<internal::VoteRequest>,
    ) -> Answer<internal::VoteResponse> {
        self.inbound.pre_vote(self.admit(request).await?).await.map(Response::new)
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<internal::SnapshotChunk>>,
    ) -> Answer<internal::Vote> {
        self.inbound.install_snapshot(self.admit(request).await?).await.map(Response::new)
    }

    async fn transfer_leader(
        &self,
        request: Request<internal::TransferRequest>,
    ) -> Answer<internal::TransferResponse> {
        self.inbound.transfer_leader(self.admit(request).await?).await?;
        Ok(Response::new(internal::TransferResponse {}))
    }

    async fn forward(&self, request: Request<internal::ForwardRequest>) -> Answer<v1::Response> {
        let connection = Connection::of(&request);
        let internal::ForwardRequest { request, caller } = self.admit(request).await?;
        Ok(self.intake.call(request.unwrap_or_default(), caller, Hop::Second, &connection).await)
    }

    async fn get_node_status(
        &self,
        _: Request<v1::GetNodeStatusRequest>,
    ) -> Answer<v1::NodeStatus> {
        Ok(Response::new(self.statuses.own()))
    }
}
