//! Slow links between the nodes, and slow disks. The cluster must serve through both.

use std::ops::RangeInclusive;
use std::time::Duration;

use allot_chaos::actors::Role;
use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::join_all;
use tokio::time::sleep;

use super::strikes::Victim;
use super::{Bite, Scene, counted};
use crate::delay_line::{DelayLine, SHORTEST_SHARE};
use crate::network::{CLIENTS, Cut, NODES, both_ways};
use crate::world::poll;

/// With jitter the shortest round trip is then 60 ms.
const LONGEST_ROUND_TRIP_MS: RangeInclusive<u64> = 75..=200;
/// Long enough for followers to give up on a leader, if the slowness makes them.
const TIME_TO_UNSEAT: Duration = Duration::from_secs(2);
/// Another fault may keep an election from succeeding.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const WRITER_AND_READERS: &[Role] = &[Role::Prober, Role::Reader];

impl<'a> Scene<'a> {
    pub(super) async fn delay_peers(&mut self) -> Result<Bite> {
        let (line, round_trip) = self.open_delay_line().await?;
        self.begin(round_trip);
        let ((), packets) = line.carry_while(self.until_proven()).await?;
        Ok(counted(packets, "packets delayed"))
    }

    /// The leader stays down for the rest of the delay, so service takes an election. Clients
    /// are cut off for a while, since their writes would do the work of the new leader's heartbeats.
    pub(super) async fn delay_an_election(&mut self) -> Result<Bite> {
        let mut leader = Victim::seize(&self.by_role()[..1]).await?.remove(0).process;
        let silence = Cut::make(self.fault.number, &both_ways(&NODES, &CLIENTS)).await?;
        let (line, round_trip) = self.open_delay_line().await?;
        self.begin(format!("{}, at {round_trip}", leader.name));
        let term = || self.world.facts(|facts| facts.term);
        let election = async {
            leader.kill().await?;
            let before = term();
            let elected = poll(LONGEST_SILENCE, async || (term() > before).then_some(())).await;
            sleep(TIME_TO_UNSEAT).await;
            silence.heal().await?;
            self.until_served(WRITER_AND_READERS).await;
            anyhow::Ok(elected)
        };
        let (elected, packets) = line.carry_while(election).await?;
        leader.start()?;
        Ok(elected?.and(counted(packets, "packets delayed around an election")))
    }

    pub(super) async fn slow_disks(&mut self) -> Result<Bite> {
        let count = if self.fault.dice.bool() { 1 } else { NODES.len() };
        let nodes = &self.mostly_leader_first()[..count];
        let disks: Option<Vec<_>> = nodes.iter().map(|node| node.disk.as_ref()).collect();
        let disks = disks.context("a node has no disk that can be slow")?;
        self.begin(if count == 1 { nodes[0].host.name() } else { "all nodes".into() });
        let proven = self.until_proven().shared();
        let syncs = join_all(disks.iter().map(|disk| disk.slow_down(proven.clone()))).await;
        Ok(counted(syncs.iter().sum(), "syncs slowed"))
    }

    /// Also returns its round trip in words.
    pub(super) async fn open_delay_line(&mut self) -> Result<(DelayLine, String)> {
        let longest = Duration::from_millis(self.fault.dice.u64(LONGEST_ROUND_TRIP_MS));
        let line = DelayLine::open(self.fault.number, longest, self.fault.dice.fork()).await?;
        let [least, most] = [longest.mul_f64(SHORTEST_SHARE), longest].map(|it| it.as_millis());
        Ok((line, format!("a round trip of {least} to {most} ms")))
    }

    fn until_proven(&mut self) -> impl Future<Output = ()> + use<'a> {
        self.fault.length += TIME_TO_UNSEAT;
        self.until_served(WRITER_AND_READERS)
    }
}
