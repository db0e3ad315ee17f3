//! A large scan on a real cluster, and what it does to the short scans beside it.

mod ledger;
mod replicas;
mod waiters;

use std::ops::Range;
use std::time::{Duration, Instant};

use allot_client::{Client, ScanOptions, ScanState};
use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::allot::Allot;
use crate::hosts::Hosts;
use crate::measure::{Latencies, print_header};
use crate::short_scans::ShortScans;
use replicas::{Replicas, Shape, TASKS_PER_PART};

const SHAPES: [Shape; 4] = [
    Shape { parts: 100, replicas: 10 },
    Shape { parts: 10_000, replicas: 10 },
    Shape { parts: 10_000, replicas: 100 },
    Shape { parts: 100_000, replicas: 10 },
];
const SHORT_SCAN_INTERVAL: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A snapshot shows only once it is saved. It began less than this before.
const SNAPSHOT_LEAD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Leaves out the runs on a real cluster
    #[arg(long)]
    ledger_only: bool,
}

pub async fn run(Args { ledger_only }: Args) -> Result<()> {
    ledger::run();
    if ledger_only {
        return Ok(());
    }
    waiters::run().await?;
    print_header(&[
        "Parts",
        "Tasks",
        "Replicas",
        "Announce and plan",
        "Until all have a task",
        "Claim; commit, ms",
        "Idle; peak, MiB",
        "Short scans until all have a task: p50; longest, ms",
        "In a snapshot",
        "Elections",
    ]);
    for shape in SHAPES {
        measure(shape).await?;
    }
    Ok(())
}

async fn measure(shape: Shape) -> Result<()> {
    let allot = Allot::start(Hosts::Loopback).await?;
    let (client, first_term) = (allot.connect().await?, allot.term().await?);
    let (scans, idle_mib) = (ShortScans::start(&allot).await?, allot.servers.memory_mib()?);
    let mut replicas = Replicas::start(&allot, shape).await?;

    let (began, options) = (Instant::now(), ScanOptions::new(shape.replicas).task_marks(1));
    let mut planned = Duration::ZERO;
    let planning = async {
        client.start_scan(replicas::SCAN, options).await?;
        while client.scans().await?.iter().all(|scan| !is_planned(scan)) {
            sleep(POLL_INTERVAL).await;
        }
        planned = began.elapsed();
        replicas.all_have_a_task().await.map(|at| began..at)
    };
    let (window, while_planning) = beside(&scans, planning).await?;
    let (claim_ms, commit_ms) = replicas.finish().await?;
    let (_, while_saving) = beside(&scans, fill_log(&allot, &client)).await?;

    let Shape { parts, replicas } = shape;
    let [while_planning, while_saving] = [while_planning, while_saving].map(|times| {
        format!("{:.0}; {:.0} of {}", times.ms_at(50.0), times.longest_ms(), times.count())
    });
    println!(
        "| {parts} | {} | {replicas} | {:.2} s | {:.2} s | {claim_ms:.2}; {commit_ms:.2} | \
         {idle_mib:.0}; {:.0} | {while_planning} | {while_saving} | {} |",
        parts * TASKS_PER_PART,
        planned.as_secs_f64(),
        (window.end - window.start).as_secs_f64(),
        allot.servers.peak_memory_mib()?,
        allot.term().await? - first_term,
    );
    Ok(())
}

fn is_planned(scan: &allot_client::ScanSummary) -> bool {
    scan.id == replicas::SCAN && scan.state != ScanState::Gathering
}

/// Times the short scans that overlap the window which the work returns. They start on a schedule
/// and count from it, so that a stall is seen by all that it would hold up.
async fn beside(
    scans: &ShortScans,
    work: impl Future<Output = Result<Range<Instant>>>,
) -> Result<(Range<Instant>, Latencies)> {
    let (mut starts, mut started) = (interval(SHORT_SCAN_INTERVAL), JoinSet::new());
    tokio::pin!(work);
    let window = loop {
        let (due, scans) = tokio::select! {
            biased;
            due = starts.tick() => (due.into_std(), scans.clone()),
            window = &mut work => break window?,
        };
        started.spawn(async move {
            let late = due.elapsed();
            scans.run_and_close().await.map(|time| (due, late + time))
        });
    };
    let times = started.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    let overlapping = times.into_iter().filter(|&(due, time)| due + time >= window.start);
    let latencies = overlapping.map(|(_, time)| time).collect();
    Ok((window, latencies))
}

/// Writes until every node has saved a snapshot, and returns when they did.
async fn fill_log(allot: &Allot, client: &Client) -> Result<Range<Instant>> {
    let saved = async || Vec::from_iter(allot.nodes().await.iter().map(|node| node.snapshot_index));
    let (before, mut first) = (saved().await, None);
    loop {
        for _ in 0..4 {
            let filler =
                client.start_scan("filler", ScanOptions::new(1).spec([0; 64 << 10])).await?;
            filler.cancel().await?;
            filler.close().await?;
        }
        let new = saved().await.iter().zip(&before).filter(|(now, before)| now != before).count();
        if new > 0 {
            let first = *first.get_or_insert_with(Instant::now);
            if new == before.len() {
                return Ok(first - SNAPSHOT_LEAD..Instant::now());
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}
