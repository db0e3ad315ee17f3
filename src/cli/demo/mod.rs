//! `allot demo`: runs a scan through a series of faults, and checks its answer against a direct
//! read.
//!
//! One replica is slow, and another is killed, as are the cluster's leader and the scan's
//! initiator. Every actor is a real process of this binary, and every death is a kill -9.

mod results;
mod table;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use allot_client::cluster::Role;
use allot_client::{Client, Grant, ScanState};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tokio::task::spawn_blocking;

use crate::exit::until_stopped;
use crate::local_cluster::LocalCluster;
use crate::output::{clean, note};
use crate::subprocess::Process;
use results::{Commit, compare, fate};
use table::{Holding, Table};

const SCAN: &str = "demo";
/// The replicas are slowed so that the scan takes about this long, however small the table.
const SCAN_TIME: Duration = Duration::from_secs(3);
const KILLED: &str = "b";
const SLOW: &str = "d";
const SLOWDOWN: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// Scans your own Parquet files, which are only read [default: sample files]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Adds up this column, as well as counting rows [default for the sample files: amount]
    #[arg(long, value_name = "COLUMN")]
    sum: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    until_stopped(async {
        let scratch = tempfile::Builder::new().prefix("allot-demo-").tempdir()?;
        let started = Instant::now();
        let table = match args.dir {
            Some(dir) => Table::of_user(dir, args.sum, scratch.path()).await?,
            None => Table::sample(args.sum, scratch.path()).await?,
        };
        let cluster = LocalCluster::start(scratch.path(), 0).await?;
        let commits =
            Story { started, scratch: scratch.path(), table: &table, cluster }.play().await?;
        let title = table.sum_column.as_ref().map(|column| format!("SUM({column})"));
        let direct = spawn_blocking(move || table.read_directly()).await??;
        compare(&commits, &direct, title)
    })
    .await
}

struct Story<'a> {
    started: Instant,
    scratch: &'a Path,
    table: &'a Table,
    cluster: LocalCluster,
}

impl Story<'_> {
    /// Returns the commits that the second initiator printed.
    async fn play(mut self) -> Result<Vec<Commit>> {
        self.tell(format!("three coordinators are up, on {}", self.cluster.addresses().join(", ")));
        let tasks = self.table.tasks();
        let start = [
            "scan",
            "start",
            SCAN,
            "--replicas",
            "4",
            "--task-marks",
            &self.table.task_marks().to_string(),
        ];
        self.spawn("start", start.map(Into::into))?.finish().await?;
        let initiator = self.spawn_initiator()?;
        self.tell(format!(
            "an initiator (pid {}) starts a scan and collects its results",
            initiator.pid()
        ));

        let pace = (2 * SCAN_TIME / tasks.max(1) as u32).min(SCAN_TIME / 3);
        let (mut survivors, mut doomed) = (Vec::new(), Vec::new());
        for holding @ Holding { replica, story, .. } in &self.table.holdings {
            let (pace, speed) = match *replica {
                SLOW => (SLOWDOWN * pace, format!(", and is {SLOWDOWN} times slower")),
                _ => (pace, String::new()),
            };
            self.tell(format!("replica {replica} {story}{speed}"));
            let worker = self.spawn_worker(holding, pace)?;
            if *replica == KILLED { &mut doomed } else { &mut survivors }.push(worker);
        }
        let working = try_join_all(survivors.iter_mut().map(Process::finish));
        let (commits, _) =
            tokio::try_join!(self.interrupt_and_collect(initiator, doomed, tasks, pace), working)?;
        Ok(commits)
    }

    async fn interrupt_and_collect(
        &mut self,
        mut initiator: Process,
        mut doomed: Vec<Process>,
        tasks: u64,
        pace: Duration,
    ) -> Result<Vec<Commit>> {
        let scan = Client::connect(self.cluster.addresses()).await?.scan(SCAN).await?;
        let gathering = async {
            while scan.report().await?.summary.state == ScanState::Gathering {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            anyhow::Ok(())
        };
        // Nothing else would notice that it could not start.
        tokio::select! {
            gathered = gathering => gathered?,
            Err(error) = try_join_all(doomed.iter_mut().map(Process::finish)) => return Err(error),
        }
        self.tell(format!(
            "the plan has {tasks} tasks, each slowed by {} ms so that you can watch",
            pace.as_millis()
        ));
        let mut seen = Vec::new();
        while (seen.len() as u64) < tasks / 3 {
            seen.push(initiator.next_line().await?.context("the scan ended too early")?);
        }

        let leader = self.leader().await?;
        drop(doomed);
        let report = scan.report().await?;
        let progress = report.summary.progress;
        let held_by = |name| -> Vec<&Grant> {
            report.grants.iter().filter(|grant| grant.replica == name).collect()
        };
        self.tell(format!(
            "{} tasks are committed, and {} are granted",
            progress.committed_tasks, progress.held_tasks
        ));
        self.tell(format!("kill -9 replica {KILLED}, whose lease lasts for 10 s more"));
        self.cluster.nodes[leader].process.kill();
        self.tell(format!("kill -9 the leader, coordinator {}", self.cluster.nodes[leader].id));
        initiator.kill();
        self.tell(format!("kill -9 the initiator (pid {})", initiator.pid()));
        let leader = self.leader().await?;
        self.tell(format!("coordinator {} is the new leader", self.cluster.nodes[leader].id));

        let mut initiator = self.spawn_initiator()?;
        self.tell(format!(
            "a new initiator (pid {}) takes over, knowing only the scan's id",
            initiator.pid()
        ));
        let mut commits = Vec::new();
        while let Some(line) = initiator.next_line().await? {
            commits.push(line);
        }
        ensure!(
            commits.starts_with(&seen),
            "the new initiator did not get the commits that the first saw"
        );
        self.tell(format!("the scan is done, with {} commits", commits.len()));
        let commits: Vec<_> =
            commits.iter().map(|line| Commit::parse(line)).collect::<Result<_>>()?;
        for (name, plight) in [(KILLED, "killed"), (SLOW, "slow")] {
            let fate = fate(&held_by(name), &commits);
            self.tell(format!("at the kills, the {plight} replica {name} held {fate}"));
        }
        Ok(commits)
    }

    /// Waits for a leader, and returns its position among the nodes.
    async fn leader(&self) -> Result<usize> {
        Client::connect(self.cluster.addresses()).await?;
        loop {
            let nodes = self.cluster.admin()?.status().await.nodes;
            if let Some(position) = nodes.iter().position(|node| node.role == Role::Leader) {
                return Ok(position);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn spawn_initiator(&self) -> Result<Process> {
        self.spawn("initiator", ["scan", "wait", SCAN, "--json"].map(Into::into))
    }

    fn spawn_worker(&self, holding: &Holding, pace: Duration) -> Result<Process> {
        let pace = format!("--pace={}us", pace.as_micros());
        let fixed =
            ["work", SCAN, "--replica", holding.replica, "--names", self.table.names, &pace];
        let sharing = ["--jobs=1", "--short-scan=0", "--allow-empty", "--dir"];
        let mut arguments: Vec<OsString> =
            fixed.into_iter().chain(sharing).map(Into::into).collect();
        arguments.push(holding.dir.clone().into());
        arguments
            .extend(self.table.sum_column.iter().map(|column| format!("--sum={column}").into()));
        self.spawn(holding.replica, arguments)
    }

    fn spawn(&self, name: &str, arguments: impl IntoIterator<Item = OsString>) -> Result<Process> {
        let endpoints = format!("--endpoints={}", self.cluster.addresses().join(","));
        Process::spawn(
            arguments.into_iter().chain([endpoints.into()]),
            self.scratch.join(format!("{name}.log")),
        )
    }

    fn tell(&self, event: String) {
        note!("{:5.1}s  {}", self.started.elapsed().as_secs_f64(), clean(&event));
    }
}
