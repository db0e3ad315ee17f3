//! Files and objects as the inputs and outputs of a scan, for every way of running a job.
//!
//! [`inputs`] lists them, gives each a name and a checksum, and opens the version that was listed.
//! [`parquet`] reads their row groups. [`outputs`] puts each task's output under its final name, whole
//! and once. [`jobs`] joins them into a run that resumes. All work on folders and on object stores, and
//! use only the public client crate.

#[cfg(test)]
mod fuzzing;
pub mod inputs;
pub mod jobs;
mod location;
pub mod outputs;
pub mod parquet;
mod scratch;
mod store;
pub mod text;

use std::fs::{self, File};
use std::io;
use std::path::Path;

pub use location::{Location, Url};
pub use scratch::Scratch;
pub use store::REQUESTS_AT_ONCE;

/// Makes a folder and those above it, so that a power cut loses none of them. Blocks.
pub fn make_durable_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    // An earlier process may have made any of them, and died. Those that cannot be synced are not its work.
    for folder in path.canonicalize()?.ancestors().skip(1) {
        _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
    Ok(())
}

/// Runs work that waits for a disk, off the runtime's own threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Runs a few requests for each item, many at once. The results are in the items' order.
async fn for_each_at_once<I, T, F>(
    items: impl IntoIterator<Item = I>,
    at_once: usize,
    work: impl Fn(I) -> F,
) -> anyhow::Result<Vec<T>>
where
    F: Future<Output = anyhow::Result<T>>,
{
    use futures::{StreamExt, TryFutureExt, TryStreamExt};
    // Unordered, so that one slow request holds up no other.
    let numbered =
        items.into_iter().enumerate().map(|(at, it)| work(it).map_ok(move |it| (at, it)));
    let mut done: Vec<_> =
        futures::stream::iter(numbered).buffer_unordered(at_once).try_collect().await?;
    done.sort_unstable_by_key(|(at, _)| *at);
    Ok(done.into_iter().map(|(_, it)| it).collect())
}

#[cfg(test)]
fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
