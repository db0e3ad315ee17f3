//! Finds the local files that a glob matches.
//!
//! A glob is cut into a *fixed start*, the folders before its first wildcard, and a pattern for the
//! paths below that. Only the fixed start is walked, and files are named from it: `in/*/a.gz` finds
//! `in/x/a.gz` under the name `x/a.gz`.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use super::fence::Fence;
use super::pattern::{Pattern, first_wildcard};
use super::{Input, tables};

pub(super) struct Glob {
    /// Absolute, and without links if it exists.
    pub root: Arc<Path>,
    below: Below,
}

enum Below {
    /// Each word is one of these, if the shell has expanded the glob.
    File(PathBuf),
    Pattern(Pattern),
}

impl Glob {
    pub fn parse(text: &OsStr) -> Result<Self> {
        let path = Path::new(text);
        ensure!(!text.is_empty(), "a glob is empty");
        ensure!(
            !path.is_dir(),
            "{text:?} is a folder. For all files in it, give {:?}",
            path.join("**")
        );
        let is_wild = |piece: &OsStr| first_wildcard(piece.as_bytes()).is_some();
        // A file whose name has a `*` is matched by that glob too.
        let is_literal = path.symlink_metadata().is_ok() && !text.as_bytes().contains(&b'*');
        let folders = path.parent().into_iter().flatten();
        let start = PathBuf::from_iter(folders.take_while(|piece| is_literal || !is_wild(piece)));
        let rest = path.strip_prefix(&start)?;
        let root = std::path::absolute(Path::new(".").join(start))?;
        let root = root.canonicalize().unwrap_or(root).into();
        if is_literal {
            return Ok(Self { root, below: Below::File(rest.into()) });
        }
        let pattern = rest.to_str().with_context(|| format!("the glob {text:?} is not UTF-8"))?;
        Ok(Self { root, below: Below::Pattern(Pattern::parse(pattern)?) })
    }

    /// Ends the sentence that says that it matches nothing.
    pub fn advice(&self) -> String {
        match self.root.is_dir() {
            true => String::new(),
            false => format!(": there is no folder {:?}", self.root),
        }
    }

    /// The names of its files. A folder that cannot be read is an error, since it may hide some.
    pub fn find(&self, fence: &Fence) -> Result<Vec<String>> {
        let (matcher, depth, names_hidden) = match &self.below {
            Below::File(name) if fence.excludes(&self.root.join(name)) => return Ok(Vec::new()),
            Below::File(name) => return Ok(vec![self.name_of(name)?]),
            Below::Pattern(Pattern { matcher, depth, names_hidden }) => {
                (matcher, *depth, *names_hidden)
            }
        };
        let is_wanted = |entry: &DirEntry| {
            let is_hidden = entry.file_name().as_bytes().starts_with(b".");
            (names_hidden || !is_hidden) && !fence.excludes_entry(entry)
        };
        let walk = WalkDir::new(&self.root).follow_links(true).min_depth(1).max_depth(depth);
        let mut names = Vec::new();
        for entry in walk.into_iter().filter_entry(is_wanted) {
            let (path, is_file) = match entry {
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) => (entry.path().to_owned(), entry.file_type().is_file()),
                // A link that leads nowhere is an input that cannot be read.
                Err(error) => match (error.io_error().map(std::io::Error::kind), error.path()) {
                    (Some(ErrorKind::NotFound), Some(path)) if error.depth() > 0 => {
                        let is_hidden =
                            path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"."));
                        if is_hidden && !names_hidden {
                            continue;
                        }
                        if error.depth() < depth
                            && !matcher.is_match(path.strip_prefix(&self.root)?)
                        {
                            tracing::warn!(
                                ?path,
                                "a link leads nowhere. If it stands for a folder, its files are left out"
                            );
                        }
                        (path.to_owned(), true)
                    }
                    (Some(ErrorKind::NotFound), _) => continue,
                    _ => return Err(error).context("cannot list the files"),
                },
            };
            let name = path.strip_prefix(&self.root)?;
            match (matcher.is_match(name), is_file) {
                (true, true) => names.push(self.name_of(name)?),
                (true, false) => tracing::warn!(?path, "skipped what is no regular file"),
                (false, _) => {}
            }
        }
        Ok(names)
    }

    fn name_of(&self, name: &Path) -> Result<String> {
        let why = || format!("the name of {:?} is not UTF-8. Rename it", self.root.join(name));
        Ok(name.to_str().with_context(why)?.into())
    }
}

/// The files that the globs match. Blocks.
pub(super) fn find_all(globs: &[OsString], fence: &Fence, allow_empty: bool) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for text in globs {
        let glob = Glob::parse(text)?;
        let names = glob.find(fence)?;
        ensure!(allow_empty || !names.is_empty(), "no file matches {text:?}{}", glob.advice());
        fence.check_root(&glob.root, names.iter().map(String::as_str))?;
        inputs.extend(names.into_iter().map(|name| Input::of_file(&glob.root, name)));
    }
    tables::check_files(&inputs).map(|()| inputs)
}
