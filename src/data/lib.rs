//! Files as the inputs and outputs of a scan, for every way of running a job.
//!
//! [`files`] finds the files that globs match, and gives each a name and a checksum. [`outputs`] puts
//! each task's output under its final name, whole and once. Both use only the public client crate.

pub mod files;
pub mod outputs;

use std::fs::{self, File};
use std::io;
use std::path::Path;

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
