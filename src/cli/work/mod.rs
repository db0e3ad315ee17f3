//! `allot work`: a replica that reads Parquet files itself, or runs a COMMAND for each task.

pub mod command;
pub mod objects;
pub mod open_files;
mod participant;
mod parts_file;
mod placeholder;
pub mod reader;
mod reaper;
mod relay;
mod source;
pub mod spec;
mod tuning;

use std::ffi::OsString;

use allot_client::{Client, ErrorKind, Scan, TaskOutcome, TaskReport};
use allot_data::Location;
use allot_data::jobs::{Fault, Worker, kind_of, successor};
use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::exit::until_stopped;
use crate::options::{Access, Lease, closing};
use crate::output::{clean, note};
use crate::scan::task_name;
use command::Program;
use objects::PathOrUrl;
use participant::Participant;
use reader::Reader;
pub use reaper::run as reap;
use source::Source;
use tuning::Tuning;
pub use tuning::above_zero;

pub const HELP: &str = "\
COMMAND runs at least once for each task, without a shell. Its standard output is the task's result:
up to 64 KiB, or with --output-dir of any size. It gets ALLOT_SCAN, ALLOT_PART, ALLOT_BEGIN and
ALLOT_END (marks, the end excluded), ALLOT_SPEC, ALLOT_SPEC_FILE and ALLOT_TOKEN. With --dir or --files
it gets ALLOT_PATH, and with --files also the file as its standard input. --dir, --files and
--output-dir also take s3://, gs:// and az:// URLs.

Examples:
  allot work nightly --replica a --dir ./sales --sum amount
  allot work nightly --replica a --dir s3://lake/sales --sum amount
  allot work nightly --replica a --parts parts.jsonl --names merge-tree -- ./read-range.sh
  allot work --prefix logs- --replica a --files 'in/*.gz' --output-dir out -- gunzip";

#[derive(clap::Args)]
pub struct Args {
    /// The scan's id. The worker waits for it to start
    #[arg(required_unless_present = "prefix")]
    id: Option<String>,

    /// Serves every scan whose id begins so, now and later, until it is stopped
    #[arg(long, value_name = "P", conflicts_with = "id")]
    prefix: Option<String>,

    /// This replica's name. A worker that joins under it replaces the one before
    #[arg(long, value_name = "NAME")]
    replica: String,

    #[command(flatten)]
    source: Source,

    /// Makes each task's output the file DIR/PART, or with --prefix DIR/ID/PART. It is COMMAND's
    /// standard output, or the file that it wrote at ALLOT_OUTPUT
    #[arg(long, value_name = "DIR", requires = "command", value_parser = PathOrUrl)]
    output_dir: Option<Location>,

    /// Adds up this column, as well as counting rows
    #[arg(long, value_name = "COLUMN", conflicts_with = "command")]
    sum: Option<String>,

    #[command(flatten)]
    lease: Lease,

    /// Pauses before each task, so that the demo can be watched
    #[arg(long, hide = true)]
    pace: Option<humantime::Duration>,

    /// What to run for each task, instead of the built-in Parquet reader
    #[arg(last = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    tuning: Tuning,
}

pub async fn run(access: &Access, args: Args) -> Result<()> {
    let has_command = !args.command.is_empty();
    args.source.check(args.prefix.is_some(), has_command)?;
    args.tuning.check(has_command)?;
    let program = has_command.then(|| Program::new(&args.command, false)).transpose()?;
    let lister = args.source.lister(args.output_dir.clone(), has_command, args.sum.clone());
    let reads_objects = args.source.probe(&lister).await?;
    let uses_store = reads_objects || args.output_dir.as_ref().is_some_and(Location::is_remote);
    let mut worker = Worker::new(args.tuning.executor(has_command, uses_store), log)?;
    worker.downloads = !args.source.objects.no_download;
    worker.prepare(args.output_dir.as_ref()).await?;
    let reader = Reader { program, pace: args.pace.map(Into::into) };
    let participant = Participant { args: &args, worker, reader, lister };
    let client = args.lease.connect(access).await?;
    let work = async |client: &Client| match (&args.id, &args.prefix) {
        (Some(id), _) => serve_one(&participant, find_scan(client, id).await?).await,
        (None, prefix) => {
            serve_all(&participant, client, prefix.as_deref().unwrap_or_default()).await
        }
    };
    closing(client, async |client| until_stopped(work(client)).await).await
}

/// It stays with the id if the scan is resumed under it.
async fn serve_one(participant: &Participant<'_>, mut scan: Scan) -> Result<()> {
    while let Err(error) = participant.serve(&scan).await {
        scan = successor(&scan, error).await?;
        note!("scan {:?} was resumed, and this worker joins it again", scan.id());
    }
    Ok(())
}

/// What goes wrong in one scan leaves the others alone, unless it is wrong with the worker.
async fn serve_all(participant: &Participant<'_>, client: &Client, prefix: &str) -> Result<()> {
    note!("serving the scans whose ids begin with {prefix:?}");
    let (mut watch, mut serving) = (client.watch_scans(prefix), FuturesUnordered::new());
    let serve = async |scan: Scan| (participant.serve(&scan).await, scan);
    loop {
        tokio::select! {
            scan = watch.next() => serving.push(serve(scan?)),
            Some((served, scan)) = serving.next() => match served {
                Ok(()) => note!("scan {:?} is done", scan.id()),
                Err(error) if error.is::<Fault>() || kind_of(&error) == Some(ErrorKind::Replaced) => return Err(error),
                Err(error) => note!("warning: left scan {:?}: {}", scan.id(), clean(&format!("{error:#}"))),
            },
        }
    }
}

async fn find_scan(client: &Client, id: &str) -> Result<Scan> {
    match client.scan(id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            note!("waiting for scan {id:?} to start")
        }
        Err(error) if error.kind() == ErrorKind::Unavailable => {}
        found => return Ok(found?),
    }
    Ok(client.wait_for_scan(id).await?)
}

fn log(report: TaskReport) {
    let TaskReport { task, outcome, wait_time, run_time, chunk_times, .. } = report;
    let name = clean(&task_name(&task));
    tracing::debug!(?wait_time, ?run_time, ?chunk_times, ?outcome, "task {name} ended");
    match outcome {
        TaskOutcome::Failed(error) => tracing::warn!("task {name} failed: {}", clean(&error)),
        // To lose a race is routine, and the winner's commit may have ended the scan.
        TaskOutcome::Refused(error)
            if !matches!(error.kind(), ErrorKind::StaleToken | ErrorKind::NotFound) =>
        {
            tracing::warn!("task {name}: {}", clean(&error.to_string()));
        }
        _ => {}
    }
}
