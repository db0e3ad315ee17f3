//! A connection to another coordinator, and the calls of the peer protocol.

use std::sync::Arc;
use std::time::Duration;

use allot_proto::internal::{self as wire, peer_client::PeerClient};
use allot_proto::v1;
use allot_transport as transport;
use futures::{Stream, StreamExt, TryFutureExt, stream};
use openraft::raft::{VoteRequest, VoteResponse};
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};

use super::{
    CLUSTER_HEADER, DIRECTORY_HEADER, MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT, PULSE_HEADER,
    STALL_TIMEOUT, WINDOW_BYTES,
};
use crate::identity::Identity;
use crate::raft::{Location, Snapshot, Types, Vote, Wire};
use crate::storage::{blocking, chunks, digest};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// It connects on first use.
pub(crate) struct Peer {
    pub location: Location,
    identity: Arc<Identity>,
    /// The error is that of a malformed address.
    client: Result<PeerClient<Channel>, Status>,
}

impl Peer {
    pub fn new(identity: Arc<Identity>, location: Location) -> Self {
        let client = transport::uri(&location.address).map(|uri| {
            let endpoint = Channel::builder(uri)
                .connect_timeout(CONNECT_TIMEOUT)
                .initial_connection_window_size(WINDOW_BYTES)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT);
            PeerClient::new(identity.security.clone().channel(&endpoint))
                .max_decoding_message_size(MESSAGE_BYTES)
        });
        let client = client.ok_or_else(|| Status::invalid_argument("the address is not host:port"));
        Self { location, identity, client }
    }

    pub async fn forward(
        &self,
        request: v1::Request,
        caller: Option<wire::Caller>,
        limit: Duration,
    ) -> Result<v1::Response, Status> {
        let request = self.request(wire::ForwardRequest { request: Some(request), caller })?;
        within(limit, self.client.clone()?.forward(request)).await
    }

    /// Whoever is at the address answers.
    pub async fn status(&self) -> Result<v1::NodeStatus, Status> {
        let status = self.client.clone()?.get_node_status(v1::GetNodeStatusRequest {}).await;
        status.map(Response::into_inner)
    }

    /// A pulse is an empty append. The header lets the follower answer without its disk.
    pub async fn open_pulses(
        &self,
        vote: Vote,
        beats: impl Stream + Send + 'static,
    ) -> Result<Streaming<wire::AppendResponse>, Status> {
        let pulse = wire::AppendRequest { vote: Some(vote.to_wire()), ..Default::default() };
        let mut request = self.request(beats.map(move |_| pulse.clone()))?;
        request.metadata_mut().insert(PULSE_HEADER, 1.into());
        self.client.clone()?.append(request).await.map(Response::into_inner)
    }

    pub(super) async fn open_appends(
        &self,
        requests: impl Stream<Item = wire::AppendRequest> + Send + 'static,
    ) -> Result<Streaming<wire::AppendResponse>, Status> {
        within(STALL_TIMEOUT, self.client.clone()?.append(self.request(requests)?)).await
    }

    pub async fn ask_vote(
        &self,
        ask: &VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<Types>, Status> {
        let request = self.request(wire::VoteRequest {
            vote: Some(ask.vote.to_wire()),
            last_log: ask.last_log_id.as_ref().map(Wire::to_wire),
            leadership_transfer: ask.leadership_transfer,
        })?;
        let response = match is_pre_vote {
            true => self.client.clone()?.request_pre_vote(request).await?.into_inner(),
            false => self.client.clone()?.request_vote(request).await?.into_inner(),
        };
        let vote = Vote::from_wire(response.vote.unwrap_or_default());
        Ok(VoteResponse::new(vote, response.last_log.map(Wire::from_wire), response.granted))
    }

    pub(super) async fn transfer_leader(
        &self,
        request: wire::TransferRequest,
    ) -> Result<(), Status> {
        self.client.clone()?.transfer_leader(self.request(request)?).await.map(drop)
    }

    pub(super) async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: Snapshot,
        limit: Duration,
    ) -> Result<Vote, Status> {
        // openraft retries a dead peer without end, so the snapshot is loaded only for a live one.
        self.open_appends(stream::empty()).await?;
        let loaded = snapshot.snapshot.and_then(|data| blocking(move || Ok((digest(&data), data))));
        let (digest, data) = loaded.await?;
        tracing::info!(to = self.location.address, bytes = data.len(), "sending a snapshot");
        let head = wire::SnapshotChunk {
            vote: Some(vote.to_wire()),
            meta: Some(snapshot.meta.to_wire()),
            digest: Some(digest),
            ..Default::default()
        };
        let body = chunks(data).map(|data| wire::SnapshotChunk { data, ..Default::default() });
        let request = self.request(stream::iter([head].into_iter().chain(body)))?;
        within(limit, self.client.clone()?.install_snapshot(request)).await.map(Vote::from_wire)
    }

    fn request<T>(&self, message: T) -> Result<Request<T>, Status> {
        let mut request = Request::new(message);
        let cluster_id = self.identity.cluster_id().unwrap_or_default();
        for (header, id) in
            [(CLUSTER_HEADER, cluster_id), (DIRECTORY_HEADER, &self.location.directory_id)]
        {
            let id = id.parse().map_err(|_| Status::invalid_argument("a malformed id"))?;
            request.metadata_mut().insert(header, id);
        }
        Ok(request)
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let response = timeout(limit, call).await;
    response.map_err(|_| no_answer())?.map(Response::into_inner)
}

pub(super) fn no_answer() -> Status {
    Status::deadline_exceeded("no answer in time")
}
