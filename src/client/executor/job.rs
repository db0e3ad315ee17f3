//! The [`Job`] that the executor hands to the caller's function: one task, and threads to read it
//! on.

use std::fmt;
use std::sync::Arc;

use super::threads::{Slot, Stop};
use crate::Task;

/// A task that an [`Executor`](crate::Executor) is running, and the threads of its slot.
pub struct Job {
    task: Arc<Task>,
    slot: Arc<Slot>,
}

impl Job {
    pub(super) fn new(task: Arc<Task>, slot: Arc<Slot>) -> Self {
        Self { task, slot }
    }

    /// What to read.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// Calls `read` for each chunk on the slot's threads, and returns the results in the chunks' order.
    ///
    /// The first error is returned at once, and a panic goes on in the caller. Either one, like the
    /// task's end, starts no more chunks and tells the running ones to [`Stop`]. The slot is free
    /// again only when they have.
    pub async fn read_chunks<C, T, E>(
        &self,
        chunks: impl IntoIterator<Item = C>,
        read: impl Fn(C, &Stop) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Vec<T>, E>
    where
        C: Send + 'static,
        T: Send + 'static,
        E: Send + 'static,
    {
        let chunks = Vec::from_iter(chunks);
        match self.slot.read(chunks, read, self.task.stop_signal()).await {
            Some(outputs) => outputs,
            // The caller must never see the results of chunks that stopped halfway. The executor is
            // about to drop this future.
            None => std::future::pending().await,
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.task).finish()
    }
}
