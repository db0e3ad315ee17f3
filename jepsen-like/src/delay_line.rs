//! Holds back the packets between nodes, by routing them through a TUN device of the harness.
//!
//! It works below TCP, so it delays handshakes too, begins and ends on open connections, and needs
//! no netem in the kernel. Each fault has a line of its own. Where two overlap the newer one counts.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use crate::network::NODES;
use crate::sandbox::tool;

pub const DEVICE_PREFIX: &str = "delay";
/// The addresses of the nodes, and of no client host.
const NODES_SUBNET: &str = "10.77.0.0/22";
/// The kernel keeps some lower numbers for itself.
const FIRST_ROUTING_TABLE: u64 = 1000;
const LARGEST_PACKET: usize = 1500;
/// With jitter, a packet takes between this share of the longest time and all of it.
pub const SHORTEST_SHARE: f64 = 0.8;

pub struct DelayLine {
    device: tun::AsyncDevice,
    routing_table: u64,
    queue: Queue,
    delivered: u64,
}

impl DelayLine {
    /// From now on no packet passes between nodes except during [`Self::carry_while`].
    pub async fn open(fault: u64, longest_round_trip: Duration, dice: Rng) -> Result<Self> {
        let name = format!("{DEVICE_PREFIX}{fault}");
        let device = tun::create_as_async(tun::Configuration::default().tun_name(&name).up());
        let device = device.context("cannot make a TUN device")?;
        // The packets come back from a device that does not lead to their senders.
        for scope in ["all", &name] {
            fs::write(format!("/proc/sys/net/ipv4/conf/{scope}/rp_filter"), "0")?;
        }
        let routing_table = FIRST_ROUTING_TABLE + fault;
        change_rules("add", routing_table).await?;
        tool("ip", &format!("route add {NODES_SUBNET} dev {name} table {routing_table}")).await?;
        let queue = Queue { longest_wait: longest_round_trip / 2, dice, packets: VecDeque::new() };
        Ok(Self { device, routing_table, queue, delivered: 0 })
    }

    /// Closes the line once the work is done. Also returns how many packets it delayed.
    pub async fn carry_while<T>(mut self, work: impl Future<Output = T>) -> Result<(T, u64)> {
        let routing_table = self.routing_table;
        let work_and_reroute = async {
            let outcome = work.await;
            change_rules("delete", routing_table).await.map(|()| outcome)
        };
        let outcome = tokio::select! {
            outcome = work_and_reroute => outcome?,
            Err(error) = self.carry() => return Err(error),
        };
        // To drop those that are still on their way would be another fault.
        for (_, packet) in &self.queue.packets {
            self.device.send(packet).await?;
        }
        Ok((outcome, self.delivered))
    }

    async fn carry(&mut self) -> Result<Infallible> {
        let mut buffer = [0; LARGEST_PACKET];
        loop {
            let due = self.queue.next_due();
            tokio::select! {
                length = self.device.recv(&mut buffer) => {
                    self.queue.push(Instant::now(), &buffer[..length?]);
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
            while let Some(packet) = self.queue.pop_due(Instant::now()) {
                self.device.send(&packet).await?;
                self.delivered += 1;
            }
        }
    }
}

async fn change_rules(verb: &str, routing_table: u64) -> Result<()> {
    for node in NODES {
        tool("ip", &format!("rule {verb} iif {} table {routing_table}", node.name())).await?;
    }
    Ok(())
}

/// Packets keep their order, since TCP would take much reordering for loss.
struct Queue {
    longest_wait: Duration,
    dice: Rng,
    packets: VecDeque<(Instant, Vec<u8>)>,
}

impl Queue {
    fn push(&mut self, now: Instant, packet: &[u8]) {
        let share = SHORTEST_SHARE + (1.0 - SHORTEST_SHARE) * self.dice.f64();
        self.packets.push_back((now + self.longest_wait.mul_f64(share), packet.into()));
    }

    fn next_due(&self) -> Option<Instant> {
        self.packets.front().map(|&(due, _)| due)
    }

    fn pop_due(&mut self, now: Instant) -> Option<Vec<u8>> {
        self.packets.pop_front_if(|(due, _)| *due <= now).map(|(_, packet)| packet)
    }
}

#[test]
fn packets_keep_their_order_and_wait_for_varying_times_within_the_bounds() {
    let (start, millis) = (Instant::now(), Duration::from_millis);
    let (longest_wait, dice) = (millis(100), Rng::with_seed(1));
    let mut queue = Queue { longest_wait, dice, packets: VecDeque::new() };
    let (mut order, mut waits) = (Vec::new(), Vec::new());
    for now in 0..=250 {
        if now < 150 {
            queue.push(start + millis(now.into()), &[now]);
        }
        while let Some(packet) = queue.pop_due(start + millis(now.into())) {
            order.push(packet[0]);
            waits.push(now - packet[0]);
        }
    }
    assert!(order.into_iter().eq(0..150));
    assert!(waits.iter().all(|wait| (80..=100).contains(wait)), "{waits:?}");
    assert!(waits.iter().any(|&wait| wait != waits[0]));
}
