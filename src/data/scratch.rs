//! A private folder under `TMPDIR`, for copies of objects and for outputs on their way to a store.
//!
//! A process holds a lock on its folder. So the next one can tell, and remove, what a killed one left.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::OnceCell;

use crate::blocking;

const PREFIX: &str = "allot-scratch-";

/// The folder is made on first use, and removed with the last clone.
#[derive(Clone, Default)]
pub struct Scratch(Arc<OnceCell<Locked>>);

struct Locked {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub(crate) async fn path(&self) -> Result<&Path> {
        let parent = std::path::absolute(std::env::temp_dir())?;
        let cannot = format!("cannot make a folder in {}. Set TMPDIR to another", parent.display());
        let locked = self.0.get_or_try_init(|| blocking(move || Locked::new(&parent))).await;
        Ok(&locked.context(cannot)?.path)
    }
}

impl Locked {
    fn new(parent: &Path) -> Result<Self> {
        // It gets its name only once it is locked.
        let unnamed = private_folder(parent)?;
        let lock = File::open(&unnamed)?;
        lock.lock()?;
        let path = parent.join(format!("{PREFIX}{:016x}", fastrand::u64(..)));
        fs::rename(&unnamed, &path)?;
        let owner = lock.metadata()?.uid();
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == owner)
                && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
            {
                _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(Self { path, _lock: lock })
    }
}

fn private_folder(parent: &Path) -> std::io::Result<tempfile::TempDir> {
    let only_owner = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().permissions(only_owner).tempdir_in(parent)
}

impl Drop for Locked {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.path);
    }
}
