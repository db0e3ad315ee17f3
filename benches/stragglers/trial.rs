//! One timed scan, in which the first replica suffers the fault.

use std::process::Stdio;
use std::time::{Duration, Instant};

use allot_client::{Client, Commit, Scan, ScanOptions};
use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};

use super::replica::{Method, Orders, TASK_BYTES, TASKS_PER_PART, task_time};
use crate::allot;

const SLOWDOWN: u32 = 10;
const MOST_TIMES_IDEAL: u32 = 3;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Fault {
    None,
    Slow,
    /// As soon as it holds tasks.
    Frozen,
    Killed,
}

impl Fault {
    fn slowdown(self, position: u64) -> u32 {
        if self == Self::Slow && position == 0 { SLOWDOWN } else { 1 }
    }
}

#[derive(Default)]
pub struct Outcome {
    pub ideal: Duration,
    /// None if it was stopped.
    time: Option<Duration>,
    pub commits: Vec<Commit>,
    /// Also those that got nothing.
    pub claims: u64,
    /// Tasks that were begun, however soon they were stopped.
    pub begun: u64,
}

impl Outcome {
    pub fn times_ideal(&self) -> f64 {
        self.time.map_or(f64::INFINITY, |time| time.div_duration_f64(self.ideal))
    }

    pub fn ratio(&self) -> String {
        match self.time {
            Some(_) => format!("{:.3}", self.times_ideal()),
            None => format!("over {MOST_TIMES_IDEAL}"),
        }
    }
}

pub struct Bench {
    pub client: Client,
    pub endpoints: Vec<String>,
    pub trials: u64,
}

impl Bench {
    pub async fn sleepers(
        &mut self,
        method: Method,
        replicas: u64,
        parts: u64,
        fault: Fault,
    ) -> Result<Outcome> {
        self.trials += 1;
        let (seed, mut children, mut outputs) = (self.trials, Vec::new(), Vec::new());
        for position in 0..replicas {
            let (endpoints, scan) = (self.endpoints.clone(), seed.to_string());
            let slowdown = fault.slowdown(position);
            let orders =
                Orders { endpoints, scan, seed, method, position, replicas, parts, slowdown };
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["sleeper", &serde_json::to_string(&orders)?]).stdout(Stdio::piped());
            let mut child = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
            outputs.push(once_ready(child.stdout.take()).await?);
            children.push(child);
        }
        let tasks = (0..parts).flat_map(|part| (0..TASKS_PER_PART).map(move |mark| (part, mark)));
        let times: Vec<_> = tasks.map(|(part, mark)| task_time(seed, part, mark)).collect();
        let mut outcome = self.time(&children, &times, fault).await?;
        if fault == Fault::None {
            for mut lines in outputs {
                while let Some(line) = lines.next_line().await? {
                    match line.parse::<u64>() {
                        Ok(claims) => outcome.claims += claims,
                        Err(_) => outcome.begun += 1,
                    }
                }
            }
        }
        Ok(outcome)
    }

    /// Three of `allot work`, with 160 tasks that run `sleep 0.1`.
    pub async fn workers(&mut self, fault: Fault) -> Result<Outcome> {
        let times = [Duration::from_millis(100); 160];
        self.trials += 1;
        let bytes = times.len() as u64 * TASK_BYTES;
        let list = format!(r#"echo '{{"name": "p", "marks": {}, "bytes": {bytes}}}'"#, times.len());
        let (mut children, mut logs) = (Vec::new(), Vec::new());
        for position in 0..3 {
            let seconds = (fault.slowdown(position) * times[0]).as_secs_f64().to_string();
            let mut command = allot::command(&self.endpoints)?;
            command
                .args(["work", &self.trials.to_string(), "--replica", &position.to_string()])
                .args(["--backups", "--parts-command", &list, "--", "sleep", &seconds]);
            let mut child = command.kill_on_drop(true).spawn()?;
            logs.push(once_ready(child.stderr.take()).await?);
            children.push(child);
        }
        self.time(&children, &times, fault).await
    }

    /// From before the scan is started until its initiator has every commit.
    async fn time(&self, children: &[Child], tasks: &[Duration], fault: Fault) -> Result<Outcome> {
        let (work, replicas) = (tasks.iter().sum::<Duration>(), children.len() as u32);
        let victim = children[0].id().and_then(|id| Pid::from_raw(id as i32)).context("it died")?;
        let started = Instant::now();
        let options = ScanOptions::new(replicas).task_marks(1);
        let scan = self.client.start_scan(&self.trials.to_string(), options).await?;
        let others = f64::from(replicas - 1);
        let ideal = match fault {
            Fault::None => work / replicas,
            Fault::Slow => work.div_f64(others + 1.0 / f64::from(SLOWDOWN)),
            Fault::Frozen => {
                all_hold_tasks(&scan).await?;
                kill_process(victim, Signal::STOP)?;
                (work - started.elapsed()).div_f64(others)
            }
            Fault::Killed => {
                tokio::time::sleep(work / replicas / 2).await;
                kill_process(victim, Signal::KILL)?;
                (work - started.elapsed()).div_f64(others)
            }
        };
        let mut outcome = Outcome { ideal, ..Outcome::default() };
        let (mut commits, limit) = (scan.commits(), started + MOST_TIMES_IDEAL * ideal);
        while let Ok(commit) = tokio::time::timeout_at(limit.into(), commits.next()).await {
            let Some(commit) = commit? else {
                outcome.time = Some(started.elapsed());
                ensure!(outcome.commits.len() == tasks.len(), "the commits are not the tasks");
                return Ok(outcome);
            };
            outcome.commits.push(commit);
        }
        scan.cancel().await?;
        Ok(outcome)
    }
}

/// A replica's first line says that it is waiting for the scan.
async fn once_ready<R: AsyncRead + Unpin>(
    pipe: Option<R>,
) -> Result<tokio::io::Lines<BufReader<R>>> {
    let mut lines = BufReader::new(pipe.context("no pipe")?).lines();
    lines.next_line().await?.context("a replica did not start")?;
    Ok(lines)
}

async fn all_hold_tasks(scan: &Scan) -> Result<()> {
    loop {
        let replicas = scan.report().await?.replicas;
        if !replicas.is_empty() && replicas.iter().all(|replica| replica.held_tasks > 0) {
            return Ok(());
        }
    }
}
