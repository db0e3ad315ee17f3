//! Reads a Parquet file's footer, which says where its row groups lie.
//!
//! A listing may hold very many footers, so only the fields that will be needed are kept, unless an
//! engine wants all. The footer's hash is kept too, to notice a file that has been replaced.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader,
};
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::xxh3_128;

use super::sum;
use crate::blocking;
use crate::store::Object;

const CHANGED: &str = "it has changed since it was announced";
const NO_FOOTER: &str = "it has no Parquet footer: it is truncated, or is not Parquet";
/// Most footers come whole with this much of an object's end.
const GUESS_BYTES: u64 = 32 << 10;
/// Decoding a footer takes several times its size.
const BYTES_AT_ONCE: usize = 32 << 20;

pub(crate) struct Footer {
    pub checksum: u128,
    /// None for an object.
    pub stamp: Option<Stamp>,
    pub(super) row_groups: Vec<RowGroup>,
    pub metadata: Option<Arc<ParquetMetaData>>,
}

/// What is kept of a footer, beside the sizes of its row groups.
pub(crate) enum Kept {
    /// Where the column to add up lies.
    Column(Option<String>),
    All,
}

pub(crate) struct Stamp {
    /// Device and inode.
    pub id: (u64, u64),
    /// Other values can have the same footer, if their sizes and statistics are the same.
    modified: SystemTime,
}

pub(super) struct RowGroup {
    pub rows: usize,
    bytes: u64,
    /// From the first byte of its columns to their last.
    span: Range<u64>,
    /// None also if it has no row.
    pub summed: Option<ColumnChunkMetaData>,
}

/// Bounds the memory of the footers that are fetched at once.
pub(crate) struct FooterRoom(Semaphore);

impl Default for FooterRoom {
    fn default() -> Self {
        Self(Semaphore::new(BYTES_AT_ONCE))
    }
}

impl Footer {
    /// Blocks.
    pub fn of_file(path: &Path, kept: &Kept) -> Result<Self> {
        let file = File::open(path)?;
        let (found, bytes) = (file.metadata()?, read(&file)?);
        let stamp = Stamp { id: (found.dev(), found.ino()), modified: found.modified()? };
        Ok(Self { stamp: Some(stamp), ..Self::decode(&bytes, kept)? })
    }

    pub async fn of_object(object: &Object, kept: Kept, room: &FooterRoom) -> Result<Self> {
        let guess = object.bytes.saturating_sub(GUESS_BYTES);
        let end = object.read(guess..object.bytes).await?;
        let (end, tail) = end.split_last_chunk().context(NO_FOOTER)?;
        let Range { start, end: stop } = locate(tail, object.bytes)?;
        let _room = room.0.acquire_many((stop - start).min(BYTES_AT_ONCE as u64) as u32).await?;
        let beginning = object.read(start.min(guess)..guess).await?;
        let bytes = [&beginning, &end[start.saturating_sub(guess) as usize..]].concat();
        blocking(move || Self::decode(&bytes, &kept)).await
    }

    fn decode(bytes: &[u8], kept: &Kept) -> Result<Self> {
        let metadata = ParquetMetaDataReader::decode_metadata(bytes)?;
        let schema = metadata.file_metadata().schema_descr();
        let column = match kept {
            Kept::Column(Some(name)) => Some(sum::find_column(schema, name)?),
            _ => None,
        };
        let mut row_groups = Vec::new();
        // Some writers get the file's total of rows wrong, so only the row groups' are used.
        for group in metadata.row_groups() {
            let rows = group.num_rows().try_into();
            let rows = rows.context("a row group has a negative row count")?;
            let spans = group.columns().iter().map(span_of);
            let span =
                spans.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end));
            row_groups.push(RowGroup {
                rows,
                bytes: group.compressed_size().max(1) as u64,
                span: span.unwrap_or_default(),
                summed: column.filter(|_| rows > 0).map(|index| group.column(index).clone()),
            });
        }
        let metadata = matches!(kept, Kept::All).then(|| metadata.into());
        Ok(Self { checksum: xxh3_128(bytes), stamp: None, row_groups, metadata })
    }

    pub fn marks(&self) -> u64 {
        self.row_groups.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.row_groups.iter().map(|group| group.bytes).fold(0, u64::saturating_add)
    }

    /// Opens the file again, if it still has this footer and time. Blocks.
    pub fn reopen(&self, path: &Path) -> Result<File> {
        let file = File::open(path)?;
        ensure!(xxh3_128(&read(&file)?) == self.checksum, CHANGED);
        self.check_unmodified(&file).map(|()| file)
    }

    /// Blocks.
    pub fn has_time_of(&self, path: &Path) -> bool {
        let modified = path.metadata().and_then(|file| file.modified());
        self.stamp.as_ref().is_some_and(|stamp| modified.is_ok_and(|it| it == stamp.modified))
    }

    pub fn check_unmodified(&self, file: &File) -> Result<()> {
        let modified = file.metadata()?.modified()?;
        ensure!(self.stamp.as_ref().is_some_and(|stamp| stamp.modified == modified), CHANGED);
        Ok(())
    }

    /// All of a file of so many bytes but its other row groups.
    pub fn ranges_for(&self, marks: Range<u64>, bytes: u64) -> Vec<Range<u64>> {
        let bounds = self.row_groups.iter().flat_map(|it| [it.span.start, it.span.end]);
        let has_holes = marks.end - marks.start < self.marks() && bounds.chain([bytes]).is_sorted();
        let Some(last) = self.row_groups.last().filter(|_| has_holes) else {
            return Vec::from_iter(Some(0..bytes));
        };
        // A row group's Bloom filters may lie between it and the next.
        let start_of =
            |mark| self.row_groups.get(mark as usize).map_or(last.span.end, |it| it.span.start);
        vec![0..start_of(0), start_of(marks.start)..start_of(marks.end), last.span.end..bytes]
    }
}

/// The library's `byte_range` would panic at a damaged footer.
pub(super) fn span_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).max(0) as u64;
    start..start + chunk.compressed_size().max(0) as u64
}

fn read(file: &File) -> Result<Vec<u8>> {
    let (length, mut tail) = (file.metadata()?.len(), [0; FOOTER_SIZE]);
    file.read_exact_at(&mut tail, length.checked_sub(FOOTER_SIZE as u64).context(NO_FOOTER)?)?;
    let Range { start, end } = locate(&tail, length)?;
    let mut footer = vec![0; (end - start) as usize];
    file.read_exact_at(&mut footer, start)?;
    Ok(footer)
}

/// Where the footer lies in a file of this length, which ends in `tail`.
fn locate(tail: &[u8; FOOTER_SIZE], length: u64) -> Result<Range<u64>> {
    let tail = FooterTail::try_new(tail).ok().context(NO_FOOTER)?;
    ensure!(!tail.is_encrypted_footer(), "it is encrypted");
    let end = length - FOOTER_SIZE as u64;
    Ok(end.checked_sub(tail.metadata_length() as u64).context(NO_FOOTER)?..end)
}
