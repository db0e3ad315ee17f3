//! Three replicas with default options that serve short scans, and an initiator that times them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_client::{Client, Names, Part, ReplicaOptions, Scan, ScanOptions};
use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use crate::allot::Allot;

const PREFIX: &str = "short-";
const REPLICAS: u32 = 3;
/// Each is one task.
const PARTS: [&str; 2] = ["all_1_1_0", "all_2_2_0"];

#[derive(Clone)]
pub struct ShortScans {
    initiator: Client,
    _replicas: Arc<JoinSet<Result<()>>>,
}

impl ShortScans {
    pub async fn start(allot: &Allot) -> Result<Self> {
        let mut replicas = JoinSet::new();
        for name in 0..REPLICAS {
            let mut watch = allot.connect().await?.watch_scans(PREFIX);
            replicas.spawn(async move {
                loop {
                    tokio::spawn(serve(watch.next().await?, name));
                }
            });
        }
        Ok(Self { initiator: allot.connect().await?, _replicas: Arc::new(replicas) })
    }

    /// A replica that fails shows as a scan that stalls.
    pub fn options() -> ScanOptions {
        ScanOptions::new(REPLICAS).stall_timeout(Duration::from_secs(30))
    }

    /// Times a scan from before its start until the initiator knows that it is done.
    pub async fn run(&self, options: ScanOptions) -> Result<(Duration, Scan)> {
        let (id, started) = (format!("{PREFIX}{}", fastrand::u64(..)), Instant::now());
        let scan = self.initiator.start_scan(&id, options).await?;
        let (mut commits, mut count) = (scan.commits(), 0);
        while commits.next().await?.is_some() {
            count += 1;
        }
        ensure!(count == PARTS.len(), "a short scan had {count} commits");
        Ok((started.elapsed(), scan))
    }

    pub async fn run_and_close(&self) -> Result<Duration> {
        let (time, scan) = self.run(Self::options()).await?;
        scan.close().await?;
        Ok(time)
    }
}

async fn serve(scan: Scan, name: u32) -> Result<()> {
    let list = async || anyhow::Ok(PARTS.map(|name| Part::new(name, 100, 24 << 20)).into());
    let replica = scan.join(ReplicaOptions::new(name.to_string(), Names::MergeTree), list).await?;
    // As in the executor, the next task does not wait for a commit.
    let mut commits = JoinSet::new();
    while let Some(task) = replica.next().await? {
        commits.spawn(task.commit([0; 100]));
    }
    Ok(())
}
