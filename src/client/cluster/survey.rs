//! Asks each coordinator for its own view of the cluster, which works without a quorum.
//!
//! One node's answer is a *probe*, and all of them together are a *survey*. The answers may
//! disagree, since a node can be behind, or belong to another cluster. So the cluster that is meant
//! is the one that most of them name, and its leader is the node with a quorum in the highest term.

use std::time::Duration;

use allot_proto::v1::{self, admin_client::AdminClient};
use futures::future::join_all;
use tokio::time::{Instant, sleep_until};

use crate::dialer::{Dialer, within};
use crate::{Error, ErrorKind, Result};

const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
const TOLERATED_LAG: Duration = Duration::from_millis(1500);

pub(super) struct Survey {
    /// The endpoints, and then the other members.
    pub probes: Vec<Probe>,
}

pub(super) struct Probe {
    pub address: String,
    pub answer: Result<v1::NodeStatus>,
}

impl Probe {
    pub fn status(&self) -> Option<&v1::NodeStatus> {
        self.answer.as_ref().ok()
    }

    pub fn node(&self) -> Option<&v1::Member> {
        self.status()?.node.as_ref()
    }

    /// The member that answered, or else the one that should have.
    pub fn member_among<'a>(&self, members: &'a [v1::Member]) -> Option<&'a v1::Member> {
        let answered = members.iter().find(|&member| self.node() == Some(member));
        answered.or_else(|| members.iter().find(|member| self.is_of(member)))
    }

    fn is_of(&self, member: &v1::Member) -> bool {
        self.address == member.address || self.node() == Some(member)
    }
}

impl Survey {
    pub async fn take(dialer: &Dialer, addresses: &[String]) -> Self {
        let mut survey = Self { probes: probe_all(dialer, addresses.to_vec()).await };
        // An endpoint that is behind may know only some of the members, who know the rest.
        loop {
            let members = survey.newest().map_or(&[][..], |newest| &newest.members);
            let is_asked = |member| survey.probes.iter().any(|probe| probe.is_of(member));
            let unasked = members.iter().filter(|member| !is_asked(member));
            let mut unasked: Vec<_> = unasked.map(|member| member.address.clone()).collect();
            unasked.sort();
            unasked.dedup();
            if unasked.is_empty() {
                return survey;
            }
            survey.probes.extend(probe_all(dialer, unasked).await);
        }
    }

    /// Gives each follower a moment to apply what the leader had when it was asked. Nodes are asked
    /// at slightly different times, and no count of entries says how long they take to copy.
    pub async fn let_followers_catch_up(&mut self, dialer: &Dialer) {
        let Some(leader) = self.leader().map(|(_, leader)| leader.clone()) else { return };
        let deadline = Instant::now() + TOLERATED_LAG;
        let is_behind = |probe: &Probe| {
            probe.node().is_some_and(|node| leader.members.contains(node))
                && probe.status().is_some_and(|own| own.applied_index < leader.applied_index)
        };
        join_all(self.probes.iter_mut().map(async |probe| {
            let mut pause = Duration::from_millis(1);
            while is_behind(probe) && Instant::now() < deadline {
                sleep_until(deadline.min(Instant::now() + pause)).await;
                probe.answer = ask(dialer, &probe.address).await;
                pause *= 2;
            }
        }))
        .await;
    }

    pub fn status_of(&self, member: &v1::Member) -> Option<&v1::NodeStatus> {
        self.probes.iter().find(|probe| probe.node() == Some(member))?.status()
    }

    /// The cluster that more of the nodes are in than any other. So one stray node misleads nobody.
    pub fn cluster_id(&self) -> Option<&str> {
        let ids = self.probes.iter().filter_map(Probe::status).map(|status| &*status.cluster_id);
        let ids = ids.filter(|id| !id.is_empty());
        let count = |id| ids.clone().filter(|&other| other == id).count();
        ids.clone().find(|&id| ids.clone().all(|other| other == id || count(other) < count(id)))
    }

    /// The node that knows best who the members are.
    pub fn newest(&self) -> Option<&v1::NodeStatus> {
        let insiders = self.insiders().map(|(_, status)| status);
        insiders.max_by_key(|status| {
            (!status.members.is_empty(), status.term, status.has_quorum, status.last_log_index)
        })
    }

    pub fn leader(&self) -> Option<(&str, &v1::NodeStatus)> {
        self.insiders()
            .filter(|(_, status)| status.has_quorum)
            .max_by_key(|(_, status)| status.term)
    }

    /// Each endpoint with its node, if all can found a cluster.
    pub fn founders(&self) -> Result<Vec<(String, v1::Member)>> {
        let founder = |Probe { address, answer }: &Probe| match answer {
            Err(error) if error.kind() == ErrorKind::Denied => {
                Err(Error::new(error.kind(), format!("cannot talk to {address}: {error}")))
            }
            Err(error) => Err(Error::new(
                error.kind(),
                format!("every coordinator must be running, and {address} is not: {error}"),
            )),
            Ok(status) if status.role() != v1::Role::Uninitialized => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!(
                    "{address} already belongs to a cluster, and a cluster is made only once. Run \
                     `allot status` to see it, or `allot member add` to give it a node"
                ),
            )),
            Ok(status) => Ok((address.clone(), status.node.clone().unwrap_or_default())),
        };
        self.probes.iter().map(founder).collect()
    }

    pub fn insiders(&self) -> impl Iterator<Item = (&str, &v1::NodeStatus)> {
        let cluster_id = self.cluster_id();
        let answers =
            self.probes.iter().filter_map(|probe| Some((&*probe.address, probe.status()?)));
        answers.filter(move |(_, status)| Some(&*status.cluster_id) == cluster_id)
    }
}

async fn probe_all(dialer: &Dialer, addresses: Vec<String>) -> Vec<Probe> {
    let probe = async |address: String| Probe { answer: ask(dialer, &address).await, address };
    join_all(addresses.into_iter().map(probe)).await
}

async fn ask(dialer: &Dialer, address: &str) -> Result<v1::NodeStatus> {
    let mut node = AdminClient::new(dialer.channel(address)?);
    within(STATUS_TIMEOUT, node.get_node_status(v1::GetNodeStatusRequest {})).await
}
