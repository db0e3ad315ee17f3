//! `allot-chaos`: runs three real coordinators and their clients under faults, records what the
//! clients saw, and checks that against Allot's promises.

mod client;
mod delay_line;
mod disk;
mod exit;
mod faults;
mod jobs;
mod kind;
mod network;
mod play;
mod process;
mod recorder;
mod sandbox;
mod world;

use std::fs;
use std::io::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;

use allot_chaos::checkers::{Judgement, Verdict};
use allot_chaos::history::{self, History, Workload};
use allot_chaos::report::{self, summary::Summary};
use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::{Stream, StreamExt, stream};

use exit::Exit;
use kind::{KINDS, Kind};
use sandbox::Trial;

const HELP: &str = "\
Exit status: 0 every checker passed, 1 a violation, 2 an error, 3 inconclusive, 4 this machine
cannot make the faults.

Examples:
  allot-chaos run --seed 7 --time 1m --faults partition,kill-all
  allot-chaos check target/chaos/*/history.jsonl";

/// Breaks a real Allot cluster with partitions, crashes and power cuts, and checks its promises.
#[derive(Parser)]
#[command(version, after_help = HELP)]
enum Command {
    /// Runs a cluster under faults, in namespaces of its own, and checks its history
    #[command(after_help = HELP)]
    Run(RunArgs),
    /// Checks saved histories again, and writes a report beside each
    Check {
        #[arg(required = true, value_name = "HISTORY")]
        histories: Vec<PathBuf>,
    },
    #[command(hide = true)]
    Inside { trial: String, outside: String },
    #[command(hide = true)]
    Client { orders: String },
}

#[derive(clap::Args)]
struct RunArgs {
    /// Fixes the schedule of faults
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u64,

    /// For how long new faults begin. Healing and checking come after that
    #[arg(long, value_name = "TIME", default_value = "1m")]
    time: humantime::Duration,

    /// Faults by name, or by the first word of their names: partition, loss, delay, kill, pause,
    /// power, disk, damage, handover, member [default: all]
    #[arg(long, value_name = "FAULT,...", value_delimiter = ',', value_parser = Kind::select)]
    faults: Vec<Vec<Kind>>,

    /// What the clients do
    #[arg(long, value_enum, default_value_t)]
    workload: Workload,

    /// Runs this many seeds, counting up from the first
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroU64,

    /// Runs this many at once
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,

    /// Each run writes its history, logs and report to DIR/SEED, over those of an earlier run
    #[arg(long, value_name = "DIR", default_value = "target/chaos")]
    out: PathBuf,

    /// The binary under test [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    allot: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let exit = dispatch(Command::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

async fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Run(args) => run(args).await,
        Command::Check { histories } => check(stream::iter(histories).map(Ok)).await,
        Command::Inside { trial, outside } => {
            sandbox::settle_in(&outside).await?;
            play::play(&serde_json::from_str(&trial)?).await.map(|()| Exit::Passed)
        }
        Command::Client { orders } => {
            client::run(serde_json::from_str(&orders)?).await.map(|()| Exit::Passed)
        }
    }
}

async fn run(args: RunArgs) -> Result<Exit> {
    let is_chosen = |kind: &Kind| args.faults.is_empty() || args.faults.concat().contains(kind);
    let mut faults: Vec<_> = KINDS.iter().map(|&(_, kind)| kind).filter(is_chosen).collect();
    faults.retain(|kind| args.workload.has_moves() || !kind.needs_movers());
    faults.retain(|kind| args.workload != Workload::Jobs || !kind.needs_clients());
    ensure!(!faults.is_empty(), "this workload has no such client to strike");
    let allot = args.allot.clone().unwrap_or(std::env::current_exe()?.with_file_name("allot"));
    ensure!(allot.is_file(), "{} is missing. Run `make build`, or pass --allot", allot.display());
    let allot = std::path::absolute(allot)?;
    if let Err(error) = sandbox::check_machine(&faults, args.workload).await {
        eprintln!("error: {error:#}");
        return Ok(Exit::UnfitMachine);
    }
    let play = async |run: u64| {
        let seed = args.seed.wrapping_add(run);
        let dir = args.out.join(seed.to_string());
        fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        _ = fs::remove_file(dir.join(report::FILE));
        eprintln!("seed {seed}: making faults for {}", args.time);
        let (time, workload, history) = (*args.time, args.workload, dir.join(history::FILE));
        let trial =
            Trial { seed, time, faults: faults.clone(), workload, allot: allot.clone(), dir };
        sandbox::run(&trial).await.map(|()| history)
    };
    check(stream::iter(0..args.runs.get()).map(play).buffer_unordered(args.jobs.get())).await
}

/// An error with one history does not keep the others from being checked.
async fn check(histories: impl Stream<Item = Result<PathBuf>>) -> Result<Exit> {
    let (mut histories, mut summary) = (pin!(histories), Summary::default());
    let (mut worst, mut has_erred) = (None, false);
    while let Some(path) = histories.next().await {
        match path.and_then(|path| judge(&path, &mut summary)) {
            Ok(verdict) => worst = worst.max(Some(verdict)),
            Err(error) => {
                eprintln!("error: {error:#}");
                has_erred = true;
            }
        }
    }
    if worst.is_some() {
        writeln!(std::io::stdout(), "\n{}", summary.table())?;
    }
    Ok(match worst {
        Some(Verdict::Violated) => Exit::Violated,
        Some(Verdict::Inconclusive) if !has_erred => Exit::Inconclusive,
        Some(Verdict::Passed) if !has_erred => Exit::Passed,
        _ => Exit::Error,
    })
}

fn judge(path: &Path, summary: &mut Summary) -> Result<Verdict> {
    let (history, page) = (History::load(path)?, path.with_file_name(report::FILE));
    let judgement = Judgement::of(&history);
    let written = fs::write(&page, report::page(&history, &judgement));
    writeln!(std::io::stdout(), "{}", summary.add(&history, &judgement, &page))?;
    written.with_context(|| format!("cannot write {}", page.display()))?;
    Ok(judgement.verdict())
}
