//! Runs the user's COMMAND for one task.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use allot_client::Task;
use allot_data::Location;
use allot_data::jobs::Fault;
use allot_data::outputs::Attempt;
use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::placeholder;
use super::reaper::Reaper;
use super::relay::Relay;
use super::spec::Spec;

/// No cluster takes a larger commit. It stops a command that prints without end.
pub const MOST_OUTPUT_BYTES: u64 = 512 << 10;
/// A service manager signals the worker and its COMMANDs together. The worker must hear first.
const SHUTDOWN_LAG: Duration = Duration::from_millis(500);

pub struct Program {
    words: Vec<OsString>,
    /// Whether `{}` stands for the input's path, and is there.
    takes_path: bool,
    reaper: Reaper,
}

/// What one run of it is given.
pub struct Call<'a> {
    pub task: &'a Task,
    pub spec: &'a Spec,
    pub input: Option<Location>,
    /// That of an input that is an object.
    pub copy: Option<&'a Path>,
    /// Whether the task is all of the input.
    pub is_whole_file: bool,
}

impl Program {
    /// Fails if it could not be started, as far as that can be told beforehand.
    pub fn new(words: &[OsString], fills_in_path: bool) -> Result<Self> {
        let program = words.first().context("no COMMAND")?;
        let takes_path = fills_in_path && words.iter().any(|word| placeholder::is_in(word));
        if !(takes_path && placeholder::is_in(program)) {
            crate::processes::check_runnable(program)?;
        }
        // By the time that the scan starts, an upgrade may have replaced this binary.
        Ok(Self { words: words.into(), takes_path, reaper: Reaper::start()? })
    }

    /// Fails if the path of one of these would become code.
    pub fn check_paths(&self, inputs: impl Iterator<Item = Location>) -> Result<()> {
        if self.takes_path { placeholder::check(&self.words, inputs.map(as_path)) } else { Ok(()) }
    }

    /// Returns its standard output, unless that goes to the attempt. Dropping the future kills it.
    pub async fn run(&self, call: Call<'_>, attempt: Option<&mut Attempt>) -> Result<Vec<u8>> {
        let is_url = call.copy.is_none() && call.input.as_ref().is_some_and(Location::is_remote);
        let decoy = is_url.then(make_decoy).transpose()?;
        let mut command = self.command(&call, decoy.as_ref())?;
        let program = command.as_std().get_program().to_owned();
        command.envs(attempt.as_ref().map(|attempt| ("ALLOT_OUTPUT", attempt.path())));
        self.reaper.expect(&mut command);
        let cannot = || format!("cannot run {program:?}");
        let mut child = match program == self.words[0] {
            true => command.spawn().with_context(|| Fault(cannot()))?,
            // The input itself is the program.
            false => command.spawn().with_context(cannot)?,
        };
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32)).context("no process")?;
        let watched = self.reaper.watch(leader);
        let stdout = child.stdout.take().context("no pipe")?;
        let mut errors = Relay::of(&mut child);
        let exit = async {
            // Children that it leaves may keep standard output open, which only a success waits for.
            let output = tokio::select! {
                output = take_output(stdout, attempt) => output?,
                Ok(true) = fails(leader) => Vec::new(),
            };
            if fails(leader).await? {
                _ = kill_process_group(leader, Signal::KILL);
            }
            watched.forget();
            anyhow::Ok((output, child.wait().await?))
        };
        let (output, status) = errors.until(exit).await?;
        if was_told_to_stop(status) {
            tokio::time::sleep(SHUTDOWN_LAG).await;
        }
        let error_tail = errors.tail();
        let separator = if error_tail.is_empty() { "" } else { ": " };
        ensure!(status.success(), "{program:?} ended with {status}{separator}{error_tail}");
        ensure!(
            decoy.map_or(Ok(0), |mut decoy| decoy.stream_position())? == 0,
            "{program:?} read its standard input, which under --no-download does not have the object"
        );
        Ok(output)
    }

    fn command(
        &self,
        &Call { task, spec, ref input, copy, is_whole_file }: &Call,
        decoy: Option<&File>,
    ) -> Result<Command> {
        let url = input.as_ref().filter(|input| input.is_remote()).map(Location::to_string);
        let path = copy.map(Path::to_owned).or(input.clone().map(as_path));
        let path = path.as_deref();
        self.check_paths(copy.map(|copy| Location::Local(copy.into())).into_iter())?;
        ensure!(!task.part().contains('\0'), "no variable can hold a name with a zero byte");
        let filled = |word: &OsStr| match path.filter(|_| self.takes_path) {
            Some(path) => placeholder::fill(word, path),
            None => word.to_owned(),
        };
        // A filter would otherwise turn an empty input into an empty output, and succeed.
        let stdin = match path.filter(|_| is_whole_file && !self.takes_path) {
            Some(_) if let Some(decoy) = decoy => decoy.try_clone()?.into(),
            Some(path) => File::open(path).with_context(|| format!("cannot read {path:?}"))?.into(),
            None => Stdio::null(),
        };
        let mut command = Command::new(filled(&self.words[0]));
        spec.give_to(&mut command)
            .args(self.words[1..].iter().map(|word| filled(word)))
            .env("ALLOT_PART", task.part())
            .env("ALLOT_BEGIN", task.marks().start.to_string())
            .env("ALLOT_END", task.marks().end.to_string())
            .env("ALLOT_TOKEN", task.token().to_string())
            .env_remove("ALLOT_PATH")
            .env_remove("ALLOT_URL")
            .env_remove("ALLOT_OUTPUT")
            .envs(url.map(|url| ("ALLOT_URL", url)))
            .envs(path.map(|path| ("ALLOT_PATH", path)))
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        Ok(command)
    }
}

/// A standard input that shows whether it was read. Some filters take even an error for its end.
fn make_decoy() -> Result<File> {
    let decoy = File::from(memfd_create("allot-no-input", MemfdFlags::CLOEXEC)?);
    decoy.write_all_at(b"\n", 0)?;
    Ok(decoy)
}

fn as_path(input: Location) -> PathBuf {
    match input {
        Location::Local(path) => path,
        Location::Remote(url) => url.to_string().into(),
    }
}

fn was_told_to_stop(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    [Signal::TERM, Signal::INT].iter().any(|stop| signal == Some(stop.as_raw()))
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

async fn take_output(
    stdout: impl AsyncRead + Unpin,
    attempt: Option<&mut Attempt>,
) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    match attempt {
        Some(attempt) => attempt.copy(stdout).await?,
        None => _ = stdout.take(MOST_OUTPUT_BYTES + 1).read_to_end(&mut output).await?,
    }
    ensure!(
        output.len() as u64 <= MOST_OUTPUT_BYTES,
        "its output is too large: over {MOST_OUTPUT_BYTES} bytes. With --output-dir it may have any size"
    );
    Ok(output)
}
