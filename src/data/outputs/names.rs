//! An output's hidden name, its final name, and the receipt that ties the two together.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use allot_client::{Commit, Task};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const HIDDEN: &str = ".allot-";
/// Written and removed at once, to see that a bucket can be written to.
pub(super) const PROBE: &str = ".allot-probe";
/// Of one piece of a path, on most file systems.
const MOST_NAME_BYTES: usize = 255;
const MOST_EXTENSION_BYTES: usize = 32;

/// What a task commits.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub file: String,
    pub bytes: u64,
    /// Since the Unix epoch. It tells the file from an outdated one of the same size.
    pub written_ms: i64,
    pub staged: String,
}

/// A receipt, with what its maker has to say of the output.
#[derive(Serialize)]
pub(super) struct Remarked<'a> {
    #[serde(flatten)]
    pub receipt: &'a Receipt,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
}

impl Receipt {
    /// None for a commit that is no receipt, or whose names would leave the folder.
    pub fn of(commit: &Commit) -> Option<Self> {
        let receipt: Self = serde_json::from_slice(&commit.output).ok()?;
        let is_staged = receipt.staged.starts_with(HIDDEN) && !receipt.staged.contains('/');
        (is_staged && check_name(&receipt.file).is_ok()).then_some(receipt)
    }

    pub fn is_published(&self, dir: &Path) -> bool {
        // A copy may have a later time, or one that is cut to the second.
        let is_recent = |it: &Metadata| {
            written_ms(it) >= self.written_ms
                || it.mtime() == self.written_ms.div_euclid(1000) && it.mtime_nsec() == 0
        };
        let found = dir.join(&self.file).metadata();
        found.is_ok_and(|it| it.is_file() && it.len() == self.bytes && is_recent(&it))
    }
}

pub(super) fn written_ms(file: &Metadata) -> i64 {
    file.mtime().saturating_mul(1000).saturating_add(file.mtime_nsec() / 1_000_000)
}

/// Fails unless this can be the path of an output within its folder.
pub fn check_name(name: &str) -> Result<()> {
    let why = if name.split('/').any(|piece| matches!(piece, "" | "." | "..")) {
        "it is no plain path within the folder"
    } else if name.split('/').any(|piece| piece.len() > MOST_NAME_BYTES) || name.contains('\0') {
        "no file can have that name"
    } else if name.starts_with(HIDDEN) {
        "names that begin so are kept for unfinished outputs"
    } else {
        return Ok(());
    };
    bail!("{name:?} cannot name an output, since {why}")
}

pub(super) fn final_name(task: &Task) -> String {
    match task.is_whole_part() {
        true => task.part().into(),
        false => format!("{}.{}-{}", task.part(), task.marks().start, task.marks().end),
    }
}

/// The part's name, if this is the final name of some of its marks.
pub(crate) fn without_marks(name: &str) -> Option<&str> {
    let (part, marks) = name.rsplit_once('.')?;
    let (begin, end) = marks.split_once('-')?;
    (begin.parse::<u64>().ok()? < end.parse().ok()?).then_some(part)
}

/// How all hidden names of the scans with this id begin. Other jobs may share the folder.
pub(super) fn hidden_prefix(id: &str) -> String {
    format!("{HIDDEN}{:016x}-", xxh3_64(id.as_bytes()))
}

/// Another cluster gives out the same tokens, hence the random part. The name ends as the final one
/// does, since some programs choose their format by that.
pub(super) fn hidden_name(prefix: &str, scan: u64, token: u64, final_name: &str) -> String {
    let file = final_name.rsplit('/').next().unwrap_or_default();
    let mut extensions = file.match_indices('.').map(|(at, _)| &file[at..]);
    let extension = extensions.find(|it| it.len() <= MOST_EXTENSION_BYTES).unwrap_or_default();
    format!("{prefix}{scan}-{token}-{:08x}{extension}", fastrand::u32(..))
}

pub(super) fn scan_of(prefix: &str, hidden_name: &str) -> Option<u64> {
    hidden_name.strip_prefix(prefix)?.split('-').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_the_folder() {
        let long = "x".repeat(256);
        for name in ["", "/etc/x", "../x", "a/../../x", "a/", "a//b", ".", "a\0", ".allot-1", &long]
        {
            assert!(check_name(name).is_err(), "{name:?}");
        }
        for name in ["a", "a/b c/..d", "-rf", "a\nb", "日本語", ".hidden"] {
            check_name(name).unwrap();
        }
    }

    #[test]
    fn a_hidden_name_keeps_the_extension_and_tells_its_scan() {
        let (prefix, long) = (hidden_prefix("q"), format!("a.{}.png", "x".repeat(240)));
        let name = hidden_name(&prefix, 7, 9, "v1.2/a.jsonl.gz");
        assert!(name.ends_with(".jsonl.gz") && !name.contains('/'), "{name}");
        assert_eq!((scan_of(&prefix, &name), scan_of(&hidden_prefix("r"), &name)), (Some(7), None));
        assert_eq!(
            hidden_name(&prefix, 7, 9, &long).len(),
            prefix.len() + "7-9-01234567.png".len()
        );
    }
}
