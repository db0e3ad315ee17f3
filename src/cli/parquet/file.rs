//! One Parquet file: what is announced of it, and reading its row groups.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{ColumnChunkMetaData, FooterTail, ParquetMetaDataReader};
use xxhash_rust::xxh3::xxh3_128;

use super::shared::SharedFile;
use super::sum::{self, Totals};

const CHANGED: &str = "it has changed since it was announced";

pub struct ParquetFile {
    /// Its path within the folder.
    pub name: String,
    pub path: PathBuf,
    pub checksum: u128,
    /// Device and inode.
    pub id: (u64, u64),
    /// Other values can have the same footer, if their sizes and statistics are the same.
    modified: SystemTime,
    row_groups: Vec<RowGroup>,
}

/// All that is kept of the footer, which may be large.
struct RowGroup {
    rows: usize,
    bytes: u64,
    summed: Option<ColumnChunkMetaData>,
}

impl ParquetFile {
    pub fn open(path: &Path, name: &str, sum_column: Option<&str>) -> Result<Self> {
        let file = File::open(path)?;
        let (found, footer) = (file.metadata()?, read_footer(&file)?);
        let (id, modified) = ((found.dev(), found.ino()), found.modified()?);
        let metadata = ParquetMetaDataReader::decode_metadata(&footer)?;
        let schema = metadata.file_metadata().schema_descr();
        let column = sum_column.map(|name| sum::find_column(schema, name)).transpose()?;
        let mut row_groups = Vec::new();
        // Some writers get the file's total of rows wrong, so only the row groups' are used.
        for group in metadata.row_groups() {
            row_groups.push(RowGroup {
                rows: group
                    .num_rows()
                    .try_into()
                    .context("a row group has a negative row count")?,
                bytes: group.compressed_size().max(1) as u64,
                summed: column.map(|index| group.column(index).clone()),
            });
        }
        let path = std::path::absolute(path)?;
        Ok(Self { name: name.into(), path, checksum: xxh3_128(&footer), id, modified, row_groups })
    }

    pub fn marks(&self) -> u64 {
        self.row_groups.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.row_groups.iter().map(|group| group.bytes).fold(0, u64::saturating_add)
    }

    /// Opens the file again, if it is still the one that was announced.
    pub fn reopen(self: Arc<Self>) -> Result<OpenFile> {
        let reopened = File::open(&self.path).map_err(Into::into).and_then(|file| {
            ensure!(xxh3_128(&read_footer(&file)?) == self.checksum, CHANGED);
            self.check_unmodified(&file)?;
            Ok(SharedFile::new(file)?)
        });
        let file = reopened.with_context(|| format!("cannot read {}", self.path.display()))?;
        Ok(OpenFile { announced: self, file: Arc::new(file) })
    }

    fn check_unmodified(&self, file: &File) -> Result<()> {
        ensure!(file.metadata()?.modified()? == self.modified, CHANGED);
        Ok(())
    }

    /// Reads all of it on this thread.
    pub fn read_whole(self: Arc<Self>) -> Result<Totals> {
        let (marks, opened) = (0..self.marks(), self.reopen()?);
        marks.map(|mark| opened.read(mark, &|| false)).sum()
    }
}

/// Several threads may read it at once.
pub struct OpenFile {
    announced: Arc<ParquetFile>,
    file: Arc<SharedFile>,
}

impl OpenFile {
    /// Reads one row group. It gives up with an error when it is told to stop.
    pub fn read(&self, mark: u64, must_stop: &dyn Fn() -> bool) -> Result<Totals> {
        let ParquetFile { path, row_groups, .. } = &*self.announced;
        let group = row_groups.get(mark as usize).context("there is no such row group")?;
        let chunk = group.summed.as_ref().filter(|_| group.rows > 0);
        let sum = chunk.map(|chunk| sum::of_chunk(self.file.clone(), chunk, group.rows, must_stop));
        // A change while it was read is also the likelier cause of an error.
        let sum = (self.announced.check_unmodified(self.file.as_file()))
            .and(sum.transpose())
            .with_context(|| format!("cannot read row group {mark} of {}", path.display()))?;
        Ok(Totals { rows: group.rows as u64, sum: sum.unwrap_or_default() })
    }
}

fn read_footer(file: &File) -> Result<Vec<u8>> {
    const NO_FOOTER: &str = "it has no Parquet footer: it is truncated, or is not Parquet";
    let tail_start = file.metadata()?.len().checked_sub(FOOTER_SIZE as u64).context(NO_FOOTER)?;
    let mut tail = [0; FOOTER_SIZE];
    file.read_exact_at(&mut tail, tail_start)?;
    let tail = FooterTail::try_new(&tail).ok().context(NO_FOOTER)?;
    ensure!(!tail.is_encrypted_footer(), "it is encrypted");
    let start = tail_start.checked_sub(tail.metadata_length() as u64).context(NO_FOOTER)?;
    let mut footer = vec![0; tail.metadata_length()];
    file.read_exact_at(&mut footer, start)?;
    Ok(footer)
}
