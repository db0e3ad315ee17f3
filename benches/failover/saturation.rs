//! Whether the timings that make a failover quick also hold on a machine with no core to spare.

use std::cell::Cell;
use std::process::Command;
use std::time::Duration;

use allot_client::{Names, Part, ReplicaOptions, Scan, ScanOptions};
use anyhow::{Context, Result};
use futures::future::try_join_all;

use crate::Subject;
use crate::allot::{Allot, connect, endpoints};

const TIME: Duration = Duration::from_secs(300);
const CONNECTIONS: u32 = 16;
const CALLERS_PER_CONNECTION: u32 = 32;
const TASKS_PER_SCAN: u64 = 10_000;
const SPINNERS_PER_CORE: usize = 2;

pub async fn run() -> Result<()> {
    let (_servers, allot) = Allot::start().await?;
    let term = async || allot.admin.status().await.nodes.iter().filter_map(|node| node.term).max();
    let first_term = term().await.context("no node answers")?;
    for _ in 0..SPINNERS_PER_CORE * std::thread::available_parallelism()?.get() {
        std::thread::spawn(|| {
            loop {
                std::hint::black_box(());
            }
        });
    }
    let tasks = Cell::new(0);
    let load = try_join_all((0..CONNECTIONS).map(|number| scan_on(number, &tasks)));
    tokio::time::timeout(TIME, load).await.ok().transpose()?;

    let elections = term().await.context("no node answers")? - first_term;
    let url = format!("http://{}/metrics", endpoints()[0]);
    let metrics = Command::new("curl").args(["--silent", "--noproxy", "*", &url]).output()?.stdout;
    let metrics = String::from_utf8(metrics)?;
    let expired = metrics.lines().find_map(|line| line.strip_prefix("allot_expired_leases_total "));
    println!(
        "\nIn {TIME:?} of saturation: {} tasks, {elections} elections, {} expired leases",
        tasks.get(),
        expired.context("no metrics")?
    );
    Ok(())
}

async fn scan_on(number: u32, tasks: &Cell<u64>) -> Result<()> {
    let client = connect().await?;
    loop {
        let options = ScanOptions::new(CALLERS_PER_CONNECTION).task_marks(1);
        let scan = client.start_scan(&number.to_string(), options).await?;
        try_join_all((0..CALLERS_PER_CONNECTION).map(|caller| work(&scan, caller, tasks))).await?;
        scan.close().await?;
    }
}

async fn work(scan: &Scan, caller: u32, tasks: &Cell<u64>) -> Result<()> {
    let options = ReplicaOptions::new(caller.to_string(), Names::Files);
    let options = options.byte_budget(1).prefetch(false).backups(false);
    let parts = async || anyhow::Ok(vec![Part::new("p", TASKS_PER_SCAN, TASKS_PER_SCAN << 20)]);
    let replica = scan.join(options, parts).await?;
    while let Some(task) = replica.next().await? {
        task.commit([0; 100]).await?;
        tasks.set(tasks.get() + 1);
    }
    Ok(())
}
