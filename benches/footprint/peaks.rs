//! The most memory and disk that each role takes in each phase.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{interval, sleep, timeout};

use crate::allot::Allot;
use crate::hosts::HOSTS;
use crate::measure::print_header;

const DISK_INTERVAL: Duration = Duration::from_millis(50);
/// A phase is watched for this long after its work, since RocksDB goes on compacting.
const TAIL: Duration = Duration::from_secs(1);
const PHASE_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Straggler {
    None,
    Down(usize),
    CatchingUp(usize),
}

#[derive(Clone, Copy)]
struct Usage {
    memory_mib: f64,
    disk_mib: f64,
}

struct Phase {
    name: &'static str,
    time: Duration,
    elections: u64,
    /// The leader at the end, the larger of the followers in step, and one that catches up.
    roles: [Option<Usage>; 3],
}

pub struct Peaks {
    phases: Vec<Phase>,
    term: u64,
}

impl Peaks {
    pub async fn new(allot: &Allot) -> Result<Self> {
        Ok(Self { phases: Vec::new(), term: allot.term().await? })
    }

    /// The peak of memory is the kernel's, since the last phase. The disk is sampled.
    pub async fn watch<T>(
        &mut self,
        name: &'static str,
        allot: &Allot,
        straggler: Straggler,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (began, mut disk_mib) = (Instant::now(), [0.0; HOSTS.len()]);
        let work = async {
            let done = timeout(PHASE_LIMIT, work).await??;
            sleep(TAIL).await;
            anyhow::Ok(done)
        };
        let done = tokio::select! {
            done = work => done.context(name)?,
            never = sample_disks(allot, &mut disk_mib) => match never {},
        };
        let (leader, term) = (allot.leader().await?, allot.term().await?);
        let mut roles = [None::<Usage>; 3];
        for host in HOSTS.into_iter().filter(|&host| straggler != Straggler::Down(host)) {
            let own = Usage {
                memory_mib: allot.servers.take_peak_memory_mib(host)?,
                disk_mib: disk_mib[host],
            };
            let role = if straggler == Straggler::CatchingUp(host) {
                2
            } else {
                usize::from(host != leader)
            };
            let peak = roles[role].get_or_insert(own);
            peak.memory_mib = peak.memory_mib.max(own.memory_mib);
            peak.disk_mib = peak.disk_mib.max(own.disk_mib);
        }
        let elections = term - std::mem::replace(&mut self.term, term);
        self.phases.push(Phase { name, time: began.elapsed(), elections, roles });
        Ok(done)
    }

    pub fn print(&self, ledger_mib: f64) {
        println!(
            "The ledger has {ledger_mib:.0} MiB. Each peak is in MiB, and as a multiple of that."
        );
        print_header(&[
            "Phase",
            "Memory: leader",
            "Follower",
            "Catching up",
            "Disk: leader",
            "Follower",
            "Catching up",
            "Time, s",
            "Elections",
        ]);
        let cell = |mib: Option<f64>| {
            mib.map_or_else(String::new, |mib| format!("{mib:.0} ({:.1})", mib / ledger_mib))
        };
        for Phase { name, time, elections, roles } in &self.phases {
            let memory = roles.map(|role| cell(role.map(|it| it.memory_mib))).join(" | ");
            let disk = roles.map(|role| cell(role.map(|it| it.disk_mib))).join(" | ");
            println!("| {name} | {memory} | {disk} | {:.0} | {elections} |", time.as_secs_f64());
        }
    }
}

/// Keeps what has happened since the last phase out of the next.
pub fn forget(allot: &Allot) -> Result<()> {
    HOSTS.into_iter().try_for_each(|host| allot.servers.take_peak_memory_mib(host).map(drop))
}

async fn sample_disks(allot: &Allot, most_mib: &mut [f64]) -> std::convert::Infallible {
    let mut samples = interval(DISK_INTERVAL);
    loop {
        samples.tick().await;
        for host in HOSTS {
            most_mib[host] = most_mib[host].max(allot.servers.disk_mib_of(host));
        }
    }
}
