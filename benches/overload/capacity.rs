//! How many clients that write without pause get the most out of a cluster, found by doubling them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use super::writer::{Size, Writer};
use crate::allot::Allot;

const STEP: Duration = Duration::from_secs(3);
/// The search ends after this many steps in a row that gain less than [`GAIN`].
const FLAT_STEPS: u32 = 2;
const GAIN: f64 = 1.05;

#[derive(Clone, Copy, Default)]
struct Step {
    per_second: f64,
    clients: usize,
}

pub async fn best_clients(allot: Allot, size: Size, most_clients: usize) -> Result<usize> {
    let mut clients = match size {
        Size::Small => 128,
        Size::Large => 8,
    };
    let (mut writers, mut best, mut flat_steps) = (Vec::new(), Step::default(), 0);
    while flat_steps < FLAT_STEPS && clients <= most_clients {
        writers.extend(Writer::join_many(&allot, size, clients - writers.len()).await?);
        let end = Instant::now() + STEP;
        let rates = JoinSet::from_iter(writers.iter().map(|writer| rate(writer.clone(), end)));
        let per_second = rates.join_all().await.into_iter().sum::<Result<f64>>()?;
        eprintln!("  {clients} clients are served {per_second:.0} writes a second");
        flat_steps = if per_second < GAIN * best.per_second { flat_steps + 1 } else { 0 };
        if per_second > best.per_second {
            best = Step { per_second, clients };
        }
        // A later step could only fall further, and would take long to drain.
        if per_second < best.per_second / 2.0 {
            break;
        }
        clients *= 2;
    }
    Writer::leave_all(writers).await;
    ensure!(best.per_second > 0.0, "no write was served, with at most {most_clients} clients");
    Ok(best.clients)
}

/// Counts from one answer to another, since a slow disk answers in bursts that a fixed window cuts.
async fn rate(writer: Writer, end: Instant) -> Result<f64> {
    let (began, mut served) = (writer.write().await?.span.end, 0);
    loop {
        let write = writer.write().await?;
        served += u32::from(write.served);
        if write.span.end >= end {
            return Ok(f64::from(served) / (write.span.end - began).as_secs_f64());
        }
    }
}
