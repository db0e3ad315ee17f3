//! A private folder under `TMPDIR`, for copies of objects and for outputs on their way to a store.
//!
//! A process holds a lock on its folder. So the next one can tell, and remove, what a killed one left.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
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
    /// Makes the folder, unless it is there.
    pub async fn path(&self) -> Result<&Path> {
        let parent = std::path::absolute(std::env::temp_dir())?;
        let cannot = format!("cannot make a folder in {}. Set TMPDIR to another", parent.display());
        let locked = self.0.get_or_try_init(|| blocking(move || Locked::new(&parent))).await;
        Ok(&locked.context(cannot)?.path)
    }
}

impl Locked {
    fn new(parent: &Path) -> io::Result<Self> {
        let only_owner = Permissions::from_mode(0o700);
        loop {
            let mut builder = tempfile::Builder::new();
            let path =
                builder.prefix(PREFIX).permissions(only_owner.clone()).tempdir_in(parent)?.keep();
            let locked = File::open(&path).and_then(|folder| folder.lock().map(|()| folder));
            // Until it was locked, another process could take it for a dead one's.
            if path.exists() {
                let lock = locked?;
                remove_deserted(parent, lock.metadata()?.uid());
                return Ok(Self { path, _lock: lock });
            }
        }
    }
}

fn remove_deserted(parent: &Path, owner: u32) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == owner)
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
        {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.path);
    }
}
