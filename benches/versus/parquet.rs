//! A Parquet scan by two one-thread workers, beside the same reader on two threads with no cluster.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use allot_client::ScanOptions;
use allot_data::Location;
use allot_data::inputs::{Format, Lister, Selection};
use allot_data::parquet::{OpenFile, Totals};
use anyhow::{Context, Result, ensure};
use parquet::basic::Compression;
use parquet::data_type::Int64Type;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tempfile::TempDir;

use crate::allot::{self, Allot};
use crate::hosts::Hosts;
use crate::servers::output_dir;

const READERS: u32 = 2;
const SCAN_TIME: Duration = Duration::from_secs(10);
const GROUPS_PER_FILE: usize = 16;
const ROWS_PER_GROUP: usize = 1 << 20;
const COLUMN: &str = "amount";

pub struct Table(TempDir);

pub struct Times {
    pub direct: Duration,
    pub shared: Duration,
}

impl Table {
    /// Hard links to one file, as many as take the wanted time. So all reads come from the page cache.
    pub async fn write() -> Result<Self> {
        let table = Self(TempDir::new_in(output_dir()?)?);
        let path = |number: u32| table.0.path().join(format!("{number}.parquet"));
        write_file(&path(0))?;
        let link = |mut numbers: std::ops::Range<u32>| {
            numbers.try_for_each(|number| fs::hard_link(path(0), path(number)))
        };
        let (trial_files, began) = (4 * READERS, Instant::now());
        link(1..trial_files)?;
        table.read_directly().await?;
        link(trial_files..trial_files * SCAN_TIME.div_duration_f64(began.elapsed()) as u32)?;
        Ok(table)
    }

    /// Both times include listing the files, and the second also starting the workers.
    pub async fn compare(&self) -> Result<Times> {
        let began = Instant::now();
        let (expected, direct) = (self.read_directly().await?, began.elapsed());

        let allot = Allot::start(Hosts::Loopback).await?;
        let (client, began) = (allot.connect().await?, Instant::now());
        let mut commits = client.start_scan("q", ScanOptions::new(READERS)).await?.commits();
        let work = |name| {
            let arguments =
                format!("work q --replica {name} --jobs 1 --threads 1 --sum {COLUMN} --dir");
            Ok(allot::command(&allot.endpoints)?
                .args(arguments.split(' '))
                .arg(self.0.path())
                .spawn()?)
        };
        let (_workers, mut totals) = ((0..READERS).map(work).collect::<Result<Vec<_>>>()?, vec![]);
        while let Some(commit) = commits.next().await? {
            totals.push(Totals::from_json(str::from_utf8(&commit.output)?)?);
        }
        let shared = began.elapsed();
        ensure!(totals.into_iter().sum::<Totals>() == expected, "the totals differ");
        Ok(Times { direct, shared })
    }

    /// Each thread takes the next row group.
    async fn read_directly(&self) -> Result<Totals> {
        let lister = Lister::new(Format::Parquet {
            sum_column: Some(COLUMN.into()),
            hides_extension: false,
        });
        let inputs = lister.list(&Selection::Dir(Location::Local(self.0.path().into()))).await?;
        let files = inputs.all().iter().cloned().map(OpenFile::new).collect::<Result<Vec<_>>>()?;
        let next = AtomicUsize::new(0);
        let read = || -> Result<Totals> {
            let groups = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).map_while(|group| {
                let mark = (group % GROUPS_PER_FILE) as u64;
                Some(files.get(group / GROUPS_PER_FILE)?.read(mark, &|| false))
            });
            groups.sum()
        };
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..READERS).map(|_| scope.spawn(read)));
            threads.into_iter().map(|thread| thread.join().ok().context("a reader panicked")?).sum()
        })
    }
}

fn write_file(path: &Path) -> Result<()> {
    let schema = parse_message_type(&format!("message sales {{ required int64 {COLUMN}; }}"))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer =
        SerializedFileWriter::new(File::create(path)?, Arc::new(schema), Arc::new(properties))?;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..GROUPS_PER_FILE {
        let amounts = Vec::from_iter((0..ROWS_PER_GROUP).map(|_| random.i64(0..10_000_000)));
        let mut group = writer.next_row_group()?;
        let mut column = group.next_column()?.context("the schema has no column")?;
        column.typed::<Int64Type>().write_batch(&amounts, None, None)?;
        column.close()?;
        group.close()?;
    }
    Ok(writer.close().map(drop)?)
}
