//! Keeps what a job writes from being taken for its inputs.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::{DirEntry, DirEntryExt};

/// The files and folders that a listing must pass over, by whatever path it comes to them.
#[derive(Clone, Default)]
pub struct Fence {
    /// Device and inode.
    excluded: Vec<(u64, u64)>,
    output_dir: Option<PathBuf>,
}

impl Fence {
    /// Passes over this file or folder.
    pub fn exclude(&mut self, metadata: &Metadata) {
        self.excluded.push((metadata.dev(), metadata.ino()));
    }

    /// Passes over the folder of the outputs, if it exists, and refuses inputs that they would replace.
    pub fn exclude_outputs(&mut self, dir: &Path) {
        dir.metadata().iter().for_each(|metadata| self.exclude(metadata));
        self.output_dir = dir.canonicalize().ok();
    }

    /// Whether a walk must pass over this entry. Most files cost it no call to the system.
    pub fn excludes_entry(&self, entry: &DirEntry) -> bool {
        let may_be = entry.file_type().is_dir()
            || entry.path_is_symlink()
            || self.excluded.iter().any(|&(_, inode)| inode == entry.ino());
        may_be && self.excludes(entry.path())
    }

    /// Fails if the output of one of these names, which lie below `root`, would lie there too.
    pub fn check_root(&self, root: &Path, names: &[impl AsRef<Path>]) -> Result<()> {
        let root = root.canonicalize().unwrap_or_else(|_| root.into());
        let Some(Ok(within)) = self.output_dir.as_ref().map(|dir| root.strip_prefix(dir)) else {
            return Ok(());
        };
        ensure!(
            !names.iter().any(|name| name.as_ref().starts_with(within)),
            "the outputs would lie among the inputs in {root:?}, or replace them. Give them a \
             folder of their own"
        );
        Ok(())
    }

    pub(super) fn excludes(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|found| self.excluded.contains(&(found.dev(), found.ino())))
    }
}
