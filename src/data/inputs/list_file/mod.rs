//! Reads a user's list of input files, which has one path or URL to a line.
//!
//! No wildcard is expanded, and every file must exist. A file's name is what follows `/./` in its
//! line, or else its whole path or key. A line that begins with `# snapshot ` says which version of
//! a table the list was made from.

#[cfg(test)]
mod generated;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::Input;
use super::objects::Finder;
use crate::{Location, REQUESTS_AT_ONCE, blocking, for_each_at_once};

/// As in rsync, what follows it is the name.
const NAME_START: &str = "/./";
const SNAPSHOT: &str = "# snapshot ";

#[derive(Default)]
pub(super) struct List {
    /// Each file's folder, and its name below that.
    pub files: Vec<(Location, String)>,
    pub snapshots: Vec<String>,
}

/// Keeps the lists that came from a pipe, which cannot be read again.
#[derive(Default)]
pub(super) struct Lists(Mutex<HashMap<PathBuf, Vec<u8>>>);

impl Lists {
    /// Blocks.
    pub fn read(&self, path: &Path) -> Result<List> {
        if path != "-" && path.metadata()?.is_file() {
            return parse(&fs::read(path)?);
        }
        let mut piped = self.0.lock();
        if !piped.contains_key(path) {
            let mut bytes = Vec::new();
            match path == "-" {
                true => _ = io::stdin().read_to_end(&mut bytes)?,
                false => bytes = fs::read(path)?,
            }
            piped.insert(path.into(), bytes);
        }
        parse(&piped[path])
    }
}

fn parse(bytes: &[u8]) -> Result<List> {
    let (text, mut list) = (crate::text::decode(bytes)?, List::default());
    ensure!(!text.contains('\0'), "it has a zero byte. Give one path or URL to a line");
    // Lists that were joined have a byte-order mark in the middle.
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}'))) {
        match line.strip_prefix(SNAPSHOT) {
            Some(snapshot) => list.snapshots.push(snapshot.trim().into()),
            None if line.trim().is_empty() => {}
            None => list.files.push(split(line).with_context(|| format!("line {number}"))?),
        }
    }
    Ok(list)
}

fn split(line: &str) -> Result<(Location, String)> {
    let whole = Location::parse(line)?;
    ensure!(!line.ends_with('/'), "{line:?} is a folder");
    let (root, name) = match (line.split_once(NAME_START), whole) {
        (Some((root, name)), _) => (Location::parse(format!("{root}/"))?, name.to_owned()),
        (None, Location::Remote(url)) => (Location::Remote(url.at("")), url.key),
        (None, Location::Local(path)) => {
            let root = if path.is_absolute() { "/" } else { "." };
            (Location::Local(root.into()), line.into())
        }
    };
    let Location::Local(root) = root else { return Ok((root, name)) };
    // One file must not have two names, as `a` and `./a`.
    let pieces = Path::new(&name).components();
    let name = PathBuf::from_iter(
        pieces.filter(|it| !matches!(it, Component::CurDir | Component::RootDir)),
    );
    Ok((Location::Local(std::path::absolute(root)?), name.to_string_lossy().into()))
}

/// One text for all. The last word of each is a version, and what comes before names the table.
pub(super) fn joined(snapshots: BTreeSet<String>) -> Result<Option<String>> {
    let mut by_table = HashMap::new();
    for snapshot in &snapshots {
        let table = snapshot.rsplit_once(' ').map_or("", |(table, _)| table);
        if let Some(other) = by_table.insert(table, snapshot) {
            bail!("{other:?} and {snapshot:?} are two snapshots of one table. List only one");
        }
    }
    Ok(snapshots.into_iter().reduce(|all, next| all + ", " + &next))
}

/// Each file has to be there.
pub(super) async fn find(
    files: Vec<(Location, String)>,
    finder: &Finder<'_>,
) -> Result<Vec<Input>> {
    let (mut by_folder, mut remote) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for (root, name) in files {
        match root {
            Location::Local(root) => by_folder.entry(root).or_default().push(name),
            Location::Remote(root) => remote.push((root, name)),
        }
    }
    let fence = finder.fence.clone();
    let local = blocking(move || {
        let mut inputs = Vec::new();
        for (root, names) in by_folder {
            let root: Arc<Path> = root.canonicalize().unwrap_or(root).into();
            fence.check_root(&root, names.iter().map(String::as_str))?;
            for name in names {
                let path = root.join(&name);
                let found = path.metadata().with_context(|| format!("cannot read {path:?}"))?;
                ensure!(found.is_file(), "{path:?} is no regular file");
                inputs.push(Input::of_file(&root, name));
            }
        }
        Ok(inputs)
    });
    let mut inputs = local.await?;
    let look = async |(root, name)| finder.named(&root, name).await;
    inputs.extend(for_each_at_once(remote, REQUESTS_AT_ONCE, look).await?);
    Ok(inputs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(bytes: &[u8]) -> Vec<String> {
        let files = parse(bytes).unwrap().files.into_iter();
        let here = std::env::current_dir().unwrap().display().to_string();
        let shown = |(root, name): (Location, String)| format!("{} as {name}", root.join(&name));
        files.map(|file| shown(file).replace(&here, "HERE")).collect()
    }

    #[test]
    fn a_name_is_what_follows_the_dot_or_else_the_whole_path() {
        for (line, expected) in [
            ("/t/./k=1/a", "/t/k=1/a as k=1/a"),
            ("/t//a *", "/t/a * as t/a *"),
            ("./in/a", "HERE/in/a as in/a"),
            ("in/./a", "HERE/in/a as a"),
            ("s3://b/t/./k=%2F/a", "s3://b/t/k=%2F/a as k=%2F/a"),
            ("s3://b/./a", "s3://b/a as a"),
            ("gs://b/t/a", "gs://b/t/a as t/a"),
        ] {
            assert_eq!(parsed(line.as_bytes()), [expected]);
        }
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let windows = "\u{feff}# snapshot 7\r\n/é\r\n\r\n/b\r\n";
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [windows.as_bytes(), &utf16, "/é\r/b".as_bytes(), "/é\n\u{feff}/b".as_bytes()]
        {
            assert_eq!(parsed(bytes), ["/é as é", "/b as b"]);
        }
        assert_eq!(parse(&utf16).unwrap().snapshots, ["7"]);
    }
}
