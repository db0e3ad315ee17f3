//! The process between a wrapper and its COMMAND, which kills the COMMAND when the wrapper cannot.
//!
//! The wrapper keeps telling it, through a pipe, until when the hold is certain. If the wrapper dies
//! the pipe closes, and if it is frozen the time runs out. The COMMAND stays in the wrapper's process
//! group, so it can use the terminal as it would without Allot.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::descendants::Descendants;
use crate::output::note;
use crate::signals::Exit;

#[derive(clap::Args)]
pub struct Args {
    orders: PathBuf,

    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// By [`host_clock`].
    RunUntil(Duration),
    Interrupt,
    Terminate,
}

/// The monotonic clock, in a form that means the same in every process.
pub fn host_clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub async fn run(Args { orders, command }: Args) -> Result<()> {
    // A signal to the whole group must not take the watchdog and leave the COMMAND.
    let kinds = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
        SignalKind::quit(),
    ];
    let _ignored = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
    let _descendants = Descendants::adopt()?;
    let mut orders = BufReader::new(pipe::OpenOptions::new().open_receiver(orders)?).lines();
    let mut next_order =
        async || serde_json::from_str::<Order>(&orders.next_line().await.ok()??).ok();

    let Some(Order::RunUntil(mut until)) = next_order().await else {
        return Err(Exit::by(Signal::TERM).into());
    };
    if host_clock() >= until {
        return Err(too_late());
    }
    let program = &command[0];
    let child = Command::new(program)
        .args(&command[1..])
        .spawn()
        .with_context(|| format!("cannot run {program:?}"))?;
    let child = Pid::from_child(&child);
    let mut exit = tokio::task::spawn_blocking(move || reap_until(child));
    loop {
        let order = tokio::select! {
            biased;
            status = &mut exit => return Exit::like(status??),
            order = next_order() => order,
            () = tokio::time::sleep(until.saturating_sub(host_clock())) => None,
        };
        let signal = match order.ok_or_else(too_late)? {
            Order::RunUntil(later) => {
                until = later;
                continue;
            }
            Order::Interrupt => Signal::INT,
            Order::Terminate => Signal::TERM,
        };
        _ = kill_process(child, signal);
    }
}

/// Orphans that the watchdog has adopted are reaped on the way.
fn reap_until(child: Pid) -> Result<ExitStatus> {
    loop {
        let reaped = rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))?;
        if let Some((_, status)) = reaped.filter(|&(pid, _)| pid == child) {
            return Ok(ExitStatus::from_raw(status.as_raw()));
        }
    }
}

fn too_late() -> anyhow::Error {
    note!("allot: killing COMMAND, since its hold is no longer certain");
    Exit::by(Signal::KILL).into()
}
