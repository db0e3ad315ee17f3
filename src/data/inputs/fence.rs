//! Keeps the files that a job writes from being taken for its inputs.
//!
//! A glob such as `**` would match the job's outputs, state and log, so each run would find more to
//! do. The *fence* is the set of files and folders that a listing passes over. It knows local ones
//! by device and inode, so that no link leads around it.

use std::fmt::Display;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::{DirEntry, DirEntryExt};

use crate::{Location, Url};

/// The files and folders that a listing must pass over, by whatever path it comes to them.
#[derive(Clone, Default)]
pub(super) struct Fence {
    /// Device and inode.
    excluded: Vec<(u64, u64)>,
    output_dir: Option<PathBuf>,
    output_url: Option<Url>,
}

impl Fence {
    /// Passes over this file or folder.
    pub fn exclude(&mut self, metadata: &Metadata) {
        self.excluded.push((metadata.dev(), metadata.ino()));
    }

    /// Passes over the folder of the outputs, if it exists, and refuses inputs that they would replace.
    pub fn exclude_outputs(&mut self, dir: &Location) {
        match dir {
            Location::Remote(url) => self.output_url = Some(url.clone()),
            Location::Local(dir) => {
                dir.metadata().iter().for_each(|metadata| self.exclude(metadata));
                self.output_dir = dir.canonicalize().ok();
            }
        }
    }

    /// Whether a walk must pass over this entry. Most files cost it no call to the system.
    pub fn excludes_entry(&self, entry: &DirEntry) -> bool {
        let may_be = entry.file_type().is_dir()
            || entry.path_is_symlink()
            || self.excluded.iter().any(|&(_, inode)| inode == entry.ino());
        may_be && self.excludes(entry.path())
    }

    /// Fails if the output of one of these names, which lie below `root`, would lie there too.
    pub fn check_root<'a>(&self, root: &Path, names: impl Iterator<Item = &'a str>) -> Result<()> {
        let root = root.canonicalize().unwrap_or_else(|_| root.into());
        let within = self.output_dir.as_ref().and_then(|dir| root.strip_prefix(dir).ok());
        check_apart(root.display(), within, names)
    }

    /// The same for objects.
    pub fn check_objects<'a>(
        &self,
        root: &Url,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        let within = self.output_url.as_ref().and_then(|outputs| root.below(outputs));
        check_apart(root, within.map(Path::new), names)
    }

    pub fn excludes(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|found| self.excluded.contains(&(found.dev(), found.ino())))
    }

    /// Whether the object is in a folder of outputs that lies below the inputs' `root`.
    pub fn excludes_object(&self, root: &Url, name: &str) -> bool {
        let outputs = self.output_url.as_ref().and_then(|outputs| outputs.below(root));
        let rest = outputs.filter(|it| !it.is_empty()).and_then(|it| name.strip_prefix(it));
        rest.is_some_and(|rest| rest.starts_with('/'))
    }
}

/// `within` is the path of the inputs' root in the folder of the outputs, if it lies there.
fn check_apart<'a>(
    root: impl Display,
    within: Option<&Path>,
    mut names: impl Iterator<Item = &'a str>,
) -> Result<()> {
    ensure!(
        within.is_none_or(|within| !names.any(|name| Path::new(name).starts_with(within))),
        "the outputs would lie among the inputs in {:?}, or replace them. Give them a folder of \
         their own",
        root.to_string()
    );
    Ok(())
}
