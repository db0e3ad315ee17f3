//! The coordinator that `allot run` starts inside its own process when it is given no cluster.
//!
//! It is a cluster of one node, whose data, the job's *record*, lies in the job's folder. So the
//! same code resumes a job with a cluster and without. A lock keeps a second process out of the
//! record.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use allot_client::{Client, ClientOptions};
use allot_server::Node;
use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::oneshot;

use super::Args;
use crate::work::command::MOST_OUTPUT_BYTES;

/// A cluster's defaults protect its other users, and this one has none.
pub const LIMITS: &[(&str, u64)] = &[
    ("tasks_per_scan", 5_000_000),
    ("scan_memory_bytes", 8 << 30),
    ("admission_memory_bytes", 8 << 30),
    ("total_memory_bytes", 8 << 30),
    ("output_bytes", MOST_OUTPUT_BYTES),
    ("spec_bytes", 512 << 10),
    ("name_bytes", 2 << 10),
];
/// The next start ends it, so it never has to run out.
const LEASE: Duration = Duration::from_secs(24 * 60 * 60);
/// A process that has just been killed may hold the lock a moment longer.
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub fn has_record(job_dir: &Path) -> bool {
    data_dir(job_dir).exists()
}

pub async fn with_client(args: &Args, work: impl AsyncFnOnce(Client) -> Result<()>) -> Result<()> {
    let (id, job_dir) = (&args.id, args.job_dir());
    let data_dir = data_dir(&job_dir);
    let _lock = lock(id, &job_dir).await?;
    if args.fresh && !args.dry_run && data_dir.exists() {
        // Half of a record would be taken for a damaged one.
        let dropped = tempfile::TempDir::with_prefix_in("dropped", &job_dir)?;
        fs::rename(&data_dir, dropped.path())
            .with_context(|| format!("cannot drop {data_dir:?}"))?;
    }
    let trouble = |error| {
        let cause = explain(error, "pass --fresh");
        anyhow!("cannot keep the record of job {id:?} in {job_dir:?}: {cause}")
    };
    let (node, address) = Node::start_alone(data_dir, LIMITS).await.map_err(trouble)?;
    let (stop, stopped) = oneshot::channel::<()>();
    let mut node = tokio::spawn(node.run(async { _ = stopped.await }));
    let client = Client::connect_with([address.to_string()], ClientOptions::default().lease(LEASE));
    let worked = tokio::select! {
        worked = async { work(client.await?).await } => worked,
        ended = &mut node => return ended?.map_err(trouble),
    };
    drop(stop);
    worked.and(node.await?.map_err(trouble))
}

fn data_dir(job_dir: &Path) -> PathBuf {
    job_dir.join("record")
}

async fn lock(id: &str, job_dir: &Path) -> Result<File> {
    let file =
        allot_data::make_durable_folder(job_dir).and_then(|()| File::create(job_dir.join("lock")));
    let cannot = || {
        format!(
            "cannot keep the record of job {id:?} in {job_dir:?}. Name another folder with --state"
        )
    };
    let (file, began) = (file.with_context(cannot)?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).with_context(cannot),
            Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_WAIT => bail!(
                "another `allot run` is at work on job {id:?}, whose record in {job_dir:?} takes one \
                 process at a time. To go faster, give that one more --jobs, or let both use a \
                 cluster with --endpoints"
            ),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_WAIT / 50).await,
        }
    }
}

/// A coordinator's advice for damage is about the other members of its cluster.
pub fn explain(error: allot_server::Error, way_out: &str) -> String {
    let message = format!("{:#}", anyhow::Error::new(error));
    match message.split_once(". ") {
        Some((cause, advice)) if advice.contains("member") => {
            format!("{cause}. To do every input again, {way_out}")
        }
        _ => message,
    }
}
