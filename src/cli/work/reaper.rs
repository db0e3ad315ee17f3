//! Kills a COMMAND with its children: when its task is unwanted, or its worker has died.
//!
//! For the second, the worker keeps one small process told of its COMMANDs through a pipe. When the
//! pipe closes, that process kills those that are left.

use std::collections::HashSet;
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::processes::{ProcessTable, pid_of};

pub struct Reaper(PipeWriter);

impl Reaper {
    pub fn start() -> Result<Self> {
        let (orders, pipe) = io::pipe()?;
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own, what kills the worker's whole job does not reach it.
        command.arg("reaper").stdin(orders).stdout(Stdio::null()).process_group(0);
        command.stderr(Stdio::null()).spawn().context("cannot start the process that cleans up")?;
        Ok(Self(pipe))
    }

    /// `leader` has just started a process group.
    pub fn watch(&self, leader: Pid) -> Watched<'_> {
        self.toggle(leader);
        Watched { reaper: self, leader, is_running: true }
    }

    fn toggle(&self, leader: Pid) {
        _ = (&self.0).write_all(format!("{}\n", leader.as_raw_nonzero()).as_bytes());
    }
}

/// Kills the COMMAND when it is dropped.
pub struct Watched<'a> {
    reaper: &'a Reaper,
    leader: Pid,
    is_running: bool,
}

impl Watched<'_> {
    /// The leader has been waited for, so its id may come to mean another process.
    pub fn forget(mut self) {
        self.is_running = false;
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        if self.is_running {
            _ = kill_family(self.leader);
        }
        self.reaper.toggle(self.leader);
    }
}

/// The reaper's process. It reads each id once when its COMMAND starts, and again when that ends.
pub fn run() -> Result<()> {
    let mut running = HashSet::new();
    for line in io::stdin().lines() {
        let leader: i32 = line?.parse()?;
        if !running.remove(&leader) {
            running.insert(leader);
        }
    }
    running.into_iter().filter_map(Pid::from_raw).try_for_each(kill_family)
}

/// Kills the group, and all that descend from its leader: `timeout` and `setsid` start groups of
/// their own.
fn kill_family(leader: Pid) -> Result<()> {
    // Stopped processes cannot fork or exit, so none drops out of sight between two listings.
    _ = kill_process_group(leader, Signal::STOP);
    let mut family = HashSet::new();
    let listed = ProcessTable::new().map(|mut table| {
        loop {
            let found = table.select(|line| line.contains(&leader)).into_iter().filter_map(pid_of);
            let new: Vec<_> = found.filter(|&pid| family.insert(pid)).collect();
            if new.is_empty() {
                break;
            }
            new.into_iter().for_each(|pid| _ = kill_process(pid, Signal::STOP));
        }
    });
    family.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    _ = kill_process_group(leader, Signal::KILL);
    listed
}
