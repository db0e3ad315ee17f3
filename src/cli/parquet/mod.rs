//! Parquet files as parts. A row group is a mark, and a hash of the footer is the checksum.

mod file;
mod shared;
mod sum;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allot_data::files::Fence;
use anyhow::{Context, Result, bail, ensure};
use walkdir::{DirEntry, WalkDir};

pub use file::ParquetFile;
pub use sum::Totals;

const EXTENSION: &str = ".parquet";

/// The Parquet files in a folder and below, following links. Any that is unreadable is an error.
pub fn list(dir: &Path, sum_column: Option<&str>) -> Result<Vec<Arc<ParquetFile>>> {
    let Survey { files, others } = survey(dir, sum_column, &Fence::default())?;
    warn_of(&others);
    files.into_iter().map(|(_, file)| file).collect()
}

pub struct Survey {
    /// By name, each with its footer or with why it has none.
    pub files: Vec<(String, Result<Arc<ParquetFile>>)>,
    /// Those that are not Parquet.
    pub others: Vec<PathBuf>,
}

pub fn warn_of(others: &[PathBuf]) {
    if let Some(first) = others.first() {
        tracing::warn!(count = others.len(), ?first, "skipped files that are not Parquet");
    }
}

pub fn survey(dir: &Path, sum_column: Option<&str>, fence: &Fence) -> Result<Survey> {
    ensure!(dir.is_dir(), "{} is not a folder", dir.display());
    let walk = WalkDir::new(dir).follow_links(true).sort_by_file_name().min_depth(1);
    let (mut files, mut others, mut targets) = (Vec::new(), Vec::new(), HashMap::new());
    for entry in walk
        .into_iter()
        .filter_entry(|entry| !fence.excludes_entry(entry) && !is_bookkeeping(entry))
    {
        let entry = entry?;
        let path = entry.path();
        let context = || format!("cannot read {}", path.display());
        if entry.file_type().is_dir() {
            continue;
        }
        if !entry.file_type().is_file() || !is_parquet(path).with_context(context)? {
            others.push(path.to_owned());
            continue;
        }
        if let Some(other) =
            targets.insert(path.canonicalize().with_context(context)?, path.to_owned())
        {
            bail!(
                "a link makes {} the same file as {}, which would count twice",
                path.display(),
                other.display()
            );
        }
        let name = path
            .strip_prefix(dir)?
            .to_str()
            .context("its name is not UTF-8")
            .with_context(context)?;
        let file = ParquetFile::open(path, name, sum_column).with_context(context);
        files.push((name.to_owned(), file.map(Arc::new)));
    }
    fence.check_root(dir, &Vec::from_iter(files.iter().map(|(name, _)| name)))?;
    Ok(Survey { files, others })
}

pub fn without_extension(name: &str) -> &str {
    match name.split_at_checked(name.len().saturating_sub(EXTENSION.len())) {
        Some((stem, extension)) if extension.eq_ignore_ascii_case(EXTENSION) => stem,
        _ => name,
    }
}

fn has_extension(path: &Path) -> bool {
    let name = path.to_string_lossy();
    without_extension(&name) != name
}

/// Spark and Hive keep markers, checksums and unfinished output under names that begin with `.` or
/// `_`. A name with `=` is a partition, whatever it begins with.
fn is_bookkeeping(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let hidden = name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
    let is_summary = matches!(&*name, "_metadata" | "_common_metadata");
    let may_be_data = || !entry.file_type().is_file() || is_parquet(entry.path()).unwrap_or(true);
    if hidden && !is_summary && may_be_data() {
        tracing::warn!(path = ?entry.path(), "skipped, since its name begins with . or _");
    }
    hidden
}

/// Hive writes data files with no extension.
fn is_parquet(path: &Path) -> std::io::Result<bool> {
    let mut magic = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut magic)?;
    Ok(has_extension(path) || magic == b"PAR1" || magic == b"PARE")
}
