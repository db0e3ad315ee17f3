//! The executor's slots, and the threads on which their tasks' chunks are read.
//!
//! All slots draw on one pool, which may grow to the sum of their shares. No slot takes more than
//! its share, so a chunk never waits for a thread that another task is using.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// Tells a chunk that its result is no longer needed. A long read should look now and then.
#[derive(Clone, Debug)]
pub struct Stop(CancellationToken);

impl Stop {
    /// Once this is true, whatever the chunk returns is thrown away.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }
}

pub(super) struct Pool {
    /// It is fair, which makes scans take turns.
    slots: Arc<Semaphore>,
    threads_per_slot: usize,
    threads: Handle,
    /// Only its blocking pool is used, which starts threads on demand and ends idle ones.
    runtime: Option<Runtime>,
}

impl Pool {
    pub fn new(slots: usize, threads_per_slot: usize, idle: Duration) -> std::io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(slots * threads_per_slot)
            .thread_keep_alive(idle)
            .thread_name("allot-chunk")
            .build()?;
        let (slots, threads) = (Arc::new(Semaphore::new(slots)), runtime.handle().clone());
        Ok(Self { slots, threads_per_slot, threads, runtime: Some(runtime) })
    }

    pub async fn slot(self: &Arc<Self>) -> Slot {
        Slot {
            _permit: acquire(&self.slots).await,
            pool: self.clone(),
            threads: Arc::new(Semaphore::new(self.threads_per_slot)),
            chunk_times: Mutex::default(),
        }
    }
}

impl Drop for Pool {
    /// A plain drop would block, which is a panic in async code.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Each of its chunks keeps it until that returns, so that one which is slow to stop takes no thread
/// from the next task.
pub(super) struct Slot {
    _permit: OwnedSemaphorePermit,
    pool: Arc<Pool>,
    threads: Arc<Semaphore>,
    chunk_times: Mutex<Vec<Option<Duration>>>,
}

impl Slot {
    /// None if `stop` fired from outside. However this ends, it fires `stop`.
    pub async fn read<C, T, E>(
        self: &Arc<Self>,
        chunks: Vec<C>,
        read: impl Fn(C, &Stop) -> Result<T, E> + Send + Sync + 'static,
        stop: CancellationToken,
    ) -> Option<Result<Vec<T>, E>>
    where
        C: Send + 'static,
        T: Send + 'static,
        E: Send + 'static,
    {
        let (read, _stop_siblings) = (Arc::new(read), stop.clone().drop_guard());
        let first = {
            let mut times = self.chunk_times.lock();
            let first = times.len();
            times.resize(first + chunks.len(), None);
            first
        };
        let start = |(position, chunk): (usize, C)| {
            let (slot, read, stop) = (self.clone(), read.clone(), Stop(stop.clone()));
            async move {
                let (thread, threads) = (acquire(&slot.threads).await, slot.pool.threads.clone());
                let reading = threads.spawn_blocking(move || {
                    let (_thread, started) = (thread, Instant::now());
                    let output = read(chunk, &stop);
                    slot.chunk_times.lock()[position] = Some(started.elapsed());
                    output
                });
                match reading.await {
                    Ok(output) => output.map(|output| (position, output)),
                    Err(panic) => std::panic::resume_unwind(panic.into_panic()),
                }
            }
        };
        let reading = stream::iter((first..).zip(chunks)).map(start);
        let reading = reading.buffer_unordered(self.pool.threads_per_slot).try_collect::<Vec<_>>();
        let outputs = stop.run_until_cancelled(reading).await.filter(|_| !stop.is_cancelled())?;
        Some(outputs.map(|mut outputs| {
            outputs.sort_unstable_by_key(|&(position, _)| position);
            outputs.into_iter().map(|(_, output)| output).collect()
        }))
    }

    pub fn chunk_times(&self) -> Vec<Option<Duration>> {
        self.chunk_times.lock().clone()
    }
}

async fn acquire(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_owned().await.expect("it is never closed")
}
