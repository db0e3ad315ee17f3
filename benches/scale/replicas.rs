//! The replicas of a large scan. They stand in for other hosts, so their thread has the lowest priority.

use std::time::Instant;

use allot_client::{Client, Names, Part, Replica, ReplicaOptions, Task};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{TryStreamExt, stream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::allot::{Allot, connect};
use crate::measure::Latencies;

pub const SCAN: &str = "large";
const TASK_BYTES: u64 = 32 << 20;
/// Each replica lacks one part in this many.
const LACKED: u64 = 50;
const LONE_CLAIMS: usize = 300;
const COMMITS_AT_ONCE: usize = 256;

#[derive(Clone, Copy)]
pub struct Shape {
    pub parts: u64,
    pub tasks_per_part: u64,
    pub replicas: u32,
}

impl Shape {
    pub fn tasks(self) -> u64 {
        self.parts * self.tasks_per_part
    }
}

pub struct Replicas {
    have_tasks: oneshot::Receiver<Instant>,
    may_go_on: oneshot::Sender<()>,
    thread: JoinHandle<Result<(f64, f64)>>,
}

impl Replicas {
    /// Returns once they have listed their parts, and wait for the scan.
    pub async fn start(allot: &Allot, shape: Shape) -> Result<Self> {
        let endpoints = allot.endpoints.clone();
        let ((ready, are_ready), (got_tasks, have_tasks), (may_go_on, go_on)) =
            (oneshot::channel(), oneshot::channel(), oneshot::channel());
        let work = async move {
            let clients = try_join_all((0..shape.replicas).map(|_| connect(&endpoints))).await?;
            let listings = Vec::from_iter((0..shape.replicas).map(|name| parts(shape, name)));
            _ = ready.send(());
            let joined = (0..).zip(&clients).zip(listings);
            let joined = joined.map(|((name, client), parts)| join(client, name, parts));
            let (replicas, tasks): (Vec<_>, Vec<_>) =
                try_join_all(joined).await?.into_iter().unzip();
            _ = got_tasks.send(Instant::now());
            if go_on.await.is_err() {
                return Ok(Default::default());
            }
            try_join_all(tasks.into_iter().map(|task| task.commit("42"))).await?;
            let times = time_lone_claims(&replicas[0]).await?;
            try_join_all(replicas.iter().map(drain)).await?;
            let committed: u64 = replicas.iter().map(|it| it.stats().committed_tasks).sum();
            ensure!(committed == shape.tasks(), "{committed} tasks were committed");
            Ok(times)
        };
        let run = || {
            rustix::process::setpriority_process(None, 19)?;
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
        };
        // A pool's thread would keep the priority.
        let thread = std::thread::spawn(run);
        let thread = tokio::task::spawn_blocking(|| thread.join().ok().context("it panicked")?);
        match are_ready.await {
            Ok(()) => Ok(Self { have_tasks, may_go_on, thread }),
            Err(closed) => Err(thread.await?.err().unwrap_or(closed.into())),
        }
    }

    pub async fn all_have_a_task(&mut self) -> Result<Instant> {
        match (&mut self.have_tasks).await {
            Ok(at) => Ok(at),
            Err(closed) => Err((&mut self.thread).await?.err().unwrap_or(closed.into())),
        }
    }

    pub async fn dismiss(self) -> Result<()> {
        drop(self.may_go_on);
        self.thread.await?.map(drop)
    }

    /// Commits every task. Returns the median times of a lone claim and of a lone commit, in ms.
    pub async fn finish(self) -> Result<(f64, f64)> {
        _ = self.may_go_on.send(());
        self.thread.await?
    }
}

fn parts(shape: Shape, replica: u32) -> Vec<Part> {
    let held = (0..shape.parts).filter(|part| part % LACKED != u64::from(replica) % LACKED);
    let marks = shape.tasks_per_part;
    let part = |n| Part::new(format!("all_{n}_{n}_0"), marks, marks * TASK_BYTES);
    held.map(part).collect()
}

/// The first replica claims one task at a time, so that its claims can be timed.
async fn join(client: &Client, name: u32, parts: Vec<Part>) -> Result<(Replica, Task)> {
    let options = ReplicaOptions::new(name.to_string(), Names::MergeTree).backups(false);
    let options = if name == 0 { options.byte_budget(1).prefetch(false) } else { options };
    let replica =
        client.wait_for_scan(SCAN).await?.join(options, async || anyhow::Ok(parts)).await?;
    let task = replica.next().await?.context("the scan had no task")?;
    Ok((replica, task))
}

async fn time_lone_claims(replica: &Replica) -> Result<(f64, f64)> {
    let (mut claims, mut commits) = (Latencies::default(), Latencies::default());
    for _ in 0..LONE_CLAIMS {
        let began = Instant::now();
        let (task, claimed) = (replica.next().await?.context("too few tasks")?, Instant::now());
        task.commit("42").await?;
        claims.record(claimed - began);
        commits.record(claimed.elapsed());
    }
    Ok((claims.ms_at(50.0).value()?, commits.ms_at(50.0).value()?))
}

async fn drain(replica: &Replica) -> Result<()> {
    let tasks = stream::try_unfold((), async |()| Ok(replica.next().await?.map(|task| (task, ()))));
    Ok(tasks.try_for_each_concurrent(COMMITS_AT_ONCE, |task: Task| task.commit("42")).await?)
}
