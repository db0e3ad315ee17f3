//! `allot scan`: the initiator's commands.

mod show;
mod wait;

pub use show::task_name;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use allot_client::{Client, ScanOptions};
use anyhow::Result;
use bytesize::ByteSize;
use humantime::Duration;

use crate::options::with;
use crate::output::{self, Format, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Records a new scan, which then waits for its replicas
    #[command(after_help = "Example:\n  allot scan start nightly --replicas 3 --ref east,west")]
    Start(Start),
    /// Prints each commit, from the first. Succeeds only when the scan is done
    #[command(after_help = "Example:\n  allot scan wait nightly --json")]
    Wait(Subject),
    /// Lists the scans that have not been closed
    #[command(after_help = "Example:\n  allot scan list --json")]
    List(Format),
    /// Shows who holds what, and what the scan is waiting for
    #[command(after_help = "Example:\n  allot scan show nightly")]
    Show(Subject),
    /// Stops a scan and all work on it
    #[command(after_help = "Example:\n  allot scan cancel nightly")]
    Cancel {
        /// The scan's id
        id: String,
    },
    /// Gives up a planned scan's ref early, if its replicas can do without
    #[command(after_help = "Example:\n  allot scan release-ref nightly")]
    ReleaseRef {
        /// The scan's id
        id: String,
    },
    /// Drops an ended scan with its commits, and frees its id
    #[command(after_help = "Example:\n  allot scan close nightly")]
    Close {
        /// The scan's id
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Subject {
    /// The scan's id
    id: String,

    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    subject: Subject,

    /// Plans the scan when this many replicas have announced their parts
    #[arg(long, value_name = "N", required_unless_present = "replica_names")]
    replicas: Option<u32>,

    /// Plans it when each of these has announced instead, so that no other can stand in for one
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with_all = ["replicas", "min_replicas"])]
    replica_names: Vec<String>,

    /// Also plans it a grace time after this many have. What only the others hold is then not read
    #[arg(long, value_name = "M")]
    min_replicas: Option<u32>,

    /// The grace time [default: 300ms]
    #[arg(long, value_name = "TIME", requires = "min_replicas")]
    grace: Option<Duration>,

    /// The query, which each replica is given. The built-in Parquet reader does not use it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    spec: Option<OsString>,

    /// Holds a ref on these storages, so that no data moves until the scan ends
    #[arg(long = "ref", value_name = "STORAGE,...", value_delimiter = ',')]
    storages: Option<Vec<String>>,

    /// Shares the ref of this other scan, without queueing. The second read of a join needs that
    #[arg(long, value_name = "ID", conflicts_with = "storages")]
    share_ref: Option<String>,

    /// Cuts tasks of about this size [default: 32MiB, and more for a huge scan]
    #[arg(long, value_name = "SIZE")]
    task_bytes: Option<ByteSize>,

    /// Cuts tasks at every multiple of this many marks
    #[arg(long, value_name = "N", conflicts_with = "task_bytes")]
    task_marks: Option<u64>,

    /// Fails the scan after this long with no commit and no new replica [default: 10m]
    #[arg(long, value_name = "TIME")]
    stall_timeout: Option<Duration>,

    /// Keeps the ended scan and its commits this long, unless it is closed [default: 1h]
    #[arg(long, value_name = "TIME")]
    retention: Option<Duration>,
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Start(start) => start.run(client).await,
        Command::Wait(Subject { id, format }) => wait::run(&client.scan(&id).await?, format).await,
        Command::List(format) => show::list(&client.scans().await?, format),
        Command::Show(Subject { id, format }) => {
            show::report(&client.scan(&id).await?, format).await
        }
        Command::Cancel { id } => Ok(client.scan(&id).await?.cancel().await?),
        Command::ReleaseRef { id } => Ok(client.scan(&id).await?.release_ref().await?),
        Command::Close { id } => Ok(client.scan(&id).await?.close().await?),
    }
}

impl Start {
    async fn run(self, client: &Client) -> Result<()> {
        let names = self.replica_names.iter().map(|name| name.trim());
        let options = self.replicas.map_or_else(|| ScanOptions::named(names), ScanOptions::new);
        let options = options.spec(self.spec.unwrap_or_default().into_vec());
        let options = with(options, ScanOptions::min_replicas, self.min_replicas);
        let options = with(options, ScanOptions::grace, self.grace.map(Into::into));
        let options =
            with(options, ScanOptions::task_bytes, self.task_bytes.map(|size| size.as_u64()));
        let options = with(options, ScanOptions::task_marks, self.task_marks);
        let options = with(options, ScanOptions::stall_timeout, self.stall_timeout.map(Into::into));
        let options = with(options, ScanOptions::retention, self.retention.map(Into::into));
        let mut options = with(options, ScanOptions::hold_ref, self.storages);
        if let Some(id) = &self.share_ref {
            options = options.share_ref(&client.scan(id).await?);
        }
        let scan = client.start_scan(&self.subject.id, options).await?;
        if self.subject.format.json {
            return output::json(&serde_json::json!({ "id": scan.id(), "number": scan.number() }));
        }
        note!("started scan {:?}", scan.id());
        Ok(())
    }
}
