//! Requests to stop.

use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// Ends a command quietly, with the status that a shell gives to death by that signal.
#[derive(Debug)]
pub struct Stopped(Signal);

impl Stopped {
    pub const BY_CLOSED_PIPE: Self = Self(Signal::PIPE);

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(128 + self.0.as_raw() as u8)
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stopped by signal {}", self.0.as_raw())
    }
}

impl std::error::Error for Stopped {}

/// Catches Ctrl-C and SIGTERM from now on. The future is ready at the first.
pub fn stop_requested() -> Result<impl Future<Output = Stopped>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Stopped(Signal::INT),
            _ = terminate.recv() => Stopped(Signal::TERM),
        }
    })
}

/// Drops the work on a request to stop, so that its guards clean up.
pub async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        // Ctrl-C also reaches the children, whose deaths are then no error.
        biased;
        stopped = stop_requested()? => Err(stopped.into()),
        result = work => result,
    }
}
