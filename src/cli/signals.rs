//! Requests to stop, and exit statuses.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::Result;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// Ends a command quietly, with this status.
#[derive(Debug)]
pub struct Exit(pub u8);

impl Exit {
    /// The status that a shell gives to death by the signal.
    pub fn by(signal: Signal) -> Self {
        Self(128 + signal.as_raw() as u8)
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

/// Catches Ctrl-C and SIGTERM from now on. The future is ready at the first.
pub fn stop_requested() -> Result<impl Future<Output = Signal>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
        }
    })
}

/// Drops the work on a request to stop, so that its guards clean up.
pub async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        // Ctrl-C also reaches the children, whose deaths are then no error.
        biased;
        signal = stop_requested()? => Err(Exit::by(signal).into()),
        result = work => result,
    }
}
