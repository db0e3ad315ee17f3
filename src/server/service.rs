//! The clients' gRPC service: checks a request, and serves it here or forwards it to the leader.

use std::sync::Arc;
use std::time::Duration;

use allot_ledger::{Reply, way_to_raise};
use allot_proto::internal::{Caller, command};
use allot_proto::v1::{self, ErrorCode, coordinator_server, operation, read, request};
use allot_transport as transport;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tonic::{Request, Response, Status, Streaming};

use crate::coordinator::Coordinator;
use crate::net::{Charge, Connection, overload};
use crate::reads;
use crate::route::Route;

/// What the task that serves a request takes.
const TASK_BYTES: u64 = 2 << 10;
/// How long a forwarded request may take, beyond the time that it asks to wait.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a request waits here for a new leader. That is quicker than its client's polling, and
/// short enough for the client of a node that is cut off.
const ELECTION_WAIT: Duration = Duration::from_millis(250);

/// Whether a request comes from a client or from a follower. It is forwarded once at most.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hop {
    First,
    Second,
}

/// A request that the node has room for.
pub(crate) struct Admitted {
    request: v1::Request,
    caller: Option<Caller>,
    hop: Hop,
    charge: Charge,
}

impl Coordinator {
    /// Answers a call with one request.
    pub async fn call(
        &self,
        request: v1::Request,
        caller: Option<Caller>,
        hop: Hop,
        connection: &Connection,
    ) -> Response<v1::Response> {
        let (response, charge) = match self.admit(request, caller, hop, connection) {
            Ok(admitted) => self.handle(admitted).await,
            Err(refusal) => return Response::new(*refusal),
        };
        let mut response = Response::new(response);
        response.extensions_mut().insert(Arc::new(charge));
        response
    }

    fn admit(
        &self,
        request: v1::Request,
        caller: Option<Caller>,
        hop: Hop,
        connection: &Connection,
    ) -> Result<Admitted, Box<v1::Response>> {
        let (bytes, limits) = (request.encoded_len() as u64, self.applied.limits());
        let mut charge = connection.charge(&self.budget);
        let refusal = if bytes > limits.request_bytes {
            ErrorCode::TooLarge.because(format!(
                "the request has {bytes} bytes, and the limit is {}. {}",
                limits.request_bytes,
                way_to_raise("request_bytes", limits.request_bytes)
            ))
        } else if charge.raise_to(bytes + overhead_bytes(&request), &limits) {
            return Ok(Admitted { request, caller, hop, charge });
        } else {
            overload()
        };
        let refusal = Reply::Error(refusal);
        if hop == Hop::First {
            self.metrics.count(&refusal, Duration::ZERO);
        }
        Err(Box::new(self.respond(request.call_id, refusal)))
    }

    async fn handle(&self, admitted: Admitted) -> (v1::Response, Charge) {
        let Admitted { request, caller, hop, mut charge } = admitted;
        let (call_id, known_members) = (request.call_id, request.members_version);
        let (started, mut leader_address) = (Instant::now(), String::new());
        let reply = self.answer(request, caller, hop, &mut leader_address).await;
        let mut reply = reply.unwrap_or_else(Reply::Error);
        // Any request may be sent again, so a reply that there is no room for can be dropped.
        if !charge.raise_to(reply.encoded_len() as u64, &self.applied.limits()) {
            reply = Reply::Error(overload());
        }
        if hop == Hop::First {
            self.metrics.count(&reply, started.elapsed());
        }
        let new_members = known_members.and_then(|known| self.applied.voters_after(known));
        (v1::Response { leader_address, new_members, ..self.respond(call_id, reply) }, charge)
    }

    fn respond(&self, call_id: u64, reply: Reply) -> v1::Response {
        let cluster_id = self.identity.cluster_id().unwrap_or_default().to_owned();
        v1::Response { call_id, cluster_id, kind: Some(reply), ..v1::Response::default() }
    }

    /// Makes one attempt only: the client must know whether its request was sent twice.
    async fn answer(
        &self,
        request: v1::Request,
        caller: Option<Caller>,
        hop: Hop,
        leader_address: &mut String,
    ) -> Result<Reply, v1::Error> {
        self.check_cluster(&request)?;
        let mut routes = self.route.clone();
        if matches!(*routes.borrow(), Route::Nowhere) {
            _ = timeout(ELECTION_WAIT, routes.wait_for(|to| !matches!(to, Route::Nowhere))).await;
        }
        let route = routes.borrow_and_update().clone();
        let served = async {
            match route {
                Route::Here { .. } => self.serve(request.kind, caller).await,
                Route::Leader(leader) if hop == Hop::First => {
                    let wait = match &request.kind {
                        Some(request::Kind::Read(read)) => reads::wait_of(read),
                        _ => Duration::ZERO,
                    };
                    let address = &leader.location.address;
                    // Boxed, since it would double the size of every request's task.
                    let forwarded = leader.forward(request, caller, wait + FORWARD_TIMEOUT);
                    let reply = match Box::pin(forwarded).await.map(|response| response.kind) {
                        Ok(Some(reply)) => reply,
                        failed => {
                            tokio::time::sleep(ELECTION_WAIT).await;
                            let why = failed.err().as_ref().map(transport::describe);
                            let why = why.unwrap_or_else(|| "an empty answer".into());
                            let why = format!("it cannot reach the leader, {address}: {why}");
                            return Err(unavailable(why));
                        }
                    };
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

    async fn serve(
        &self,
        kind: Option<request::Kind>,
        caller: Option<Caller>,
    ) -> Result<Reply, v1::Error> {
        match kind {
            Some(request::Kind::OpenLease(open)) => {
                self.proposer.propose(command::Kind::OpenLease(open), caller).await
            }
            Some(request::Kind::Write(write)) => {
                self.proposer.propose(command::Kind::Write(write), caller).await
            }
            Some(request::Kind::Read(read)) => reads::read(self, &read).await.map(Reply::Read),
            Some(request::Kind::Ping(_)) => {
                reads::confirm_leadership(self).await?;
                Ok(Reply::Members(self.applied.voters.read().clone()))
            }
            None => Err(allot_ledger::unknown_kind()),
        }
    }

    fn check_cluster(&self, request: &v1::Request) -> Result<(), v1::Error> {
        let Some(own) = self.identity.cluster_id() else {
            return Err(unavailable(self.identity.why_outside()));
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
}

/// An item of a list can be two bytes on the wire, and a hundred once it is decoded.
fn overhead_bytes(request: &v1::Request) -> u64 {
    let Some(request::Kind::Write(write)) = &request.kind else { return TASK_BYTES };
    let part_bytes = |part: &v1::Part| size_of_val(part) + size_of_val(&*part.ranges);
    let page_bytes = |page: &v1::Announce| page.parts.iter().map(part_bytes).sum::<usize>();
    let start_bytes = |start: &v1::StartScan| match &start.r#ref {
        Some(v1::start_scan::Ref::Storages(storages)) => size_of_val(&*storages.names),
        _ => 0,
    };
    let option_bytes = |option: &v1::ScanOption| match &option.kind {
        Some(v1::scan_option::Kind::ReplicaNames(listed)) => size_of_val(&*listed.names),
        _ => 0,
    };
    let options_bytes = |options: &[v1::ScanOption]| {
        size_of_val(options) + options.iter().map(option_bytes).sum::<usize>()
    };
    let lists = write.operations.iter().map(|operation| match &operation.kind {
        Some(operation::Kind::Announce(page)) => page_bytes(page),
        Some(operation::Kind::AnnounceOnTerms(offer)) => offer.page.as_ref().map_or(0, page_bytes),
        Some(operation::Kind::RequestHold(hold)) => size_of_val(&*hold.storages),
        Some(operation::Kind::StartScan(start)) => start_bytes(start),
        Some(operation::Kind::StartScanWith(v1::StartScanWith { start, options })) => {
            start.as_ref().map_or(0, start_bytes) + options_bytes(options)
        }
        Some(operation::Kind::ResumeScan(v1::ResumeScan { changes, options, redo, .. })) => {
            changes.as_ref().map_or(0, start_bytes) + options_bytes(options) + size_of_val(&**redo)
        }
        _ => 0,
    });
    TASK_BYTES + (size_of_val(&*write.operations) + lists.sum::<usize>()) as u64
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
        let connection = Connection::of(&request);
        Ok(self.0.call(request.into_inner(), connection.caller(), Hop::First, &connection).await)
    }

    async fn stream(
        &self,
        requests: Request<Streaming<v1::Request>>,
    ) -> Result<Response<Self::StreamStream>, Status> {
        let exchange = Exchange {
            node: self.0.clone(),
            connection: Connection::of(&requests),
            requests: requests.into_inner().fuse(),
            under_way: JoinSet::new(),
        };
        let responses = stream::try_unfold(exchange, async |mut exchange| {
            Ok(exchange.next_response().await?.map(|response| (response, exchange)))
        });
        Ok(Response::new(responses.boxed()))
    }
}

/// One stream. It is polled only while its client reads, so one that stops is not read from either.
struct Exchange {
    node: Arc<Coordinator>,
    connection: Arc<Connection>,
    requests: stream::Fuse<Streaming<v1::Request>>,
    /// Each request has a task of its own. If the stream drove them, a client that stopped reading
    /// could leave one holding its place in the queue for the ledger's lock.
    under_way: JoinSet<(v1::Response, Charge)>,
}

impl Exchange {
    async fn next_response(&mut self) -> Result<Option<v1::Response>, Status> {
        loop {
            let request = tokio::select! {
                biased;
                Some(done) = self.under_way.join_next() => {
                    return Ok(Some(done.map_err(|error| Status::internal(error.to_string()))?.0));
                }
                Some(request) = self.requests.next() => request?,
                else => return Ok(None),
            };
            let (node, caller) = (self.node.clone(), self.connection.caller());
            match node.admit(request, caller, Hop::First, &self.connection) {
                Ok(admitted) => self.under_way.spawn(async move { node.handle(admitted).await }),
                Err(refusal) => return Ok(Some(*refusal)),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_charged_for_what_it_decodes_to() {
        let page = v1::Announce { parts: vec![v1::Part::default(); 1000], ..Default::default() };
        let options = vec![v1::ScanOption::default(); 1000];
        let offer = v1::AnnounceOnTerms { page: Some(page.clone()), terms: String::new() };
        let lists = [
            operation::Kind::Announce(page),
            operation::Kind::AnnounceOnTerms(offer),
            operation::Kind::StartScanWith(v1::StartScanWith { start: None, options }),
        ];
        let lists = lists.map(|kind| vec![v1::Operation { kind: Some(kind) }]);
        for operations in lists.into_iter().chain([vec![v1::Operation::default(); 1000]]) {
            let kind = Some(request::Kind::Write(v1::Write { operations, ..Default::default() }));
            let request = v1::Request { kind, ..Default::default() };
            assert!(overhead_bytes(&request) > 10 * request.encoded_len() as u64);
        }
    }
}
