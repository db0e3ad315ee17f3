//! What a grant costs on a real cluster while many others wait.

use std::time::Instant;

use allot_client::{Client, GrantedMove, HoldOptions, QuotaChange, Ref};
use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::task::JoinSet;

use crate::allot::Allot;
use crate::hosts::Hosts;
use crate::measure::{Latencies, print_header};

const CLIENTS: usize = 10;
const GRANTS: u64 = 3000;

#[allow(dead_code, reason = "dropping it releases the hold")]
enum Held {
    Ref(Ref),
    Move(GrantedMove),
}

pub async fn run() -> Result<()> {
    print_header(&["Storages", "Waiters", "From a release to the next grant: p50, ms", "p99, ms"]);
    for (storages, waiters) in [(1, 10), (1000, 10_000)] {
        let times = measure(storages, waiters).await?;
        let [p50, p99] = [50.0, 99.0].map(|percentile| times.ms_at(percentile));
        println!("| {storages} | {waiters} | {p50:.2} | {p99:.2} |");
    }
    Ok(())
}

/// Refs and moves alternate on each storage, so that every release grants one waiter.
async fn measure(storages: u64, waiters: u64) -> Result<Latencies> {
    let allot = Allot::start(Hosts::Loopback).await?;
    let clients = try_join_all((0..CLIENTS).map(|_| allot.connect())).await?;
    let defaults = || QuotaChange::of_defaults().ref_quota(1);
    clients[0].set_quotas(defaults()).await?;
    let mut waiting = JoinSet::new();
    // One client asks for all of a storage's holds, which keeps them in order.
    let client_of = |number: u64| &clients[(number % storages) as usize % CLIENTS];
    let ask = |number| hold(client_of(number).clone(), number % storages, number / storages);
    for number in 0..storages + waiters {
        waiting.spawn(ask(number));
        tokio::task::yield_now().await;
    }
    try_join_all(clients.iter().map(|client| client.set_quotas(defaults()))).await?;

    let mut held = std::collections::BTreeMap::new();
    while (held.len() as u64) < storages {
        held.extend([waiting.join_next().await.context("nobody waits")???]);
    }
    let mut times = Latencies::default();
    for oldest in 0..GRANTS {
        let began = Instant::now();
        held.remove(&(oldest % storages));
        held.extend([waiting.join_next().await.context("nobody waits")???]);
        times.record(began.elapsed());
        waiting.spawn(ask(storages + waiters + oldest));
        // This lets the new request arrive before the next release is timed.
        client_of(oldest).set_quotas(defaults()).await?;
    }
    Ok(times)
}

async fn hold(client: Client, storage: u64, place: u64) -> Result<(u64, Held)> {
    let (names, options) = ([storage.to_string()], HoldOptions::default());
    let held = match place % 2 {
        0 => Held::Ref(client.hold_ref(names, options).await?),
        _ => Held::Move(client.hold_move(names, options).await?),
    };
    Ok((storage, held))
}
