//! Finds the Parquet files in a local folder and below it.
//!
//! A file is taken for Parquet by its extension or its first bytes. Names that begin with `.` or
//! `_` are passed over, as Spark and Hive do, since they keep markers and unfinished output there.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use super::fence::Fence;
use super::{Input, tables};

const EXTENSION: &str = ".parquet";
pub(super) const MAGIC_BYTES: u64 = 4;

#[derive(Default)]
pub(super) struct Survey {
    pub inputs: Vec<Input>,
    /// The names of those that are not Parquet.
    pub others: Vec<String>,
    /// What may be data, but has a name that Spark and Hive pass over.
    pub hidden: BTreeSet<String>,
}

/// Looks in a local folder and below, following links. Blocks.
pub(super) fn survey(dir: &Path, fence: &Fence) -> Result<Survey> {
    ensure!(dir.is_dir(), "{} is not a folder", dir.display());
    let root: Arc<Path> = std::path::absolute(dir)?.into();
    tables::check_folder(&root)?;
    let mut survey = Survey::default();
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let may_be_data =
            || !entry.file_type().is_file() || is_parquet(entry.path()).unwrap_or(true);
        if fence.excludes_entry(entry) {
            return false;
        } else if is_bookkeeping(&name) && !is_summary(&name) && may_be_data() {
            survey.hidden.insert(entry.path().display().to_string());
        }
        !is_bookkeeping(&name)
    };
    let walk = WalkDir::new(dir).follow_links(true).sort_by_file_name().min_depth(1);
    for entry in walk.into_iter().filter_entry(is_wanted) {
        let entry = entry?;
        let path = entry.path();
        let context = || format!("cannot read {}", path.display());
        if entry.file_type().is_dir() {
            continue;
        }
        if !entry.file_type().is_file() || !is_parquet(path).with_context(context)? {
            survey.others.push(path.display().to_string());
            continue;
        }
        let name = path.strip_prefix(dir)?.to_str().context("its name is not UTF-8");
        survey.inputs.push(Input::of_file(&root, name.with_context(context)?.into()));
    }
    tables::check_files(&survey.inputs)?;
    fence.check_root(dir, survey.inputs.iter().map(Input::name))?;
    Ok(survey)
}

/// A name with no `.parquet` at its end, in any case.
pub fn without_extension(name: &str) -> &str {
    match name.split_at_checked(name.len().saturating_sub(EXTENSION.len())) {
        Some((stem, extension)) if extension.eq_ignore_ascii_case(EXTENSION) => stem,
        _ => name,
    }
}

pub(super) fn has_extension(name: &str) -> bool {
    without_extension(name) != name
}

/// Spark and Hive keep markers, checksums and unfinished output under names that begin with `.` or
/// `_`. A name with `=` is a partition, whatever it begins with.
pub(super) fn is_bookkeeping(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

fn is_summary(name: &str) -> bool {
    matches!(name, "_metadata" | "_common_metadata")
}

/// Hive writes data files with no extension.
pub(super) fn is_magic(beginning: &[u8]) -> bool {
    matches!(beginning, b"PAR1" | b"PARE")
}

fn is_parquet(path: &Path) -> std::io::Result<bool> {
    let mut magic = Vec::new();
    File::open(path)?.take(MAGIC_BYTES).read_to_end(&mut magic)?;
    Ok(has_extension(&path.to_string_lossy()) || is_magic(&magic))
}
