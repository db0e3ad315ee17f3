//! A replica whose tasks sleep. It is a process of its own, so that it can be frozen and killed.

use std::convert::Infallible;
use std::time::Duration;

use allot_client::{Client, Executor, ExecutorOptions, Job, Names, Part, ReplicaOptions};
use anyhow::Result;
use serde::{Deserialize, Serialize};

pub const TASK_BYTES: u64 = 32 << 20;
pub const TASKS_PER_PART: u64 = 32;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Method {
    Allot,
    /// Each replica announces only its own share.
    StaticSplit,
    /// Every claim asks for 1 GiB, and there are no backups.
    PlainBatches,
}

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub endpoints: Vec<String>,
    pub scan: String,
    pub seed: u64,
    pub method: Method,
    pub position: u64,
    pub replicas: u64,
    pub parts: u64,
    pub slowdown: u32,
}

/// From 15 to 25 ms, so that replicas do not run in step.
pub fn task_time(seed: u64, part: u64, mark: u64) -> Duration {
    let task = [seed, part, mark].map(u64::to_le_bytes);
    Duration::from_micros(15_000 + xxhash_rust::xxh3::xxh3_64(task.as_flattened()) % 10_000)
}

/// Prints `ready`, then `task` as each one begins, and last the number of its claims.
pub async fn sleep(orders: &str) -> Result<()> {
    let Orders { endpoints, scan, seed, method, position, replicas, parts, slowdown } =
        serde_json::from_str(orders)?;
    let client = Client::connect(endpoints).await?;
    println!("ready");
    let is_default = method == Method::Allot;
    let options = ReplicaOptions::new(format!("replica-{position}"), Names::Files)
        .shrink_budget(is_default)
        .backups(is_default);
    let part = |part: u64| {
        let whole = Part::new(part.to_string(), TASKS_PER_PART, TASKS_PER_PART * TASK_BYTES);
        let is_own = |mark: &u64| (part * TASKS_PER_PART + mark) % replicas == position;
        match method {
            Method::StaticSplit => {
                let own = (0..TASKS_PER_PART).filter(is_own);
                own.map(|mark| Part::new(format!("{part}/{mark}"), 1, TASK_BYTES)).collect()
            }
            _ => vec![whole],
        }
    };
    let list = async || anyhow::Ok((0..parts).flat_map(part).collect());
    let replica = client.wait_for_scan(&scan).await?.join(options, list).await?;
    let read = async |job: Job| {
        println!("task");
        let (part, mark) = match job.task().part().split_once('/') {
            Some((part, mark)) => (part.parse()?, mark.parse()?),
            None => (job.task().part().parse()?, job.task().marks().start),
        };
        // In steps, as a real reader looks now and then whether to stop.
        let end = std::time::Instant::now() + slowdown * task_time(seed, part, mark);
        let sleeping = job.read_chunks([end], |end, stop| {
            while let Some(left) = end.checked_duration_since(std::time::Instant::now())
                && !stop.is_requested()
            {
                std::thread::sleep(left.min(Duration::from_millis(5)));
            }
            Ok::<_, Infallible>(0u8)
        });
        anyhow::Ok(sleeping.await?)
    };
    Executor::new(ExecutorOptions::default().slots(1))?.serve(&replica, read).await?;
    println!("{}", replica.stats().sent_claims);
    client.close().await;
    Ok(())
}
