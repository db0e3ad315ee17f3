//! An operator's calls, which talk to each coordinator by itself and need no quorum.

use std::time::Duration;

use allot_proto::v1::{self, request, response};
use futures::future::join_all;

use crate::error::extract;
use crate::wire::{self, Wire};
use crate::{Client, ClientOptions, Error, ErrorKind, Result};

const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
const INIT_TIMEOUT: Duration = Duration::from_secs(20);
/// Nodes are asked at slightly different times, so a busy cluster always shows some lag.
const TOLERATED_LAG_ENTRIES: u64 = 1000;

/// The state of a cluster's nodes.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Status {
    /// The nodes that were named and the members that they know of, by id.
    pub nodes: Vec<Node>,
    /// What is wrong, in words. Empty if all is well.
    pub problems: Vec<String>,
}

/// One coordinator. What only it could say is None if it did not answer.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Node {
    /// Its id.
    pub id: Option<u64>,
    /// Where it is.
    pub address: String,
    /// What it does.
    pub role: Role,
    /// The version of its binary.
    pub version: Option<String>,
    /// Its Raft term.
    pub term: Option<u64>,
    /// How many entries it has yet to apply of those that the leader has.
    pub lag: Option<u64>,
    /// The last entry in its log.
    pub last_log_index: Option<u64>,
    /// The last entry that it has applied.
    pub applied_index: Option<u64>,
    /// The last entry in its snapshot.
    pub snapshot_index: Option<u64>,
    /// The last entry that it has dropped from its log.
    pub purged_index: Option<u64>,
}

/// A coordinator's part in Raft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Role {
    /// It serves the requests.
    Leader,
    /// It votes, and copies the log.
    Follower,
    /// It is standing for election.
    Candidate,
    /// It copies the log, but does not vote.
    Learner,
    /// It belongs to no cluster.
    Uninitialized,
    /// It did not answer.
    Unreachable,
    /// A role newer than this version.
    Unknown,
}

display_in_lowercase!(Role);

/// Founds a cluster of the coordinators at these addresses, none of which may belong to one.
/// Returns once it has a leader.
pub async fn init(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let addresses = wire::addresses(endpoints)?;
    let mut members = Vec::new();
    for Probe { address, answer } in probe_all(addresses.clone()).await {
        let (_, status) = answer.map_err(|error| {
            let message =
                format!("every coordinator must be running, and {address} is not: {error}");
            Error::new(error.kind(), message)
        })?;
        if status.role() != v1::Role::Uninitialized {
            let message =
                format!("{address} already belongs to a cluster, and a cluster is made only once");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        members.extend(status.node);
    }
    ask(&addresses[0], request::Kind::InitCluster(v1::InitCluster { members }), INIT_TIMEOUT)
        .await?;
    let options = ClientOptions::default().connect_timeout(INIT_TIMEOUT);
    Client::connect_with(addresses, options).await.map(drop)
}

/// Asks these coordinators, and every member that they know of, how they are.
pub async fn status(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Status> {
    let mut probes = probe_all(wire::addresses(endpoints)?).await;
    let newest = probes
        .iter()
        .filter_map(Probe::status)
        .max_by_key(|status| (status.term, status.last_log_index));
    let members = newest.map(|status| status.members.clone()).unwrap_or_default();
    let unasked = members.iter().filter(|member| !probes.iter().any(|probe| probe.is_of(member)));
    probes.extend(probe_all(unasked.map(|member| member.address.clone()).collect()).await);

    let leading = |probe: &&Probe| probe.status().is_some_and(|status| status.has_quorum);
    let leader =
        probes.iter().filter(leading).max_by_key(|probe| probe.status().map(|status| status.term));
    let mut status = Status { nodes: Vec::new(), problems: Vec::new() };
    if leader.is_none() && !members.is_empty() {
        status.problems.push("there is no leader with a quorum".into());
    }
    for probe in &probes {
        let node = probe.node(&members, leader.and_then(Probe::status));
        let problem = probe.problem(&node, leader);
        status.problems.extend(problem.map(|problem| format!("{} {problem}", node.address)));
        status.nodes.push(node);
    }
    status.nodes.sort_by_key(|node| (node.id.is_none(), node.id));
    Ok(status)
}

struct Probe {
    address: String,
    /// The node's cluster id and status.
    answer: Result<(String, v1::NodeStatus)>,
}

impl Probe {
    fn status(&self) -> Option<&v1::NodeStatus> {
        self.answer.as_ref().ok().map(|(_, status)| status)
    }

    fn is_of(&self, member: &v1::Member) -> bool {
        self.address == member.address
            || self.status().is_some_and(|status| status.node.as_ref() == Some(member))
    }

    fn node(&self, members: &[v1::Member], leader: Option<&v1::NodeStatus>) -> Node {
        let status = self.status();
        let member = status.and_then(|status| status.node.as_ref());
        let member = member.or_else(|| members.iter().find(|member| self.is_of(member)));
        let role = status.map_or(Role::Unreachable, |status| match status.role() {
            v1::Role::Leader => Role::Leader,
            v1::Role::Follower => Role::Follower,
            v1::Role::Candidate => Role::Candidate,
            v1::Role::Learner => Role::Learner,
            v1::Role::Uninitialized => Role::Uninitialized,
            v1::Role::Unspecified => Role::Unknown,
        });
        Node {
            id: member.map(|member| member.id),
            address: self.address.clone(),
            role,
            version: status.map(|status| status.version.clone()),
            term: status.map(|status| status.term),
            lag: status
                .zip(leader)
                .map(|(own, leader)| leader.applied_index.saturating_sub(own.applied_index)),
            last_log_index: status.map(|status| status.last_log_index),
            applied_index: status.map(|status| status.applied_index),
            snapshot_index: status.map(|status| status.snapshot_index),
            purged_index: status.map(|status| status.purged_index),
        }
    }

    fn problem(&self, node: &Node, leader: Option<&Probe>) -> Option<String> {
        let (cluster_id, status) = match &self.answer {
            Ok(answer) => answer,
            Err(error) => return Some(format!("does not answer: {error}")),
        };
        let Some(Ok((leaders_cluster_id, leader))) = leader.map(|leader| &leader.answer) else {
            return cluster_id
                .is_empty()
                .then(|| "belongs to no cluster yet. Run `allot cluster init`".into());
        };
        if cluster_id != leaders_cluster_id {
            Some("is no member of the leader's cluster. If its data directory was lost, it cannot rejoin".into())
        } else if (status.term, status.leader_id) != (leader.term, leader.leader_id) {
            Some("does not follow the leader".into())
        } else {
            node.lag
                .filter(|&lag| lag > TOLERATED_LAG_ENTRIES)
                .map(|lag| format!("is {lag} entries behind"))
        }
    }
}

async fn probe_all(addresses: Vec<String>) -> Vec<Probe> {
    let probe = async |address: String| {
        let answer =
            ask(&address, request::Kind::GetNodeStatus(v1::GetNodeStatus {}), STATUS_TIMEOUT).await;
        let answer = answer.and_then(|(cluster_id, reply)| {
            Ok((cluster_id, extract!(response::Kind::NodeStatus, reply)?))
        });
        Probe { address, answer }
    };
    join_all(addresses.into_iter().map(probe)).await
}

/// One attempt on one node. Returns its cluster id and its reply.
async fn ask(
    address: &str,
    kind: request::Kind,
    limit: Duration,
) -> Result<(String, response::Kind)> {
    let request = v1::Request { kind: Some(kind), ..Default::default() };
    let response = Wire::open(address.into()).call(request, limit).await;
    let response = response.map_err(|why| Error::new(ErrorKind::Unavailable, why))?;
    match response.kind.ok_or_else(Error::unexpected_reply)? {
        response::Kind::Error(error) => Err(Error::refusal(error)),
        reply => Ok((response.cluster_id, reply)),
    }
}
