//! Kills, pauses and power cuts.

use allot_chaos::history::Micros;
use tokio::time::sleep;

use super::kinds::{Blow, Victims};
use super::links::hosts;
use super::scene::{Bite, Scene, counted, names, seize};
use crate::journal::{self, facts};
use crate::machine::clock::now;
use crate::machine::disk::{FAILED, Mode};
use crate::machine::network::{Harm, Hosts};
use crate::world::{Node, holds_within};

/// More than a start has, or the save of a snapshot.
const MOST_SYNCS: u32 = 12;

impl Scene<'_> {
    pub(super) async fn strike(&mut self, blow: Blow, victims: Victims) -> Bite {
        let mut nodes = self.often_leader_first();
        nodes.truncate(match victims {
            Victims::Client => return self.strike_a_client(blow).await,
            Victims::One => 1,
            Victims::Syncing if self.dice.bool() => 1,
            Victims::Several => self.dice.usize(2..=nodes.len()),
            _ => nodes.len(),
        });
        let _turns = seize(&nodes).await;
        self.begin(names(&nodes));
        match victims {
            Victims::Syncing => self.strike_in_syncs(blow, &nodes).await,
            Victims::Voter => self.strike_a_voter().await,
            Victims::Unanswered => self.strike_before_the_replies(&nodes).await,
            _ => {
                self.hit(blow, &nodes).await;
                Some("struck".into())
            }
        }
    }

    async fn strike_a_client(&mut self, blow: Blow) -> Bite {
        let exposed = self.world.clients.iter().filter(|(role, _)| role.is_struck());
        let (_, client) = self.dice.choice(Vec::from_iter(exposed)).expect("each workload has one");
        let (_turn, process) = (client.turn.lock().await, &client.process);
        self.begin(&process.name);
        if blow == Blow::Pause {
            self.sometimes_outlast_a_lease();
            process.pause(true);
            sleep(self.length).await;
            process.pause(false);
        } else {
            self.world.network.set_power(process.host, blow != Blow::Power);
            process.kill();
            sleep(self.length).await;
            self.world.network.set_power(process.host, true);
            process.start();
        }
        Some("struck".into())
    }

    /// Each disk fails in a sync, and its node falls soon after. Half of the time a kill comes first, so that
    /// the blow falls in a start, on what that kill has left.
    async fn strike_in_syncs(&mut self, blow: Blow, nodes: &[&Node]) -> Bite {
        let blows = if self.dice.bool() { &[Blow::Kill, blow][..] } else { &[blow] };
        let mut caught = 0;
        for &blow in blows {
            for node in nodes {
                node.disk.set(Mode::Trapped(self.dice.u32(..MOST_SYNCS)));
                node.target.process.excuse.set(Some(FAILED));
            }
            holds_within(self.timeouts(2.0), || nodes.iter().all(|it| it.disk.has_failed())).await;
            caught += nodes.iter().filter(|node| node.disk.has_failed()).count() as u64;
            self.hit(blow, nodes).await;
        }
        counted(caught, "syncs cut short")
    }

    /// The leader is killed, to cause an election. A delay leaves the time to strike after a vote, and before
    /// the winner's first message.
    async fn strike_a_voter(&mut self) -> Bite {
        let (nodes, network, since) = (self.by_role(), &self.world.network, now());
        let delay = self.timeouts(0.15).as_micros() as Micros;
        network.harm(self.number, hosts(&nodes), hosts(&nodes), Harm::Delay(delay..delay + 1));
        self.stop(Blow::Kill, &nodes[..1]);
        let has_voted =
            |node: &&Node| facts(|facts| facts.voted_at.get(node.name()) > Some(&since));
        holds_within(self.timeouts(5.0), || nodes.iter().any(has_voted)).await;
        let voter = nodes[1..].iter().copied().find(has_voted);
        network.heal(self.number);
        self.length /= 4;
        self.hit(Blow::Kill, voter.as_slice()).await;
        self.start(&nodes[..1]).await;
        voter.map(|voter| format!("{} killed after its vote", voter.name()))
    }

    /// Clients hear no replies until snapshots have their last writes. Their retries must then be answered
    /// from those.
    async fn strike_before_the_replies(&mut self, nodes: &[&Node]) -> Bite {
        let (network, saved) = (&self.world.network, || facts(|facts| facts.snapshots_saved));
        // The prober goes on, so that snapshots fall due.
        let served = Hosts::of(self.world.clients.iter().skip(1).map(|(_, it)| it.process.host));
        network.harm(self.number, hosts(nodes), served, Harm::Cut);
        let enough = saved() + 2 * nodes.len() as u64;
        holds_within(self.world.setting.lease / 2, || saved() >= enough).await;
        self.hit(Blow::Kill, nodes).await;
        counted(network.heal(self.number), "replies held back")
    }

    /// Strikes them all at once, and brings them back after the fault's length.
    pub(super) async fn hit(&self, blow: Blow, nodes: &[&Node]) {
        if blow == Blow::Pause {
            nodes.iter().for_each(|node| node.target.process.pause(true));
            sleep(self.length).await;
            nodes.iter().for_each(|node| node.target.process.pause(false));
        } else {
            self.stop(blow, nodes);
            sleep(self.length).await;
            self.restart(nodes).await;
        }
    }

    pub(super) fn stop(&self, blow: Blow, nodes: &[&Node]) {
        for node in nodes {
            node.target.process.kill();
            node.disk.set(Mode::Normal);
            if blow == Blow::Power {
                self.world.network.set_power(node.host(), false);
                if node.disk.lose_power() {
                    journal::log(&format!(" tore a record of {}", node.name()));
                }
            }
        }
    }

    pub(super) async fn restart(&self, nodes: &[&Node]) {
        nodes.iter().for_each(|node| self.world.network.set_power(node.host(), true));
        self.start(nodes).await;
    }
}
