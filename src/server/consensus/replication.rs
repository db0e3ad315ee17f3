//! openraft's network: carries its entries, heartbeats, votes and snapshots to the other coordinators.
//!
//! Entries travel on a stream, and each response is matched to its request by its place in that stream.
//! `followers` learns from each such pair.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_proto::internal::{self, append_response};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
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
use tonic::{Response, Status};

use super::followers::Followers;
use super::line::{Dialer, STALL_TIMEOUT, within};
use super::neighbours::Neighbours;
use super::peer::Peer;
use crate::types::{Location, Proto, Snapshot, SnapshotData, Types, Vote};

/// How long news of a commit waits for an entry to travel with. No client waits on it.
const COMMIT_DELAY: Duration = Duration::from_millis(5);

/// Gives replication, heartbeats and snapshots a connection each, so that none queues behind another.
#[derive(Clone)]
pub(crate) struct Replication {
    pub dialer: Dialer,
    pub followers: Arc<Followers>,
    pub neighbours: Arc<Neighbours>,
}

impl RaftNetworkFactory<Types> for Replication {
    type Network = Target;

    async fn new_client(&mut self, id: u64, location: &Location) -> Target {
        let peer = Peer(self.dialer.open(location.clone()));
        Target { id, peer, network: self.clone() }
    }
}

pub(crate) struct Target {
    id: u64,
    peer: Peer,
    network: Replication,
}

impl NetStreamAppend<Types> for Target {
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
                let before =
                    this.network.followers.acknowledged(this.id, request.vote.leader_id.term);
                _ = sent.send((before, Instant::now()));
                // openraft lets a stream run on after it has started over with a follower that lost entries.
                // Once the stream's next entry is purged, it would go on empty for ever in the new one's way.
                let is_stuck = !has_entries && request.prev_log_id < request.leader_commit;
                if requests.send(append_request(request)).await.is_err() || is_stuck {
                    break;
                }
            }
        };
        // openraft's pause after a failure comes before the first request. A call that did not wait for
        // that would be refused at once by a dead follower, and be made again in a tight loop.
        let open = async move {
            let mut outgoing = ReceiverStream::new(outgoing).peekable();
            Pin::new(&mut outgoing).peek().await;
            this.peer.open_appends(outgoing).await
        };
        let responses = open.map_ok(move |responses| {
            stream::try_unfold(
                (responses, awaited),
                move |(mut responses, mut awaited)| async move {
                    // An idle stream may be silent for ever. One that owes a response or its end may not.
                    let owed = awaited.recv().await;
                    let response = within(STALL_TIMEOUT, responses.message().map_ok(Response::new));
                    match (response.await?, owed) {
                        (Some(response), Some(before)) => {
                            let (result, is_repairing) =
                                (append_result(response), response.is_repairing);
                            this.network.followers.note(this.id, before, &result, is_repairing)?;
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
            .map_err(unreachable)
            .take_until(pump.then(|()| std::future::pending::<()>()));
        std::future::ready(Ok(results.boxed())).boxed()
    }
}

/// openraft makes a new client for each vote and handover, so these go by the standing connection.
impl NetVote<Types> for Target {
    async fn vote(
        &mut self,
        ask: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let peer = self.network.neighbours.peer(self.id, &self.peer.0.location);
        peer.ask_vote(&ask, false).await.map_err(unreachable)
    }
}

impl NetSnapshot<Types> for Target {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.peer.send_snapshot(vote, snapshot, option.soft_ttl()) => {
                Ok(SnapshotResponse::new(sent.map_err(|status| Unreachable::new(&status))?))
            }
            closed = cancel => Err(closed.into()),
        }
    }
}

impl NetTransferLeader<Types> for Target {
    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = internal::TransferRequest {
            from: Some(transfer.from_leader().to_proto()),
            to: *transfer.to_node_id(),
            last_log: transfer.last_log_id().map(Proto::to_proto),
        };
        let peer = self.network.neighbours.peer(self.id, &self.peer.0.location);
        peer.transfer_leader(request).await.map(Ok).map_err(unreachable)
    }
}

impl NetBackoff<Types> for Target {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

fn unreachable(status: Status) -> RPCError<Types> {
    Unreachable::new(&status).into()
}

fn append_request(request: AppendEntriesRequest<Types>) -> internal::AppendRequest {
    internal::AppendRequest {
        vote: Some(request.vote.to_proto()),
        previous: request.prev_log_id.as_ref().map(Proto::to_proto),
        entries: request.entries.iter().map(Proto::to_proto).collect(),
        committed: request.leader_commit.as_ref().map(Proto::to_proto),
    }
}

fn append_result(response: internal::AppendResponse) -> StreamAppendResult<Types> {
    match response.result {
        None => Ok(None),
        Some(append_response::Result::Matched(id)) => Ok(Some(Proto::from_proto(id))),
        Some(append_response::Result::Conflict(id)) => {
            Err(StreamAppendError::Conflict(Proto::from_proto(id)))
        }
        Some(append_response::Result::HigherVote(vote)) => {
            Err(StreamAppendError::HigherVote(Proto::from_proto(vote)))
        }
    }
}
