//! Breaks things and mends them again. Each fault reports the evidence that it bit.

mod damage;
mod disks;
mod operations;
mod partitions;
mod schedule;
mod slowness;
mod strikes;

use allot_chaos::actors::Role;
use allot_chaos::checkers::service::SETTLING_TIME;
use allot_chaos::history::Event;
use anyhow::Result;
use futures::future::join_all;
use tokio::time::sleep;

use crate::client::LEASE;
use crate::kind::Kind;
use crate::world::{Node, World};
use schedule::Fault;
pub use schedule::Schedule;

type Bite = Option<String>;

/// One fault at work.
struct Scene<'a> {
    world: &'a World,
    fault: Fault,
}

/// Returns once the fault is over.
pub async fn inflict(world: &World, fault: Fault) -> Result<()> {
    sleep(fault.delay).await;
    let mut scene = Scene { world, fault };
    let bite = match scene.fault.kind {
        Kind::Partition(shape) => scene.partition(shape).await,
        Kind::Loss => scene.lose_packets().await,
        Kind::Delay => scene.delay_peers().await,
        Kind::DelayedElection => scene.delay_an_election().await,
        Kind::Strike(blow, victims) => scene.strike(blow, victims).await,
        Kind::DiskFull => scene.fill_disk().await,
        Kind::DiskStall => scene.stall_disk().await,
        Kind::DiskSlow => scene.slow_disks().await,
        Kind::Damage(aim) => scene.damage_one(aim).await,
        Kind::DamageQuorum(aim) => scene.damage_a_quorum(aim).await,
        Kind::Handover => scene.hand_over().await,
        Kind::Terminate => scene.terminate().await,
        Kind::Members(change) => scene.change_members(change).await,
    }?;
    world.note(Event::FaultEnded { fault: scene.fault.number, bite });
    Ok(())
}

impl<'a> Scene<'a> {
    /// Each fault calls it once, when it has its victims.
    fn begin(&self, target: String) {
        let Fault { number: fault, kind, alone, .. } = self.fault;
        self.world.note(Event::FaultBegan { fault, kind: kind.name().into(), target, alone });
    }

    fn outlast_a_lease(&mut self) {
        self.fault.length += LEASE;
    }

    /// The fault's length. One that comes alone also lasts until these clients have been served.
    fn until_served(&self, roles: &'static [Role]) -> impl Future<Output = ()> + use<'a> {
        let (world, alone, length) = (self.world, self.fault.alone, self.fault.length);
        let settled = world.recorder.clock.now() + SETTLING_TIME;
        async move {
            sleep(length).await;
            if alone {
                join_all(roles.iter().map(|role| world.served_after(role, settled))).await;
            }
        }
    }

    /// The node that led last, and then the others in either order.
    fn by_role(&mut self) -> [&'a Node; 3] {
        let mut nodes = [0, 1, 2].map(|position| &self.world.nodes[position]);
        self.fault.dice.shuffle(&mut nodes);
        self.world.facts(|facts| nodes.sort_by_key(|node| node.host.name() != facts.leader));
        nodes
    }

    /// The same, or a third of the time with the leader last.
    fn mostly_leader_first(&mut self) -> [&'a Node; 3] {
        let mut nodes = self.by_role();
        if self.fault.dice.u8(..3) == 0 {
            nodes.reverse();
        }
        nodes
    }
}

fn counted(count: u64, what: &str) -> Bite {
    (count > 0).then(|| format!("{what}: {count}"))
}
