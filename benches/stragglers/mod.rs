//! How long a scan takes when a replica is slow, frozen or killed, and what sharing it costs.

mod replica;
mod trial;

use std::collections::BTreeMap;

use anyhow::Result;

use crate::allot::Allot;
use crate::hosts::Hosts;
use crate::measure::print_header;
pub use replica::sleep;
use replica::{Method, TASKS_PER_PART};
use trial::{Bench, Fault, Outcome};

/// Replicas, and parts of 1 GiB.
const SIZES: [(u64, u64); 2] = [(3, 32), (10, 96)];
const RUNS: usize = 3;
const FAULTS: [(Fault, &str); 4] = [
    (Fault::None, "all equal"),
    (Fault::Slow, "one 10 times slower"),
    (Fault::Frozen, "one frozen"),
    (Fault::Killed, "one killed halfway"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Runs only this case, once, on three replicas
    #[arg(long)]
    only: Option<Fault>,
}

pub async fn run(Args { only }: Args) -> Result<()> {
    let cluster = Allot::start(Hosts::Loopback).await?;
    let client = cluster.connect().await?;
    let mut bench = Bench { client, endpoints: cluster.endpoints.clone(), trials: 0 };
    if let Some(fault) = only {
        let (replicas, parts) = SIZES[0];
        let outcome = bench.sleepers(Method::Allot, replicas, parts, fault).await?;
        println!("{} times the ideal of {:.1?}", outcome.ratio(), outcome.ideal);
        return Ok(());
    }

    print_header(&["Replicas", "GiB", "Claims", "Read twice", "Same replica when repeated"]);
    for (replicas, parts) in SIZES {
        let first = bench.sleepers(Method::Allot, replicas, parts, Fault::None).await?;
        let second = bench.sleepers(Method::Allot, replicas, parts, Fault::None).await?;
        print_cost(&replicas.to_string(), parts, &first, &second);
    }
    let of_three = bench.sleepers(Method::Allot, 3, 40, Fault::None).await?;
    let of_four = bench.sleepers(Method::Allot, 4, 40, Fault::None).await?;
    print_cost("3, then 4", 40, &of_three, &of_four);

    print_header(&["`allot work --backups`", "Ideal", "Time ÷ ideal"]);
    for (fault, case) in &FAULTS[..3] {
        let outcome = bench.workers(*fault).await?;
        println!("| {case} | {:.1?} | {} |", outcome.ideal, outcome.ratio());
    }

    print_header(&[
        "Replicas",
        "Case",
        "Ideal",
        "Allot",
        "Its worst",
        "Static split",
        "Plain 1 GiB batches",
    ]);
    for (replicas, parts) in SIZES {
        for (fault, case) in FAULTS {
            let mut own = Vec::new();
            for _ in 0..RUNS {
                own.push(bench.sleepers(Method::Allot, replicas, parts, fault).await?);
            }
            own.sort_by(|a, b| a.times_ideal().total_cmp(&b.times_ideal()));
            let (median, worst) = (&own[RUNS / 2], &own[RUNS - 1]);
            print!("| {replicas} | {case} | {:.1?} |", median.ideal);
            print!(" {} | {} |", median.ratio(), worst.ratio());
            for method in [Method::StaticSplit, Method::PlainBatches] {
                print!(" {} |", bench.sleepers(method, replicas, parts, fault).await?.ratio());
            }
            println!();
        }
    }
    Ok(())
}

/// The claims and the bytes read twice are those of the worse scan.
fn print_cost(replicas: &str, parts: u64, first: &Outcome, second: &Outcome) {
    let readers = |outcome: &Outcome| -> BTreeMap<_, _> {
        let by_task = outcome.commits.iter().map(|commit| (commit.tasks[0].clone(), commit));
        by_task.map(|(task, commit)| ((task.part, task.begin), commit.replica.clone())).collect()
    };
    let (before, after) = (readers(first), readers(second));
    let same = before.iter().filter(|&(task, reader)| after.get(task) == Some(reader)).count();
    let tasks = parts * TASKS_PER_PART;
    println!(
        "| {replicas} | {parts} | {} | {:.1}% | {:.1}% |",
        first.claims.max(second.claims),
        100.0 * (first.begun.max(second.begun) - tasks) as f64 / tasks as f64,
        100.0 * same as f64 / tasks as f64,
    );
}
