//! Parquet objects on a real S3 server: the time to plan, the bytes fetched, and what latency costs.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_client::{Client, ScanOptions, ScanState};
use allot_data::parquet::Totals;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parquet::basic::Compression;
use parquet::data_type::Int64Type;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::allot::{self, Allot};
use crate::hosts::Hosts;
use crate::measure::{Spread, print_header};
use crate::servers::output_dir;
use crate::store::{Fate, Store};

const RUNS: usize = 3;
const LATENCY: Duration = Duration::from_millis(30);
const LISTED_OBJECTS: usize = 10_000;
const COLUMNS: usize = 20;
const GROUPS_PER_FILE: usize = 8;
/// As DuckDB writes them.
const ROWS_PER_GROUP: usize = 122_880;

#[derive(clap::Args)]
pub struct Args {
    /// How many objects are added up. The scan should take 10 s or more
    #[arg(long, default_value = "1000")]
    objects: usize,
}

struct File {
    bytes: Bytes,
    column_bytes: u64,
    footer_bytes: u64,
    sum: i64,
}

struct Bench {
    store: Store,
    allot: Allot,
    client: Client,
}

struct Reading {
    planned: Duration,
    done: Duration,
    fetched_bytes: u64,
}

pub async fn run(args: Args) -> Result<()> {
    let (store, allot) = (Store::start(&output_dir()?).await, Allot::start(Hosts::Loopback).await?);
    let bench = Bench { store, client: allot.connect().await?, allot };
    print_header(&["Adding up one column of 20", "0 ms a request", "30 ms a request", "Ratio"]);
    bench.small_objects().await?;
    bench.wide_objects(args.objects).await
}

impl Bench {
    async fn small_objects(&self) -> Result<()> {
        let file = write_file(1, 100)?;
        let keys = (0..LISTED_OBJECTS).map(|at| format!("small/day={}/{at}.parquet", at % 100));
        self.store.put_all(keys.map(|key| (key, file.bytes.clone()))).await;
        let readings = self.compare("small", 1, file.sum * LISTED_OBJECTS as i64).await?;
        print_row("10,000 small objects: seconds to the plan", &readings, |it| {
            it.planned.as_secs_f64()
        });
        print_row("The same: seconds to the sum", &readings, |it| it.done.as_secs_f64());
        Ok(())
    }

    async fn wide_objects(&self, objects: usize) -> Result<()> {
        let file = write_file(GROUPS_PER_FILE, ROWS_PER_GROUP)?;
        self.store.put("wide/0.parquet", file.bytes.clone()).await;
        let copies = (1..objects).map(|at| format!("wide/{at}.parquet"));
        self.store.link_copies("wide/0.parquet", copies);
        for workers in [1, 3] {
            let readings = self.compare("wide", workers, file.sum * objects as i64).await?;
            let megabytes = file.bytes.len() / 1_000_000;
            let title = format!("{objects} objects of {megabytes} MB, read by {workers}: seconds");
            print_row(&title, &readings, |it| it.done.as_secs_f64());
            print_row("The same: bytes besides footers, over the column's", &readings, |it| {
                let for_each = it.fetched_bytes / objects as u64 - workers * file.footer_bytes;
                for_each as f64 / file.column_bytes as f64
            });
        }
        Ok(())
    }

    /// The readings with no latency, and with. They take turns.
    async fn compare(&self, folder: &str, workers: u64, sum: i64) -> Result<[Vec<Reading>; 2]> {
        let mut readings = [Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            for (latency, readings) in [Duration::ZERO, LATENCY].into_iter().zip(&mut readings) {
                self.store.front.set_rule(move |_| Fate::Delay(latency));
                readings.push(self.read(folder, workers, sum).await?);
            }
        }
        Ok(readings)
    }

    /// Workers with their default settings add up one column.
    async fn read(&self, folder: &str, workers: u64, expected: i64) -> Result<Reading> {
        self.store.front.take_answered_bytes();
        let scan = self.client.start_scan("q", ScanOptions::new(workers as u32)).await?;
        let start = |name| {
            let mut work = allot::command(&self.allot.endpoints)?;
            self.store.admit(work.as_std_mut());
            work.args(
                format!("work q --replica {name} --sum c7 --dir s3://lake/{folder}").split(' '),
            );
            Ok(work.stderr(Stdio::null()).spawn()?)
        };
        let began = Instant::now();
        let mut workers = (0..workers).map(start).collect::<Result<Vec<_>>>()?;
        while matches!(scan.report().await?.summary.state, ScanState::Queued | ScanState::Gathering)
        {
            ensure!(workers[0].try_wait()?.is_none(), "the worker has failed");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let (planned, mut commits, mut totals) = (began.elapsed(), scan.commits(), Vec::new());
        while let Some(commit) = commits.next().await? {
            totals.push(Totals::from_json(str::from_utf8(&commit.output)?)?);
        }
        let done = began.elapsed();
        ensure!(totals.into_iter().sum::<Totals>().sum == expected, "the total is wrong");
        for worker in &mut workers {
            worker.wait().await?;
        }
        scan.close().await?;
        Ok(Reading { planned, done, fetched_bytes: self.store.front.take_answered_bytes() })
    }
}

fn print_row(title: &str, readings: &[Vec<Reading>; 2], figure: impl Fn(&Reading) -> f64) {
    let [near, far] = readings.each_ref().map(|all| Spread::from_iter(all.iter().map(&figure)));
    println!("| {title} | {near:.2} | {far:.2} | {:.2} |", far.median() / near.median());
}

/// Its columns are alike, with random numbers below ten million.
fn write_file(groups: usize, rows: usize) -> Result<File> {
    let columns = String::from_iter((0..COLUMNS).map(|at| format!("required int64 c{at}; ")));
    let schema = Arc::new(parse_message_type(&format!("message wide {{ {columns}}}"))?);
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false);
    let (mut bytes, mut random, mut sum) = (Vec::new(), fastrand::Rng::with_seed(1), 0);
    let mut writer = SerializedFileWriter::new(&mut bytes, schema, Arc::new(properties.build()))?;
    for _ in 0..groups {
        let values = Vec::from_iter((0..rows).map(|_| random.i64(0..10_000_000)));
        sum += values.iter().sum::<i64>();
        let mut group = writer.next_row_group()?;
        while let Some(mut column) = group.next_column()? {
            column.typed::<Int64Type>().write_batch(&values, None, None)?;
            column.close()?;
        }
        group.close()?;
    }
    let chunks =
        writer.close()?.row_groups().iter().map(|it| it.column(0).compressed_size()).sum::<i64>();
    let length = bytes[..bytes.len() - 4].last_chunk().context("no footer")?;
    let footer_bytes = u32::from_le_bytes(*length).into();
    Ok(File { bytes: bytes.into(), column_bytes: chunks as u64, footer_bytes, sum })
}
