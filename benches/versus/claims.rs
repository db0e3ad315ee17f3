//! Drives callers that claim without pause, in the same way on both sides.
//!
//! Each caller has tasks of its own, so neither side loses a claim to a rival. A run is made of
//! rounds, because a scan has a limit on its tasks. Setting up and checking a round is not timed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use super::WARM_UP;
use crate::measure::Latencies;
use crate::servers::{Servers, cpu_time};

const TASKS_PER_ROUND: u64 = 1 << 20;
pub const OUTPUT: [u8; 100] = [0; 100];

#[derive(Clone, Copy)]
pub struct Load {
    pub callers: usize,
    pub connections: usize,
    pub tasks_per_claim: u64,
    /// Whether each claim is followed by a commit, and timed with it.
    pub commits: bool,
}

impl Load {
    pub fn claims_per_caller(self) -> u64 {
        (TASKS_PER_ROUND / self.callers as u64 / self.tasks_per_claim).min(1 << 15)
    }
}

pub trait Side {
    type Connection;
    type Caller: Caller;

    fn servers(&self) -> &Servers;
    async fn connect(&self) -> Result<Self::Connection>;
    async fn begin_round(
        connections: &[Self::Connection],
        load: Load,
        round: &str,
    ) -> Result<Vec<Self::Caller>>;
    /// Fails unless the cluster holds exactly what the callers were told.
    async fn end_round(callers: Vec<Self::Caller>, load: Load, tasks: u64) -> Result<()>;
}

pub trait Caller: Send + 'static {
    /// Succeeds only if it got all that it asked for.
    fn claim(&mut self, load: Load) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Default)]
pub struct Run {
    pub latencies: Latencies,
    pub peak_memory_mib: f64,
    tasks: u64,
    time: Duration,
    server_cpu: Duration,
    client_cpu: Duration,
}

impl Run {
    pub fn tasks_per_second(&self) -> f64 {
        self.tasks as f64 / self.time.as_secs_f64()
    }

    pub fn server_us_per_task(&self) -> f64 {
        self.server_cpu.as_micros() as f64 / self.tasks as f64
    }

    pub fn client_us_per_task(&self) -> f64 {
        self.client_cpu.as_micros() as f64 / self.tasks as f64
    }
}

pub async fn run<S: Side>(side: S, load: Load, time: Duration) -> Result<Run> {
    let mut connections = Vec::new();
    for _ in 0..load.connections {
        connections.push(side.connect().await?);
    }
    round(&side, &connections, load, WARM_UP, &mut Run::default()).await?;
    let mut run = Run::default();
    // What is left of the time may be too short to be worth a round.
    while run.time < time * 9 / 10 {
        round(&side, &connections, load, time - run.time, &mut run).await?;
    }
    Ok(Run { peak_memory_mib: side.servers().peak_memory_mib()?, ..run })
}

async fn round<S: Side>(
    side: &S,
    connections: &[S::Connection],
    load: Load,
    time: Duration,
    run: &mut Run,
) -> Result<()> {
    let callers = S::begin_round(connections, load, &fastrand::u32(..).to_string()).await?;
    let cpu = || anyhow::Ok((side.servers().cpu_time()?, cpu_time(std::process::id())?));
    let (cpu_before, began, is_over) = (cpu()?, Instant::now(), Arc::<AtomicBool>::default());
    let claim = |caller| keep_claiming(caller, load, began + time, is_over.clone());
    let ended = JoinSet::from_iter(callers.into_iter().map(claim)).join_all().await;
    run.time += began.elapsed();
    let (server_cpu, client_cpu) = cpu()?;
    run.server_cpu += server_cpu - cpu_before.0;
    run.client_cpu += client_cpu - cpu_before.1;

    let (callers, times): (_, Vec<_>) = ended.into_iter().collect::<Result<_>>()?;
    let times = times.concat();
    let tasks = times.len() as u64 * load.tasks_per_claim;
    run.tasks += tasks;
    times.into_iter().for_each(|time| run.latencies.record(time));
    S::end_round(callers, load, tasks).await
}

/// The first to run out of tasks ends the round, so that all are busy throughout.
async fn keep_claiming<C: Caller>(
    mut caller: C,
    load: Load,
    end: Instant,
    is_over: Arc<AtomicBool>,
) -> Result<(C, Vec<Duration>)> {
    let (mut times, mut began) = (Vec::new(), Instant::now());
    while (times.len() as u64) < load.claims_per_caller() && began < end && !is_over.load(Relaxed) {
        caller.claim(load).await?;
        let ended = Instant::now();
        times.push(ended - std::mem::replace(&mut began, ended));
    }
    is_over.store(true, Relaxed);
    Ok((caller, times))
}
