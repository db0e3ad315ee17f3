//! Turns the nodes' answers into a [`Status`]: who is in the cluster, what is wrong, and what to do
//! about it. It sends nothing itself; `survey` does the asking.

use allot_proto::v1;

use super::survey::{Probe, Survey};
use crate::{Error, ErrorKind, Result};

/// The state of a cluster's nodes.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Status {
    /// None if the nodes belong to no one cluster.
    pub cluster_id: Option<String>,
    /// The version of the ledger's rules in force. None if no member answered.
    pub rules: Option<u32>,
    /// By id, as the best informed node has them.
    pub members: Vec<Member>,
    /// The nodes that were named and the members that they know of, by id.
    pub nodes: Vec<Node>,
    /// What is wrong and what to do, in words. Empty if all is well.
    pub problems: Vec<String>,
    /// What will go wrong unless someone acts, such as a certificate near its end.
    pub warnings: Vec<String>,
}

/// A place in the cluster, whether or not its node is up.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Member {
    /// Its id.
    pub id: u64,
    /// The address that it advertises.
    pub address: String,
    /// False for a learner, which is still catching up.
    pub votes: bool,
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
    /// The newest version of the rules that it knows.
    pub rules: Option<u32>,
    /// The version that its `hold_rules` setting keeps the cluster from passing.
    pub held_rules: Option<u32>,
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

impl Survey {
    /// The error is final if every node has refused.
    pub(super) fn leader_address(&self) -> Result<String> {
        self.leader().map(|(address, _)| address.into()).ok_or_else(|| {
            let is_denied = |probe: &Probe| {
                probe.answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied)
            };
            let kind = if self.probes.iter().all(is_denied) {
                ErrorKind::Denied
            } else {
                ErrorKind::Unavailable
            };
            Error::new(kind, self.status().problems.join("; "))
        })
    }

    pub(super) fn status(&self) -> Status {
        let newest = self.newest().cloned().unwrap_or_default();
        let mut problems = Vec::from_iter(self.problem(&newest));
        let (mut nodes, mut warnings) = (Vec::new(), Vec::from_iter(self.rules_warning()));
        for probe in &self.probes {
            let node = self.node(probe, &newest.members);
            let own = probe.status().cloned().unwrap_or_default();
            let of_node = |finding| format!("{} {finding}", node.address);
            let all = self.problem_of(probe, &node, &newest).into_iter().chain(own.problems);
            problems.extend(all.map(of_node));
            warnings.extend(own.warnings.into_iter().map(of_node));
            nodes.push(node);
        }
        // Two members share an address while one replaces the other.
        let is_seen = |member: &&v1::Member| {
            self.probes.iter().any(|probe| probe.member_among(&newest.members) == Some(member))
        };
        problems.extend(newest.members.iter().filter(|member| !is_seen(member)).map(|member| {
            let v1::Member { id, address, .. } = member;
            format!(
                "member {id} is down, and shares {address} with another. To finish replacing the \
                 older, run `allot member replace` again"
            )
        }));
        nodes.sort_by_key(|node| (node.id.is_none(), node.id));
        let member = |member: &v1::Member| Member {
            id: member.id,
            address: member.address.clone(),
            votes: newest.voters.contains(&member.id),
        };
        let members = newest.members.iter().map(member).collect();
        let cluster_id = self.cluster_id().map(Into::into);
        Status { cluster_id, rules: self.rules_in_force(), members, nodes, problems, warnings }
    }

    fn node(&self, probe: &Probe, members: &[v1::Member]) -> Node {
        let status = probe.status();
        let member = probe.node().or_else(|| probe.member_among(members));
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
            address: probe.address.clone(),
            role,
            version: status.map(|status| status.version.clone()),
            rules: status.map(|status| status.rules),
            held_rules: status.and_then(|status| status.held_rules),
            term: status.map(|status| status.term),
            lag: status
                .zip(self.leader())
                .filter(|(own, (_, leader))| own.cluster_id == leader.cluster_id)
                .map(|(own, (_, leader))| leader.applied_index.saturating_sub(own.applied_index)),
            last_log_index: status.map(|status| status.last_log_index),
            applied_index: status.map(|status| status.applied_index),
            snapshot_index: status.map(|status| status.snapshot_index),
            purged_index: status.map(|status| status.purged_index),
        }
    }

    /// That of the cluster as a whole.
    fn problem(&self, newest: &v1::NodeStatus) -> Option<String> {
        let is_up =
            |member: &&v1::Member| self.probes.iter().any(|probe| probe.node() == Some(member));
        let up =
            newest.members.iter().filter(is_up).filter(|member| newest.voters.contains(&member.id));
        let (up, voters) = (up.count(), newest.voters.len());
        let mut answers = self.probes.iter().filter_map(Probe::status);
        if self.cluster_id().is_none() && answers.any(|status| !status.cluster_id.is_empty()) {
            Some("the endpoints belong to different clusters. List the nodes of one".into())
        } else if voters == 0 {
            None
        } else if self.leader().is_some() {
            (voters < 3).then(|| {
                format!("only {voters} members vote, so the loss of one stops the cluster. Run `allot member add`")
            })
        } else if 2 * up > voters {
            let advice = match self.insiders().all(|(_, status)| status.problems.is_empty()) {
                true => {
                    ". If this lasts, check the network between them, and their logs. A slow \
                     network or disk needs a higher `election_timeout`"
                }
                false => "",
            };
            Some(format!("there is no leader with a quorum, though enough members are up{advice}"))
        } else {
            Some(format!(
                "there is no leader with a quorum, which takes {} of the {voters} members, with only {up} up. \
                 Start the others. If their data is lost, run `allot backup save --from-data-dir` on \
                 a survivor, and restore that",
                voters / 2 + 1
            ))
        }
    }

    fn problem_of(&self, probe: &Probe, node: &Node, newest: &v1::NodeStatus) -> Option<String> {
        let member_id = probe.member_among(&newest.members).map(|member| member.id);
        let replace = |id| {
            format!(
                "start a node with a new id and an empty data directory, and run \
                 `allot member replace {id} HOST:PORT`"
            )
        };
        let status = match (&probe.answer, member_id) {
            (Ok(status), _) => status,
            (Err(error), _) if error.kind() == ErrorKind::Denied => {
                return Some(format!("cannot be talked to: {error}"));
            }
            (Err(error), Some(id)) => {
                return Some(format!(
                    "does not answer: {error}. Start it. If it is lost, {}",
                    replace(id)
                ));
            }
            (Err(error), None) if newest.members.is_empty() => {
                return Some(format!("does not answer: {error}. Start it, or check the endpoints"));
            }
            (Err(error), None) => {
                return Some(format!(
                    "is no member, and does not answer: {error}. Take it out of the endpoints"
                ));
            }
        };
        let is_member = probe.node().is_some_and(|node| newest.members.contains(node));
        let is_foreign = !status.cluster_id.is_empty() && status.cluster_id != newest.cluster_id;
        Some(match member_id {
            None if newest.members.is_empty() => {
                return status
                    .members
                    .is_empty()
                    .then(|| "belongs to no cluster yet. Run `allot cluster init`".into());
            }
            Some(id) if is_foreign => format!(
                "belongs to another cluster, and is at the address of member {id}. Give it that \
                 member's data directory, or {}",
                replace(id)
            ),
            Some(id) if !is_member => format!(
                "is no member: it lacks the data directory of member {id}. To take that one's place, {}",
                replace(id)
            ),
            None if is_foreign => "belongs to another cluster. Take it out of the endpoints".into(),
            None if status.members.is_empty() => "is no member yet. Run `allot member add`".into(),
            None => {
                "was removed from the cluster. Stop it, and take it out of the endpoints".into()
            }
            Some(id) if !newest.voters.contains(&id) => format!(
                "does not vote yet. If the command that added it has ended, run that again, or \
                 `allot member remove {id}`"
            ),
            Some(_) => {
                let (_, leader) = self.leader()?;
                if status.is_repairing {
                    return None;
                } else if (status.term, status.leader_id) != (leader.term, leader.leader_id) {
                    "does not follow the leader. If this lasts, check the network between them"
                        .into()
                } else {
                    let lag = node.lag.filter(|&lag| lag > 0)?;
                    format!("is {lag} entries behind. If this lasts, check its disk and network")
                }
            }
        })
    }
}
