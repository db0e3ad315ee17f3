//! A node's disk: a FUSE file system in memory, which can lose power, fill up and stall.

mod fuse;
mod tree;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use fuser::Errno;
use parking_lot::{Condvar, Mutex};

use tree::{Content, Inode};

/// A real sync takes time, in which a power cut finds data that is written and not yet safe.
const SYNC_TIME: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Normal,
    /// Writes fail once they have used up this many bytes.
    Full(usize),
    /// Writes and syncs wait.
    Stalled,
    /// Stalls in a snapshot's save, after this many of its syncs.
    Ambush(u32),
    Off,
}

/// Every write and sync passes through it.
#[derive(Default)]
struct Gate {
    /// With the number of calls that it has stalled or refused.
    mode: Mutex<(Mode, u64)>,
    changed: Condvar,
}

impl Gate {
    /// Returns how many of the bytes may be written.
    fn pass(&self, bytes: usize, is_snapshots_sync: bool) -> Result<usize, Errno> {
        let mut guard = self.mode.lock();
        loop {
            let (mode, hits) = &mut *guard;
            match mode {
                Mode::Off => return Err(Errno::EIO),
                Mode::Full(0) if bytes > 0 => {
                    *hits += 1;
                    return Err(Errno::ENOSPC);
                }
                Mode::Full(room) => {
                    let fitting = bytes.min(*room);
                    *room -= fitting;
                    return Ok(fitting);
                }
                Mode::Stalled => {
                    *hits += 1;
                    self.changed.wait(&mut guard);
                }
                Mode::Ambush(0) if is_snapshots_sync => *mode = Mode::Stalled,
                Mode::Ambush(syncs) => {
                    *syncs -= u32::from(is_snapshots_sync);
                    return Ok(bytes);
                }
                Mode::Normal => return Ok(bytes),
            }
        }
    }
}

pub struct Disk {
    gate: Arc<Gate>,
    root: Arc<Inode>,
}

impl Disk {
    /// It stays mounted until the sandbox ends.
    pub fn mount(path: &Path) -> Result<Self> {
        let root =
            Arc::new(Inode { number: 1, is_log: false, content: Content::empty_dir().into() });
        let disk = Self { gate: Arc::default(), root };
        let files = fuse::Files::new(disk.root.clone(), disk.gate.clone());
        let session = fuser::spawn_mount(files, path, &fuser::Config::default());
        std::mem::forget(session.context("cannot mount a FUSE file system")?);
        Ok(disk)
    }

    /// Returns how many calls the mode before it stalled or refused.
    pub fn set(&self, mode: Mode) -> u64 {
        let (_, hits) = std::mem::replace(&mut *self.gate.mode.lock(), (mode, 0));
        self.gate.changed.notify_all();
        hits
    }

    pub fn has_hit(&self) -> bool {
        self.gate.mode.lock().1 > 0
    }

    /// For a disk that is off, and whose node is dead. Returns the bytes that were lost.
    pub fn restore_power(&self, dice: &mut fastrand::Rng) -> usize {
        let is_lucky = dice.bool();
        let mut luck = |most| if is_lucky { dice.usize(..=most) } else { 0 };
        let lost = self.root.content.lock().lose_power(&mut luck);
        self.set(Mode::Normal);
        lost
    }
}
