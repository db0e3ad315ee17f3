//! A disk that fills up, and one that stalls.

use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use rustix::process::Signal;
use tokio::time::sleep;

use super::strikes::Victim;
use super::{Bite, Scene, counted};
use crate::disk::Mode;

impl Scene<'_> {
    /// The node may stop, if it says why. Either way it is restarted once there is room.
    pub(super) async fn fill_disk(&mut self) -> Result<Bite> {
        let mut victim = Victim::seize(&self.mostly_leader_first()[..1]).await?.remove(0);
        self.begin(victim.process.name.clone());
        victim.disk()?.set(Mode::Full(self.fault.dice.usize(..10_000)));
        sleep(self.fault.length).await;
        victim.process.signal(Signal::KILL);
        let ended = victim.process.wait().await?;
        let is_orderly = ended.0.code() == Some(1) && ended.1.contains("No space left on device");
        if !is_orderly && ended.0.signal() != Some(Signal::KILL.as_raw()) {
            victim.process.note_crash(ended);
        }
        let refused = victim.disk()?.set(Mode::Normal);
        victim.process.start()?;
        Ok(counted(refused, "writes refused"))
    }

    pub(super) async fn stall_disk(&mut self) -> Result<Bite> {
        let victim = Victim::seize(&self.mostly_leader_first()[..1]).await?.remove(0);
        self.begin(victim.process.name.clone());
        victim.disk()?.set(Mode::Stalled);
        self.outlast_a_lease();
        sleep(self.fault.length).await;
        Ok(counted(victim.disk()?.set(Mode::Normal), "calls stalled"))
    }
}
