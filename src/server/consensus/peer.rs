//! The calls that Raft makes of another coordinator. `inbound` answers them at the other end.

use std::io;
use std::time::Duration;

use allot_proto::{internal, v1};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use openraft::raft::{VoteRequest, VoteResponse};
use tonic::{Response, Status, Streaming};

use super::line::{Line, PULSE_HEADER, STALL_TIMEOUT, within};
use crate::types::{Proto, Snapshot, SnapshotData, Types, Vote};

pub(crate) struct Peer(pub Line);

impl Peer {
    /// Whoever is at the address answers.
    pub async fn status(&self) -> Result<v1::NodeStatus, Status> {
        let status = self.0.client()?.get_node_status(v1::GetNodeStatusRequest {}).await;
        status.map(Response::into_inner)
    }

    /// A pulse is an empty append. The header lets the follower answer without its disk.
    pub async fn open_pulses(
        &self,
        vote: Vote,
        beats: impl Stream + Send + 'static,
    ) -> Result<Streaming<internal::AppendResponse>, Status> {
        let pulse = internal::AppendRequest { vote: Some(vote.to_proto()), ..Default::default() };
        let mut request = self.0.request(beats.map(move |_| pulse.clone()))?;
        request.metadata_mut().insert(PULSE_HEADER, 1.into());
        self.0.client()?.append(request).await.map(Response::into_inner)
    }

    pub async fn open_appends(
        &self,
        requests: impl Stream<Item = internal::AppendRequest> + Send + 'static,
    ) -> Result<Streaming<internal::AppendResponse>, Status> {
        let opened =
            within(STALL_TIMEOUT, self.0.client()?.append(self.0.request(requests)?)).await;
        opened.inspect_err(|why| self.0.note_failure(why))
    }

    pub async fn ask_vote(
        &self,
        ask: &VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<Types>, Status> {
        let request = self.0.request(internal::VoteRequest {
            vote: Some(ask.vote.to_proto()),
            last_log: ask.last_log_id.as_ref().map(Proto::to_proto),
            leadership_transfer: ask.leadership_transfer,
        })?;
        let response = match is_pre_vote {
            true => self.0.client()?.request_pre_vote(request).await?.into_inner(),
            false => self.0.client()?.request_vote(request).await?.into_inner(),
        };
        let vote = Vote::from_proto(response.vote.unwrap_or_default());
        Ok(VoteResponse::new(vote, response.last_log.map(Proto::from_proto), response.granted))
    }

    pub async fn transfer_leader(&self, request: internal::TransferRequest) -> Result<(), Status> {
        self.0.client()?.transfer_leader(self.0.request(request)?).await.map(drop)
    }

    pub async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: Snapshot,
        limit: Duration,
    ) -> Result<Vote, Status> {
        // openraft retries a dead peer without end, and only a transfer that begins is worth a line in the log.
        self.open_appends(stream::empty()).await?;
        let SnapshotData { digest, chunks } = snapshot.snapshot;
        tracing::info!(to = self.0.location.address, bytes = digest.bytes, "sending a snapshot");
        let head = internal::SnapshotChunk {
            vote: Some(vote.to_proto()),
            meta: Some(snapshot.meta.to_proto()),
            digest: Some(digest),
            ..Default::default()
        };
        let request = self.0.request(messages(head, chunks))?;
        within(limit, self.0.client()?.install_snapshot(request)).await.map(Vote::from_proto)
    }
}

/// A chunk that cannot be read ends them. The follower then refuses the snapshot, and this node stops.
fn messages(
    head: internal::SnapshotChunk,
    chunks: BoxStream<'static, io::Result<Bytes>>,
) -> impl Stream<Item = internal::SnapshotChunk> + Send + 'static {
    let body = tokio_stream::StreamExt::map_while(chunks, Result::ok);
    stream::iter([head])
        .chain(body.map(|data| internal::SnapshotChunk { data, ..Default::default() }))
}
