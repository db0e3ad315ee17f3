//! One run, inside its sandbox: starts the cluster and its clients, plays the faults, heals, and
//! waits for all work to finish.

use std::time::Instant;

use allot_chaos::history::Workload;
use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::faults::{self, Schedule};
use crate::jobs;
use crate::sandbox::Trial;
use crate::world::World;

pub async fn play(trial: &Trial) -> Result<()> {
    let world = World::create(trial).await?;
    let closing_time = CancellationToken::new();
    let faults = async {
        let _closes = closing_time.clone().drop_guard();
        follow_schedule(&world, trial).await
    };
    let jobs = async {
        match trial.workload {
            Workload::Jobs => jobs::play(&world, trial, &closing_time).await,
            _ => Ok(()),
        }
    };
    tokio::try_join!(faults, jobs)?;
    world.finish().await
}

async fn follow_schedule(world: &World, trial: &Trial) -> Result<()> {
    let started = Instant::now();
    world.recover().await;
    for round in Schedule::new(trial.seed, &trial.faults) {
        if started.elapsed() >= trial.time || world.facts(|facts| facts.is_broken) {
            break;
        }
        try_join_all(round.faults.into_iter().map(|fault| faults::inflict(world, fault))).await?;
        world.check_alive().await?;
        world.recover().await;
        sleep(round.calm).await;
    }
    Ok(())
}
