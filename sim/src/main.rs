//! `allot-sim`: runs real coordinators and clients under faults, on simulated machines in one thread.
//!
//! A seed decides everything: the size of the cluster, the workload, the faults, and the order of every
//! packet and timer. So a run that fails does so again, in just the same way, as often as it takes to
//! understand it. The clients and the checkers are those of the chaos harness.
//!
//! RocksDB, TLS, the kernel and real threads are left out. Only the chaos harness and the tests run those.

mod faults;
mod journal;
mod machine;
mod rare;
mod run;
mod setting;
mod tally;
mod world;

use std::io::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::{StreamExt, stream};

use run::{Outcome, Run};
use tally::Tally;

#[global_allocator]
static ALLOCATOR: machine::system_calls::Allocator = machine::system_calls::Allocator;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);
/// In real time. A run takes seconds.
const LONGEST_RUN: Duration = Duration::from_secs(1200);
/// With fewer runs, a rare path may be missed by chance.
const CAMPAIGN_RUNS: u64 = 200;

const HELP: &str = "\
Exit status: 0 every checker passed, 1 a violation, 2 an error, 3 a campaign of 200 runs or more
missed a rare path or a kind of fault, or had too few successes.

Examples:
  allot-sim --seed 7
  allot-sim --runs 1000";

/// Runs an Allot cluster under faults, the same way each time, and checks its promises.
#[derive(Parser)]
#[command(version, after_help = HELP)]
struct Args {
    /// Decides all that happens in the run
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u64,

    /// Runs this many seeds, counting up from the first. Of several, only those that fail leave files
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroU64,

    /// Runs this many at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Goes on after a seed has failed
    #[arg(long)]
    keep_going: bool,

    /// A run writes its history, log and report to DIR/SEED, over those of an earlier one
    #[arg(long, value_name = "DIR", default_value = "target/sim")]
    out: PathBuf,

    /// Adds openraft's lines to the log
    #[arg(long)]
    log_raft: bool,

    #[arg(long, hide = true)]
    inside: Option<String>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match &args.inside {
        Some(run) => play_here(run),
        None => campaign(&args),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        2
    }))
}

fn play_here(run: &str) -> Result<u8> {
    serde_json::to_writer(std::io::stdout(), &serde_json::from_str::<Run>(run)?.play()?)?;
    Ok(0)
}

/// Seeds are reported in their order, so the first that fails is the same on every machine.
#[tokio::main(flavor = "current_thread")]
async fn campaign(args: &Args) -> Result<u8> {
    let jobs = args.jobs.map_or_else(std::thread::available_parallelism, Ok)?.get();
    let turns = &tokio::sync::Semaphore::new(jobs);
    let seeds = stream::iter((0..args.runs.get()).map(|run| args.seed.wrapping_add(run)));
    let play = |seed| async move {
        let _turn = turns.acquire().await;
        (
            seed,
            play_apart(args, seed)
                .await
                .with_context(|| format!("seed {seed} gave no verdict. {}", replay(seed))),
        )
    };
    // Later seeds may run on while an earlier one takes long.
    let mut outcomes = seeds.map(play).buffered(16 * jobs);
    let (mut tally, mut has_failed, mut out) = (Tally::default(), false, std::io::stdout());
    let mut reported_at = Instant::now();
    while let Some((seed, outcome)) = outcomes.next().await {
        let Outcome { violations, tally: own } = outcome?;
        tally.add(own);
        if !violations.is_empty() {
            let dir = args.out.join(seed.to_string());
            writeln!(out, "seed {seed}: violated. See {}", dir.display())?;
            violations.iter().try_for_each(|violation| writeln!(out, "  {violation}"))?;
            writeln!(out, "  {}", replay(seed))?;
            has_failed = true;
            if !args.keep_going {
                return Ok(1);
            }
        }
        if reported_at.elapsed() > PROGRESS_INTERVAL {
            eprintln!("up to seed {seed}: {} faults have hit", tally.hits());
            reported_at = Instant::now();
        }
    }
    writeln!(out, "{tally}")?;
    if has_failed {
        return Ok(1);
    }
    writeln!(out, "No promise was broken.")?;
    let mut doubts = Vec::from_iter(tally.gaps().iter().map(|gap| format!("never reached: {gap}")));
    doubts.extend(tally.is_thin().then(|| "too little succeeded in most runs".into()));
    doubts.retain(|_| args.runs.get() >= CAMPAIGN_RUNS);
    doubts.iter().try_for_each(|doubt| writeln!(out, "inconclusive: {doubt}"))?;
    Ok(if doubts.is_empty() { 0 } else { 3 })
}

fn replay(seed: u64) -> String {
    format!("To replay it: make sim ARGS='--seed {seed}'")
}

async fn play_apart(args: &Args, seed: u64) -> Result<Outcome> {
    let (dir, keeps_files) = (args.out.join(seed.to_string()), args.runs.get() == 1);
    let run = serde_json::to_string(&Run { seed, dir, keeps_files, logs_raft: args.log_raft })?;
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.arg("--inside").arg(run).stdout(Stdio::piped()).kill_on_drop(true);
    let ending = tokio::time::timeout(LONGEST_RUN, command.spawn()?.wait_with_output());
    let output = ending.await.context("its thread is stuck")??;
    ensure!(output.status.success(), "its process ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
