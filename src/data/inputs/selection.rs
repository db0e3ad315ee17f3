//! The inputs as the user gave them, before any is looked for: a folder, or globs and lists of
//! files.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::glob::Glob;
use super::objects;
use crate::Location;

/// Which files are the inputs.
#[derive(Clone)]
pub enum Selection {
    /// The Parquet files of a folder, and of those below it.
    Dir(Location),
    /// Each is a glob, or `@` and the path of a list. `@-` reads the list from standard input.
    Files(Vec<OsString>),
}

impl Selection {
    /// The folders that its inputs are named from, and its lists, each in the one way to spell it.
    pub fn starts(&self) -> Result<BTreeSet<Location>> {
        let canonical = |path: &Path| Location::Local(path.canonicalize().unwrap_or(path.into()));
        let start = |word: &OsString| match (list_path(word), Location::parse(word)?) {
            (Some(list), _) if list.is_file() => Ok(canonical(list)),
            (Some(_), _) => Ok(canonical(".".as_ref())),
            (None, Location::Local(_)) => Ok(canonical(&Glob::parse(word)?.root)),
            (None, Location::Remote(url)) => Ok(Location::Remote(objects::fixed_start(&url))),
        };
        match self {
            Self::Dir(Location::Local(dir)) => Ok([canonical(dir)].into()),
            Self::Dir(dir) => Ok([dir.clone()].into()),
            Self::Files(words) => words.iter().map(start).collect(),
        }
    }

    /// The paths of its lists.
    pub fn lists(&self) -> impl Iterator<Item = &Path> {
        let words = if let Self::Files(words) = self { &words[..] } else { &[] };
        words.iter().filter_map(|word| list_path(word))
    }
}

pub(super) fn list_path(word: &OsStr) -> Option<&Path> {
    word.as_bytes().strip_prefix(b"@").map(|path| OsStr::from_bytes(path).as_ref())
}
