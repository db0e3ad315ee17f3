//! One Parquet file: what is announced of it, and reading its row groups.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{ColumnChunkMetaData, FooterTail, ParquetMetaDataReader};
use xxhash_rust::xxh3::xxh3_128;

use super::sum::{self, Totals};

pub struct ParquetFile {
    /// Its path within the folder.
    pub name: String,
    pub path: PathBuf,
    pub checksum: u128,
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
        let footer = read_footer(&File::open(path)?)?;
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
        Ok(Self { name: name.into(), path, checksum: xxh3_128(&footer), row_groups })
    }

    pub fn marks(&self) -> u64 {
        self.row_groups.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.row_groups.iter().map(|group| group.bytes).fold(0, u64::saturating_add)
    }

    /// Opens the file again, if it is still the one that was announced.
    pub fn reopen(&self) -> Result<File> {
        let reopened = File::open(&self.path).map_err(Into::into).and_then(|file| {
            ensure!(
                xxh3_128(&read_footer(&file)?) == self.checksum,
                "it has changed since it was announced"
            );
            Ok(file)
        });
        reopened.with_context(|| format!("cannot read {}", self.path.display()))
    }

    pub fn read(&self, marks: Range<u64>) -> Result<Totals> {
        let file = Arc::new(self.reopen()?);
        let mut totals = Totals::default();
        for mark in marks {
            let group = self.row_groups.get(mark as usize).context("there is no such row group")?;
            totals.rows += group.rows as u64;
            if let Some(chunk) = group.summed.as_ref().filter(|_| group.rows > 0) {
                let sum = sum::of_chunk(file.clone(), chunk, group.rows);
                totals.sum += sum.with_context(|| {
                    format!("cannot read row group {mark} of {}", self.path.display())
                })?;
            }
        }
        Ok(totals)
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
