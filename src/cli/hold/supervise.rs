//! The wrapper's side of running a COMMAND under a hold. `watchdog` is the other.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::fd::AsRawFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use allot_client::Hold;
use anyhow::{Result, bail};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::descendants::Descendants;
use super::watchdog::{Order, host_clock};

/// Well within the quarter of the shortest lease that lies between two renewals.
const ORDER_INTERVAL: Duration = Duration::from_millis(50);

/// Returns the COMMAND's status. Nothing that it started is left running, whatever is returned.
pub async fn supervise(
    hold: &Hold,
    command: &[OsString],
    environment: &[(&str, &str)],
) -> Result<ExitStatus> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // These are the watchdog's too, should that be the one who is killed.
    let _descendants = Descendants::adopt()?;
    let (reader, writer) = std::io::pipe()?;
    fcntl_setfd(&reader, FdFlags::empty())?;
    let mut watchdog = Command::new(std::env::current_exe()?)
        .args(["watchdog", &format!("/dev/fd/{}", reader.as_raw_fd()), "--"])
        .args(command)
        .env("ALLOT_TOKEN", hold.token().to_string())
        .envs(environment.iter().copied())
        .spawn()?;
    drop(reader);

    let mut orders = pipe::Sender::from_owned_fd(writer.into())?;
    let mut ticks = tokio::time::interval(ORDER_INTERVAL);
    let mut ordered_until = None;
    loop {
        let order = tokio::select! {
            biased;
            () = hold.in_doubt() => bail!("the hold is in doubt, since its lease was not renewed in time. COMMAND was killed"),
            status = watchdog.wait() => return Ok(status?),
            _ = terminate.recv() => Order::Terminate,
            // A terminal has sent its Ctrl-C to COMMAND too.
            _ = interrupt.recv(), if !std::io::stdin().is_terminal() => Order::Interrupt,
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
