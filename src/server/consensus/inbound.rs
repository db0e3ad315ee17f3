//! Answers the calls of other coordinators, once the edge has made sure that they are meant for this node.

use std::sync::Arc;

use allot_proto::internal::{self, append_response};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use openraft::raft::{
    AppendEntriesRequest, StreamAppendError, StreamAppendResult, TransferLeaderRequest,
    VoteRequest, VoteResponse,
};
use tonic::{Status, Streaming};

use super::elections::Elections;
use super::leadership::Leadership;
use super::line::{STALL_TIMEOUT, unavailable};
use crate::rope::Rope;
use crate::threads::Threads;
use crate::types::{Proto, Snapshot, SnapshotData, Types};

pub(crate) struct Inbound {
    pub leadership: Arc<Leadership>,
    pub threads: Arc<dyn Threads>,
}

/// Lives as long as a stream of pulses does.
struct Pulses(Arc<Elections>);

impl Drop for Pulses {
    fn drop(&mut self) {
        self.0.pulses_ended.notify_one();
    }
}

impl Inbound {
    /// Pulses are answered at once, without Raft and so without the disk.
    pub fn append(
        &self,
        requests: Streaming<internal::AppendRequest>,
        are_pulses: bool,
    ) -> BoxStream<'static, Result<internal::AppendResponse, Status>> {
        let leadership = self.leadership.clone();
        let pulses = are_pulses.then(|| Pulses(leadership.elections.clone()));
        let requests = tokio_stream::StreamExt::map_while(requests, move |request| {
            let request = append_request(request.ok()?);
            Some((leadership.hear_leader(request.vote, pulses.is_some()), request))
        });
        let results = match are_pulses {
            true => requests
                .map(|(heard, _)| Ok(heard.map(|()| None).map_err(StreamAppendError::HigherVote)))
                .boxed(),
            false => {
                self.leadership.raft.stream_append(requests.map(|(_, request)| request)).boxed()
            }
        };
        let disk = self.leadership.disk.clone();
        let respond = move |result| append_response(result, disk.loss().is_some());
        results.map_ok(respond).map_err(unavailable).boxed()
    }

    pub async fn vote(&self, ask: internal::VoteRequest) -> Result<internal::VoteResponse, Status> {
        self.leadership.vote(vote_request(ask)).await.map(vote_response).map_err(unavailable)
    }

    pub async fn pre_vote(
        &self,
        ask: internal::VoteRequest,
    ) -> Result<internal::VoteResponse, Status> {
        self.leadership.pre_vote(vote_request(ask)).await.map(vote_response).map_err(unavailable)
    }

    pub async fn install_snapshot(
        &self,
        mut chunks: Streaming<internal::SnapshotChunk>,
    ) -> Result<internal::Vote, Status> {
        let mut next = async || {
            let chunk = tokio::time::timeout(STALL_TIMEOUT, chunks.message()).await;
            chunk.map_err(|_| Status::deadline_exceeded("the snapshot stopped coming"))?
        };
        let head = next().await?.unwrap_or_default();
        let mut data = Rope::default();
        while let Some(chunk) = next().await? {
            // It shares a buffer of the connection's, which may be far larger.
            data.0.push(Bytes::copy_from_slice(&chunk.data));
        }
        let data = self.threads.blocking(move || Ok(SnapshotData::in_memory(data))).await?;
        let digest = data.digest;
        if Some(digest) != head.digest {
            return Err(Status::data_loss("the snapshot arrived damaged"));
        }
        let meta = Proto::from_proto(head.meta.unwrap_or_default());
        let snapshot = Snapshot { meta, snapshot: data };
        let index = snapshot.meta.last_log_id.map(|id| id.index);
        tracing::info!(index, bytes = digest.bytes, "received a snapshot");
        let vote = Proto::from_proto(head.vote.unwrap_or_default());
        let installed = self
            .leadership
            .raft
            .install_full_snapshot(vote, snapshot)
            .await
            .map_err(unavailable)?;
        Ok(installed.vote.to_proto())
    }

    pub async fn transfer_leader(&self, request: internal::TransferRequest) -> Result<(), Status> {
        let internal::TransferRequest { from, to, last_log } = request;
        let from = Proto::from_proto(from.unwrap_or_default());
        if to == self.leadership.own_id && self.leadership.disk.loss().is_some() {
            return Err(Status::failed_precondition("it is being repaired"));
        }
        self.leadership.elections.note_handover(&from);
        let transfer = TransferLeaderRequest::new(from, to, last_log.map(Proto::from_proto));
        let handled =
            self.leadership.raft.handle_transfer_leader(transfer).await.map_err(unavailable)?;
        handled.map_err(|refusal| Status::failed_precondition(refusal.to_string()))
    }
}

fn append_request(request: internal::AppendRequest) -> AppendEntriesRequest<Types> {
    AppendEntriesRequest {
        vote: Proto::from_proto(request.vote.unwrap_or_default()),
        prev_log_id: request.previous.map(Proto::from_proto),
        entries: request.entries.into_iter().map(Proto::from_proto).collect(),
        leader_commit: request.committed.map(Proto::from_proto),
    }
}

fn append_response(
    result: StreamAppendResult<Types>,
    is_repairing: bool,
) -> internal::AppendResponse {
    let result = match result {
        Ok(matched) => matched.map(|id| append_response::Result::Matched(id.to_proto())),
        Err(StreamAppendError::Conflict(id)) => {
            Some(append_response::Result::Conflict(id.to_proto()))
        }
        Err(StreamAppendError::HigherVote(vote)) => {
            Some(append_response::Result::HigherVote(vote.to_proto()))
        }
    };
    internal::AppendResponse { result, is_repairing }
}

fn vote_request(request: internal::VoteRequest) -> VoteRequest<Types> {
    VoteRequest {
        vote: Proto::from_proto(request.vote.unwrap_or_default()),
        last_log_id: request.last_log.map(Proto::from_proto),
        leadership_transfer: request.leadership_transfer,
    }
}

fn vote_response(response: VoteResponse<Types>) -> internal::VoteResponse {
    internal::VoteResponse {
        vote: Some(response.vote.to_proto()),
        granted: response.vote_granted,
        last_log: response.last_log_id.as_ref().map(Proto::to_proto),
    }
}
