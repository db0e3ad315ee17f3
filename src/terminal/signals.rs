//! Catches Ctrl-C and SIGTERM, so that a command can clean up before it ends.
//!
//! Each is a request to stop. A command can wait for the next one, or ask whether one has come. How
//! the process then ends is left to [`exit`](crate::exit).

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

/// Set within the signal handler, and so before any task hears of the signal.
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static WAS_TOLD_TO_STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static IS_FINISHING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Ctrl-C and SIGTERM.
pub struct StopRequests {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl StopRequests {
    /// From now on neither ends the process, until it only waits for standard error to be read.
    pub fn catch() -> Result<Self> {
        signal_hook::flag::register(Signal::INT.as_raw(), INTERRUPTED.clone())?;
        for signal in [Signal::INT, Signal::TERM].map(Signal::as_raw) {
            signal_hook::flag::register(signal, WAS_TOLD_TO_STOP.clone())?;
            signal_hook::flag::register_conditional_default(signal, IS_FINISHING.clone())?;
        }
        let [interrupt, terminate] =
            [SignalKind::interrupt(), SignalKind::terminate()].map(unix::signal);
        Ok(Self { interrupt: interrupt?, terminate: terminate? })
    }

    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        }
    }
}

pub fn was_told_to_stop() -> bool {
    WAS_TOLD_TO_STOP.load(Ordering::Relaxed)
}

/// Whether one of the requests was Ctrl-C.
pub(crate) fn was_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// From now on a request to stop ends the process at once, as if it had never been caught.
pub(crate) fn stop_catching() {
    IS_FINISHING.store(true, Ordering::Relaxed);
}
