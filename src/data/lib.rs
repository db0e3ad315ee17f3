//! Files as the inputs and outputs of a scan, for every way of running a job.
//!
//! [`files`] finds the files that globs match, and gives each a name and a checksum. [`outputs`] puts
//! each task's output under its final name, whole and once. Both use only the public client crate.

pub mod files;
pub mod outputs;

/// Runs work that waits for a disk, off the runtime's own threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
