//! Disks that fill up, stall, slow down or are damaged.

use std::time::Duration;

use allot_chaos::actors::Role;
use allot_chaos::history::Micros;
use tokio::time::sleep;

use super::kinds::Blow;
use super::links::hosts;
use super::scene::{Bite, Scene, counted, names, seize, wait_until_up};
use crate::journal::facts;
use crate::machine::clock::now;
use crate::machine::disk::{Aim, Mode, NO_SPACE};
use crate::machine::network::{Harm, Hosts};
use crate::world::{Node, hang, holds_within, is_broken, wait_for};

/// A leader that takes snapshots as often as it can has purged what a stopped follower had after this long.
const TIME_TO_PURGE: Duration = Duration::from_millis(400);

impl Scene<'_> {
    /// The node may stop, if it says why. Either way it is restarted once there is room.
    pub(super) async fn fill_disk(&mut self) -> Bite {
        let node = self.often_leader_first()[0];
        let _turn = seize(&[node]).await;
        self.begin(node.name());
        node.disk.set(Mode::Full(self.dice.u32(..8)));
        node.target.process.excuse.set(Some(NO_SPACE));
        sleep(self.length).await;
        node.target.process.kill();
        let refused = node.disk.set(Mode::Normal);
        self.start(&[node]).await;
        counted(refused, "writes refused")
    }

    pub(super) async fn stall_disk(&mut self) -> Bite {
        self.sometimes_outlast_a_lease();
        let node = self.often_leader_first()[0];
        self.hamper(&[node], Mode::Stalled).await
    }

    pub(super) async fn slow_disks(&mut self) -> Bite {
        let (mut nodes, share) = (self.often_leader_first(), self.dice.f64());
        nodes.truncate(self.dice.usize(1..=nodes.len()));
        self.hamper(&nodes, Mode::Slow(self.timeouts(share * 0.75))).await
    }

    async fn hamper(&self, nodes: &[&Node], mode: Mode) -> Bite {
        let _turns = seize(nodes).await;
        self.begin(names(nodes));
        nodes.iter().for_each(|node| _ = node.disk.set(mode));
        self.last().await;
        counted(nodes.iter().map(|node| node.disk.set(Mode::Normal)).sum(), "jobs held up")
    }

    /// A stopped node is damaged. It must notice, and have the others repair it.
    pub(super) async fn damage_one(&mut self, aim: Aim) -> Bite {
        let (_alone, node) = (self.world.changing.lock().await, self.often_leader_first()[0]);
        let turn = seize(&[node]).await;
        wait_until_up(node).await;
        self.begin(node.name());
        let (began, harm) = (now(), self.stop_and_damage(&[node], aim));
        sleep(self.length).await;
        self.restart(&[node]).await;
        wait_until_up(node).await;
        drop(turn);
        let has_noticed = wait_for_repair(node, began).await;
        if aim == Aim::Tables && harm.is_some() && !has_noticed && !is_broken() {
            hang(&format!("{} to notice its damage", node.name()));
        }
        // A node does without its receipt, and need not say so.
        harm.filter(|_| has_noticed || aim == Aim::Receipt)
    }

    /// A damaged follower comes back out of reach, while the leader takes snapshots. The leader's connections
    /// to it then open in any order.
    pub(super) async fn damage_and_cut_off(&mut self) -> Bite {
        let (_alone, node) = (self.world.changing.lock().await, self.by_role()[1]);
        let turn = seize(&[node]).await;
        wait_until_up(node).await;
        self.begin(node.name());
        let (began, harm) = (now(), self.stop_and_damage(&[node], Aim::Snapshot));
        sleep(self.timeouts(0.3)).await;
        self.world.network.harm(self.number, Hosts::ALL, hosts(&[node]), Harm::Cut);
        self.restart(&[node]).await;
        sleep(self.length + TIME_TO_PURGE).await;
        self.world.network.heal(self.number);
        wait_until_up(node).await;
        drop(turn);
        let has_noticed = wait_for_repair(node, began).await;
        harm.filter(|_| has_noticed)
    }

    /// A bare majority acknowledges writes that the rest lack. One of that majority is damaged, and comes back
    /// with only the rest. If those elect a leader, the writes are lost.
    pub(super) async fn damage_a_quorum(&mut self) -> Bite {
        let (world, mut nodes) = (self.world, self.by_role());
        let (_alone, turns) = (world.changing.lock().await, seize(&nodes).await);
        let majority = nodes.len() / 2 + 1;
        nodes.swap(0, self.dice.usize(..majority));
        let (node, witnesses, laggards) = (nodes[0], &nodes[1..majority], &nodes[majority..]);
        wait_until_up(node).await;
        self.begin(format!("{}, while {} lag", node.name(), names(laggards)));
        let began = now();
        self.stop(Blow::Kill, laggards);
        sleep(self.length).await;
        let has_lagged =
            holds_within(self.timeouts(5.0), || world.is_served_after(&Role::Prober, began)).await;
        let (harm, damaged) = (self.stop_and_damage(&nodes[..majority], Aim::Log), now());
        sleep(self.timeouts(0.1)).await;
        self.restart(&[laggards, &[node]].concat()).await;
        wait_until_up(node).await;
        holds_within(self.timeouts(6.0), || world.is_served_after(&Role::Reader, damaged)).await;
        self.restart(witnesses).await;
        drop(turns);
        let has_noticed = wait_for_repair(node, began).await;
        harm.filter(|_| has_lagged && has_noticed)
    }

    /// Stops them all, a third of the time by a power cut, and damages the first.
    fn stop_and_damage(&mut self, nodes: &[&Node], aim: Aim) -> Option<String> {
        let blow = if self.dice.u8(..3) == 0 { Blow::Power } else { Blow::Kill };
        let harm = nodes[0].disk.damage(aim, blow == Blow::Power);
        self.stop(blow, nodes);
        harm.map(|harm| if blow == Blow::Power { harm + ", with a power cut" } else { harm })
    }
}

/// Returns whether the node has found damage since this time. Other faults may strike it during its repair.
async fn wait_for_repair(node: &Node, since: Micros) -> bool {
    let is_whole = || facts(|facts| !facts.unrepaired.contains(node.name()));
    wait_for(&format!("the repair of {}", node.name()), is_whole).await;
    facts(|facts| facts.damaged_at.get(node.name()) >= Some(&since))
}
