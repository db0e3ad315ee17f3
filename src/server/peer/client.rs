//! The sending side of the peer protocol.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use allot_proto::internal::{self as wire, append_response, peer_client::PeerClient};
use allot_proto::{transport, v1};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::ballots::Ballots;
use super::{
    CLUSTER_HEADER, DIRECTORY_HEADER, Followers, MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT,
    STALL_TIMEOUT,
};
use crate::identity::Identity;
use crate::raft::{Location, Snapshot, SnapshotData, Types, Vote, Wire};
use crate::storage::{blocking, chunks, digest};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long news of a commit waits for an entry to travel with. No client waits on it.
const COMMIT_DELAY: Duration = Duration::from_millis(5);

/// Gives replication, heartbeats and snapshots a connection each, so that none queues behind another.
pub(crate) struct Network {
    pub identity: Arc<Identity>,
    pub followers: Arc<Followers>,
    pub ballots: Arc<Ballots>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, location: &Location) -> Peer {
        Peer {
            id,
            followers: self.followers.clone(),
            ballots: self.ballots.clone(),
            ..Peer::new(self.identity.clone(), location.clone())
        }
    }

    async fn new_heartbeat_client(&mut self, id: u64, location: &Location) -> Peer {
        Peer { reachable: Some(Arc::new(true.into())), ..self.new_client(id, location).await }
    }
}

#[derive(Clone)]
pub(crate) struct Peer {
    pub location: Location,
    identity: Arc<Identity>,
    /// The error is that of a malformed address.
    client: Result<PeerClient<Channel>, Status>,
    /// These three matter only on Raft's own connections.
    id: u64,
    followers: Arc<Followers>,
    ballots: Arc<Ballots>,
    /// Set on the one connection that logs when the peer comes and goes.
    reachable: Option<Arc<AtomicBool>>,
}

impl Peer {
    pub fn new(identity: Arc<Identity>, location: Location) -> Self {
        let client = transport::uri(&location.address).map(|uri| {
            let endpoint = Channel::builder(uri)
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT);
            PeerClient::new(identity.security.clone().channel(&endpoint))
                .max_decoding_message_size(MESSAGE_BYTES)
        });
        let client = client.ok_or_else(|| Status::invalid_argument("the address is not host:port"));
        Self {
            location,
            identity,
            client,
            id: 0,
            followers: Arc::default(),
            ballots: Arc::default(),
            reachable: None,
        }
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

    /// Whoever is at the address answers. The error is for people.
    pub async fn status(&self, limit: Duration) -> Result<v1::NodeStatus, String> {
        let ask = async { self.client.clone()?.get_node_status(v1::GetNodeStatusRequest {}).await };
        within(limit, ask).await.map_err(|status| transport::describe(&status))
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

    async fn open_appends(
        &self,
        requests: impl Stream<Item = wire::AppendRequest> + Send + 'static,
    ) -> Result<tonic::Streaming<wire::AppendResponse>, Status> {
        within(STALL_TIMEOUT, self.client.clone()?.append(self.request(requests)?)).await
    }

    async fn ask_vote(
        &self,
        ask: VoteRequest<Types>,
        pre: bool,
        limit: Duration,
    ) -> Result<VoteResponse<Types>, Status> {
        let request = self.request(wire::VoteRequest {
            vote: Some(ask.vote.to_wire()),
            last_log: ask.last_log_id.as_ref().map(Wire::to_wire),
            leadership_transfer: ask.leadership_transfer,
        })?;
        let ask = move |mut client: PeerClient<_>| async move {
            match pre {
                true => client.request_pre_vote(request).await,
                false => client.request_vote(request).await,
            }
        };
        let response =
            within(limit, self.ballots.clone().call(self.id, self.client.clone()?, ask)).await?;
        let vote = Vote::from_wire(response.vote.unwrap_or_default());
        Ok(VoteResponse::new(vote, response.last_log.map(Wire::from_wire), response.granted))
    }

    async fn send_snapshot(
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

    fn note(&self, failure: Option<&Status>) {
        let Some(reachable) = &self.reachable else { return };
        let peer = &self.location.address;
        match (reachable.swap(failure.is_none(), Ordering::Relaxed), failure) {
            (true, Some(status)) => {
                tracing::warn!(peer, why = transport::describe(status), "lost a follower")
            }
            (false, None) => tracing::info!(peer, "a follower is back"),
            _ => {}
        }
    }
}

impl NetStreamAppend<Types> for Peer {
    /// Sends each request as it comes, without waiting for the response to the one before.
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let this = &*self;
        let (requests, outgoing) = mpsc::channel(4);
        let (sent, awaited) = mpsc::unbounded_channel();
        // The input holds a lock of openraft's. Driving it here, and not in the connection's task,
        // frees that lock as soon as openraft drops the responses.
        let pump = async move {
            let (mut input, mut has_entries) = (input.peekable(), false);
            while let Some(request) = input.next().await {
                let follows_entries =
                    std::mem::replace(&mut has_entries, !request.entries.is_empty());
                // It says only what is committed, and so would the next. Under load that halves the messages.
                if follows_entries
                    && !has_entries
                    && let Ok(Some(_)) = timeout(COMMIT_DELAY, Pin::new(&mut input).peek()).await
                {
                    continue;
                }
                let before = this.followers.acknowledged(this.id, request.vote.leader_id.term);
                _ = sent.send((before, Instant::now()));
                if requests.send(append_request(request)).await.is_err() {
                    break;
                }
            }
        };
        let responses = this.open_appends(ReceiverStream::new(outgoing)).map_ok(move |responses| {
            stream::try_unfold(
                (responses, awaited),
                move |(mut responses, mut awaited)| async move {
                    // An idle stream may be silent for ever. One that owes a response or its end may not.
                    let owed = awaited.recv().await;
                    let response = within(STALL_TIMEOUT, responses.message().map_ok(Response::new));
                    match (response.await?.map(append_result), owed) {
                        (Some(result), Some(before)) => {
                            this.followers.note(this.id, before, &result)?;
                            Ok(Some((result, (responses, awaited))))
                        }
                        (None, Some(_)) => Err(Status::unavailable("the peer ended the stream")),
                        (_, None) => Ok(None),
                    }
                },
            )
        });
        let results = responses
            .try_flatten_stream()
            .inspect(|result| this.note(result.as_ref().err()))
            .map(|result| result.map_err(unreachable))
            .take_until(pump.then(|()| std::future::pending::<()>()));
        std::future::ready(Ok(results.boxed())).boxed()
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        ask: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(ask, false, option.soft_ttl()).await.map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        ask: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(ask, true, option.soft_ttl()).await.map_err(unreachable)
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot, option.soft_ttl()) => {
                Ok(SnapshotResponse::new(sent.map_err(|status| Unreachable::new(&status))?))
            }
            closed = cancel => Err(closed.into()),
        }
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = wire::TransferRequest {
            from: Some(transfer.from_leader().to_wire()),
            to: *transfer.to_node_id(),
            last_log: transfer.last_log_id().map(Wire::to_wire),
        };
        let send = async {
            let request = self.request(request)?;
            let tell =
                |mut client: PeerClient<_>| async move { client.transfer_leader(request).await };
            self.ballots.clone().call(self.id, self.client.clone()?, tell).await
        };
        within(option.soft_ttl(), send).await.map(|_| Ok(())).map_err(unreachable)
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let response = timeout(limit, call).await;
    response.map_err(|_| Status::deadline_exceeded("no answer in time"))?.map(Response::into_inner)
}

fn unreachable(status: Status) -> RPCError<Types> {
    Unreachable::new(&status).into()
}

fn append_request(request: AppendEntriesRequest<Types>) -> wire::AppendRequest {
    wire::AppendRequest {
        vote: Some(request.vote.to_wire()),
        previous: request.prev_log_id.as_ref().map(Wire::to_wire),
        entries: request.entries.iter().map(Wire::to_wire).collect(),
        committed: request.leader_commit.as_ref().map(Wire::to_wire),
    }
}

fn append_result(response: wire::AppendResponse) -> StreamAppendResult<Types> {
    match response.result {
        None => Ok(None),
        Some(append_response::Result::Matched(id)) => Ok(Some(Wire::from_wire(id))),
        Some(append_response::Result::Conflict(id)) => {
            Err(StreamAppendError::Conflict(Wire::from_wire(id)))
        }
        Some(append_response::Result::HigherVote(vote)) => {
            Err(StreamAppendError::HigherVote(Wire::from_wire(vote)))
        }
    }
}
