//! `allot work`: a replica that reads Parquet files itself, or runs a COMMAND for each task.

mod command;
mod parts_file;
mod reaper;
mod relay;
mod source;
mod tuning;

use std::ffi::OsString;
use std::time::Duration;

use allot_client::{
    Client, ErrorKind, Executor, Job, Replica, ReplicaOptions, ReplicaStats, Scan, TaskOutcome,
    TaskReport,
};
use anyhow::{Context, Result};
use bytesize::ByteSize;
use futures::FutureExt;

use crate::options::{Access, Lease, closing, with};
use crate::output::{clean, note};
use crate::parquet::Totals;
use crate::scan::task_name;
use crate::signals;
use reaper::Reaper;
pub use reaper::run as reap;
use source::{Files, Source};
use tuning::Tuning;

/// How long the wait for a ref lasts before it is worth a word.
const QUIET_WAIT: Duration = Duration::from_millis(500);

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
    args.source.check()?;
    let has_command = !args.command.is_empty();
    args.tuning.check(has_command)?;
    // By the time that the scan starts, an upgrade may have replaced this binary.
    let reaper = has_command.then(Reaper::start).transpose()?;
    let executor = Executor::new(args.tuning.executor(has_command).on_report(log))?;
    let client = args.lease.connect(access).await?;
    let work = async |client: &Client| {
        let scan = find_scan(client, &args.id).await?;
        let (replica, files) = join(&scan, &args).await?;
        let replica = SummedUp(replica, &args.replica);
        let reader = Reader { scan, files, args: &args, reaper: reaper.as_ref() };
        Ok(executor.serve(&replica.0, |job| reader.read(job)).await?)
    };
    closing(client, async |client| signals::until_stopped(work(client)).await).await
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

async fn join(scan: &Scan, args: &Args) -> Result<(Replica, Files)> {
    args.source.check_fits(scan)?;
    if args.command.is_empty() && !scan.spec().is_empty() {
        note!("warning: the scan has a spec, which only a COMMAND can use. Every row is read");
    }
    let options = args.tuning.replica(&args.replica, args.source.names(), !args.command.is_empty());
    // A sum of 0 from a worker that was not told the column would pass for part of the total.
    let terms = args.command.is_empty().then(|| match &args.sum {
        Some(column) => format!("rows, and --sum {column}"),
        None => "rows, with no --sum".into(),
    });
    let options = with(options, ReplicaOptions::terms, terms);
    let hint = tokio::time::sleep(QUIET_WAIT);
    let id = scan.id().to_owned();
    let hint = tokio::spawn(hint.map(move |()| note!("waiting for the ref of scan {id:?}")));
    let mut files = Files::new();
    let list = async || {
        hint.abort();
        args.source.list(scan, args.sum.clone(), &mut files).await
    };
    Ok((scan.join(options, list).await?, files))
}

/// Says what the replica did, however the work ends.
struct SummedUp<'a>(Replica, &'a str);

impl Drop for SummedUp<'_> {
    fn drop(&mut self) {
        let ReplicaStats {
            committed_tasks,
            committed_bytes,
            failed_tasks,
            sent_claims,
            backups,
            races_lost,
            ..
        } = self.0.stats();
        note!(
            "replica {:?}: tasks {committed_tasks}, bytes {committed_bytes} ({}), claims {sent_claims}, \
             backups {backups}, races lost {races_lost}, failures {failed_tasks}",
            self.1,
            ByteSize(committed_bytes),
        );
    }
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

struct Reader<'a> {
    scan: Scan,
    files: Files,
    args: &'a Args,
    /// There if there is a COMMAND.
    reaper: Option<&'a Reaper>,
}

impl Reader<'_> {
    async fn read(&self, job: Job) -> Result<Vec<u8>> {
        if let Some(pace) = self.args.pace {
            tokio::time::sleep(*pace).await;
        }
        let file = self.files.get(job.task().part()).cloned();
        if let Some(reaper) = self.reaper {
            let (task, spec) = (job.task(), self.scan.spec());
            let path = file.as_ref().map(|file| &*file.path);
            let check = || job.read_chunks(file.clone(), |file, _| file.reopen().map(drop));
            check().await?;
            let output = command::run(&self.args.command, task, spec, path, reaper).await?;
            return check().await.map(|_| output);
        }
        let opened = job.read_chunks(file, |file, _| file.reopen()).await?.pop();
        let opened = opened.context("the part is no file")?;
        let groups = job.read_chunks(job.task().marks(), move |mark, stop| {
            opened.read(mark, &|| stop.is_requested())
        });
        Ok(groups.await?.into_iter().sum::<Totals>().to_json().into_bytes())
    }
}
