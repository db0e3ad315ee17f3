//! Any files as parts. Each has one mark, and is named by its path below its glob's fixed start.
//!
//! The checksum is a hash of all of a file's bytes. So it changes whenever the file does, and is the same
//! for a copy on another machine.

mod checksums;
mod fence;
mod glob;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

pub use checksums::Checksums;
use checksums::Version;
pub use fence::Fence;
use glob::Glob;

/// An input, as it was when it was listed.
pub struct InputFile {
    root: Arc<Path>,
    name: String,
    /// None if it could not be read. Its task then fails, and the others need not.
    version: Option<Version>,
}

impl InputFile {
    /// The name of its part.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// It is absolute, so no program takes it for a flag.
    pub fn path(&self) -> PathBuf {
        self.root.join(&self.name)
    }

    /// That of its part.
    pub fn checksum(&self) -> String {
        self.version.map_or("unreadable".into(), |version| format!("{:032x}", version.checksum))
    }

    /// Those of its part. They are never 0, so that an empty file is a task too.
    pub fn bytes(&self) -> u64 {
        self.version.map_or(0, |version| version.bytes).max(1)
    }

    /// Its device and inode.
    pub fn id(&self) -> Option<(u64, u64)> {
        self.version.map(|version| version.id)
    }

    /// Fails unless it still has the bytes that were listed. Blocks.
    pub fn check(&self) -> Result<()> {
        let path = self.path();
        let checked = Version::of(&path, |stamp| self.version?.checksum_if(stamp));
        let now = checked.with_context(|| format!("cannot read {}", path.display()))?;
        let is_same = self.version.is_some_and(|listed| listed.checksum == now.checksum);
        ensure!(is_same, "{} has changed since it was listed", path.display());
        Ok(())
    }
}

/// The files that the globs match, in order of name. Blocks, and reads each whose checksum is not known.
///
/// A glob that matches nothing is an error, unless `allow_empty` is set.
pub fn list(
    globs: &[OsString],
    fence: &Fence,
    checksums: &Checksums,
    allow_empty: bool,
) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    for text in globs {
        let glob = Glob::parse(text)?;
        let names = glob.find(fence)?;
        ensure!(allow_empty || !names.is_empty(), "no file matches {text:?}{}", glob.advice());
        fence.check_root(&glob.root, &names)?;
        let file = |name| InputFile { root: glob.root.clone(), name, version: None };
        files.extend(names.into_iter().map(file));
    }
    files
        .par_sort_unstable_by(|one, other| (&one.name, &one.root).cmp(&(&other.name, &other.root)));
    files.dedup_by(|one, other| (&one.name, &one.root) == (&other.name, &other.root));
    if globs.len() > 1 {
        check_distinct(&files)?;
    }
    Ok(with_checksums(files, checksums))
}

/// The files of these names below a folder. Blocks, and reads each whose checksum is not known.
pub fn named(
    dir: &Path,
    names: impl Iterator<Item = String>,
    checksums: &Checksums,
) -> Result<Vec<InputFile>> {
    let root: Arc<Path> = std::path::absolute(dir)?.into();
    let files = names.map(|name| InputFile { root: root.clone(), name, version: None });
    Ok(with_checksums(files.collect(), checksums))
}

/// The folder that a glob's files are named from, in the one way to spell it.
pub fn fixed_start(glob: &OsStr) -> Result<PathBuf> {
    Ok(Glob::parse(glob)?.root.to_path_buf())
}

fn with_checksums(mut files: Vec<InputFile>, checksums: &Checksums) -> Vec<InputFile> {
    files.par_iter_mut().for_each(|file| file.version = checksums.version_of(&file.path()).ok());
    checksums.keep_only(files.iter().filter_map(|file| file.version));
    files
}

fn check_distinct(files: &[InputFile]) -> Result<()> {
    if let Some([one, other]) = files.array_windows().find(|[one, other]| one.name == other.name) {
        bail!(
            "{:?} and {:?} would both be named {:?}. Match them with one glob, in quotes, that \
             starts above both",
            one.path(),
            other.path(),
            one.name
        );
    }
    let mut names = HashMap::new();
    for file in files {
        if let Some(other) = names.insert(file.path(), &file.name) {
            bail!("{:?} would count twice, as {other:?} and as {:?}", file.path(), file.name);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
