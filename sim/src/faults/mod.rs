//! Breaks things and mends them again.
//!
//! Faults come in *bursts* of one to three. A burst begins only once the cluster has served a write and a
//! read, which it must do within a bound, and its later faults fall into the confusion of the first.
//! Several *gremlins* make bursts side by side, so a long fault meets many others.
//!
//! Each fault reports its *bite*, the evidence that it hit something. Each seed draws on only some of the
//! kinds, so that those meet each other often.

mod clocks;
mod disks;
mod kinds;
mod links;
mod operations;
mod scene;
mod strikes;

use std::cell::Cell;
use std::time::Duration;

use allot_chaos::history::Event;
use fastrand::Rng;
use futures::future::join_all;
use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio::time::sleep;

use crate::journal;
use crate::world::{HARNESS, World, is_broken};
pub use kinds::KINDS;
use kinds::Kind;
use scene::Scene;

/// One burst in so many is a *trial*: a single long fault, alone, during which the checkers ask more.
const BURSTS_PER_TRIAL: u32 = 200;
/// In a calm every node must catch up. Otherwise its next restart would hide a node that is stuck.
const CALMS_PER_TRIAL: u32 = 6;

struct Mischief<'a> {
    world: &'a World,
    kinds: Vec<&'static Kind>,
    made: Cell<u64>,
    /// Each burst shares it, and a calm or a trial has it alone.
    stage: RwLock<()>,
}

/// Returns once the setting's faults have been made, and the cluster serves again.
pub async fn play(world: &World, dice: &mut Rng) {
    let (setting, share) = (&world.setting, dice.f64() * 0.8 + 0.2);
    let fitting = KINDS.iter().filter(|kind| kind.fits(setting));
    let kinds =
        Vec::from_iter(fitting.clone().filter(|it| it.is_needed_by(setting) || dice.f64() < share));
    let kinds = if kinds.is_empty() { fitting.collect() } else { kinds };
    let mischief = &Mischief { world, kinds, made: Cell::new(0), stage: RwLock::new(()) };
    let gremlins = (0..setting.gremlins).map(|_| {
        let mut dice = dice.fork();
        async move {
            world.recover().await;
            while mischief.made.get() < setting.faults && !is_broken() {
                match dice.u32(..BURSTS_PER_TRIAL) {
                    0 => mischief.trial(&mut dice).await,
                    1..=CALMS_PER_TRIAL => drop(mischief.calm().await),
                    _ => mischief.burst(&mut dice).await,
                }
            }
        }
    });
    join_all(gremlins).await;
}

impl Mischief<'_> {
    async fn burst(&self, dice: &mut Rng) {
        let (_stage, timeout) = (self.stage.read().await, self.world.setting.election_timeout);
        let faults = (0..dice.u8(1..=3)).map(|position| {
            let delay = timeout.mul_f64(if position == 0 { 0.0 } else { dice.f64().powi(2) });
            inflict(self.scene(self.draw(dice), dice), delay)
        });
        join_all(faults).await;
        self.world.recover().await;
    }

    async fn calm(&self) -> RwLockWriteGuard<'_, ()> {
        let stage = self.stage.write().await;
        self.world.catch_up().await;
        stage
    }

    async fn trial(&self, dice: &mut Rng) {
        let kinds = Vec::from_iter(self.kinds.iter().filter(|kind| kind.can_be_a_trial()));
        let Some(kind) = dice.choice(kinds) else { return };
        let (_stage, calm) = (self.calm().await, 8 * self.world.setting.election_timeout);
        inflict(Scene { is_trial: true, ..self.scene(kind, dice) }, calm).await;
        sleep(calm).await;
        self.world.recover().await;
    }

    /// Otherwise all gremlins would soon wait in line for the few kinds that cannot overlap.
    fn draw(&self, dice: &mut Rng) -> &'static Kind {
        let is_changing = self.world.changing.try_lock().is_err();
        let free = self.kinds.iter().filter(|kind| !(is_changing && kind.takes_a_copy_away()));
        dice.choice(Vec::from_iter(free)).unwrap_or(&self.kinds[0])
    }

    fn scene(&self, kind: &'static Kind, dice: &mut Rng) -> Scene<'_> {
        self.made.update(|made| made + 1);
        // Most end before an election could, or in the middle of one.
        let timeouts = 0.05 + dice.f64() * [0.5, 2.0, 2.0, 5.0][dice.usize(..4)];
        let (world, number) = (self.world, self.made.get());
        let length = world.setting.election_timeout.mul_f64(timeouts);
        Scene { world, number, kind, is_trial: false, length, dice: dice.fork() }
    }
}

async fn inflict(mut scene: Scene<'_>, delay: Duration) {
    sleep(delay).await;
    let bite = scene.act().await;
    journal::note(HARNESS, Event::FaultEnded { fault: scene.number, bite });
}

impl Scene<'_> {
    async fn act(&mut self) -> Option<String> {
        use kinds::Act::*;
        match self.kind.act {
            Partition(shape) => self.partition(shape).await,
            Loss => self.lose_segments().await,
            Delay => self.delay_peers().await,
            Reorder => self.reorder().await,
            Reset => self.break_connections(false),
            BlackHole => self.break_connections(true),
            Strike(blow, victims) => self.strike(blow, victims).await,
            DiskFull => self.fill_disk().await,
            DiskStall => self.stall_disk().await,
            DiskSlow => self.slow_disks().await,
            Damage(aim) => self.damage_one(aim).await,
            DamageQuorum => self.damage_a_quorum().await,
            DamageCutOff => self.damage_and_cut_off().await,
            Drift => self.drift(),
            Jump => self.jump(),
            Handover => self.hand_over().await,
            Terminate => self.terminate().await,
            Replace => self.change_members(false).await,
            Rejoin => self.change_members(true).await,
            RaiseRules => self.raise_rules().await,
        }
    }
}
