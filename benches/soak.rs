//! Short scans, refs and moves for a long time, from clients that come and go.

use std::cell::RefCell;
use std::time::Duration;

use allot_client::HoldOptions;
use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::interval;

use crate::allot::{Allot, connect};
use crate::hosts::Hosts;
use crate::measure::{Latencies, print_header};
use crate::short_scans::ShortScans;

const SCAN_INTERVAL: Duration = Duration::from_millis(20);
const RETENTION: Duration = Duration::from_secs(60);
const SPEC_BYTES: usize = 4096;
const VISITORS: u32 = 4;
const VISIT_INTERVAL: Duration = Duration::from_millis(200);
const ROWS: u32 = 10;
const SAMPLES_PER_ROW: u32 = 60;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "20m")]
    time: humantime::Duration,
}

pub async fn run(Args { time }: Args) -> Result<()> {
    let allot = Allot::start(Hosts::Loopback).await?;
    let (first_term, latencies) = (allot.term().await?, RefCell::default());
    let visitors = try_join_all((0..VISITORS).map(|_| keep_visiting(&allot)));
    tokio::select! {
        failed = keep_scanning(&allot, &latencies) => failed?,
        failed = visitors => drop(failed?),
        ended = report(&allot, &latencies, *time) => ended?,
    }
    println!("\nElections: {}", allot.term().await? - first_term);
    Ok(())
}

async fn report(allot: &Allot, latencies: &RefCell<Latencies>, time: Duration) -> Result<()> {
    print_header(&["Until", "Scans", "Most memory, MiB", "Most disk, MiB", "p50, ms", "p99, ms"]);
    let mut samples = interval(time / ROWS / SAMPLES_PER_ROW);
    for row in 1..=ROWS {
        let (mut memory, mut disk) = (0f64, 0f64);
        for _ in 0..SAMPLES_PER_ROW {
            samples.tick().await;
            memory = memory.max(allot.servers.memory_mib()?);
            disk = disk.max(allot.servers.disk_mib());
        }
        let (until, scans) = (humantime::format_duration(time / ROWS * row), latencies.take());
        let [p50, p99] = [50.0, 99.0].map(|percentile| scans.ms_at(percentile));
        println!("| {until} | {} | {memory:.0} | {disk:.0} | {p50:.1} | {p99:.1} |", scans.count());
    }
    Ok(())
}

/// No scan is closed, so each waits out its retention.
async fn keep_scanning(allot: &Allot, latencies: &RefCell<Latencies>) -> Result<()> {
    let (scans, mut starts) = (ShortScans::start(allot).await?, interval(SCAN_INTERVAL));
    let options = ShortScans::options().retention(RETENTION).spec([0; SPEC_BYTES]);
    loop {
        starts.tick().await;
        let (time, _) = scans.run(options.clone().hold_ref(["table"])).await?;
        latencies.borrow_mut().record(time);
    }
}

async fn keep_visiting(allot: &Allot) -> Result<()> {
    let mut visits = interval(VISIT_INTERVAL);
    loop {
        visits.tick().await;
        let endpoints = allot.endpoints.clone();
        // The runtime ends with the visit, so a client that does not close is as good as killed.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        tokio::task::spawn_blocking(move || runtime()?.block_on(visit(&endpoints))).await??;
    }
}

/// Half of the clients vanish while they hold a ref. Each has a storage that is never used again.
async fn visit(endpoints: &[String]) -> Result<()> {
    let (client, own) = (connect(endpoints).await?, fastrand::u64(..).to_string());
    client.hold_ref(["table"], HoldOptions::default()).await?.release().await?;
    let granted = client.hold_move(["table", &own], HoldOptions::default()).await?;
    granted.begin("").await?.finish().await?;
    let _held = client.hold_ref([&own], HoldOptions::default()).await?;
    if fastrand::bool() {
        client.close().await;
    }
    Ok(())
}
