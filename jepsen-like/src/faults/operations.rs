//! What an operator does to a running cluster: handovers, restarts and changes of members.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::strikes::Victim;
use super::{Bite, Scene};
use crate::kind::Change;
use crate::world::{Node, PATIENCE, World, poll};

/// About as long as a change takes.
const LATEST_INTERRUPTION_MS: u64 = 150;

impl Scene<'_> {
    pub(super) async fn hand_over(&mut self) -> Result<Bite> {
        self.begin(self.world.facts(|facts| facts.leader.clone()));
        let leader = World::admin()?.hand_over(None).await;
        sleep(self.fault.length).await;
        Ok(leader.ok().map(|id| format!("member {id} took over")))
    }

    pub(super) async fn terminate(&mut self) -> Result<Bite> {
        let mut process = Victim::seize(&self.mostly_leader_first()[..1]).await?.remove(0).process;
        self.begin(process.name.clone());
        process.signal(Signal::TERM);
        let Ok(ended) = timeout(PATIENCE, process.wait()).await else {
            self.world.hang(&format!("{} to stop", process.name));
            return Ok(None);
        };
        // One that has only just been started has no handler yet.
        let ended = ended?;
        if !ended.0.success() && ended.0.signal() != Some(Signal::TERM.as_raw()) {
            process.note_crash(ended);
        }
        sleep(self.fault.length).await;
        process.start().map(|()| Some("stopped".into()))
    }

    /// A node loses its data, and comes back as a new member at its old address.
    pub(super) async fn change_members(&mut self, change: Change) -> Result<Bite> {
        let (world, admin) = (self.world, World::admin()?);
        let _alone = world.changing.lock().await;
        let [leader, follower, _] = self.by_role();
        let struck = match change {
            Change::Interrupted => vec![follower, leader],
            _ => vec![self.mostly_leader_first()[0]],
        };
        let (node, mut victims) = (struck[0], Victim::seize(&struck).await?);
        victims.sort_by_key(|victim| victim.process.name != node.host.name());
        let (old, address) = (node.id.get(), node.host.endpoint());
        self.begin(format!("{}, member {old}", node.host.name()));

        if change == Change::Rejoin {
            self.insist(async || admin.remove_member(old).await).await;
            sleep(self.fault.length).await;
        }
        let new = wipe(world, node, &mut victims[0]).await?;
        let join = async || match change {
            Change::Rejoin => admin.add_member(&address).await,
            _ => admin.replace_member(old, &address).await,
        };
        if let [_, leader] = &mut victims[..] {
            let is_up =
                async || admin.status().await.nodes.iter().position(|it| it.id == Some(new));
            poll(PATIENCE, is_up).await;
            let moment = Duration::from_millis(self.fault.dice.u64(..LATEST_INTERRUPTION_MS));
            _ = timeout(moment, join()).await;
            leader.restart().await?;
        }
        Ok(self.insist(join).await.then(|| format!("it is member {new}")))
    }

    /// Other faults may make a change fail or be refused, but not for good.
    async fn insist(&self, change: impl AsyncFn() -> Result<(), allot_client::Error>) -> bool {
        let mut last = None;
        let attempt = async || change().await.map_err(|error| last = Some(error)).ok();
        let is_done = poll(PATIENCE, attempt).await.is_some();
        if !is_done {
            self.world.hang(&format!("a change of members: {last:?}"));
        }
        is_done
    }
}

/// Returns the node's new id, which also names its new data directory.
async fn wipe(world: &World, node: &Node, victim: &mut Victim<'_>) -> Result<u64> {
    node.id.set(1 + world.nodes.iter().map(|node| node.id.get()).max().unwrap_or(0));
    victim.restart().await.map(|()| node.id.get())
}
