//! The parent process of a COMMAND that runs under a hold. It kills the COMMAND when the *wrapper*,
//! the `allot ref` or `allot move` process that has the hold, is dead or frozen and cannot.
//!
//! The wrapper keeps telling it, through a pipe, until when the hold is certain. If the wrapper
//! dies the pipe closes, and if it is frozen the time runs out.
//!
//! The COMMAND joins the wrapper's process group, so it uses the terminal as it would without
//! Allot. The watchdog has a group of its own, and later a session, so that what stops or kills the
//! wrapper's group does not reach it.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setpgid, setsid, wait};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;

use super::descendants::{Descendants, has_children};
use crate::exit::Exit;
use crate::output::note;

const UNCERTAIN: &str = "COMMAND was killed, since its hold is no longer certain";

#[derive(clap::Args)]
pub struct Args {
    orders: PathBuf,
    process_group: i32,

    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// By [`host_clock`].
    RunUntil(Duration),
    Stop {
        signal: i32,
        pass_on: bool,
    },
}

/// The monotonic clock, in a form that means the same in every process.
pub fn host_clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub async fn run(args: Args) -> Result<()> {
    let descendants = Descendants::adopt()?;
    let watched = watch(args).await;
    descendants.kill();
    watched
}

async fn watch(Args { orders, process_group, command }: Args) -> Result<()> {
    let mut orders = BufReader::new(pipe::OpenOptions::new().open_receiver(orders)?).lines();
    let mut next_order =
        async || serde_json::from_str::<Order>(&orders.next_line().await.ok()??).ok();
    let mut until = match next_order().await {
        Some(Order::RunUntil(until)) if host_clock() < until => until,
        _ => bail!("COMMAND was stopped before it could start"),
    };

    let program = &command[0];
    let child = Command::new(program).args(&command[1..]).process_group(process_group).spawn();
    let child = Pid::from_child(&child.with_context(|| format!("cannot run {program:?}"))?);
    leave_session(process_group);
    let child_has_exited = Arc::new(AtomicBool::new(false));
    let mut exit = tokio::task::spawn_blocking({
        let child_has_exited = child_has_exited.clone();
        move || reap(child, &child_has_exited)
    });
    loop {
        let order = tokio::select! {
            biased;
            status = &mut exit => return Exit::like(status??),
            order = next_order() => order,
            () = tokio::time::sleep(until.saturating_sub(host_clock())) => None,
        };
        match order.context(UNCERTAIN)? {
            Order::RunUntil(later) => until = later,
            Order::Stop { signal, pass_on } => {
                let signal = Signal::from_named_raw(signal).context("an unknown signal")?;
                if child_has_exited.load(Ordering::Relaxed) {
                    return Err(Exit::by(signal).into());
                }
                if pass_on {
                    _ = kill_process(child, signal);
                }
            }
        }
    }
}

/// While the COMMAND's parent is in another group of its session, the COMMAND's death can orphan the
/// wrapper's group. If the wrapper is stopped then, the kernel hangs up on all of that group.
fn leave_session(wrappers_group: i32) {
    // A group's leader cannot start a session. This fails only if the group is gone or out of sight.
    _ = setpgid(None, Pid::from_raw(wrappers_group)).and_then(|()| setsid());
}

/// What a successful COMMAND left running may be part of its work, so that must succeed too.
fn reap(child: Pid, child_has_exited: &AtomicBool) -> Result<ExitStatus> {
    let reap_one = || retry_on_intr(|| wait(WaitOptions::empty()));
    let status = loop {
        if let Some((_, status)) = reap_one()?.filter(|&(pid, _)| pid == child) {
            break ExitStatus::from_raw(status.as_raw());
        }
    };
    child_has_exited.store(true, Ordering::Relaxed);
    if status.success() && has_children() {
        note!("allot: COMMAND has exited; waiting for the processes that it left running");
        while let Ok(Some((_, left))) = reap_one() {
            if left.exit_status() != Some(0) {
                return Ok(ExitStatus::from_raw(left.as_raw()));
            }
        }
    }
    Ok(status)
}
