//! Allot's benchmarks. Each prints Markdown tables, and has a make target.
//!
//! They start the `allot` that lies beside this program, and keep its data in `../bench`.

mod allot;
mod etcd;
mod executor;
mod failover;
mod filler;
mod footprint;
mod hosts;
mod jobs;
mod measure;
mod objects;
mod overload;
mod saturation;
mod scale;
mod servers;
mod short_scans;
mod soak;
mod starvation;
#[allow(dead_code)]
#[path = "../tests/cluster/support/store/mod.rs"]
mod store;
mod stragglers;
mod versus;

use anyhow::Result;
use clap::Parser;
use tokio::runtime::Builder;

/// Measures Allot, alone and beside etcd.
#[derive(Parser)]
enum Benchmark {
    /// Claims beside etcd's, a short scan, and a Parquet scan
    Versus(versus::Args),
    /// A COMMAND over files: its overhead beside GNU parallel's, how it spreads, and reruns
    Jobs(jobs::Args),
    /// Parquet objects in S3: planning, the bytes fetched, and what latency costs
    Objects(objects::Args),
    /// Scans of up to a million tasks, and long queues
    Scale(scale::Args),
    /// Whether memory, disk and latency level off
    Soak(soak::Args),
    /// The longest wait when the leader goes, beside etcd's
    Failover(failover::Args),
    /// Whether full load on saturated cores causes elections
    Saturation(saturation::Args),
    /// Three times the load that the cluster can serve, also on a slow disk
    Overload(overload::Args),
    /// The memory and disk that a node needs for a large ledger
    Footprint(footprint::Args),
    /// Scans with a slow, frozen or dead replica
    Stragglers(stragglers::Args),
    /// The executor's two levels of threads
    Executor,
    /// Endless refs against a mover, and the reverse
    Starvation,
    #[command(hide = true)]
    Sleeper { orders: String },
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    // One thread leaves the most of a small machine to the servers.
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = match Benchmark::parse() {
        Benchmark::Versus(args) => runtime.block_on(versus::run(args)),
        Benchmark::Jobs(args) => runtime.block_on(jobs::run(args)),
        Benchmark::Objects(args) => runtime.block_on(objects::run(args)),
        Benchmark::Scale(args) => runtime.block_on(scale::run(args)),
        Benchmark::Soak(args) => runtime.block_on(soak::run(args)),
        Benchmark::Failover(args) => runtime.block_on(failover::run(args)),
        Benchmark::Saturation(args) => runtime.block_on(saturation::run(args)),
        Benchmark::Overload(args) => runtime.block_on(overload::run(args)),
        Benchmark::Footprint(args) => runtime.block_on(footprint::run(args)),
        Benchmark::Stragglers(args) => runtime.block_on(stragglers::run(args)),
        Benchmark::Executor => executor::run(),
        Benchmark::Starvation => runtime.block_on(starvation::run()),
        Benchmark::Sleeper { orders } => runtime.block_on(stragglers::sleep(&orders)),
    };
    // A client on a blocking thread would wait for ever for the cluster that has just stopped.
    runtime.shutdown_background();
    result
}
