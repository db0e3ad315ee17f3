//! The memory and disk that each node needs for a large ledger, at rest and at its worst.

mod ledger;
mod peaks;

use std::time::Duration;

use allot_client::Client;
use allot_client::cluster::Node;
use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::time::sleep;

use crate::allot::Allot;
use crate::filler;
use crate::hosts::{HOSTS, Hosts};
use peaks::{Peaks, Straggler};

const REST: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const FILLERS_PER_POLL: usize = 128;

#[derive(clap::Args)]
pub struct Args {
    /// The size of the ledger, as `allot limit list` counts it
    #[arg(long, default_value_t = 400)]
    ledger_mib: u64,
    /// The size of the outputs that fill it
    #[arg(long, default_value_t = 64 << 10)]
    output_bytes: usize,
}

pub async fn run(Args { ledger_mib, output_bytes }: Args) -> Result<()> {
    let mut allot = Allot::start(Hosts::Loopback).await?;
    let (client, mut peaks) = (allot.connect().await?, Peaks::new(&allot).await?);
    let fill = ledger::fill(&allot, &client, ledger_mib, output_bytes);
    let ledger_mib = peaks.watch("Filling it", &allot, Straggler::None, fill).await?;

    sleep(REST).await;
    peaks::forget(&allot)?;
    let rest = async {
        sleep(REST).await;
        Ok(())
    };
    peaks.watch("Holding it", &allot, Straggler::None, rest).await?;
    peaks
        .watch("Saving a snapshot", &allot, Straggler::None, save_snapshots(&allot, &client))
        .await?;
    peaks.watch("A backup", &allot, Straggler::None, back_up(&allot)).await?;

    for (name, with_backup) in [("A follower catches up", false), ("The same, with a backup", true)]
    {
        let host = (allot.leader().await? + 1) % HOSTS.len();
        allot.servers.kill(host);
        let outrun = outrun_follower(&allot, &client);
        peaks
            .watch("Writes while a follower is down", &allot, Straggler::Down(host), outrun)
            .await?;
        allot.servers.restart(host)?;
        let backups = async {
            // One backup could be over before the snapshot is sent.
            while with_backup && !is_in_step(&allot.nodes().await) {
                back_up(&allot).await?;
            }
            await_in_step(&allot).await
        };
        peaks.watch(name, &allot, Straggler::CatchingUp(host), backups).await?;
    }

    HOSTS.into_iter().for_each(|host| allot.servers.kill(host));
    HOSTS.into_iter().try_for_each(|host| allot.servers.restart(host))?;
    peaks.watch("A restart of all three", &allot, Straggler::None, await_in_step(&allot)).await?;
    peaks.print(ledger_mib);
    Ok(())
}

async fn back_up(allot: &Allot) -> Result<()> {
    Ok(allot.admin.backup().await.map(drop)?)
}

/// Writes until every node has saved a snapshot of the whole ledger.
async fn save_snapshots(allot: &Allot, client: &Client) -> Result<()> {
    let full = last_index(allot).await?;
    write_until(allot, client, |nodes| nodes.iter().all(|node| node.snapshot_index > Some(full)))
        .await
}

/// Writes until both others have dropped entries that the stopped follower lacks, so that only a
/// snapshot can bring it back.
async fn outrun_follower(allot: &Allot, client: &Client) -> Result<()> {
    let lacked = last_index(allot).await? + 1;
    let has_dropped = |node: &&Node| node.purged_index > Some(lacked);
    write_until(allot, client, |nodes| nodes.iter().filter(has_dropped).count() == 2).await
}

async fn last_index(allot: &Allot) -> Result<u64> {
    let nodes = allot.nodes().await;
    nodes.iter().filter_map(|node| node.last_log_index).max().context("no node answers")
}

async fn write_until(
    allot: &Allot,
    client: &Client,
    is_done: impl Fn(&[Node]) -> bool,
) -> Result<()> {
    while !is_done(&allot.nodes().await) {
        try_join_all((0..FILLERS_PER_POLL).map(|_| filler::write(client))).await?;
    }
    Ok(())
}

async fn await_in_step(allot: &Allot) -> Result<()> {
    while !is_in_step(&allot.nodes().await) {
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Whether there is a leader, and all have applied the whole log.
fn is_in_step(nodes: &[Node]) -> bool {
    nodes.iter().all(|node| node.lag == Some(0) && node.applied_index == node.last_log_index)
}
