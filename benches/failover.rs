//! The longest wait that a client sees when the leader goes, in Allot and in etcd.

use std::time::{Duration, Instant};

use allot_client::QuotaChange;
use allot_client::cluster::Role;
use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::time::timeout;

use crate::allot::Allot;
use crate::etcd::Etcd;
use crate::hosts::{HOSTS, Hosts};
use crate::measure::{Spread, print_header};
use crate::servers::Servers;

/// Longer than either takes to notice, so that a late gap counts too.
const AFTERMATH: Duration = Duration::from_secs(2);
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
    /// Of each fault, on each side
    #[arg(long, default_value = "10")]
    trials: std::num::NonZeroUsize,
}

pub async fn run(Args { trials }: Args) -> Result<()> {
    let hosts = Hosts::enter_sandbox()?;
    let etcd = format!("etcd {}, s", Etcd::version()?);
    print_header(&["The leader is", "Allot, s", &etcd]);
    for (name, signal) in FAULTS {
        let fault = |servers: &Servers, leader| match signal {
            Some(signal) => servers.signal(leader, signal),
            None => hosts.cut_off(leader),
        };
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..trials.get() {
            ours.push(in_allot(hosts, fault).await?);
            theirs.push(in_etcd(hosts, fault).await?);
        }
        println!("| {name} | {:.2} | {:.2} |", Spread::from_iter(ours), Spread::from_iter(theirs));
    }
    Ok(())
}

async fn in_allot(hosts: Hosts, fault: impl Fn(&Servers, usize) -> Result<()>) -> Result<f64> {
    let allot = Allot::start(hosts).await?;
    let leader = allot.nodes().await.iter().position(|node| node.role == Role::Leader);
    let (leader, client) = (leader.context("Allot has no leader")?, allot.connect().await?);
    let write =
        async || Ok(client.set_quotas(QuotaChange::of_storage("probe").ref_quota(1)).await?);
    longest_wait(write, || fault(&allot.servers, leader)).await
}

async fn in_etcd(hosts: Hosts, fault: impl Fn(&Servers, usize) -> Result<()>) -> Result<f64> {
    let etcd = Etcd::start(hosts).await?;
    let connections = HOSTS.into_iter().map(|host| etcd.connect(host));
    let (mut connections, leader) =
        (connections.collect::<Result<Vec<_>>>()?, etcd.leader().await?);
    let write = async || {
        while !matches!(timeout(ETCD_ATTEMPT, connections[0].put("probe")).await, Ok(Ok(()))) {
            connections.rotate_left(1);
        }
        Ok(())
    };
    longest_wait(write, || fault(&etcd.servers, leader)).await
}

/// In seconds. `write` returns once a durable write is acknowledged.
async fn longest_wait(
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
    write_for(AFTERMATH).await
}
