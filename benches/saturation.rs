//! Whether the timings that make a failover quick also hold on a machine with no core to spare.

use std::cell::Cell;

use allot_client::{Client, Names, Part, ReplicaOptions, Scan, ScanOptions};
use anyhow::Result;
use futures::future::try_join_all;

use crate::allot::Allot;
use crate::hosts::Hosts;
use crate::measure::print_header;

const CONNECTIONS: u32 = 16;
const CALLERS_PER_CONNECTION: u32 = 32;
const TASKS_PER_SCAN: u64 = 10_000;
const SPINNERS_PER_CORE: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "5m")]
    time: humantime::Duration,
}

pub async fn run(Args { time }: Args) -> Result<()> {
    let allot = Allot::start(Hosts::Loopback).await?;
    let first_term = allot.term().await?;
    for _ in 0..SPINNERS_PER_CORE * std::thread::available_parallelism()?.get() {
        std::thread::spawn(|| {
            loop {
                std::hint::black_box(());
            }
        });
    }
    let (tasks, clients) = (Cell::new(0), (0..CONNECTIONS).map(|_| allot.connect()));
    let clients = try_join_all(clients).await?;
    let load = try_join_all((0..).zip(&clients).map(|(id, client)| scan(id, client, &tasks)));
    tokio::time::timeout(*time, load).await.ok().transpose()?;

    let elections = allot.term().await? - first_term;
    print_header(&["Time", "Tasks", "Elections", "Expired leases"]);
    println!("| {time} | {} | {elections} | {} |", tasks.get(), allot.expired_leases().await?);
    Ok(())
}

async fn scan(id: u32, client: &Client, tasks: &Cell<u64>) -> Result<()> {
    loop {
        let options = ScanOptions::new(CALLERS_PER_CONNECTION).task_marks(1);
        let scan = client.start_scan(&id.to_string(), options).await?;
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
