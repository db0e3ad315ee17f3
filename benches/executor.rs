//! What the executor's two levels give: a task's chunks wait side by side, and a heavy scan does not
//! hold up a small one.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use allot_client::{
    Client, Error, Executor, ExecutorOptions, Job, Names, Part, ReplicaOptions, ScanOptions,
};
use anyhow::Result;
use futures::future::try_join_all;
use tokio::runtime::Builder;

use crate::allot::Allot;
use crate::hosts::Hosts;
use crate::measure::print_header;

const SLOTS: usize = 10;
const THREADS_PER_SLOT: usize = 8;
const CHUNK_TIME: Duration = Duration::from_millis(50);
const RUNS: usize = 5;

#[derive(Clone, Copy)]
enum Threads {
    OfTheSlot,
    /// As many threads in all, with one queue for every task's chunks.
    OneFlatPool,
}

pub fn run() -> Result<()> {
    let mut runtime = Builder::new_multi_thread();
    runtime.enable_all().max_blocking_threads(SLOTS * THREADS_PER_SLOT).build()?.block_on(async {
        let allot = Allot::start(Hosts::Loopback).await?;
        let client = allot.connect().await?;
        let with = |threads| {
            Executor::new(ExecutorOptions::default().slots(SLOTS).threads_per_slot(threads))
        };
        let (serial, executor) = (with(1)?, with(THREADS_PER_SLOT)?);

        print_header(&["A scan of one task with 20 chunks", "1 thread", "8 threads", "Ratio"]);
        let slow = median(async || scan(&client, &serial, Threads::OfTheSlot, 1, 20).await).await?;
        let fast =
            median(async || scan(&client, &executor, Threads::OfTheSlot, 1, 20).await).await?;
        print_row("Executor", slow, fast);

        print_header(&["A small scan", "Alone", "Beside a heavy one", "Ratio"]);
        for (threads, name) in
            [(Threads::OfTheSlot, "Executor"), (Threads::OneFlatPool, "One flat pool")]
        {
            let small = async || scan(&client, &executor, threads, 5, 4).await;
            let beside = async || {
                let soon_after = async {
                    tokio::time::sleep(CHUNK_TIME).await;
                    small().await
                };
                Ok(tokio::try_join!(scan(&client, &executor, threads, 5, 400), soon_after)?.1)
            };
            print_row(name, median(small).await?, median(beside).await?);
        }
        Ok(())
    })
}

fn print_row(name: &str, before: Duration, after: Duration) {
    let ratio = after.div_duration_f64(before);
    println!("| {name} | {} ms | {} ms | {ratio:.2} |", before.as_millis(), after.as_millis());
}

async fn median(run: impl AsyncFn() -> Result<Duration>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        times.push(run().await?);
    }
    times.sort();
    Ok(times[RUNS / 2])
}

/// From before the scan is started until its replica knows that it is done.
async fn scan(
    client: &Client,
    executor: &Executor,
    threads: Threads,
    tasks: u64,
    chunks: u64,
) -> Result<Duration> {
    static SCANS: AtomicU64 = AtomicU64::new(0);
    let (id, started) = (SCANS.fetch_add(1, Ordering::Relaxed).to_string(), Instant::now());
    let scan = client.start_scan(&id, ScanOptions::new(1).task_marks(1)).await?;
    let list = async || Ok::<_, Error>(vec![Part::new("p", tasks, tasks)]);
    let replica = scan.join(ReplicaOptions::new("a", Names::Files), list).await?;
    let wait = || std::thread::sleep(CHUNK_TIME);
    let read = async |job: Job| {
        match threads {
            Threads::OfTheSlot => {
                let read = move |_, _: &_| Ok::<_, Infallible>(()).map(|()| wait());
                job.read_chunks(0..chunks, read).await?
            }
            Threads::OneFlatPool => {
                try_join_all((0..chunks).map(|_| tokio::task::spawn_blocking(wait))).await?
            }
        };
        anyhow::Ok("")
    };
    executor.serve(&replica, read).await?;
    Ok(started.elapsed())
}
