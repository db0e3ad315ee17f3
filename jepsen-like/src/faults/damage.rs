//! A stopped node's files are damaged. It must notice, and have the others repair it.

use std::time::Duration;

use allot_chaos::actors::Role;
use allot_chaos::history::Micros;
use anyhow::Result;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::strikes::Victim;
use super::{Bite, Scene};
use crate::disk::{Aim, Mode, Purpose};
use crate::world::{Node, PATIENCE, data_dir, poll};

/// Another fault may keep the two nodes that are left from serving.
const LONGEST_LAG: Duration = Duration::from_secs(3);
/// Time enough for two nodes that are up to elect one of themselves and serve, if they will.
const TIME_TO_ELECT: Duration = Duration::from_secs(3);

/// The places of the victims in a fault that damages a quorum. The witness has every write.
const WITNESS: usize = 0;
const DAMAGED: usize = 1;
const LAGGARD: usize = 2;

impl Scene<'_> {
    pub(super) async fn damage_one(&mut self, aim: Aim) -> Result<Bite> {
        let _alone = self.world.changing.lock().await;
        let node = self.mostly_leader_first()[0];
        let mut victims = Victim::seize(&[node]).await?;
        self.wait_until_up(&mut victims[0]).await?;
        self.begin(node.host.name());
        let began = self.world.recorder.clock.now();
        let harm = self.stop_and_damage(&mut victims, node, aim).await?;
        sleep(self.fault.length).await;
        victims[0].process.start()?;
        self.wait_until_up(&mut victims[0]).await?;
        drop(victims);
        let has_noticed = self.wait_for_repair(node, began).await;
        // A node does without its receipt, and need not say so.
        Ok(harm.filter(|_| has_noticed || aim == Aim::File(Purpose::Receipt)))
    }

    /// Two nodes acknowledge writes that the third lacks. One of the two is damaged, and comes back
    /// with only the third. If those two elect a leader, the writes are lost.
    pub(super) async fn damage_a_quorum(&mut self, aim: Aim) -> Result<Bite> {
        let world = self.world;
        let _alone = world.changing.lock().await;
        let [leader, follower, laggard] = self.by_role();
        let leader_is_damaged = self.fault.dice.u8(..3) == 0;
        let [node, witness] =
            if leader_is_damaged { [leader, follower] } else { [follower, leader] };
        let cast = [witness, node, laggard];
        let mut victims = Victim::seize(&cast).await?;
        victims.sort_by_key(|it| cast.iter().position(|node| node.host.name() == it.process.name));
        self.wait_until_up(&mut victims[DAMAGED]).await?;
        self.begin(format!("{}, while {} lags", node.host.name(), laggard.host.name()));
        let began = world.recorder.clock.now();

        victims[LAGGARD].process.kill().await?;
        sleep(self.fault.length / 4).await;
        let has_lagged = self.is_served_within(LONGEST_LAG, &Role::Prober).await;
        let harm = self.stop_and_damage(&mut victims[..LAGGARD], node, aim).await?;

        victims[DAMAGED].process.start()?;
        victims[LAGGARD].process.start()?;
        self.wait_until_up(&mut victims[DAMAGED]).await?;
        self.is_served_within(TIME_TO_ELECT, &Role::Reader).await;
        victims[WITNESS].process.start()?;
        drop(victims);
        let has_noticed = self.wait_for_repair(node, began).await;
        Ok(harm.filter(|_| has_lagged && has_noticed))
    }

    /// Kills them all, a third of the time by a power cut, and damages the disk of this one.
    async fn stop_and_damage(
        &mut self,
        victims: &mut [Victim<'_>],
        node: &Node,
        aim: Aim,
    ) -> Result<Option<String>> {
        let (dice, mut harm) = (&mut self.fault.dice, None);
        let cuts_power = dice.u8(..3) == 0;
        for victim in &*victims {
            victim.process.signal(Signal::KILL);
            victim.disk()?.set(if cuts_power { Mode::Off } else { Mode::Normal });
        }
        for victim in victims {
            victim.process.reap().await?;
            if victim.process.name == node.host.name() {
                harm = victim.disk()?.damage(&data_dir(node.id.get()), aim, dice);
            }
            if cuts_power {
                victim.disk()?.restore_power(dice);
            }
        }
        Ok(harm.map(|harm| if cuts_power { harm + ", with a power cut" } else { harm }))
    }

    /// A node checks its data before it is up. Until then another fault's power cut would count as
    /// one that came with the damage, whose aim has not allowed for it.
    async fn wait_until_up(&self, victim: &mut Victim<'_>) -> Result<()> {
        let process = &mut victim.process;
        let is_settled = async || match process.check_alive().await {
            Ok(()) if !process.is_up() && !self.world.facts(|facts| facts.is_broken) => None,
            outcome => Some(outcome),
        };
        poll(PATIENCE, is_settled).await.unwrap_or_else(|| {
            self.world.hang(&format!("{} to start", victim.process.name));
            Ok(())
        })
    }

    /// Returns whether the node has found damage since this time. Other faults may strike it
    /// during its repair.
    async fn wait_for_repair(&self, node: &Node, since: Micros) -> bool {
        let (world, name) = (self.world, node.host.name());
        let is_over = || world.facts(|facts| facts.is_broken || !facts.unrepaired.contains(&name));
        if poll(PATIENCE, async || is_over().then_some(())).await.is_none() {
            world.hang(&format!("{name} to be repaired"));
        }
        world.facts(|facts| facts.damaged_at.get(&name) > Some(&since))
    }

    async fn is_served_within(&self, limit: Duration, role: &Role) -> bool {
        let now = self.world.recorder.clock.now();
        timeout(limit, self.world.served_after(role, now)).await == Ok(true)
    }
}
