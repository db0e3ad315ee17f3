//! Workers with default flags, whose COMMAND sleeps.

use std::time::{Duration, Instant};

use allot_client::ScanOptions;
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use super::folder_with;
use crate::allot::{Allot, command};
use crate::hosts::Hosts;
use crate::measure::{Spread, print_header};

const RUNS: usize = 3;

#[derive(Clone, Copy)]
struct Worker {
    task_seconds: f64,
    joins_at_seconds: f64,
}

const fn worker(task_seconds: f64, joins_at_seconds: f64) -> Worker {
    Worker { task_seconds, joins_at_seconds }
}

const CASES: &[(&str, usize, &[Worker])] = &[
    ("8 tasks of 1 s, 4 workers", 8, &[worker(1.0, 0.0); 4]),
    (
        "60 tasks, at 0.2 s on one worker and 4 s on the other",
        60,
        &[worker(0.2, 0.0), worker(4.0, 0.0)],
    ),
    ("20 tasks of 1 s, and a second worker after 4 s", 20, &[worker(1.0, 0.0), worker(1.0, 4.0)]),
];

pub async fn run() -> Result<()> {
    let allot = Allot::start(Hosts::Loopback).await?;
    print_header(&["Case", "Ideal, s", "Ideal and one slow task, s", "Measured, s"]);
    for &(name, tasks, workers) in CASES {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            times.push(measure(&allot, tasks, workers).await?.as_secs_f64());
        }
        // That of work that could be divided without end, and took no time to hand out.
        let rate: f64 = workers.iter().map(|it| it.task_seconds.recip()).sum();
        let missed: f64 = workers.iter().map(|it| it.joins_at_seconds / it.task_seconds).sum();
        let ideal = (tasks as f64 + missed) / rate;
        let slowest = workers.iter().map(|it| it.task_seconds).fold(0.0, f64::max);
        println!(
            "| {name} | {ideal:.2} | {:.2} | {:.2} |",
            ideal + slowest,
            Spread::from_iter(times)
        );
    }
    Ok(())
}

/// From the start of the scan until the last worker has exited.
async fn measure(allot: &Allot, tasks: usize, workers: &[Worker]) -> Result<Duration> {
    let (dir, client) = (folder_with(tasks)?, allot.connect().await?);
    let in_time = workers.iter().filter(|it| it.joins_at_seconds == 0.0).count();
    let began = Instant::now();
    let scan = client.start_scan("q", ScanOptions::new(in_time as u32)).await?;
    let work = async |(name, worker): (usize, &Worker)| {
        tokio::time::sleep(Duration::from_secs_f64(worker.joins_at_seconds)).await;
        let words =
            format!("work q --replica {name} --files in/** -- sleep {}", worker.task_seconds);
        let mut child =
            command(&allot.endpoints)?.args(words.split(' ')).current_dir(&dir).spawn()?;
        // It would exit when that is closed.
        let _stdin = child.stdin.take().context("no pipe")?;
        ensure!(child.wait().await?.success(), "a worker has failed");
        Ok(())
    };
    try_join_all(workers.iter().enumerate().map(work)).await?;
    let time = began.elapsed();
    scan.close().await?;
    Ok(time)
}
