//! Faults of the network. Every partition here leaves a majority that clients can reach.

use std::pin::pin;
use std::time::Duration;

use allot_chaos::actors::Role;
use anyhow::Result;
use futures::FutureExt;
use tokio::time::sleep;

use super::{Bite, Scene, counted};
use crate::kind::Shape;
use crate::network::{CLIENTS, Cut, NODES, PORT, both_ways, data, packets};

impl Scene<'_> {
    pub(super) async fn partition(&mut self, shape: Shape) -> Result<Bite> {
        let [leader, first, second] = self.by_role().map(|node| node.host);
        let [one, two, three] = self.mostly_leader_first().map(|node| node.host);
        let heads = self.fault.dice.bool();
        let calls = |from: &[_], to: &[_]| vec![format!("{} tcp dport {PORT}", packets(from, to))];
        let (node, how, dropped) = match shape {
            Shape::Leader => (leader, "is alone", both_ways(&[leader], &[first, second])),
            Shape::Follower => (first, "is alone", both_ways(&[first], &[leader, second])),
            Shape::Bridge => (second, "alone sees both others", both_ways(&[leader], &[first])),
            Shape::OneWay if heads => {
                (leader, "cannot call its peers", calls(&[leader], &[first, second]))
            }
            Shape::OneWay => (first, "cannot be called", calls(&[leader, second], &[first])),
            Shape::DeafLeader => (leader, "hears no peer", data(&[first, second], &[leader])),
            Shape::Flapping => (one, "comes and goes", both_ways(&[one], &[two, three])),
            Shape::Clients => (leader, "is cut from the clients", both_ways(&[leader], &CLIENTS)),
            Shape::Replies if heads => (leader, "replies in vain", data(&[leader], &CLIENTS)),
            // The prober is on the other host.
            Shape::Replies => (CLIENTS[1], "hears no replies", data(&NODES, &CLIENTS[1..])),
            Shape::Host => {
                self.outlast_a_lease();
                (CLIENTS[1], "loses its leases", both_ways(&NODES, &CLIENTS[1..]))
            }
        };
        let mut cut = Cut::make(self.fault.number, &dropped).await?;
        self.begin(format!("{} {how}", node.name()));
        let (mut over, mut packets) = (pin!(self.until_served(&[Role::Prober]).fuse()), 0);
        loop {
            let [down, up] = [(); 2].map(|()| Duration::from_millis(self.fault.dice.u64(100..900)));
            tokio::select! {
                () = &mut over => return Ok(counted(packets + cut.heal().await?, "packets dropped")),
                () = sleep(down), if shape == Shape::Flapping => {}
            }
            packets += cut.heal().await?;
            sleep(up / 2).await;
            cut = Cut::make(self.fault.number, &dropped).await?;
        }
    }

    pub(super) async fn lose_packets(&mut self) -> Result<Bite> {
        let percent = self.fault.dice.u8(5..=30);
        let cut =
            Cut::make(self.fault.number, &[format!("numgen random mod 100 < {percent}")]).await?;
        self.begin(format!("{percent}% of all packets"));
        sleep(self.fault.length).await;
        Ok(counted(cut.heal().await?, "packets dropped"))
    }
}
