//! The longest wait that a client sees when the leader goes, in Allot and in etcd.
//!
//! Both run at Allot's default election timeout and at etcd's. The first follower of Allot stands
//! after 1.25 timeouts of silence, and each of etcd's at random after 1 to 2.

use std::time::{Duration, Instant};

use allot_client::QuotaChange;
use anyhow::Result;
use rustix::process::Signal;
use tokio::time::timeout;

use crate::allot::{Allot, Setup};
use crate::etcd::Etcd;
use crate::hosts::{HOSTS, Hosts};
use crate::measure::{Spread, print_header};
use crate::servers::Servers;

const ALLOT_DEFAULT: Duration = Duration::from_millis(400);
const ETCD_DEFAULT: Duration = Duration::from_secs(1);
const TIMEOUTS: [Duration; 2] = [ALLOT_DEFAULT, ETCD_DEFAULT];
const ETCD_DEFAULT_HEARTBEAT: Duration = Duration::from_millis(100);
/// Writes go on for this much longer than either takes to notice, so that a late gap counts too.
const AFTERMATH: Duration = Duration::from_millis(200);
/// etcd holds a write that a dead leader has swallowed for 7 s, so a short deadline is in its favour.
const ETCD_ATTEMPT: Duration = Duration::from_millis(50);
/// With no signal, the leader is cut off.
const FAULTS: [(&str, Option<Signal>); 4] = [
    ("killed", Some(Signal::KILL)),
    ("frozen", Some(Signal::STOP)),
    ("cut off", None),
    ("stopped with SIGTERM", Some(Signal::TERM)),
];

#[derive(clap::Args)]
pub struct Args {
    /// Of each fault, on each side, at each timeout
    #[arg(long, default_value = "7")]
    trials: std::num::NonZeroUsize,
}

pub async fn run(Args { trials }: Args) -> Result<()> {
    let hosts = Hosts::enter_sandbox()?;
    println!("The longest wait in seconds, by election timeout, beside etcd {}.", Etcd::version()?);
    let columns = TIMEOUTS.map(|timeout| {
        [("Allot", ALLOT_DEFAULT), ("etcd", ETCD_DEFAULT)].map(|(side, default)| {
            let note = if timeout == default { " (default)" } else { "" };
            format!("{side}, {} ms{note}", timeout.as_millis())
        })
    });
    let columns = columns.as_flattened().iter().map(String::as_str);
    print_header(&Vec::from_iter(["The leader is"].into_iter().chain(columns)));
    for (name, signal) in FAULTS {
        let fault = |servers: &Servers, leader| match signal {
            Some(signal) => servers.signal(leader, signal),
            None => hosts.cut_off(leader),
        };
        let mut cells = Vec::new();
        for timeout in TIMEOUTS {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..trials.get() {
                ours.push(in_allot(hosts, timeout, fault).await?);
                theirs.push(in_etcd(hosts, timeout, fault).await?);
            }
            cells.extend([ours, theirs].map(|waits| format!("{:.2}", Spread::from_iter(waits))));
        }
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

async fn in_allot(
    hosts: Hosts,
    election_timeout: Duration,
    fault: impl Fn(&Servers, usize) -> Result<()>,
) -> Result<f64> {
    let setup = Setup { election_timeout: Some(election_timeout), ..Setup::default() };
    let allot = Allot::start_with(hosts, setup).await?;
    let (leader, client) = (allot.leader().await?, allot.connect().await?);
    let write =
        async || Ok(client.set_quotas(QuotaChange::of_storage("probe").ref_quota(1)).await?);
    longest_wait(election_timeout, write, || fault(&allot.servers, leader)).await
}

async fn in_etcd(
    hosts: Hosts,
    election_timeout: Duration,
    fault: impl Fn(&Servers, usize) -> Result<()>,
) -> Result<f64> {
    // Allot's heartbeats come at an eighth of its timeout.
    let heartbeat = ETCD_DEFAULT_HEARTBEAT.min(election_timeout / 8);
    let flags = format!(
        "--election-timeout {} --heartbeat-interval {}",
        election_timeout.as_millis(),
        heartbeat.as_millis()
    );
    let etcd = Etcd::start(hosts, &flags).await?;
    let connections = HOSTS.into_iter().map(|host| etcd.connect(host));
    let (mut connections, leader) =
        (connections.collect::<Result<Vec<_>>>()?, etcd.leader().await?);
    let write = async || {
        while !matches!(timeout(ETCD_ATTEMPT, connections[0].put("probe")).await, Ok(Ok(()))) {
            connections.rotate_left(1);
        }
        Ok(())
    };
    longest_wait(election_timeout, write, || fault(&etcd.servers, leader)).await
}

/// In seconds. `write` returns once a durable write is acknowledged.
async fn longest_wait(
    election_timeout: Duration,
    mut write: impl AsyncFnMut() -> Result<()>,
    fault: impl Fn() -> Result<()>,
) -> Result<f64> {
    let mut write_for = async |time| {
        let (end, mut longest) = (Instant::now() + time, Duration::ZERO);
        while Instant::now() < end {
            let began = Instant::now();
            write().await?;
            longest = longest.max(began.elapsed());
        }
        anyhow::Ok(longest.as_secs_f64())
    };
    // The fault falls anywhere between two heartbeats.
    write_for(Duration::from_millis(fastrand::u64(500..700))).await?;
    fault()?;
    write_for(2 * election_timeout + AFTERMATH).await
}
