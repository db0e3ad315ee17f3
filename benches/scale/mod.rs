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
use crate::measure::{Latencies, Spread, print_header};
use crate::short_scans::ShortScans;
use replicas::{Replicas, Shape};

const SHAPES: [Shape; 3] = [
    Shape { parts: 10_000, tasks_per_part: 10, replicas: 100 },
    Shape { parts: 100_000, tasks_per_part: 10, replicas: 10 },
    Shape { parts: 10_000, tasks_per_part: 100, replicas: 1000 },
];
const SHORT_SCAN_INTERVAL: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    /// Leaves out the runs on a real cluster
    #[arg(long)]
    ledger_only: bool,

    /// Runs only the large scan of this row, counting from 1
    #[arg(long, value_name = "N", conflicts_with = "ledger_only")]
    row: Option<usize>,

    /// Plans each large scan again until so many short ones have run beside that, and runs as many beside snapshots
    #[arg(long, value_name = "N", default_value = "1000")]
    samples: u64,
}

pub async fn run(Args { ledger_only, row, samples }: Args) -> Result<()> {
    if row.is_none() {
        ledger::run();
        if ledger_only {
            return Ok(());
        }
        waiters::run().await?;
    }
    print_header(&[
        "Parts",
        "Tasks",
        "Replicas",
        "Announce and plan, s",
        "Until all have a task, s",
        "Claim; commit, ms",
        "Idle; peak, MiB",
        "Short scans until all have a task: p50; p99; longest, ms",
        "Snapshots",
        "Short scans beside those: p50; p99; longest, ms",
        "Elections",
    ]);
    for (_, shape) in (1..).zip(SHAPES).filter(|&(at, _)| row.is_none_or(|row| row == at)) {
        measure(shape, samples).await?;
    }
    Ok(())
}

async fn measure(shape: Shape, samples: u64) -> Result<()> {
    let allot = Allot::start(Hosts::Loopback).await?;
    let (client, first_term) = (allot.connect().await?, allot.term().await?);
    let (scans, idle_mib) = (ShortScans::start(&allot).await?, allot.servers.memory_mib()?);
    let mut rounds = Vec::new();
    let (replicas, while_planning) = loop {
        let mut replicas = Replicas::start(&allot, shape).await?;
        rounds.push(plan(&client, &scans, &mut replicas, shape).await?);
        let while_planning = Latencies::pooled(rounds.iter().map(|round| &round.short_scans));
        if while_planning.count() >= samples {
            break (replicas, while_planning);
        }
        let scan = client.scan(replicas::SCAN).await?;
        scan.cancel().await?;
        scan.close().await?;
        replicas.dismiss().await?;
    };
    let (claim_ms, commit_ms) = replicas.finish().await?;
    let (mut snapshots, time) = (0, SHORT_SCAN_INTERVAL * samples.try_into()?);
    let (_, while_saving) = beside(&scans, fill_log(&allot, &client, time, &mut snapshots)).await?;

    let spread = |time: fn(&Round) -> Duration| {
        Spread::from_iter(rounds.iter().map(|it| time(it).as_secs_f64()))
    };
    let longest = |times: &Latencies| format!("{:.0} of {}", times.longest_ms(), times.count());
    println!(
        "| {} | {} | {} | {:.2} | {:.2} | {claim_ms:.2}; {commit_ms:.2} | {idle_mib:.0}; {:.0} | \
         {:.0}; {:.0}; {} | {snapshots} | {:.0}; {:.0}; {} | {} |",
        shape.parts,
        shape.tasks(),
        shape.replicas,
        spread(|round| round.planned),
        spread(|round| round.all_have_a_task),
        allot.servers.peak_memory_mib()?,
        while_planning.ms_at(50.0),
        while_planning.ms_at(99.0),
        longest(&while_planning),
        while_saving.ms_at(50.0),
        while_saving.ms_at(99.0),
        longest(&while_saving),
        allot.term().await? - first_term,
    );
    Ok(())
}

/// Its times are from before the scan's start.
struct Round {
    planned: Duration,
    all_have_a_task: Duration,
    short_scans: Latencies,
}

async fn plan(
    client: &Client,
    scans: &ShortScans,
    replicas: &mut Replicas,
    shape: Shape,
) -> Result<Round> {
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
    let (window, short_scans) = beside(scans, planning).await?;
    Ok(Round { planned, all_have_a_task: window.end - window.start, short_scans })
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

/// Writes for this long, and counts the snapshots that the nodes save meanwhile.
async fn fill_log(
    allot: &Allot,
    client: &Client,
    time: Duration,
    snapshots: &mut usize,
) -> Result<Range<Instant>> {
    let saved = async || Vec::from_iter(allot.nodes().await.iter().map(|node| node.snapshot_index));
    let (began, mut before) = (Instant::now(), saved().await);
    while began.elapsed() < time {
        for _ in 0..4 {
            let filler =
                client.start_scan("filler", ScanOptions::new(1).spec([0; 64 << 10])).await?;
            filler.cancel().await?;
            filler.close().await?;
        }
        let now = saved().await;
        *snapshots += now.iter().zip(&before).filter(|(now, before)| now != before).count();
        before = now;
        sleep(POLL_INTERVAL).await;
    }
    Ok(began..Instant::now())
}
