//! Runs this binary again as a child process that does not outlive its parent.
//!
//! A parent that is killed cannot stop its children. So the child gets a pipe as its standard input,
//! and exits when that closes, which the kernel sees to however the parent dies.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;

/// It is in this process's group, is killed when dropped, and exits if this process is killed.
pub struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    log: PathBuf,
}

impl Process {
    /// Standard error is added to the file `log`.
    pub fn spawn(
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        log: PathBuf,
    ) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("--exit-with-stdin")
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // Settings that are meant for a real cluster must not lead these processes to it, or its data.
        let is_setting =
            |name: &OsString| name != "ALLOT_LOG" && name.as_encoded_bytes().starts_with(b"ALLOT_");
        for name in std::env::vars_os().map(|(name, _)| name).filter(is_setting) {
            command.env_remove(name);
        }
        let mut child =
            command.stderr(File::options().append(true).create(true).open(&log)?).spawn()?;
        let stdout = ChildStdout::from_std(child.stdout.take().context("no pipe from the child")?)?;
        Ok(Self { child, output: BufReader::new(stdout).lines(), log })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line of its output, or None once it has exited with success. Safe to cancel.
    pub async fn next_line(&mut self) -> Result<Option<String>> {
        if let Some(line) = self.output.next_line().await? {
            return Ok(Some(line));
        }
        // `wait` would close standard input, and so race with the exit that is under way.
        let _stdin = self.child.stdin.take();
        let status = self.child.wait()?;
        if status.success() {
            return Ok(None);
        }
        let log = fs::read_to_string(&self.log)?;
        let why = log.lines().last().and_then(|line| line.strip_prefix("error: "));
        Err(why.map_or_else(|| anyhow!("{status}"), |why| anyhow!("{why}")))
    }

    /// Waits for it to exit. Safe to cancel.
    pub async fn finish(&mut self) -> Result<()> {
        while self.next_line().await?.is_some() {}
        Ok(())
    }

    /// kill -9.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
