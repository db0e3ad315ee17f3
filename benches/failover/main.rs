//! The longest wait that a client sees when the leader goes, in Allot and in etcd.

mod allot;
mod etcd;
mod hosts;
mod saturation;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use hosts::Servers;

const TRIALS: usize = 10;
/// Longer than either takes to notice, so that a late gap counts too.
const AFTERMATH: Duration = Duration::from_secs(3);
/// With no signal, the leader is cut off.
const FAULTS: [(&str, Option<Signal>); 4] = [
    ("killed", Some(Signal::KILL)),
    ("frozen", Some(Signal::STOP)),
    ("cut off", None),
    ("stopped with SIGTERM", Some(Signal::TERM)),
];

trait Subject: Sized {
    async fn start() -> Result<(Servers, Self)>;
    async fn leader(&self) -> Option<usize>;
    /// Returns once a durable write is acknowledged.
    async fn write(&mut self) -> Result<()>;
}

fn main() -> Result<()> {
    hosts::enter_sandbox()?;
    let part = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let wants = |name| part.as_ref().is_none_or(|part| part == name);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if wants("waits") {
        runtime.block_on(compare())?;
    }
    if wants("saturation") {
        runtime.block_on(saturation::run())?;
    }
    Ok(())
}

async fn compare() -> Result<()> {
    let version = std::process::Command::new("etcd").arg("--version").output()?.stdout;
    println!("{}\n", String::from_utf8(version)?.lines().next().unwrap_or_default());
    println!("| The leader is | Allot, median | Its worst | etcd, median | Its worst |");
    println!("|---|---|---|---|---|");
    for (name, signal) in FAULTS {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..TRIALS {
            ours.push(longest_wait::<allot::Allot>(signal).await?);
            theirs.push(longest_wait::<etcd::Etcd>(signal).await?);
        }
        let [ours, theirs] = [ours, theirs].map(|mut waits| {
            waits.sort();
            let [median, worst] = [TRIALS / 2, TRIALS - 1].map(|rank| waits[rank].as_secs_f64());
            format!("{median:.2} s | {worst:.2} s")
        });
        println!("| {name} | {ours} | {theirs} |");
    }
    Ok(())
}

async fn longest_wait<S: Subject>(signal: Option<Signal>) -> Result<Duration> {
    let (servers, mut subject) = S::start().await?;
    // The fault falls anywhere between two heartbeats.
    write_for(&mut subject, Duration::from_millis(fastrand::u64(500..1000))).await?;
    let leader = subject.leader().await.context("there is no leader")?;
    signal.map_or_else(|| servers.cut_off(leader), |signal| servers.signal(leader, signal))?;
    write_for(&mut subject, AFTERMATH).await
}

/// Returns the time of the slowest write.
async fn write_for(subject: &mut impl Subject, time: Duration) -> Result<Duration> {
    let (end, mut longest) = (Instant::now() + time, Duration::ZERO);
    while Instant::now() < end {
        let began = Instant::now();
        subject.write().await?;
        longest = longest.max(began.elapsed());
    }
    Ok(longest)
}
