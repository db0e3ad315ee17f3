//! A node's disk: a FUSE file system in memory, which can lose power, fill up, stall, slow
//! down and corrupt its files.

mod damage;
mod fuse;
mod tree;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use fuser::Errno;
use parking_lot::{Condvar, Mutex};

pub use damage::Aim;
pub use tree::Purpose;
use tree::{Content, Inode, Survivors};

/// A real sync takes time, in which a power cut finds data that is written and not yet safe.
const SYNC_TIME: Duration = Duration::from_millis(1);
pub const SLOW_SYNC_TIME: Duration = Duration::from_millis(300);
/// More than a node has syncs under way, so that no call waits behind another file's sync.
const THREADS: usize = 8;

/// The syncs that an ambush can wait for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prey {
    /// One of those that save a snapshot.
    Save,
    /// That of an append to the log which a power cut can tear.
    Append,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Normal,
    /// Writes fail once they have used up this many bytes.
    Full(usize),
    /// Writes and syncs wait.
    Stalled,
    /// Stalls in a sync of this kind, once so many of them have passed.
    Ambush(Prey, u32),
    Off,
}

/// Every write and sync passes through it.
#[derive(Default)]
struct Gate {
    /// With the number of calls that it has stalled or refused.
    mode: Mutex<(Mode, u64)>,
    changed: Condvar,
    /// How many faults slow it down. That is no mode, so that a power cut can meet a slow sync.
    brakes: AtomicU32,
    slow_syncs: AtomicU64,
}

impl Gate {
    fn sync_time(&self) -> Duration {
        if self.brakes.load(Relaxed) == 0 {
            return SYNC_TIME;
        }
        self.slow_syncs.fetch_add(1, Relaxed);
        SLOW_SYNC_TIME
    }

    /// Returns how many of the bytes may be written.
    fn pass(&self, bytes: usize, sync: Option<Prey>) -> Result<usize, Errno> {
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
                Mode::Ambush(prey, 0) if sync == Some(*prey) => *mode = Mode::Stalled,
                Mode::Ambush(prey, syncs) => {
                    *syncs -= u32::from(sync == Some(*prey));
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
    fn empty() -> Self {
        let content = Content::empty_dir().into();
        let root = Arc::new(Inode { number: 1, purpose: Purpose::Other, content });
        Self { gate: Arc::default(), root }
    }

    /// It stays mounted until the sandbox ends.
    pub fn mount(path: &Path) -> Result<Self> {
        let disk = Self::empty();
        let files = fuse::Files::new(disk.root.clone(), disk.gate.clone());
        let mut config = fuser::Config::default();
        config.n_threads = Some(THREADS);
        let session = fuser::spawn_mount(files, path, &config);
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

    /// Each sync is slow until the future ends. Returns how many were.
    pub async fn slow_down(&self, until: impl Future<Output = ()>) -> u64 {
        let before = self.gate.slow_syncs.load(Relaxed);
        self.gate.brakes.fetch_add(1, Relaxed);
        until.await;
        self.gate.brakes.fetch_sub(1, Relaxed);
        self.gate.slow_syncs.load(Relaxed) - before
    }

    /// For a disk that is off, and whose node is dead. Returns the bytes that were lost.
    pub fn restore_power(&self, dice: &mut fastrand::Rng) -> usize {
        use Survivors::*;
        let survivors = [Nothing, Starts, Sectors, Sectors][dice.usize(..4)];
        let lost = self.root.content.lock().lose_power(survivors, dice);
        self.set(Mode::Normal);
        lost
    }

    /// For a disk whose node is dead. Harms one file of this data directory and says how, unless
    /// none fits the aim. If the disk is off, the end of the log is spared.
    pub fn damage(&self, data_dir: &str, aim: Aim, dice: &mut fastrand::Rng) -> Option<String> {
        let spares_log_end = self.gate.mode.lock().0 == Mode::Off;
        damage::inflict(&self.root.child(data_dir)?, aim, spares_log_end, dice)
    }
}
