//! Keeps one Tokio runtime for each process, and lets Python wait on it without holding the GIL.
//!
//! A fork copies memory but not threads, so a child that used its parent's runtime would wait for
//! ever. Each process therefore starts its own. What a parent has made is wrapped in [`Owned`], and
//! a child neither uses nor drops it.

use std::pin::pin;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allot_data::outputs::Publisher;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::errors::raise;

/// How long a wait goes without looking for Ctrl-C.
const SLICE: Duration = Duration::from_millis(50);
/// More are dropped until Python has logged these.
const MOST_NOTES: usize = 1024;

/// It is locked only under the GIL, and so is never copied in that state.
static CURRENT: Mutex<Option<&'static Process>> = Mutex::new(None);
static NOTES: LazyLock<(SyncSender<String>, Mutex<Receiver<String>>)> = LazyLock::new(|| {
    let (sender, receiver) = sync_channel(MOST_NOTES);
    (sender, Mutex::new(receiver))
});

pub struct Process {
    id: u32,
    pub runtime: Runtime,
    /// Reads outputs back, also after their job has ended.
    pub outputs: Publisher,
}

impl Process {
    pub fn current(_: Python) -> PyResult<&'static Self> {
        let (mut current, id) = (lock(&CURRENT), std::process::id());
        if let Some(process) = current.filter(|process| process.id == id) {
            return Ok(process);
        }
        if current.is_none() {
            let logs = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
            let logs = logs.without_time().with_level(false).with_target(false).with_ansi(false);
            _ = logs.with_writer(|| Noted).try_init();
        }
        // Most of the cores are for the user's function.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut runtime = Builder::new_multi_thread();
        runtime.worker_threads((cores / 4).clamp(1, 4)).thread_name("allot").enable_all();
        let process = Self { id, runtime: runtime.build()?, outputs: Publisher::default() };
        Ok(current.insert(Box::leak(Box::new(process))))
    }
}

/// Waits without the GIL. An error from a signal's handler, or from `meanwhile`, drops the future.
pub fn wait<T: Send>(
    py: Python,
    future: impl Future<Output = T> + Send,
    mut meanwhile: impl FnMut() -> PyResult<()>,
) -> PyResult<T> {
    let (runtime, mut future) = (&Process::current(py)?.runtime, pin!(future));
    loop {
        let slice = async { tokio::time::timeout(SLICE, &mut future).await };
        let waited = py.detach(|| runtime.block_on(slice));
        log_notes(py)?;
        if let Ok(done) = waited {
            return Ok(done);
        }
        py.check_signals()?;
        meanwhile()?;
    }
}

/// Queues a warning for Python's `logging`, from any thread.
pub fn note(text: &str) {
    _ = NOTES.0.try_send(allot_terminal::output::clean(text));
}

fn log_notes(py: Python) -> PyResult<()> {
    let notes = Vec::from_iter(lock(&NOTES.1).try_iter());
    for note in notes {
        let logger = py.import("logging")?.call_method1("getLogger", ("allot",))?;
        logger.call_method1("warning", ("%s", note))?;
    }
    Ok(())
}

/// tracing writes each event in one call.
struct Noted;

impl std::io::Write for Noted {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        note(String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Unlike parking_lot's, these locks share no table of waiting threads that a fork would leave stale.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that belongs to the process that made it.
pub struct Owned<T> {
    process: u32,
    value: Option<T>,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { process: std::process::id(), value: Some(value) }
    }

    /// None after a fork. What the child then leaves undone is still the parent's to do.
    pub fn if_own(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.process == std::process::id())
    }

    pub fn get(&self) -> PyResult<&T> {
        self.if_own().ok_or_else(|| {
            let why = format!(
                "this client belongs to process {}, and does not survive a fork. Call \
                 allot.connect() or allot.local() in each process",
                self.process
            );
            raise("Forked", why)
        })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.if_own().is_none() {
            std::mem::forget(self.value.take());
        }
    }
}
