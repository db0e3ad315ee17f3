//! The demo's table, and the differing copies of it that four replicas hold.

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allot_data::Location;
use allot_data::inputs::{Format, Input, Lister, Selection};
use allot_data::parquet::{Totals, read_whole};
use anyhow::{Context, Result, ensure};
use parquet::basic::Compression;
use parquet::data_type::Int64Type;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

pub const REPLICAS: [&str; 4] = ["a", "b", "c", "d"];

const GROUPS_PER_BLOCK: i64 = 12;
const ROWS_PER_GROUP: i64 = 1000;
const TASKS_WANTED: u64 = 100;

pub struct Table {
    /// The whole table, once.
    files: Vec<Arc<Input>>,
    pub holdings: Vec<Holding>,
    /// The value of `--names`.
    pub names: &'static str,
    pub sum_column: Option<String>,
}

pub struct Holding {
    pub replica: &'static str,
    pub dir: PathBuf,
    /// Completes the sentence "Replica a".
    pub story: String,
}

impl Table {
    pub async fn sample(sum_column: Option<String>, scratch: &Path) -> Result<Self> {
        let single = |blocks: RangeInclusive<i64>| blocks.map(|block| block..=block).collect();
        let copies: [(Vec<_>, _); 4] = [
            (single(1..=8), "has all 8 parts, all_1_1_0 to all_8_8_0"),
            (single(1..=6), "lags: it lacks all_7_7_0 and all_8_8_0"),
            ([vec![1..=4], single(5..=8)].concat(), "has merged the first four into all_1_4_1"),
            (single(1..=8), "has all 8 parts"),
        ];
        let mut holdings = Vec::new();
        for (replica, (parts, story)) in REPLICAS.into_iter().zip(copies) {
            let holding = Holding::new(replica, scratch, story.into())?;
            parts.into_iter().try_for_each(|blocks| write_part(&holding.dir, blocks))?;
            holdings.push(holding);
        }
        let sum_column = sum_column.or(Some("amount".into()));
        let files = list(&holdings[0].dir, &sum_column).await?;
        Ok(Self { files, holdings, names: "merge-tree", sum_column })
    }

    /// The replicas hold links to the user's files.
    pub async fn of_user(dir: PathBuf, sum_column: Option<String>, scratch: &Path) -> Result<Self> {
        ensure!(
            !Location::parse(&dir)?.is_remote(),
            "the demo links to its files, so they must be local"
        );
        let files = list(&dir, &sum_column).await?;
        let count = files.len();
        ensure!(count > 0, "found no Parquet files in {}", dir.display());
        let missing = count / 4;
        let copies = [
            (0..count, "has"),
            (0..count - missing, "lacks the last"),
            (missing..count, "lacks the first"),
            (0..count, "has"),
        ];
        let mut holdings = Vec::new();
        for (replica, (held, verb)) in REPLICAS.into_iter().zip(copies) {
            let story = match held.len() == count {
                true => format!("has all of your files ({count})"),
                false => format!("{verb} {missing} of them"),
            };
            let holding = Holding::new(replica, scratch, story)?;
            for file in &files[held] {
                let link = holding.dir.join(file.name());
                fs::create_dir_all(link.parent().context("a link with no folder")?)?;
                std::os::unix::fs::symlink(file.path().context("no local file")?, link)?;
            }
            holdings.push(holding);
        }
        Ok(Self { files, holdings, names: "files", sum_column })
    }

    pub fn task_marks(&self) -> u64 {
        (self.files.iter().map(|file| file.marks()).sum::<u64>() / TASKS_WANTED).max(1)
    }

    pub fn tasks(&self) -> u64 {
        let task_marks = self.task_marks();
        self.files.iter().map(|file| file.marks().div_ceil(task_marks)).sum()
    }

    /// Reads the whole table in this process, with no cluster.
    pub fn read_directly(&self) -> Result<Totals> {
        self.files.iter().map(read_whole).sum()
    }
}

impl Holding {
    fn new(replica: &'static str, scratch: &Path, story: String) -> Result<Self> {
        let dir = scratch.join(replica);
        fs::create_dir(&dir)?;
        Ok(Self { replica, dir, story })
    }
}

async fn list(dir: &Path, sum_column: &Option<String>) -> Result<Vec<Arc<Input>>> {
    let mut lister =
        Lister::new(Format::Parquet { sum_column: sum_column.clone(), hides_extension: false });
    lister.allow_empty = true;
    let inputs = lister.list(&Selection::Dir(Location::Local(dir.into()))).await?;
    inputs.check_footers().map(|()| inputs.all().into())
}

/// A block has the same rows in every part. A merged part cuts them into other row groups.
fn write_part(dir: &Path, blocks: RangeInclusive<i64>) -> Result<()> {
    let (first, last) = blocks.into_inner();
    let level = i64::from(first < last);
    let file = File::create(dir.join(format!("all_{first}_{last}_{level}.parquet")))?;
    let schema = parse_message_type("message sales { required int64 id; required int64 amount; }")?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false);
    let mut writer =
        SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
    let block_rows = GROUPS_PER_BLOCK * ROWS_PER_GROUP;
    let ids: Vec<i64> = ((first - 1) * block_rows..last * block_rows).collect();
    for ids in ids.chunks(((1 + level) * ROWS_PER_GROUP) as usize) {
        let amounts: Vec<i64> = ids.iter().map(|id| id * id % 9973).collect();
        let mut group = writer.next_row_group()?;
        for values in [ids, &amounts] {
            let mut column = group.next_column()?.context("the schema lacks a column")?;
            column.typed::<Int64Type>().write_batch(values, None, None)?;
            column.close()?;
        }
        group.close()?;
    }
    Ok(writer.close().map(drop)?)
}
