//! Kills a COMMAND with all its children, when its task is no longer wanted or its worker has died.
//!
//! A worker that is killed cannot clean up. So it starts one small process, the *reaper*, and tells
//! it through a pipe of each COMMAND that starts or ends. The reaper kills one when it is told to,
//! and all that are left when the pipe closes.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::processes::{ProcessTable, pid_of};

const EXPECT: &str = "expect";
const WATCH: &str = "watch";
const FORGET: &str = "forget";
const KILL: &str = "kill";
/// The variable by which a COMMAND is found if its worker died before it could name it.
const MARK: &str = "ALLOT_REAPER_MARK";
/// A process that is being started closes the pipe a moment before its variables show.
const EXEC_TIME: Duration = Duration::from_millis(100);

pub struct Reaper(Child);

impl Reaper {
    pub fn start() -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own, what kills the worker's whole job does not reach it.
        command.arg("reaper").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(command.spawn().context("cannot start the process that cleans up")?))
    }

    /// For the COMMAND that is started next.
    pub fn expect(&self, command: &mut tokio::process::Command) {
        let mark = fastrand::u64(..).to_string();
        self.tell(EXPECT, &mark);
        command.env(MARK, mark);
    }

    /// `leader` has just started a process group.
    pub fn watch(&self, leader: Pid) -> Watched<'_> {
        self.tell(WATCH, leader.as_raw_nonzero());
        Watched { reaper: self, leader, is_running: true }
    }

    /// Returns whether it is there to hear.
    fn tell(&self, order: &str, subject: impl Display) -> bool {
        let line = format!("{order} {subject}\n");
        self.0.stdin.as_ref().is_some_and(|mut pipe| pipe.write_all(line.as_bytes()).is_ok())
    }
}

impl Drop for Reaper {
    /// Closes the pipe and waits, so that no COMMAND outlives the worker.
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

/// Kills the COMMAND when it is dropped.
pub struct Watched<'a> {
    reaper: &'a Reaper,
    leader: Pid,
    is_running: bool,
}

impl Watched<'_> {
    /// Once the leader is reaped, its id may come to mean another process.
    pub fn forget(mut self) {
        self.is_running = false;
        self.reaper.tell(FORGET, self.leader.as_raw_nonzero());
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        if self.is_running {
            // At once, since its task may be about to go to another.
            _ = kill_process_group(self.leader, Signal::STOP);
            if !self.reaper.tell(KILL, self.leader.as_raw_nonzero()) {
                _ = kill_process_group(self.leader, Signal::KILL);
            }
        }
    }
}

/// The reaper's process.
pub fn run() -> Result<()> {
    let (mut orders, mut line) = (BufReader::new(io::stdin()), String::new());
    let (mut running, mut doomed, mut expected) = (HashSet::new(), HashSet::new(), None);
    while orders.read_line(&mut line)? > 0 {
        let (order, subject) = line.trim_end().split_once(' ').context("a malformed order")?;
        let leader = || subject.parse().ok().and_then(Pid::from_raw).context("a malformed id");
        match order {
            EXPECT => expected = Some(format!("{MARK}={subject}")),
            WATCH => {
                running.insert(leader()?);
                expected = None;
            }
            KILL => doomed.extend(running.take(&leader()?)),
            _ => _ = running.remove(&leader()?),
        }
        line.clear();
        // All that have come meanwhile share their listings.
        if orders.buffer().is_empty() {
            kill_families(std::mem::take(&mut doomed));
        }
    }
    kill_families(running);
    if let Some(variable) = expected {
        std::thread::sleep(EXEC_TIME);
        kill_families(marked_with(&variable)?);
    }
    Ok(())
}

fn marked_with(variable: &str) -> Result<HashSet<Pid>> {
    let marked = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let variables = fs::read(entry.path().join("environ")).ok()?;
        variables.split(|&byte| byte == 0).any(|it| it == variable.as_bytes()).then_some(pid)
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(marked).collect())
}

/// Kills the groups, and all that descend from their leaders: `timeout` and `setsid` start groups of
/// their own.
fn kill_families(leaders: HashSet<Pid>) {
    // Stopped processes cannot fork or exit, so none drops out of sight between two listings. But
    // the kernel may hang up on a dead worker's stopped group, so a listing comes first.
    let mut family = HashSet::new();
    while !leaders.is_empty()
        && let Ok(mut table) = ProcessTable::new()
    {
        let is_kin = |pid: &Pid| leaders.contains(pid) || family.contains(pid);
        let found = table.select(|line| line.iter().any(is_kin)).into_iter().filter_map(pid_of);
        let new: Vec<_> = found.filter(|&pid| family.insert(pid)).collect();
        if new.is_empty() {
            break;
        }
        new.into_iter().for_each(|pid| _ = kill_process(pid, Signal::STOP));
    }
    family.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    leaders.into_iter().for_each(|leader| _ = kill_process_group(leader, Signal::KILL));
}
