//! Allot beside etcd, and beside no coordination at all.

mod allot;
mod claims;
mod etcd;
mod floor;
mod parquet;
mod plot;
mod report;

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use crate::allot::Allot;
use crate::etcd::Etcd;
use crate::hosts::Hosts;
use crate::measure::Latencies;
use crate::short_scans::ShortScans;
use claims::{Load, Run};

const WARM_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Row {
    Single,
    Batched,
    Lone,
    Connections,
    Commits,
    ShortScan,
    Parquet,
}

const BUSY: Load = Load { callers: 512, connections: 16, tasks_per_claim: 1, commits: false };
const LOADS: [(Row, &str, Load); 5] = [
    (Row::Single, "Packed, 1 to a claim", BUSY),
    (Row::Batched, "Packed, 32 to a claim", Load { tasks_per_claim: 32, ..BUSY }),
    (Row::Commits, "Packed, with commits", Load { commits: true, ..BUSY }),
    (Row::Connections, "A connection each", Load { connections: 512, ..BUSY }),
    (Row::Lone, "A lone caller", Load { callers: 1, connections: 1, ..BUSY }),
];

#[derive(clap::Args)]
pub struct Args {
    /// Of each row, on each side
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// How long each run is measured
    #[arg(long, default_value = "5s")]
    time: humantime::Duration,
    /// Runs only these rows, and writes no files
    #[arg(long, value_delimiter = ',')]
    only: Vec<Row>,
}

/// The runs of one load.
struct Pair {
    row: Row,
    name: &'static str,
    allot: Vec<Run>,
    etcd: Vec<Run>,
    /// On each connection. Allot has one.
    etcd_requests_in_flight: usize,
}

pub async fn run(Args { runs, time, only }: Args) -> Result<()> {
    let (runs, wants) = (runs.get(), |row| only.is_empty() || only.contains(&row));
    let rows = if only.is_empty() { LOADS.len() + 2 } else { only.len() };
    let style = ProgressStyle::with_template("{bar:40} {eta} {msg}")?;
    let bar = ProgressBar::new((rows * runs) as u64).with_style(style);
    let (version, floor) = (Etcd::version()?, floor::measure()?);

    let mut pairs = Vec::new();
    for (row, name, load) in LOADS.into_iter().filter(|&(row, ..)| wants(row)) {
        bar.set_message(name);
        let etcd_requests_in_flight = etcd::best_requests_in_flight(load).await?;
        let mut pair =
            Pair { row, name, allot: Vec::new(), etcd: Vec::new(), etcd_requests_in_flight };
        for _ in 0..runs {
            pair.allot.push(claims::run(Allot::start(Hosts::Loopback).await?, load, *time).await?);
            pair.etcd.push(etcd::run(load, etcd_requests_in_flight, *time).await?);
            bar.inc(1);
        }
        pairs.push(pair);
    }
    let (mut short_scans, mut parquet_scans) = (Vec::new(), Vec::new());
    for _ in (0..runs).filter(|_| wants(Row::ShortScan)) {
        bar.set_message("A short scan");
        short_scans.push(time_short_scans(*time).await?);
        bar.inc(1);
    }
    if wants(Row::Parquet) {
        bar.set_message("A Parquet scan");
        let table = parquet::Table::write().await?;
        for _ in 0..runs {
            parquet_scans.push(table.compare().await?);
            bar.inc(1);
        }
    }
    bar.finish_and_clear();

    let results = report::Results { version, floor, pairs, short_scans, parquet_scans };
    results.print()?;
    if only.is_empty() { results.save() } else { Ok(()) }
}

async fn time_short_scans(time: Duration) -> Result<Latencies> {
    let allot = Allot::start(Hosts::Loopback).await?;
    let (scans, mut latencies) = (ShortScans::start(&allot).await?, Latencies::default());
    let began = Instant::now();
    while began.elapsed() < WARM_UP + time {
        let took = scans.run_and_close().await?;
        if began.elapsed() > WARM_UP {
            latencies.record(took);
        }
    }
    Ok(latencies)
}
