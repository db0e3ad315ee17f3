//! One fault at work, and what all kinds need: to pick victims, to say that they have begun, and to last.

use std::time::Duration;

use allot_chaos::actors::Role;
use allot_chaos::checkers::service::SETTLING_TIME;
use allot_chaos::history::Event;
use fastrand::Rng;
use tokio::sync::MutexGuard;
use tokio::time::sleep;

use super::kinds::Kind;
use crate::journal::{self, facts};
use crate::machine::clock::now;
use crate::world::{HARNESS, Node, PATIENCE, World, holds_within, wait_for};

pub(super) type Bite = Option<String>;

pub(super) struct Scene<'a> {
    pub world: &'a World,
    pub number: u64,
    pub kind: &'static Kind,
    /// It comes alone, and lasts until the cluster has served in spite of it.
    pub is_trial: bool,
    pub length: Duration,
    pub dice: Rng,
}

impl<'a> Scene<'a> {
    /// Each fault calls it once, when it has its victims.
    pub fn begin(&self, target: impl Into<String>) {
        let (fault, kind, target) = (self.number, self.kind.name.into(), target.into());
        journal::note(HARNESS, Event::FaultBegan { fault, kind, target, alone: self.is_trial });
    }

    pub async fn last(&self) {
        let settled = now() + SETTLING_TIME;
        sleep(self.length).await;
        if self.is_trial {
            let roles = [Role::Prober, Role::Reader];
            holds_within(PATIENCE, || {
                roles.iter().all(|it| self.world.is_served_after(it, settled))
            })
            .await;
        }
    }

    pub fn sometimes_outlast_a_lease(&mut self) {
        if self.dice.u8(..4) == 0 {
            self.length += self.world.setting.lease;
        }
    }

    /// So many election timeouts.
    pub fn timeouts(&self, count: f64) -> Duration {
        self.world.setting.election_timeout.mul_f64(count)
    }

    /// The node that led last, and then the others in any order.
    pub fn by_role(&mut self) -> Vec<&'a Node> {
        let mut nodes = Vec::from_iter(&self.world.nodes);
        self.dice.shuffle(&mut nodes);
        facts(|facts| nodes.sort_by_key(|node| node.name() != facts.leader));
        nodes
    }

    /// The same, or half of the time with the leader last.
    pub fn often_leader_first(&mut self) -> Vec<&'a Node> {
        let mut nodes = self.by_role();
        if self.dice.bool() {
            nodes.reverse();
        }
        nodes
    }

    /// A node that is alone ends all leases when it starts, since its clients die with it. Here they do not,
    /// so it stays down until none trusts its lease any more.
    pub async fn start(&self, nodes: &[&Node]) {
        if self.world.nodes.len() == 1 {
            sleep(self.world.setting.lease).await;
        }
        nodes.iter().for_each(|node| node.target.process.start());
    }
}

/// In one order, so that no two faults wait for each other.
pub(super) async fn seize<'a>(nodes: &[&'a Node]) -> Vec<MutexGuard<'a, ()>> {
    let (mut nodes, mut turns) = (nodes.to_vec(), Vec::new());
    nodes.sort_by_key(|node| node.host());
    for node in nodes {
        turns.push(node.target.turn.lock().await);
    }
    turns
}

/// Until it has checked its data, and listens.
pub(super) async fn wait_until_up(node: &Node) {
    let since = node.target.process.started_at();
    let is_up = || facts(|facts| facts.started_at.get(node.name()) >= Some(&since));
    wait_for(&format!("{} to start", node.name()), is_up).await;
}

pub(super) fn names(nodes: &[&Node]) -> String {
    Vec::from_iter(nodes.iter().map(|node| node.name())).join(", ")
}

pub(super) fn counted(count: u64, what: &str) -> Bite {
    (count > 0).then(|| format!("{what}: {count}"))
}
