//! The public gRPC service: checks a request, and serves it here or forwards it to the leader.

use std::sync::Arc;
use std::time::Duration;

use allot_ledger::Reply;
use allot_proto::MAX_REQUEST_BYTES;
use allot_proto::internal::command;
use allot_proto::v1::{self, ErrorCode, Role, coordinator_server, read, request};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use prost::Message;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use crate::identity::Identity;
use crate::proposer::Proposer;
use crate::raft::{LogId, Raft, members};
use crate::reads;
use crate::route::Route;
use crate::state_machine::Applied;

/// Past this, a stream's further requests are left unread until one is answered.
const REQUESTS_PER_STREAM: usize = 16_384;
/// How long a forwarded request may take, beyond the time that it asks to wait.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(15);

/// Whether a request comes from a client or from a follower. It is forwarded once at most.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hop {
    First,
    Second,
}

pub(crate) struct Coordinator {
    pub raft: Raft,
    pub identity: Arc<Identity>,
    pub applied: Arc<Applied>,
    pub proposer: Proposer,
    pub route: watch::Receiver<Route>,
}

impl Coordinator {
    pub async fn handle(&self, request: v1::Request, hop: Hop) -> v1::Response {
        let mut response = v1::Response { call_id: request.call_id, ..v1::Response::default() };
        let reply = self.answer(request, hop, &mut response.leader_address).await;
        response.kind = Some(reply.unwrap_or_else(Reply::Error));
        response.cluster_id = self.identity.cluster_id().unwrap_or_default().to_owned();
        response
    }

    async fn answer(
        &self,
        request: v1::Request,
        hop: Hop,
        leader_address: &mut String,
    ) -> Result<Reply, v1::Error> {
        let bytes = request.encoded_len();
        if bytes > MAX_REQUEST_BYTES {
            return Err(ErrorCode::TooLarge.because(format!(
                "the request has {bytes} bytes, and the limit is {MAX_REQUEST_BYTES}"
            )));
        }
        match request.kind {
            Some(request::Kind::GetNodeStatus(_)) => return Ok(Reply::NodeStatus(self.status())),
            Some(request::Kind::InitCluster(v1::InitCluster { members })) => {
                self.identity.found(&self.raft, members.clone()).await?;
                return Ok(Reply::Members(v1::Members { members }));
            }
            _ => self.check_cluster(&request)?,
        }

        let mut routes = self.route.clone();
        let route = routes.borrow_and_update().clone();
        let served = async {
            match route {
                Route::Here { .. } => self.serve(request.kind).await,
                Route::Leader(leader) if hop == Hop::First => {
                    let wait = match &request.kind {
                        Some(request::Kind::Read(read)) => reads::wait_of(read),
                        _ => Duration::ZERO,
                    };
                    let address = &leader.location.address;
                    let response = leader.forward(request, wait + FORWARD_TIMEOUT).await;
                    let reply = response.ok().and_then(|response| response.kind);
                    let reply = reply.ok_or_else(|| {
                        unavailable(format!("it cannot reach the leader, {address}"))
                    })?;
                    leader_address.clone_from(address);
                    Ok(reply)
                }
                _ => Err(unavailable("it knows of no leader with a quorum")),
            }
        };
        tokio::select! {
            biased;
            reply = served => reply,
            _ = routes.changed() => Err(unavailable("the leader changed, or lost its quorum")),
        }
    }

    async fn serve(&self, kind: Option<request::Kind>) -> Result<Reply, v1::Error> {
        match kind {
            Some(request::Kind::OpenLease(open)) => {
                self.proposer.propose(command::Kind::OpenLease(open)).await
            }
            Some(request::Kind::Write(write)) => {
                self.proposer.propose(command::Kind::Write(write)).await
            }
            Some(request::Kind::Read(read)) => {
                reads::read(&self.raft, &self.applied, &read).await.map(Reply::Read)
            }
            Some(request::Kind::Ping(_)) => {
                reads::confirm_leadership(&self.raft).await?;
                Ok(Reply::Members(v1::Members { members: self.status().members }))
            }
            _ => Err(ErrorCode::InvalidArgument
                .because("the request is empty, or of a kind newer than this cluster")),
        }
    }

    fn check_cluster(&self, request: &v1::Request) -> Result<(), v1::Error> {
        let Some(own) = self.identity.cluster_id() else {
            return Err(unavailable("it belongs to no cluster yet. Run `allot cluster init`"));
        };
        match request.cluster_id.as_str() {
            "" if uses_cluster_numbers(request) => Err(ErrorCode::InvalidArgument
                .because("a request with a lease, a cursor, or a scan's or hold's number must name the cluster")),
            given if given.is_empty() || given == own => Ok(()),
            _ => Err(ErrorCode::WrongCluster.because(
                "the coordinator belongs to another cluster than the one this client first reached. \
                 If the cluster was rebuilt, its leases and scans are gone: start again",
            )),
        }
    }

    fn status(&self) -> v1::NodeStatus {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let members = members(metrics.membership_config.membership());
        let role = match metrics.state {
            _ if members.is_empty() => Role::Uninitialized,
            ServerState::Leader => Role::Leader,
            ServerState::Follower => Role::Follower,
            ServerState::Candidate => Role::Candidate,
            ServerState::Learner | ServerState::Shutdown => Role::Learner,
        };
        let index = |id: Option<LogId>| id.map_or(0, |id| id.index);
        v1::NodeStatus {
            node: Some(self.identity.member.clone()),
            role: role.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            term: metrics.current_term,
            leader_id: metrics.current_leader,
            has_quorum: matches!(*self.route.borrow(), Route::Here { .. }),
            last_log_index: metrics.last_log_index.unwrap_or(0),
            applied_index: index(metrics.last_applied),
            snapshot_index: index(metrics.snapshot),
            purged_index: index(metrics.purged),
            members,
        }
    }
}

fn uses_cluster_numbers(request: &v1::Request) -> bool {
    match &request.kind {
        Some(request::Kind::Write(_)) => true,
        Some(request::Kind::Read(read)) => match &read.kind {
            Some(read::Kind::FindScan(_) | read::Kind::ListStorages(_)) => false,
            Some(read::Kind::DescribeStorage(describe)) => describe.after_hold > 0,
            Some(read::Kind::ListScans(list)) => list.after > 0,
            _ => true,
        },
        _ => false,
    }
}

fn unavailable(why: impl Into<String>) -> v1::Error {
    ErrorCode::Unavailable.because(why)
}

pub(crate) struct ClientService(pub Arc<Coordinator>);

#[tonic::async_trait]
impl coordinator_server::Coordinator for ClientService {
    type StreamStream = BoxStream<'static, Result<v1::Response, Status>>;

    async fn call(&self, request: Request<v1::Request>) -> Result<Response<v1::Response>, Status> {
        Ok(Response::new(self.0.handle(request.into_inner(), Hop::First).await))
    }

    async fn stream(
        &self,
        requests: Request<Streaming<v1::Request>>,
    ) -> Result<Response<Self::StreamStream>, Status> {
        let coordinator = self.0.clone();
        // Each request has a task of its own. If the stream drove them, a client that stopped
        // reading could leave one holding its place in the queue for the ledger's lock.
        let responses = requests.into_inner().map_ok(move |request| {
            let coordinator = coordinator.clone();
            let task = tokio::spawn(async move { coordinator.handle(request, Hop::First).await });
            AbortOnDropHandle::new(task)
                .map(|done| done.map_err(|error| Status::internal(error.to_string())))
        });
        Ok(Response::new(responses.try_buffer_unordered(REQUESTS_PER_STREAM).boxed()))
    }
}
