//! Runs a COMMAND for as long as a hold is certain.
//!
//! The *wrapper*, which is the `allot ref` or `allot move` process, does not start the COMMAND
//! itself. It starts a `watchdog` that does, and keeps telling that until when the hold is certain.
//! If the hold comes into doubt or the watchdog is killed, the wrapper kills all that is left.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::fd::AsRawFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use allot_client::Hold;
use anyhow::{Context, Result, bail};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::descendants::Descendants;
use super::watchdog::{Order, host_clock};
use crate::signals::StopRequests;

/// Well within the quarter of the shortest lease that lies between two renewals.
const ORDER_INTERVAL: Duration = Duration::from_millis(50);

/// Returns the COMMAND's status. Nothing that it started is left running, whatever is returned.
pub async fn supervise(
    hold: &Hold,
    command: &[OsString],
    environment: &[(&str, &str)],
) -> Result<ExitStatus> {
    let stop_requests = StopRequests::catch()?;
    let descendants = Descendants::adopt()?;
    let (reader, writer) = std::io::pipe()?;
    let mut orders = pipe::Sender::from_owned_fd(writer.into())?;
    fcntl_setfd(&reader, FdFlags::empty())?;
    // The file may have been replaced while this process waited in the queue.
    let own_binary =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let watchdog = Command::new(own_binary)
        .arg0("allot")
        .args([
            "watchdog",
            &format!("/dev/fd/{}", reader.as_raw_fd()),
            // It is 0 if the group lies outside this PID namespace, which rustix takes for impossible.
            &nix::unistd::getpgrp().to_string(),
            "--",
        ])
        .args(command)
        .env("ALLOT_TOKEN", hold.token().to_string())
        .envs(environment.iter().copied())
        .process_group(0)
        .spawn();
    drop(reader);

    let status =
        direct(watchdog.context("cannot start the watchdog")?, &mut orders, hold, stop_requests)
            .await;
    // A watchdog that exited by itself has left nothing.
    if !status.as_ref().is_ok_and(|status| status.code().is_some()) {
        descendants.kill();
    }
    status
}

async fn direct(
    mut watchdog: Child,
    orders: &mut pipe::Sender,
    hold: &Hold,
    mut stop_requests: StopRequests,
) -> Result<ExitStatus> {
    let mut ticks = tokio::time::interval(ORDER_INTERVAL);
    let mut ordered_until = None;
    loop {
        let order = tokio::select! {
            biased;
            () = hold.in_doubt() => bail!("the hold is in doubt, since its lease was not renewed in time. COMMAND was killed"),
            signal = stop_requests.next() => {
                // A terminal has sent its Ctrl-C to COMMAND too.
                let pass_on = signal != Signal::INT || !std::io::stdin().is_terminal();
                Order::Stop { signal: signal.as_raw(), pass_on }
            }
            status = watchdog.wait() => return Ok(status?),
            _ = ticks.tick() => match hold.trusted_until() {
                Some(until) if ordered_until.replace(until) != Some(until) => {
                    // The host's clock is read first, so a pause here can only shorten the time.
                    Order::RunUntil(host_clock() + until.saturating_duration_since(Instant::now()))
                }
                _ => continue,
            },
        };
        // If the watchdog has gone, the next round finds its status.
        _ = orders.write_all(format!("{}\n", serde_json::to_string(&order)?).as_bytes()).await;
    }
}
