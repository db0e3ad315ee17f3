//! Refuses the files of Delta, Iceberg and Hudi tables.
//!
//! Such a table keeps the files of its earlier versions, and of writes that failed, beside the current
//! ones. Only its own metadata tells them apart, so a listing of its folder would count rows twice.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Display;
use std::fs;
use std::path::Path;

use anyhow::{Error, Result, anyhow};

use super::Input;
use crate::store::{Bucket, Failure, Reach};
use crate::{REQUESTS_AT_ONCE, Url, for_each_at_once};

/// A format, by the folder that each of its tables has.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    folder: &'static str,
    format: &'static str,
    /// For a folder whose name proves nothing.
    is_proof: Option<fn(&str) -> bool>,
}

const MARKS: [Mark; 3] = [
    Mark { folder: "_delta_log", format: "a Delta", is_proof: None },
    Mark { folder: ".hoodie", format: "a Hudi", is_proof: None },
    Mark { folder: "metadata", format: "an Iceberg", is_proof: Some(is_iceberg_metadata) },
];
const PROOFS_SOUGHT: usize = 1000;

/// Its writers name their files by numbers and UUIDs.
fn is_iceberg_metadata(name: &str) -> bool {
    let is_id = |text: &str| {
        !text.is_empty() && text.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit())
    };
    match name.split_once('.') {
        Some((stem, "metadata.json" | "gz.metadata.json" | "metadata.json.gz")) => {
            is_id(stem.strip_prefix('v').unwrap_or(stem))
        }
        Some((stem, "avro")) => {
            let manifest = stem.rsplit_once("-m").filter(|(_, number)| is_id(number));
            stem.strip_prefix("snap-").or(manifest.map(|(id, _)| id)).is_some_and(is_id)
        }
        _ => false,
    }
}

impl Mark {
    pub fn refusal(self, table: impl Display) -> Error {
        anyhow!(
            "{table} is {} table, which also keeps files that are no longer part of it. Have the \
             format's own library list the live files, and pass that list as --files @LIST, or \
             for SQL as --table NAME=@LIST. For Delta and Iceberg, see \
             examples/tables/live_files.py in Allot's source",
            self.format
        )
    }

    /// The folder of the table whose metadata this key is, with its `/`.
    pub fn in_key(key: &str) -> Option<(&str, Self)> {
        let mut start = 0;
        for (end, _) in key.match_indices('/') {
            let fits = |mark: &Self| {
                mark.folder == &key[start..end]
                    && mark.is_proof.is_none_or(|it| it(&key[end + 1..]))
            };
            if let Some(mark) = MARKS.into_iter().find(fits) {
                return Some((&key[..start], mark));
            }
            start = end + 1;
        }
        None
    }

    fn is_in_folder(self, folder: &Path) -> bool {
        let marked = folder.join(self.folder);
        let Some(is_proof) = self.is_proof else { return marked.is_dir() };
        let mut entries = fs::read_dir(marked).into_iter().flatten().flatten();
        entries.any(|entry| is_proof(&entry.file_name().to_string_lossy()))
    }
}

/// Fails if the folder of any of these files lies within a table. A link to a single file is taken
/// for a choice that someone has made. Blocks.
pub(super) fn check_files(inputs: &[Input]) -> Result<()> {
    let folders = HashSet::<_>::from_iter(inputs.iter().filter_map(|input| {
        let super::Place::File { root, .. } = &input.place else { return None };
        Some((&**root, input.name.rsplit_once('/').map_or("", |(folder, _)| folder)))
    }));
    let mut above = BTreeSet::new();
    for (root, below) in folders {
        let as_named = root.join(below);
        for folder in as_named.canonicalize().iter().chain([&as_named]) {
            above.extend(folder.ancestors().map(Path::to_owned));
        }
    }
    above.iter().try_for_each(|folder| check_folder(folder))
}

/// Fails if it is a table. Blocks.
pub(super) fn check_folder(folder: &Path) -> Result<()> {
    let mark = MARKS.into_iter().find(|mark| mark.is_in_folder(folder));
    mark.map_or(Ok(()), |mark| Err(mark.refusal(folder.components().as_path().display())))
}

/// Fails if the folder is a table, or lies within one.
pub(super) async fn check_above(bucket: &Bucket, folder: &Url) -> Result<()> {
    let folder = folder.folder();
    let ends = [0].into_iter().chain(folder.match_indices('/').map(|(at, _)| at + 1));
    let probes = ends.flat_map(|end| MARKS.map(|mark| (&folder[..end], mark)));
    let probe = async |(table, mark): (&str, Mark)| {
        let reach = Reach::First(if mark.is_proof.is_some() { PROOFS_SOUGHT } else { 1 });
        let (prefix, mut is_table) = (format!("{table}{}/", mark.folder), false);
        let listed = bucket.list(&prefix, reach, |object| {
            let name = object.location.filename().unwrap_or_default();
            is_table |= mark.is_proof.is_none_or(|is_proof| is_proof(name));
        });
        match listed.await {
            // A policy may allow only the folder itself.
            Err(error) if error.downcast_ref::<Failure>().is_some_and(|it| !it.may_pass) => {
                Ok(false)
            }
            Ok(()) if is_table => Err(mark.refusal(bucket.root.at(table.trim_end_matches('/')))),
            listed => listed.map(|()| true),
        }
    };
    if for_each_at_once(probes, REQUESTS_AT_ONCE, probe).await?.contains(&false) {
        tracing::warn!(
            folder = ?bucket.root.at(&folder).to_string(),
            "cannot list the folders above, and so cannot tell whether this lies within a Delta, Iceberg or Hudi table"
        );
    }
    Ok(())
}
