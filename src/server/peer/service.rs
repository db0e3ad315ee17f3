//! The receiving side of the peer protocol. Nothing reaches Raft unless it is meant for this node.

use std::sync::Arc;

use allot_proto::internal::{self as wire, append_response, peer_server};
use allot_proto::v1;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use openraft::raft::{
    AppendEntriesRequest, StreamAppendError, StreamAppendResult, TransferLeaderRequest,
    VoteRequest, VoteResponse,
};
use tonic::{Request, Response, Status, Streaming};

use super::{CLUSTER_HEADER, DIRECTORY_HEADER, PULSE_HEADER, STALL_TIMEOUT};
use crate::coordinator::Coordinator;
use crate::net::Connection;
use crate::raft::{Snapshot, Types, Wire};
use crate::service::Hop;
use crate::storage::{blocking, digest};

pub(crate) struct PeerService(pub Arc<Coordinator>);

impl PeerService {
    async fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        let (headers, _, message) = request.into_parts();
        let header = |name| headers.get(name).and_then(|id| id.to_str().ok()).unwrap_or_default();
        let admitted =
            self.0.identity.admit(header(CLUSTER_HEADER), header(DIRECTORY_HEADER)).await;
        admitted.map(|()| message).map_err(Status::failed_precondition)
    }
}

#[tonic::async_trait]
impl peer_server::Peer for PeerService {
    type AppendStream = BoxStream<'static, Result<wire::AppendResponse, Status>>;

    async fn append(
        &self,
        request: Request<Streaming<wire::AppendRequest>>,
    ) -> Result<Response<Self::AppendStream>, Status> {
        let (node, are_pulses) = (self.0.clone(), request.metadata().contains_key(PULSE_HEADER));
        let requests =
            tokio_stream::StreamExt::map_while(self.admit(request).await?, move |request| {
                let request = append_request(request.ok()?);
                Some((node.hear_leader(request.vote), request))
            });
        let results = match are_pulses {
            true => requests
                .map(|(heard, _)| Ok(heard.map(|()| None).map_err(StreamAppendError::HigherVote)))
                .boxed(),
            false => self.0.raft.stream_append(requests.map(|(_, request)| request)).boxed(),
        };
        let disk = self.0.disk.clone();
        let respond = move |result| append_response(result, disk.loss().is_some());
        Ok(Response::new(results.map_ok(respond).map_err(stopped).boxed()))
    }

    async fn request_vote(
        &self,
        request: Request<wire::VoteRequest>,
    ) -> Result<Response<wire::VoteResponse>, Status> {
        let ask = vote_request(self.admit(request).await?);
        self.0.vote(ask).await.map(vote_response).map_err(stopped)
    }

    async fn request_pre_vote(
        &self,
        request: Request<wire::VoteRequest>,
    ) -> Result<Response<wire::VoteResponse>, Status> {
        let ask = vote_request(self.admit(request).await?);
        self.0.pre_vote(ask).await.map(vote_response).map_err(stopped)
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<wire::SnapshotChunk>>,
    ) -> Result<Response<wire::Vote>, Status> {
        let mut chunks = self.admit(request).await?;
        let mut next = async || {
            let chunk = tokio::time::timeout(STALL_TIMEOUT, chunks.message()).await;
            chunk.map_err(|_| Status::deadline_exceeded("the snapshot stopped coming"))?
        };
        let head = next().await?.unwrap_or_default();
        let mut data = Vec::new();
        while let Some(chunk) = next().await? {
            data.extend_from_slice(&chunk.data);
        }
        let (digest, data) = blocking(move || Ok((digest(&data), Bytes::from(data)))).await?;
        if Some(digest) != head.digest {
            return Err(Status::data_loss("the snapshot arrived damaged"));
        }
        let snapshot = Snapshot {
            meta: Wire::from_wire(head.meta.unwrap_or_default()),
            snapshot: std::future::ready(Ok(data)).boxed(),
        };
        let index = snapshot.meta.last_log_id.map(|id| id.index);
        tracing::info!(index, bytes = digest.bytes, "received a snapshot");
        let vote = Wire::from_wire(head.vote.unwrap_or_default());
        let installed = self.0.raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?;
        Ok(Response::new(installed.vote.to_wire()))
    }

    async fn transfer_leader(
        &self,
        request: Request<wire::TransferRequest>,
    ) -> Result<Response<wire::TransferResponse>, Status> {
        let wire::TransferRequest { from, to, last_log } = self.admit(request).await?;
        let from = Wire::from_wire(from.unwrap_or_default());
        if to == self.0.identity.member.id && self.0.disk.loss().is_some() {
            return Err(Status::failed_precondition("it is being repaired"));
        }
        self.0.elections.note_handover(&from);
        let transfer = TransferLeaderRequest::new(from, to, last_log.map(Wire::from_wire));
        let handled = self.0.raft.handle_transfer_leader(transfer).await.map_err(stopped)?;
        handled.map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
        Ok(Response::new(wire::TransferResponse {}))
    }

    async fn forward(
        &self,
        request: Request<wire::ForwardRequest>,
    ) -> Result<Response<v1::Response>, Status> {
        let connection = Connection::of(&request);
        let wire::ForwardRequest { request, caller } = self.admit(request).await?;
        Ok(self.0.call(request.unwrap_or_default(), caller, Hop::Second, &connection).await)
    }

    async fn get_node_status(
        &self,
        _: Request<v1::GetNodeStatusRequest>,
    ) -> Result<Response<v1::NodeStatus>, Status> {
        Ok(Response::new(self.0.status()))
    }
}

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

fn append_request(request: wire::AppendRequest) -> AppendEntriesRequest<Types> {
    AppendEntriesRequest {
        vote: Wire::from_wire(request.vote.unwrap_or_default()),
        prev_log_id: request.previous.map(Wire::from_wire),
        entries: request.entries.into_iter().map(Wire::from_wire).collect(),
        leader_commit: request.committed.map(Wire::from_wire),
    }
}

fn append_response(result: StreamAppendResult<Types>, is_repairing: bool) -> wire::AppendResponse {
    let result = match result {
        Ok(matched) => matched.map(|id| append_response::Result::Matched(id.to_wire())),
        Err(StreamAppendError::Conflict(id)) => {
            Some(append_response::Result::Conflict(id.to_wire()))
        }
        Err(StreamAppendError::HigherVote(vote)) => {
            Some(append_response::Result::HigherVote(vote.to_wire()))
        }
    };
    wire::AppendResponse { result, is_repairing }
}

fn vote_request(request: wire::VoteRequest) -> VoteRequest<Types> {
    VoteRequest {
        vote: Wire::from_wire(request.vote.unwrap_or_default()),
        last_log_id: request.last_log.map(Wire::from_wire),
        leadership_transfer: request.leadership_transfer,
    }
}

fn vote_response(response: VoteResponse<Types>) -> Response<wire::VoteResponse> {
    Response::new(wire::VoteResponse {
        vote: Some(response.vote.to_wire()),
        granted: response.vote_granted,
        last_log: response.last_log_id.as_ref().map(Wire::to_wire),
    })
}
