//! A local copy of an object, for a program that reads only files.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use tempfile::TempDir;

use super::Input;
use crate::store::Object;
use crate::{Scratch, blocking};

/// Dropping it removes the file.
pub struct LocalCopy {
    path: PathBuf,
    _folder: TempDir,
}

impl LocalCopy {
    /// It ends in the input's name.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Input {
    /// Fetches the version that was listed, or gives None for a local file. Of a Parquet file, the row
    /// groups outside `marks` are left as holes.
    pub async fn download(
        &self,
        marks: Range<u64>,
        scratch: &Scratch,
    ) -> Result<Option<LocalCopy>> {
        let Some(object) = self.object() else { return Ok(None) };
        let ranges = match self.has_row_groups() {
            true => self.footer()?.ranges_for(marks, object.bytes),
            false => Vec::from_iter(Some(0..object.bytes)),
        };
        let (scratch, name) = (scratch.path().await?.to_owned(), self.name.clone());
        let cannot = format!("cannot copy {} to {}", object.url(), scratch.display());
        let (copy, file) =
            blocking(move || create(&scratch, &name)).await.context(cannot.clone())?;
        let file = Arc::new(file);
        let fetches = ranges.into_iter().map(|range| fetch(object, range, &file));
        futures::future::try_join_all(fetches).await.context(cannot)?;
        Ok(Some(copy))
    }
}

fn create(scratch: &Path, name: &str) -> Result<(LocalCopy, File)> {
    let folder = TempDir::with_prefix_in("in-", scratch)?;
    // A key that could be read has no `..`.
    let path = folder.path().join(name);
    path.parent().map(fs::create_dir_all).transpose()?;
    let file = File::create_new(&path)?;
    Ok((LocalCopy { path, _folder: folder }, file))
}

async fn fetch(object: &Arc<Object>, range: Range<u64>, file: &Arc<File>) -> Result<()> {
    let (mut position, mut pieces) = (range.start, object.clone().pieces(range));
    while let Some(piece) = pieces.try_next().await? {
        let (file, length) = (file.clone(), piece.len() as u64);
        blocking(move || file.write_all_at(&piece, position)).await?;
        position += length;
    }
    Ok(())
}
