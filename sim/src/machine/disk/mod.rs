//! A node's disk, in memory. It can be slow, stall, fill up, fail, lose power and be damaged.
//!
//! All that it holds has two versions: what a reader sees, which outlasts a kill, and what is synced,
//! which outlasts a power cut. Its database is a model of RocksDB, with tables and a write-ahead log. The
//! model works on whole records, so RocksDB's own files are left to the chaos harness.

mod contents;
mod damage;
mod drive;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::system_calls::turn_clocks_back;
use contents::Contents;
pub use damage::Aim;

pub const NO_SPACE: &str = "No space left on device";
pub const FAILED: &str = "Input/output error";
const STALL_CHECK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Normal,
    /// Each job of the node's threads takes this long.
    Slow(Duration),
    Stalled,
    /// Writes fail once so many more have passed.
    Full(u32),
    /// It fails for good in a sync, once so many more have passed. The write before that sync has been made.
    Trapped(u32),
    Failed,
}

#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

struct State {
    contents: Contents,
    mode: Mode,
    /// How many calls the mode has delayed or refused.
    hits: u64,
    sync_time: Duration,
    /// The tables take over the write-ahead log when that has this many records.
    most_records: usize,
    dice: Rng,
}

impl Disk {
    pub fn new(sync_time: Duration, most_records: usize, dice: Rng) -> Self {
        let (contents, mode) = (Contents::default(), Mode::Normal);
        Self(Arc::new(State { contents, mode, hits: 0, sync_time, most_records, dice }.into()))
    }

    /// Returns how many calls the mode before it has delayed or refused.
    pub fn set(&self, mode: Mode) -> u64 {
        let mut state = self.0.lock();
        state.mode = mode;
        std::mem::take(&mut state.hits)
    }

    pub fn has_failed(&self) -> bool {
        self.0.lock().mode == Mode::Failed
    }

    pub fn wipe(&self) {
        self.0.lock().contents = Contents::default();
    }

    /// Returns whether it has torn a record.
    pub fn lose_power(&self) -> bool {
        let State { contents, dice, .. } = &mut *self.0.lock();
        contents.lose_power(dice)
    }

    /// Harms what was synced, and says how. If a power cut comes with it, the last record is spared, since
    /// no node could then tell its loss from a torn write.
    pub fn damage(&self, aim: Aim, spares_log_end: bool) -> Option<String> {
        let State { contents, dice, .. } = &mut *self.0.lock();
        damage::inflict(contents, aim, spares_log_end, dice)
    }

    pub(super) async fn take_time(&self) {
        let time = {
            let state = &mut *self.0.lock();
            state.hits += u64::from(matches!(state.mode, Mode::Slow(_) | Mode::Stalled));
            match state.mode {
                Mode::Slow(time) => time,
                _ => state.sync_time.mul_f64(state.dice.f64()),
            }
        };
        // A timer would round up to a millisecond.
        if time < Duration::from_micros(500) {
            yield_now().await
        } else {
            sleep(time).await
        }
        while self.0.lock().mode == Mode::Stalled {
            sleep(STALL_CHECK).await;
        }
    }
}

impl State {
    fn before_write(&mut self) -> io::Result<()> {
        match &mut self.mode {
            Mode::Failed => return self.refuse(FAILED),
            Mode::Full(0) => return self.refuse(NO_SPACE),
            Mode::Full(writes) => *writes -= 1,
            _ => {}
        }
        Ok(())
    }

    fn before_sync(&mut self) -> io::Result<()> {
        turn_clocks_back(Duration::ZERO);
        match &mut self.mode {
            Mode::Failed | Mode::Trapped(0) => {
                self.mode = Mode::Failed;
                return self.refuse(FAILED);
            }
            Mode::Trapped(syncs) => *syncs -= 1,
            _ => {}
        }
        Ok(())
    }

    fn refuse(&mut self, why: &str) -> io::Result<()> {
        self.hits += 1;
        Err(io::Error::other(why))
    }
}
