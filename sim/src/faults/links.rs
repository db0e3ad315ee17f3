//! Partitions, lost and late segments, and resets.

use allot_chaos::history::Micros;

use super::kinds::Shape;
use super::scene::{Bite, Scene, counted, names};
use crate::machine::network::{Harm, Hosts};
use crate::world::Node;

pub(super) fn hosts(nodes: &[&Node]) -> Hosts {
    Hosts::of(nodes.iter().map(|node| node.host()))
}

impl Scene<'_> {
    pub(super) async fn partition(&mut self, shape: Shape) -> Bite {
        let (nodes, clients) = (self.by_role(), &self.world.clients);
        let (peers, outsiders) = (hosts(&nodes), Hosts::ALL.without(hosts(&nodes)));
        let (some, others) = match shape {
            Shape::Leader => (&nodes[..1], peers),
            Shape::Follower => (&nodes[1..2], peers),
            Shape::Bridge | Shape::Refusal => (&nodes[..1], hosts(&nodes[1..2])),
            Shape::Halves | Shape::OneWay => {
                let first = self.dice.usize(..2);
                (&nodes[first..self.dice.usize(first + 1..nodes.len())], peers)
            }
            Shape::Clients | Shape::Replies => {
                (&nodes[..self.dice.usize(1..=nodes.len())], outsiders)
            }
            Shape::Host => {
                self.sometimes_outlast_a_lease();
                (&nodes[..], Hosts::of([clients[self.dice.usize(..clients.len())].1.process.host]))
            }
        };
        let (own, others) = (hosts(some), others.without(hosts(some)));
        let ways = match shape {
            Shape::OneWay if self.dice.bool() => vec![(others, own)],
            Shape::OneWay | Shape::Replies => vec![(own, others)],
            _ => vec![(own, others), (others, own)],
        };
        let harm = if shape == Shape::Refusal { Harm::Refusal } else { Harm::Cut };
        self.harm_links(names(some), &ways, harm).await
    }

    pub(super) async fn lose_segments(&mut self) -> Bite {
        let percent = self.dice.u8(5..30);
        self.harm_links(format!("{percent}%"), &[(Hosts::ALL, Hosts::ALL)], Harm::Loss(percent))
            .await
    }

    /// A trial keeps the round trip below half an election timeout, as the manual asks.
    pub(super) async fn delay_peers(&mut self) -> Bite {
        let share = self.dice.f64() * if self.is_trial { 0.15 } else { 1.0 };
        let (peers, most) =
            (hosts(&self.by_role()), self.timeouts(share).as_micros() as Micros + 1);
        self.harm_links(
            format!("up to {most} µs"),
            &[(peers, peers)],
            Harm::Delay(most * 4 / 5..most),
        )
        .await
    }

    pub(super) async fn reorder(&mut self) -> Bite {
        let share = self.dice.f64() * 2.0;
        let most = self.timeouts(share).as_micros() as Micros + 1;
        self.harm_links(
            format!("up to {most} µs"),
            &[(Hosts::ALL, Hosts::ALL)],
            Harm::Delay(0..most),
        )
        .await
    }

    /// Some connections of a node are reset, or fall silent for good as behind a router that has forgotten them.
    pub(super) fn break_connections(&mut self, is_silent: bool) -> Bite {
        let node = self.often_leader_first()[0];
        self.begin(node.name());
        let broken = self.world.network.break_connections(node.host(), self.dice.f64(), is_silent);
        counted(broken, "connections broken")
    }

    async fn harm_links(&self, target: String, ways: &[(Hosts, Hosts)], harm: Harm) -> Bite {
        self.begin(target);
        ways.iter()
            .for_each(|&(from, to)| self.world.network.harm(self.number, from, to, harm.clone()));
        self.last().await;
        counted(self.world.network.heal(self.number), "segments hit")
    }
}
