//! Endless refs against a mover, and endless moves against a reader, on three real coordinators.
//!
//! Each client asks again as soon as it has released. Hold times vary, so that the crowd's holds
//! always overlap and only a quota ever lets the lone client of the other kind in.

use std::time::{Duration, Instant};

use allot_client::{Client, HoldKind, HoldOptions, QuotaChange};
use anyhow::Result;
use futures::future::try_join_all;

use crate::allot::Allot;
use crate::hosts::Hosts;
use crate::measure::print_header;

const CROWD: u32 = 16;
const RUN_TIME: Duration = Duration::from_secs(10);
const SHORTEST_HOLD_MS: u64 = 10;
const LONGEST_HOLD_MS: u64 = 30;

struct Sample {
    kind: HoldKind,
    token: u64,
    wait: Duration,
    /// From the grant until the release was acknowledged.
    hold: Duration,
}

pub async fn run() -> Result<()> {
    let cluster = Allot::start(Hosts::Loopback).await?;
    print_header(&[
        "Crowd",
        "Its quota",
        "Its share",
        "Predicted",
        "Its longest run",
        "Lone client's longest wait",
        "Predicted",
        "Crowd's longest wait",
    ]);
    for (crowd, quota) in
        [(HoldKind::Ref, 300), (HoldKind::Ref, 30), (HoldKind::Move, 1), (HoldKind::Move, 30)]
    {
        report(crowd, quota, contend(&cluster.endpoints, crowd, quota).await?);
    }
    Ok(())
}

async fn contend(endpoints: &[String], crowd: HoldKind, quota: u32) -> Result<Vec<Sample>> {
    let storage = format!("{crowd}-{quota}");
    let change = QuotaChange::of_storage(&storage);
    let (change, lone) = match crowd {
        HoldKind::Ref => (change.ref_quota(quota), HoldKind::Move),
        _ => (change.move_quota(quota), HoldKind::Ref),
    };
    Client::connect(endpoints).await?.set_quotas(change).await?;
    let end = Instant::now() + RUN_TIME;
    let clients = (0..=CROWD).map(|seed| {
        keep_holding(endpoints, &storage, if seed == 0 { lone } else { crowd }, seed, end)
    });
    Ok(try_join_all(clients).await?.into_iter().flatten().collect())
}

async fn keep_holding(
    endpoints: &[String],
    storage: &str,
    kind: HoldKind,
    seed: u32,
    end: Instant,
) -> Result<Vec<Sample>> {
    let client = Client::connect(endpoints).await?;
    let (mut random, mut samples) = (fastrand::Rng::with_seed(seed.into()), Vec::new());
    while Instant::now() < end {
        let (asked, work) =
            (Instant::now(), Duration::from_millis(random.u64(SHORTEST_HOLD_MS..=LONGEST_HOLD_MS)));
        let (wait, token);
        if kind == HoldKind::Ref {
            let held = client.hold_ref([storage], HoldOptions::default()).await?;
            (wait, token) = (asked.elapsed(), held.token());
            tokio::time::sleep(work).await;
            held.release().await?;
        } else {
            let granted = client.hold_move([storage], HoldOptions::default()).await?;
            wait = asked.elapsed();
            let moving = granted.begin("").await?;
            token = moving.token();
            tokio::time::sleep(work).await;
            moving.finish().await?;
        }
        samples.push(Sample { kind, token, wait, hold: asked.elapsed() - wait });
    }
    client.close().await;
    Ok(samples)
}

fn report(crowd: HoldKind, quota: u32, mut samples: Vec<Sample>) {
    samples.sort_by_key(|sample| sample.token);
    let of_crowd = || samples.iter().filter(|sample| sample.kind == crowd);
    let runs = samples.split(|sample| sample.kind != crowd);
    let longest_wait = |in_crowd: bool| {
        let waits = samples.iter().filter(|sample| (sample.kind == crowd) == in_crowd);
        waits.map(|sample| sample.wait.as_millis()).max().unwrap_or(0)
    };
    // The crowd gets its first grants at once and the rest in turn, and then the last must finish.
    let mean_hold =
        of_crowd().map(|sample| sample.hold).sum::<Duration>() / of_crowd().count() as u32;
    let longest_hold = of_crowd().map(|sample| sample.hold).max().unwrap_or_default();
    // While the lone client holds, none of its kind waits, so the whole crowd is let in after it.
    let run = quota.max(CROWD);
    let predicted_wait = mean_hold * quota.saturating_sub(CROWD / 2) / CROWD + longest_hold;
    println!(
        "| {CROWD} {crowd}s | {quota} | {:.1}% | {:.1}% | {} | {} ms | {} ms | {} ms |",
        100.0 * of_crowd().count() as f64 / samples.len() as f64,
        100.0 * f64::from(run) / f64::from(run + 1),
        runs.map(<[Sample]>::len).max().unwrap_or(0),
        longest_wait(false),
        predicted_wait.as_millis(),
        longest_wait(true),
    );
}
