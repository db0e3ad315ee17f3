//! A crowd that is idle, then offers more than the cluster can serve, and then is idle again.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use super::writer::{Size, Write, Writer};
use crate::allot::Allot;
use crate::measure::{Latencies, Spread};
use crate::servers::cpu_time;

pub const RECOVERY_LIMIT: Duration = Duration::from_secs(30);
/// The queues build up in this time, so it does not count towards the throughput.
const ONSET: Duration = Duration::from_secs(5);
/// This many lone writes show what is normal, and this many in a row that it is so again.
const LONE_WRITES: usize = 5;
/// A lone write is normal within twice its usual time and this, which allows for scheduling.
const JITTER: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Offer {
    pub size: Size,
    pub clients: usize,
    pub per_second: f64,
}

pub struct Surge {
    pub served_per_second: f64,
    /// The writes that were sent and not yet answered, which shows that the load was real.
    pub mean_waiting: f64,
    /// Of all writes, also those that failed or were answered after the end.
    pub latencies: Latencies,
    pub failed_writes: usize,
    /// No client dies or closes, so each was live.
    pub expired_leases: u64,
    pub elections: u64,
    /// None if it took longer than [`RECOVERY_LIMIT`].
    pub recovery: Option<Duration>,
}

pub async fn run(allot: Allot, offer: Offer, time: Duration) -> Result<Surge> {
    let (first_term, lone) = (allot.term().await?, Writer::join(&allot, offer.size).await?);
    let crowd = Writer::join_many(&allot, offer.size, offer.clients).await?;
    let usual = usual_time(&lone).await?;

    let (began, cpu_before) = (Instant::now(), cpu_time(std::process::id())?);
    let window = began + ONSET..began + ONSET + time;
    let gap = Duration::from_secs_f64(1.0 / offer.per_second);
    let offers = JoinSet::from_iter((0..).zip(&crowd).map(|(place, writer)| {
        keep_pace(writer.clone(), began + gap * place, gap * offer.clients as u32, window.end)
    }));
    sleep_until(window.end.into()).await;
    let busy = (cpu_time(std::process::id())? - cpu_before).div_duration_f64(began.elapsed());
    let normal = timeout(RECOVERY_LIMIT, await_normal(&lone, 2 * usual + JITTER)).await;
    let recovery = normal.ok().transpose()?.map(|at| at - window.end);
    eprintln!(
        "  a lone write took {usual:.1?}, and the crowd's thread {:.0}% of a core",
        100.0 * busy
    );

    let writes = offers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    let writes = || writes.iter().flatten();
    let served = writes().filter(|write| write.served && window.contains(&write.span.end));
    let waits = writes().map(|Write { span, .. }| {
        span.end.min(window.end).saturating_duration_since(span.start.max(window.start))
    });
    let surge = Surge {
        served_per_second: served.count() as f64 / time.as_secs_f64(),
        mean_waiting: waits.sum::<Duration>().div_duration_f64(time),
        latencies: writes().map(Write::time).collect(),
        failed_writes: writes().filter(|write| !write.served).count(),
        expired_leases: allot.expired_leases().await?,
        elections: allot.term().await? - first_term,
        recovery,
    };
    Writer::leave_all(crowd.into_iter().chain([lone])).await;
    Ok(surge)
}

/// A writer that is behind sends as soon as it is answered, and gives up at the end what it owes.
async fn keep_pace(
    writer: Writer,
    mut due: Instant,
    period: Duration,
    end: Instant,
) -> Result<Vec<Write>> {
    let mut writes = Vec::new();
    while due.max(Instant::now()) < end {
        sleep_until(due.into()).await;
        writes.push(writer.write().await?);
        due += period;
    }
    Ok(writes)
}

async fn usual_time(lone: &Writer) -> Result<Duration> {
    let mut seconds = Vec::new();
    for _ in 0..LONE_WRITES {
        seconds.push(lone.write().await?.time().as_secs_f64());
    }
    Ok(Duration::from_secs_f64(Spread::from_iter(seconds).median()))
}

/// Returns when the first of a row of normal writes began.
async fn await_normal(lone: &Writer, normal: Duration) -> Result<Instant> {
    let (mut since, mut in_a_row) = (Instant::now(), 0);
    while in_a_row < LONE_WRITES {
        let write = lone.write().await?;
        in_a_row += 1;
        if !write.served || write.time() > normal {
            (since, in_a_row) = (write.span.end, 0);
        }
    }
    Ok(since)
}
