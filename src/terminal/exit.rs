//! Ends a command with the exit status that a shell expects.
//!
//! An [`Exit`] is an error that carries only a status. It travels up like any other error, so that
//! guards clean up on the way, and [`run`](crate::run) then ends the process with no message. Before
//! that, the text that is queued for standard error gets a while to be written.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use crate::signals::{StopRequests, stop_catching, was_interrupted, was_told_to_stop};
use crate::stderr;

/// How long a process that was told to stop waits for a reader that takes nothing.
const HURRIED_PATIENCE: Duration = Duration::from_secs(2);

/// Ends a command quietly, with this status.
#[derive(Debug)]
pub struct Exit(u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    pub const FAILURE: Self = Self(1);
    /// The status that Rust gives to a panic.
    pub const PANIC: Self = Self(101);

    /// The status that a shell gives to death by the signal.
    pub fn by(signal: Signal) -> Self {
        Self(128 + signal.as_raw() as u8)
    }

    /// Ends the process, once standard error is written or its reader has stalled.
    pub fn finish(&self) -> ! {
        self.finish_with(if was_told_to_stop() { HURRIED_PATIENCE } else { stderr::PATIENCE })
    }

    /// Ends the process as if it had been told to stop.
    pub fn hurry(&self) -> ! {
        self.finish_with(HURRIED_PATIENCE)
    }

    /// It runs no exit handlers: RocksDB's would free what its threads still use.
    fn finish_with(&self, patience: Duration) -> ! {
        stop_catching();
        stderr::flush(patience);
        // A shell leaves its loop only if the signal was the cause of death.
        if was_interrupted() && self.0 == Self::by(Signal::INT).0 {
            _ = signal_hook::low_level::emulate_default_handler(Signal::INT.as_raw());
        }
        signal_hook::low_level::exit(self.0.into())
    }

    /// Passes on a child's status, unless that is success.
    pub fn like(status: ExitStatus) -> Result<()> {
        match status.code().or(status.signal().map(|signal| 128 + signal)) {
            Some(0) => Ok(()),
            code => Err(Self(code.unwrap_or(1) as u8).into()),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {}", self.0)
    }
}

impl std::error::Error for Exit {}

/// Ends the process once its standard input does, as when its parent is killed.
pub fn exit_with_stdin() {
    std::thread::spawn(|| {
        _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        Exit::FAILURE.hurry()
    });
}

/// Drops the work on a request to stop, so that its guards clean up.
pub async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut stop_requests = StopRequests::catch()?;
    // One may have come between two calls of this, when nobody was listening.
    if was_told_to_stop() {
        return Err(Exit::by(if was_interrupted() { Signal::INT } else { Signal::TERM }).into());
    }
    tokio::select! {
        biased;
        signal = stop_requests.next() => Err(Exit::by(signal).into()),
        // Ctrl-C also reaches the children, whose deaths are then no error.
        result = work => result.map_err(|error| match was_interrupted() {
            true => Exit::by(Signal::INT).into(),
            false => error,
        }),
    }
}
