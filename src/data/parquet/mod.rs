//! Reads Parquet files: counts their rows, adds up a column, or gives an engine their bytes. A row
//! group is a mark.

mod fetched;
mod footer;
mod ranges;
mod shared;
mod sum;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use allot_client::Job;
use anyhow::{Context, Result};
use parquet::file::reader::ChunkReader;

use crate::inputs::Input;
pub(crate) use footer::{Footer, FooterRoom, Kept};
pub use ranges::RangeReader;
use shared::SharedFile;
pub use sum::Totals;

/// Reads a task's row groups on the job's threads. Of an object it fetches only the column to add up.
pub async fn read_task(job: &Job, input: &Arc<Input>) -> Result<Totals> {
    if let Some(object) = input.object() {
        return fetched::read_task(job, input, object).await;
    }
    let opened = job.read_chunks([input.clone()], |input, _| OpenFile::new(input)).await?.pop();
    let opened = opened.context("it was not opened")?;
    let groups = job.read_chunks(job.task().marks(), move |mark, stop| {
        opened.read(mark, &|| stop.is_requested())
    });
    Ok(groups.await?.into_iter().sum())
}

/// Reads all of a local file on this thread.
pub fn read_whole(input: &Arc<Input>) -> Result<Totals> {
    let opened = OpenFile::new(input.clone())?;
    (0..input.marks()).map(|mark| opened.read(mark, &|| false)).sum()
}

/// A local file. Several threads may read it at once.
pub struct OpenFile {
    input: Arc<Input>,
    file: Arc<SharedFile>,
}

impl OpenFile {
    /// Fails unless it is still the one that was listed. Blocks.
    pub fn new(input: Arc<Input>) -> Result<Self> {
        let path = input.path().context("it is no local file")?;
        let file = input.footer()?.reopen(&path).and_then(|file| Ok(SharedFile::new(file)?));
        let file = Arc::new(file.with_context(|| format!("cannot read {}", path.display()))?);
        input.check_hash().map(|()| Self { input, file })
    }

    /// Reads one row group. It gives up with an error when it is told to stop.
    pub fn read(&self, mark: u64, must_stop: &dyn Fn() -> bool) -> Result<Totals> {
        let footer = self.input.footer()?;
        let totals = read_group(footer, mark, &self.file, must_stop);
        // A change while it was read is also the likelier cause of an error.
        let totals = footer.check_unmodified(self.file.as_file()).and(totals);
        totals.with_context(|| cannot_read(&self.input, mark))
    }
}

fn read_group(
    footer: &Footer,
    mark: u64,
    file: &Arc<impl ChunkReader + 'static>,
    must_stop: &dyn Fn() -> bool,
) -> Result<Totals> {
    let group = footer.row_groups.get(mark as usize).context("there is no such row group")?;
    let sum =
        group.summed.as_ref().map(|it| sum::of_chunk(file.clone(), it, group.rows, must_stop));
    Ok(Totals { rows: group.rows as u64, sum: sum.transpose()?.unwrap_or_default() })
}

fn cannot_read(input: &Input, mark: u64) -> String {
    format!("cannot read row group {mark} of {}", input.location())
}
