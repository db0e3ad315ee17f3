//! Writes the history as it happens.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use allot_chaos::history::{Event, FILE, Facts, Micros, Record, SECOND};
use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::exit::Exit;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Clock {
    origin: Micros,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Self { origin: 0 }.now() }
    }

    pub fn now(self) -> Micros {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        now.tv_sec as u64 * SECOND + now.tv_nsec as u64 / 1000 - self.origin
    }
}

pub struct Recorder {
    pub clock: Clock,
    pub facts: Mutex<Facts>,
    dir: PathBuf,
    file: File,
}

impl Recorder {
    pub fn create(dir: &Path) -> Result<Self> {
        let (file, dir) = (File::create(dir.join(FILE))?, dir.to_owned());
        Ok(Self { clock: Clock::start(), facts: Mutex::default(), dir, file })
    }

    pub fn create_log(&self, process: &str) -> Result<File> {
        Ok(File::create(self.dir.join(format!("{process}.log")))?)
    }

    pub fn note(&self, process: &str, event: Event) {
        self.record(&Record { at: self.clock.now(), process: process.into(), event });
    }

    /// Stops the run if it cannot: a history with a line missing could accuse or excuse wrongly.
    pub fn record(&self, record: &Record) {
        let line = serde_json::to_string(record).expect("a record is plain data") + "\n";
        if let Err(error) = (&self.file).write_all(line.as_bytes()) {
            eprintln!("error: cannot write the history: {error}");
            std::process::exit(Exit::Error as i32);
        }
        self.facts.lock().learn(record);
    }
}
