//! Decides where a request is served: here, if this node leads, and otherwise at the leader.
//!
//! So a client may talk to any node. A request is forwarded once at most, and is never sent twice: only
//! its client may repeat it, since the client must know whether an earlier attempt may have acted. When
//! the leader changes, whatever is under way fails as unavailable.

mod forward;

use std::sync::Arc;
use std::time::Duration;

use allot_ledger::Reply;
use allot_proto::internal::{Caller, command};
use allot_proto::v1::{self, ErrorCode, read, request};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::consensus::{Identity, Leader};
use crate::requests::{Reads, Writes};
use forward::forward;

/// How long a request waits here for a new leader. That is quicker than its client's polling, and
/// short enough for the client of a node that is cut off.
const ELECTION_WAIT: Duration = Duration::from_millis(250);

/// Whether a request comes from a client or from a follower.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hop {
    First,
    Second,
}

pub(crate) struct Router {
    pub identity: Arc<Identity>,
    pub leader: watch::Receiver<Leader>,
    pub writes: Arc<Writes>,
    pub reads: Reads,
}

impl Router {
    /// Sets `leader_address` if another node has answered.
    pub async fn answer(
        &self,
        request: v1::Request,
        caller: Option<Caller>,
        hop: Hop,
        leader_address: &mut String,
    ) -> Result<Reply, v1::Error> {
        self.check_cluster(&request)?;
        let mut leaders = self.leader.clone();
        if matches!(*leaders.borrow(), Leader::Nowhere) {
            _ = timeout(ELECTION_WAIT, leaders.wait_for(|it| !matches!(it, Leader::Nowhere))).await;
        }
        let leader = leaders.borrow_and_update().clone();
        let served = async {
            match leader {
                Leader::Here { .. } => self.serve(request.kind, caller).await,
                Leader::There(line) if hop == Hop::First => {
                    // Boxed, since it would double the size of every request's task.
                    let reply = Box::pin(forward(&line, request, caller)).await;
                    match reply {
                        Ok(_) => leader_address.clone_from(&line.location.address),
                        Err(_) => tokio::time::sleep(ELECTION_WAIT).await,
                    }
                    reply.map_err(unavailable)
                }
                _ => Err(unavailable("it knows of no leader with a quorum")),
            }
        };
        tokio::select! {
            biased;
            reply = served => reply,
            _ = leaders.changed() => Err(unavailable("the leader changed, or lost its quorum")),
        }
    }

    async fn serve(
        &self,
        kind: Option<request::Kind>,
        caller: Option<Caller>,
    ) -> Result<Reply, v1::Error> {
        match kind {
            Some(request::Kind::OpenLease(open)) => {
                self.writes.propose(command::Kind::OpenLease(open), caller).await
            }
            Some(request::Kind::Write(write)) => {
                self.writes.propose(command::Kind::Write(write), caller).await
            }
            Some(request::Kind::Read(read)) => {
                self.reads.read(&read, &caller).await.map(Reply::Read)
            }
            Some(request::Kind::Ping(_)) => self.reads.voters().await.map(Reply::Members),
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
