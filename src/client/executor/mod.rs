//! Runs several of a replica's tasks at once, and reads each on several threads.
//!
//! A *slot* is room for one running task, and there is a fixed number of them. The caller may cut a
//! task into *chunks*, which are read on the few threads that belong to its slot.
//!
//! One flat pool would let a task with many chunks queue ahead of every other. Here a task that has
//! a slot has threads that nothing else can take, so as many tasks make progress as there are
//! slots.

mod job;
mod report;
mod threads;

use std::any::Any;
use std::fmt;
use std::num::NonZeroUsize;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream};

use crate::{Error, ErrorKind, Replica, Result, Task};
pub use job::Job;
pub use report::{TaskOutcome, TaskReport};
pub use threads::Stop;
use threads::{Pool, Slot};

const MOST_THREADS: usize = 1 << 16;

/// How many tasks and chunks an [`Executor`] reads at once.
#[derive(Clone)]
pub struct ExecutorOptions {
    slots: usize,
    threads_per_slot: usize,
    idle_timeout: Duration,
    task_timeout: Option<Duration>,
    on_report: Arc<dyn Fn(TaskReport) + Send + Sync>,
}

impl Default for ExecutorOptions {
    fn default() -> Self {
        Self {
            slots: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            threads_per_slot: 8,
            idle_timeout: Duration::from_secs(10),
            task_timeout: None,
            on_report: Arc::new(drop),
        }
    }
}

impl ExecutorOptions {
    /// How many tasks run at once, over all scans. One for each core by default.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// How many chunks of one task are read at once. 8 by default.
    pub fn threads_per_slot(self, threads_per_slot: usize) -> Self {
        Self { threads_per_slot, ..self }
    }

    /// How long a thread lives with nothing to do. 10 s by default.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Fails a task that has run for this long. There is no limit by default.
    pub fn task_timeout(self, limit: Duration) -> Self {
        Self { task_timeout: Some(limit), ..self }
    }

    /// Called as each task ends, with its outcome and times. It must not block.
    pub fn on_report(self, on_report: impl Fn(TaskReport) + Send + Sync + 'static) -> Self {
        Self { on_report: Arc::new(on_report), ..self }
    }
}

impl fmt::Debug for ExecutorOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecutorOptions")
            .field("slots", &self.slots)
            .field("threads_per_slot", &self.threads_per_slot)
            .finish_non_exhaustive()
    }
}

/// Reads replicas' tasks, each on several threads. Clones share the slots, and one serves a whole process.
///
/// ```no_run
/// # use allot_client::{Error, Executor, ExecutorOptions, Job, Replica};
/// # fn count_rows(part: &str, mark: u64) -> std::io::Result<u64> { Ok(0) }
/// # async fn serve(replica: Replica) -> Result<(), Error> {
/// let executor = Executor::new(ExecutorOptions::default())?;
/// let read = async |job: Job| {
///     let part = job.task().part().to_owned();
///     let counts = job.read_chunks(job.task().marks(), move |mark, _stop| count_rows(&part, mark));
///     counts.await.map(|counts| counts.iter().sum::<u64>().to_string())
/// };
/// executor.serve(&replica, read).await
/// # }
/// ```
#[derive(Clone)]
pub struct Executor {
    pool: Arc<Pool>,
    options: ExecutorOptions,
}

impl Executor {
    /// Starts no thread yet. Slots times threads must be from 1 to 65,536.
    pub fn new(options: ExecutorOptions) -> Result<Self> {
        let ExecutorOptions { slots, threads_per_slot, idle_timeout, .. } = options;
        if !(1..=MOST_THREADS).contains(&slots.saturating_mul(threads_per_slot)) {
            let why = format!(
                "{slots} tasks at once with {threads_per_slot} threads each must come to between 1 \
                 and {MOST_THREADS} threads"
            );
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        let pool = Pool::new(slots, threads_per_slot, idle_timeout).map_err(|error| {
            Error::new(ErrorKind::LimitReached, format!("cannot start an executor: {error}"))
        })?;
        Ok(Self { pool: Arc::new(pool), options })
    }

    /// Calls `read` for each of the replica's tasks, and succeeds when the scan is done. Scans that
    /// are served at once take turns for the slots.
    ///
    /// What `read` returns is committed. An error or a panic fails the task. Its future is dropped
    /// when the task is no longer wanted, and must leave all blocking work to [`Job::read_chunks`].
    pub async fn serve<F, O, E>(&self, replica: &Replica, read: impl Fn(Job) -> F) -> Result<()>
    where
        F: Future<Output = std::result::Result<O, E>>,
        O: Into<Vec<u8>>,
        E: fmt::Display,
    {
        replica.expect_running(self.options.slots);
        let tasks = stream::unfold((), |()| async { Some((self.next(replica).await, ())) });
        let running = tasks
            .take_until(replica.ended())
            .for_each_concurrent(None, |(task, slot)| self.run(replica, task, slot, &read));
        // Commits that are on their way should be reported, but an outage must not hold up the end.
        let overdue =
            replica.ended().then(|_| tokio::time::sleep(replica.scan().client.request_timeout));
        tokio::select! {
            () = running => {}
            () = overdue => {}
        }
        replica.ended().await
    }

    /// A scan asks for one slot at a time, and keeps none while it has no task.
    async fn next(&self, replica: &Replica) -> (Task, Slot) {
        loop {
            replica.worth_trying().await;
            let slot = self.pool.slot().await;
            if let Some(task) = replica.try_next() {
                return (task, slot);
            }
            if let Some(task) = replica.claimed_in_time().await {
                return (task, slot);
            }
        }
    }

    async fn run<F, O, E>(&self, replica: &Replica, task: Task, slot: Slot, read: impl Fn(Job) -> F)
    where
        F: Future<Output = std::result::Result<O, E>>,
        O: Into<Vec<u8>>,
        E: fmt::Display,
    {
        let (task, slot, started) = (Arc::new(task), Arc::new(slot), Instant::now());
        let job = Job::new(task.clone(), slot.clone());
        let reading =
            async { read(job).await.map(Into::into).map_err(|error| format!("{error:#}")) };
        let limit = self.options.task_timeout.unwrap_or(Duration::MAX);
        let output = tokio::select! {
            biased;
            () = task.unwanted() => None,
            output = AssertUnwindSafe(reading).catch_unwind() => {
                Some(output.unwrap_or_else(|panic| Err(describe_panic(&*panic))))
            }
            () = tokio::time::sleep(limit) => Some(Err(format!("it ran for longer than {limit:?}"))),
        };
        let (run_time, chunk_times) = (started.elapsed(), slot.chunk_times());
        // Chunks that were told to stop may return anything.
        let outcome = match output.filter(|_| task.is_wanted()) {
            None => TaskOutcome::Unwanted,
            Some(Ok(output)) => {
                // The next task starts while this one's commit is on its way.
                drop(slot);
                let committed = task.send_commit(output, true).await;
                committed.map_or_else(TaskOutcome::Refused, |()| TaskOutcome::Committed)
            }
            Some(Err(error)) => {
                _ = task.send_failure(error.clone()).await;
                TaskOutcome::Failed(error)
            }
        };
        (self.options.on_report)(TaskReport::new(
            replica.scan(),
            &task,
            outcome,
            run_time,
            chunk_times,
        ));
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Executor").field(&self.options).finish()
    }
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("it panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("with no message"))
}
