//! What is left of the cluster's capacity when it is offered three times that.
//!
//! A lease has one write in flight, so a few clients cannot overload a cluster: they only slow
//! down. The load therefore comes from a crowd that is large enough to keep seconds of work waiting.

mod capacity;
mod surge;
mod writer;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::allot::{Allot, Setup};
use crate::hosts::Hosts;
use crate::measure::print_header;
use surge::{Offer, RECOVERY_LIMIT};
use writer::Size;

const SLOW_SYNC: Duration = Duration::from_millis(300);
const OVERLOAD: f64 = 3.0;
/// The default limits admit 10,000 leases and connections, and a client that moves has two.
const MOST_CLIENTS: usize = 9000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Disk {
    Ordinary,
    /// Every sync takes 300 ms longer, on all three nodes
    Slow,
}

#[derive(clap::Args)]
pub struct Args {
    /// Runs only the cases with this disk
    #[arg(long)]
    disk: Option<Disk>,
    /// Runs only the cases with these writes
    #[arg(long)]
    writes: Option<Size>,
    /// How long the capacity and the overload are each measured
    #[arg(long, default_value = "30s")]
    time: humantime::Duration,
    /// The crowd has a client for each write that the cluster can serve in this time
    #[arg(long, default_value = "3s")]
    backlog: humantime::Duration,
    /// Bounds the crowd
    #[arg(long, default_value_t = MOST_CLIENTS)]
    most_clients: usize,
}

pub async fn run(args: Args) -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let mut rows = Vec::new();
    for &disk in chosen(&args.disk) {
        for &size in chosen(&args.writes) {
            rows.push(measure(disk, size, &args).await?);
        }
    }
    print_header(&[
        "Disk",
        "Writes",
        "Capacity, a second; its clients",
        "Offered; its clients",
        "Waiting",
        "Served",
        "Share of capacity",
        "p50; longest, ms",
        "Failed writes",
        "Expired leases",
        "Elections",
        "Normal again after, s",
    ]);
    rows.iter().for_each(|row| println!("{row}"));
    Ok(())
}

fn chosen<T: ValueEnum>(only: &Option<T>) -> &[T] {
    only.as_ref().map_or(T::value_variants(), std::slice::from_ref)
}

async fn measure(disk: Disk, size: Size, args: &Args) -> Result<String> {
    let case =
        format!("{} | {}", if disk == Disk::Slow { "slow" } else { "ordinary" }, size.name());
    eprintln!("{case}");
    let setup = Setup { sync_delay: (disk == Disk::Slow).then_some(SLOW_SYNC), ..Setup::default() };
    // The search ends past capacity, and what that leaves behind must not count against the rest.
    let start = || Allot::start_with(Hosts::Loopback, setup);
    let best_clients = capacity::best_clients(start().await?, size, args.most_clients).await?;
    // A step of the search is too short to meet snapshots and compactions.
    let flat_out = Offer { size, clients: best_clients, per_second: f64::INFINITY };
    let capacity = surge::run(start().await?, flat_out, *args.time).await?.served_per_second;

    let backlog = (capacity * args.backlog.as_secs_f64()) as usize;
    let clients = backlog.max(OVERLOAD as usize * best_clients).min(args.most_clients);
    let offer = Offer { size, clients, per_second: OVERLOAD * capacity };
    let surge = surge::run(start().await?, offer, *args.time).await?;
    let recovery = match surge.recovery {
        Some(time) => format!("{:.1}", time.as_secs_f64()),
        None => format!("over {}", RECOVERY_LIMIT.as_secs()),
    };
    Ok(format!(
        "| {case} | {capacity:.0}; {best_clients} | {:.0}; {clients} | {:.0} | {:.0} | {:.0}% | {:.0}; {:.0} | {} | {} | {} | {recovery} |",
        offer.per_second,
        surge.mean_waiting,
        surge.served_per_second,
        100.0 * surge.served_per_second / capacity,
        surge.latencies.ms_at(50.0),
        surge.latencies.longest_ms(),
        surge.failed_writes,
        surge.expired_leases,
        surge.elections,
    ))
}
