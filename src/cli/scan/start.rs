//! `allot scan start` and `allot scan resume`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use allot_client::{Client, Scan, ScanOptions};
use anyhow::Result;
use bytesize::ByteSize;
use humantime::Duration;

use super::Subject;
use crate::options::with;
use crate::output::{self, note};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("count").args(["replicas", "replica_names"]).required(true))]
pub struct Start {
    #[command(flatten)]
    subject: Subject,

    #[command(flatten)]
    settings: Settings,

    /// Cuts tasks of about this size [default: 32MiB, and more for a huge scan]
    #[arg(long, value_name = "SIZE")]
    task_bytes: Option<ByteSize>,

    /// Cuts tasks at every multiple of this many marks
    #[arg(long, value_name = "N", conflicts_with = "task_bytes")]
    task_marks: Option<u64>,
}

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    subject: Subject,

    /// Reads these parts again, although they have commits
    #[arg(long, value_name = "PART", num_args = 1..)]
    redo: Vec<String>,

    #[command(
        flatten,
        next_help_heading = "Settings, which stay as they were unless they are given"
    )]
    settings: Settings,
}

#[derive(clap::Args)]
struct Settings {
    /// Plans the scan when this many replicas have announced their parts
    #[arg(long, value_name = "N")]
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

    /// Sets aside a task that has used up its attempts, and fails only after all the others
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    keep_going: Option<bool>,

    /// How often a task may fail [default: 5]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,

    /// Fails the scan after this long with no commit, no new replica and no task held [default: 10m]
    #[arg(long, value_name = "TIME")]
    stall_timeout: Option<Duration>,

    /// Keeps the ended scan and its commits this long, unless it is closed [default: 1h]
    #[arg(long, value_name = "TIME")]
    retention: Option<Duration>,
}

impl Settings {
    async fn into_options(self, client: &Client) -> Result<ScanOptions> {
        let options = match self.replicas {
            Some(replicas) => ScanOptions::new(replicas),
            None if self.replica_names.is_empty() => ScanOptions::unchanged(),
            None => ScanOptions::named(self.replica_names.iter().map(|name| name.trim())),
        };
        let options = with(options, ScanOptions::spec, self.spec.map(OsString::into_vec));
        let options = with(options, ScanOptions::min_replicas, self.min_replicas);
        let options = with(options, ScanOptions::grace, self.grace.map(Into::into));
        let options = with(options, ScanOptions::keep_going, self.keep_going);
        let options = with(options, ScanOptions::attempts, self.attempts);
        let options = with(options, ScanOptions::stall_timeout, self.stall_timeout.map(Into::into));
        let options = with(options, ScanOptions::retention, self.retention.map(Into::into));
        let options = with(options, ScanOptions::hold_ref, self.storages);
        Ok(match &self.share_ref {
            Some(id) => options.share_ref(&client.scan(id).await?),
            None => options,
        })
    }
}

impl Start {
    pub async fn run(self, client: &Client) -> Result<()> {
        let options = self.settings.into_options(client).await?;
        let options =
            with(options, ScanOptions::task_bytes, self.task_bytes.map(|size| size.as_u64()));
        let options = with(options, ScanOptions::task_marks, self.task_marks);
        let scan = client.start_scan(&self.subject.id, options).await?;
        print(&self.subject, &scan, format!("started scan {:?}", scan.id()))
    }
}

impl Resume {
    pub async fn run(self, client: &Client) -> Result<()> {
        anyhow::ensure!(
            self.settings.replicas != Some(0),
            "the number of replicas must be 1 or more"
        );
        let earlier = client.scan(&self.subject.id).await?;
        let scan = earlier.resume(self.settings.into_options(client).await?, &self.redo).await?;
        if scan.spec() != earlier.spec() {
            note!("warning: with another spec, the scan inherits nothing");
        }
        let deed =
            if scan.number() == earlier.number() { "is under way already" } else { "is resumed" };
        print(&self.subject, &scan, format!("scan {:?} {deed}", scan.id()))
    }
}

fn print(subject: &Subject, scan: &Scan, news: String) -> Result<()> {
    if subject.format.json {
        return output::json(&serde_json::json!({ "id": scan.id(), "number": scan.number() }));
    }
    note!("{news}");
    Ok(())
}
