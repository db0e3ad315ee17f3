//! `allot work`: a replica that reads Parquet files itself, or runs a COMMAND for each task.

mod command;
mod parts_file;
mod source;

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::sync::Arc;

use allot_client::{Client, ReplicaOptions, Scan, ScanState, Task};
use anyhow::{Context, Result};
use bytesize::ByteSize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinSet, spawn_blocking};

use crate::options::{Lease, closing, with};
use crate::output::{clean, note};
use crate::signals;
use source::{Files, Source};

pub const HELP: &str = "\
COMMAND runs at least once for each task, without a shell. Its standard output, up to 64 KiB, is
the task's result. It gets ALLOT_PART, ALLOT_BEGIN and ALLOT_END (marks, the end excluded),
ALLOT_SPEC, ALLOT_TOKEN, and with --dir also ALLOT_PATH.

Examples:
  allot work nightly --replica a --dir ./sales --sum amount
  allot work nightly --replica a --parts parts.jsonl --names merge-tree -- ./read-range.sh";

#[derive(clap::Args)]
pub struct Args {
    /// The scan's id. The worker waits for it to start
    id: String,

    /// This replica's name. A worker that joins under it replaces the one before
    #[arg(long, value_name = "NAME")]
    replica: String,

    #[command(flatten)]
    source: Source,

    /// Adds up this column, as well as counting rows
    #[arg(long, value_name = "COLUMN", conflicts_with = "command")]
    sum: Option<String>,

    /// Tasks to run at once [default: 1 with a COMMAND, otherwise one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroU16>,

    /// The most data that one claim asks for [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    byte_budget: Option<ByteSize>,

    /// Takes a scan of at most this size in one claim; 0 turns that off [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    short_scan: Option<ByteSize>,

    #[command(flatten)]
    lease: Lease,

    /// Pauses before each task, so that the demo can be watched
    #[arg(long, hide = true)]
    pace: Option<humantime::Duration>,

    /// What to run for each task, instead of the built-in Parquet reader
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(endpoints: &[String], args: Args) -> Result<()> {
    args.source.check()?;
    let client = args.lease.connect(endpoints).await?;
    closing(client, async |client| signals::until_stopped(work(client, args)).await).await
}

async fn work(client: &Client, args: Args) -> Result<()> {
    let scan = match client.scan(&args.id).await {
        Ok(scan) => scan,
        Err(_) => {
            note!("waiting for scan {:?} to start", args.id);
            client.wait_for_scan(&args.id).await?
        }
    };
    args.source.check_fits(&scan)?;
    if scan.has_ref()
        && scan.report().await.is_ok_and(|report| report.summary.state == ScanState::Queued)
    {
        note!("waiting for the ref of scan {:?}", args.id);
    }
    let options = ReplicaOptions::new(&args.replica, args.source.names());
    let options =
        with(options, ReplicaOptions::byte_budget, args.byte_budget.map(|size| size.as_u64()));
    let options =
        with(options, ReplicaOptions::short_scan, args.short_scan.map(|size| size.as_u64()));
    let mut files = Files::new();
    let replica = scan
        .join(options, async || args.source.list(&scan, args.sum.clone(), &mut files).await)
        .await?;

    let slots = Arc::new(Semaphore::new(match args.jobs {
        Some(jobs) => jobs.get().into(),
        None if args.command.is_empty() => std::thread::available_parallelism()?.get(),
        None => 1,
    }));
    let reader = Arc::new(Reader { scan, files, args });
    let mut running = JoinSet::new();
    let ended = loop {
        let slot = slots.clone().acquire_owned().await?;
        match replica.next().await {
            Ok(Some(task)) => _ = running.spawn(reader.clone().run(task, slot)),
            Ok(None) => break Ok(()),
            Err(error) => break Err(error.into()),
        }
        while let Some(finished) = running.try_join_next() {
            finished?;
        }
    };
    running.shutdown().await;
    ended
}

struct Reader {
    scan: Scan,
    files: Files,
    args: Args,
}

impl Reader {
    async fn run(self: Arc<Self>, task: Task, slot: OwnedSemaphorePermit) {
        let output = tokio::select! {
            biased;
            () = task.unwanted() => return,
            output = self.read(&task) => output,
        };
        let name = format!("{task:?}");
        let finished = match output {
            Ok(output) => {
                // The next task starts while this one's commit is on its way.
                drop(slot);
                task.commit(output).await
            }
            Err(error) => {
                let error = format!("{error:#}");
                tracing::warn!("task {name} failed: {}", clean(&error));
                task.fail(error).await
            }
        };
        if let Err(error) = finished {
            tracing::warn!("task {name}: {}", clean(&error.to_string()));
        }
    }

    async fn read(&self, task: &Task) -> Result<Vec<u8>> {
        if let Some(pace) = self.args.pace {
            tokio::time::sleep(*pace).await;
        }
        let file = self.files.get(task.part()).cloned();
        let Some((program, arguments)) = self.args.command.split_first() else {
            let (file, marks) = (file.context("the part is no file")?, task.marks());
            return Ok(spawn_blocking(move || file.read(marks)).await??.to_json().into_bytes());
        };
        if let Some(file) = file.clone() {
            spawn_blocking(move || file.reopen()).await??;
        }
        let path = file.as_ref().map(|file| &*file.path);
        command::run(program, arguments, task, self.scan.spec(), path).await
    }
}
