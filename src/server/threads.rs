//! The seam through which work leaves the async threads.
//!
//! A coordinator that is late with its pulses loses its office, so nothing that waits for the disk or
//! walks a large ledger may run in a task. [`SystemThreads`] gives such work to real threads. The
//! simulation runs it in its one thread, after a delay of its choosing.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

/// Runs work that may block.
pub trait Threads: Send + Sync {
    /// Runs the job once.
    fn run(&self, job: Box<dyn FnOnce() + Send>);

    /// Calls `step` after each wake-up, whenever the interval passes without one, and a last time when
    /// the worker is dropped. One call may answer several wake-ups, and no two calls overlap.
    fn dedicate(
        &self,
        name: &str,
        interval: Option<Duration>,
        step: Box<dyn FnMut() + Send>,
    ) -> io::Result<Box<dyn Worker>>;
}

/// A thread with one job.
pub trait Worker: Send + Sync {
    /// Has it take another step.
    fn wake(&self);
}

impl dyn Threads {
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (done, result) = tokio::sync::oneshot::channel();
        self.run(Box::new(move || _ = done.send(work())));
        result.await.map_err(|_| io::Error::other("one of its threads has panicked"))?
    }
}

pub(crate) struct SystemThreads;

impl Threads for SystemThreads {
    fn run(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(job);
    }

    fn dedicate(
        &self,
        name: &str,
        interval: Option<Duration>,
        mut step: Box<dyn FnMut() + Send>,
    ) -> io::Result<Box<dyn Worker>> {
        let (wakes, woken) = mpsc::channel();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            let interval = interval.unwrap_or(Duration::MAX);
            while woken.recv_timeout(interval) != Err(RecvTimeoutError::Disconnected) {
                woken.try_iter().for_each(drop);
                step();
            }
            step();
        })?;
        Ok(Box::new(SystemWorker(Some((wakes, thread)))))
    }
}

struct SystemWorker(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Worker for SystemWorker {
    fn wake(&self) {
        self.0.iter().for_each(|(wakes, _)| _ = wakes.send(()));
    }
}

impl Drop for SystemWorker {
    fn drop(&mut self) {
        if let Some((wakes, thread)) = self.0.take() {
            drop(wakes);
            _ = thread.join();
        }
    }
}
