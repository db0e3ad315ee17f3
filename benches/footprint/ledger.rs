//! Fills the ledger with finished scans and their outputs.

use allot_client::{Client, Names, Part, ReplicaOptions, ScanOptions, Task};
use anyhow::{Context, Result};
use futures::{TryStreamExt, stream};

use crate::allot::Allot;
use crate::filler::incompressible;

const SCAN_BYTES: usize = 16 << 20;
/// About what the ledger counts for a task beside its output.
const TASK_BYTES: usize = 100;
const COMMITS_AT_ONCE: usize = 64;

/// Returns the size that it reached, in MiB.
pub async fn fill(
    allot: &Allot,
    client: &Client,
    least_mib: u64,
    output_bytes: usize,
) -> Result<f64> {
    loop {
        let limits = allot.admin.limits().await?;
        let total = limits.into_iter().find(|limit| limit.name == "total_memory_bytes");
        let used = total.and_then(|limit| limit.used).context("the ledger gave no size")?;
        if used >= least_mib << 20 {
            return Ok(used as f64 / f64::from(1 << 20));
        }
        run_scan(client, output_bytes).await?;
    }
}

async fn run_scan(client: &Client, output_bytes: usize) -> Result<()> {
    let marks = SCAN_BYTES.div_ceil(output_bytes + TASK_BYTES) as u64;
    let id = fastrand::u64(..).to_string();
    let scan = client.start_scan(&id, ScanOptions::new(1).task_marks(1)).await?;
    let list = async || anyhow::Ok(vec![Part::new("part", marks, marks << 20)]);
    let replica = scan.join(ReplicaOptions::new("only", Names::Files), list).await?;
    let tasks = stream::try_unfold((), async |()| Ok(replica.next().await?.map(|task| (task, ()))));
    let commit = |task: Task| task.commit(incompressible(output_bytes));
    Ok(tasks.try_for_each_concurrent(COMMITS_AT_ONCE, commit).await?)
}
