//! Runs the user's COMMAND for one task.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;

use allot_client::Task;
use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::reaper::Reaper;
use super::relay::Relay;

/// Far above any output that can be committed. It stops a command that prints without end.
const MOST_OUTPUT_BYTES: usize = 1 << 20;

/// Returns its standard output, if it succeeds. Dropping the future kills it.
pub async fn run(
    words: &[OsString],
    task: &Task,
    spec: &[u8],
    path: Option<&Path>,
    reaper: &Reaper,
) -> Result<Vec<u8>> {
    let (program, arguments) = words.split_first().context("no COMMAND")?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("ALLOT_PART", task.part())
        .env("ALLOT_BEGIN", task.marks().start.to_string())
        .env("ALLOT_END", task.marks().end.to_string())
        .env("ALLOT_SPEC", OsStr::from_bytes(spec))
        .env("ALLOT_TOKEN", task.token().to_string())
        .env_remove("ALLOT_PATH")
        .envs(path.map(|path| ("ALLOT_PATH", path)))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
    let leader = child.id().and_then(|id| Pid::from_raw(id as i32)).context("no process")?;
    let watched = reaper.watch(leader);
    let stdout = child.stdout.take().context("no pipe")?;
    let mut errors = Relay::of(&mut child);
    let exit = async {
        // Children that it leaves may keep standard output open, which only a success waits for.
        let output = tokio::select! {
            output = read_output(stdout) => output?,
            Ok(true) = fails(leader) => Vec::new(),
        };
        if fails(leader).await? {
            _ = kill_process_group(leader, Signal::KILL);
        }
        watched.forget();
        anyhow::Ok((output, child.wait().await?))
    };
    let (output, status) = errors.until(exit).await?;
    let error_tail = errors.tail();
    let separator = if error_tail.is_empty() { "" } else { ": " };
    ensure!(status.success(), "{program:?} ended with {status}{separator}{error_tail}");
    Ok(output)
}

/// Waits for its exit and leaves it unreaped, so that its id cannot come to mean another process.
async fn fails(child: Pid) -> Result<bool> {
    let mut exits = signal(SignalKind::child())?;
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    loop {
        match waitid(WaitId::Pid(child), peek)? {
            Some(status) => return Ok(status.exit_status() != Some(0)),
            None => _ = exits.recv().await,
        }
    }
}

async fn read_output(stdout: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    stdout.take(MOST_OUTPUT_BYTES as u64).read_to_end(&mut output).await?;
    ensure!(
        output.len() < MOST_OUTPUT_BYTES,
        "its output is too large: over {MOST_OUTPUT_BYTES} bytes"
    );
    Ok(output)
}
