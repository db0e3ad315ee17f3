//! The state that a replica's caller and its background claimer share: the queue of granted tasks,
//! those being read, and the counts so far. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::grouping::Grouping;
use super::policy::PlannedTask;
use crate::Result;
use crate::session::LeaseId;

/// Odd, so that the median is one of them.
const TIMES_KEPT: usize = 15;

/// What one [`Replica`](crate::Replica) has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaStats {
    /// Tasks whose commit was accepted.
    pub committed_tasks: u64,
    /// The bytes of data in those.
    pub committed_bytes: u64,
    /// Tasks that it reported as failed.
    pub failed_tasks: u64,
    /// Its claims, also those that got nothing.
    pub sent_claims: u64,
    /// Those of them that were granted a backup.
    pub backups: u64,
    /// Tasks that it began, and that another replica committed or pinned first.
    pub races_lost: u64,
}

/// A task that the ledger has granted to this replica.
pub(super) struct Granted {
    pub task: PlannedTask,
    pub token: u64,
    pub lease: LeaseId,
    pub unwanted: CancellationToken,
    pub at: Instant,
}

impl Granted {
    /// `revoked` ends all grants under the lease.
    pub fn new(task: PlannedTask, token: u64, lease: LeaseId, revoked: &CancellationToken) -> Self {
        Self { task, token, lease, unwanted: revoked.child_token(), at: Instant::now() }
    }
}

#[derive(Default)]
pub(super) struct State {
    /// By token, which is the order that the ledger expects them to be read in.
    pub queue: BTreeMap<u64, Granted>,
    /// Tasks that the caller is reading, by token.
    pub running: BTreeMap<u64, CancellationToken>,
    /// The most that it has read at once, or has slots for.
    pub most_running: usize,
    /// Whether the caller has found the queue empty since it was last filled.
    pub starved: bool,
    /// Whether tasks were given back unstarted since the last commit.
    pub has_overclaimed: bool,
    /// Whether the last claim was granted something, so that the next probably will be.
    pub is_finding_work: bool,
    pub grouping: Grouping,
    pub end: Option<Result<()>>,
    pub stats: ReplicaStats,
    /// News of a loss may overtake the reply that grants the task.
    lost_since_last_claim: BTreeSet<u64>,
    recent_times: VecDeque<Duration>,
}

impl State {
    pub fn enqueue(&mut self, grants: Vec<Granted>) {
        self.is_finding_work = !grants.is_empty();
        let lost = std::mem::take(&mut self.lost_since_last_claim);
        let live = grants.into_iter().filter(|granted| !lost.contains(&granted.token));
        self.queue.extend(live.map(|granted| (granted.token, granted)));
        self.starved &= self.queue.is_empty();
    }

    pub fn start_next(&mut self) -> Option<Granted> {
        let (token, granted) = self.queue.pop_first()?;
        self.running.insert(token, granted.unwanted.clone());
        self.most_running = self.most_running.max(self.running.len());
        Some(granted)
    }

    pub fn lose(&mut self, token: u64) {
        if let Some(unwanted) = self.running.remove(&token) {
            self.stats.races_lost += 1;
            unwanted.cancel();
        } else if self.queue.remove(&token).is_none() {
            self.lost_since_last_claim.insert(token);
        }
    }

    /// The lease or the scan has ended. If the scan is done, others have won what is still running.
    pub fn forget_grants(&mut self, done: bool) {
        self.stats.races_lost += if done { self.running.len() as u64 } else { 0 };
        self.queue.clear();
        self.running.clear();
    }

    pub fn count_commit(&mut self, bytes: u64, time: Duration) {
        self.has_overclaimed = false;
        self.stats.committed_tasks += 1;
        self.stats.committed_bytes += bytes;
        self.recent_times.truncate(TIMES_KEPT - 1);
        self.recent_times.push_front(time);
    }

    /// A median, so that a commit that waited out an election does not count.
    pub fn typical_time(&self) -> Option<Duration> {
        let mut times = Vec::from(self.recent_times.clone());
        times.sort();
        times.get(times.len() / 2).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(token: u64) -> Granted {
        let task = PlannedTask { part: 0, marks: Default::default() };
        Granted::new(task, token, LeaseId(1), &CancellationToken::new())
    }

    #[test]
    fn a_lost_task_stops_whether_it_is_running_queued_or_still_on_its_way() {
        let mut state = State::default();
        state.enqueue([1, 2, 3].map(granted).into());
        let running = state.start_next().unwrap();
        [1, 2, 4].into_iter().for_each(|token| state.lose(token));
        state.enqueue([4, 5].map(granted).into());
        assert!(running.unwanted.is_cancelled());
        assert_eq!(state.queue.keys().collect::<Vec<_>>(), [&3, &5]);
        assert_eq!(state.stats.races_lost, 1);
    }

    #[test]
    fn the_typical_time_ignores_outliers_and_the_distant_past() {
        let mut state = State::default();
        assert_eq!(state.typical_time(), None);
        for seconds in [[90; 20].as_slice(), &[2; 14], &[500]].concat() {
            state.count_commit(1, Duration::from_secs(seconds));
        }
        assert_eq!(state.typical_time(), Some(Duration::from_secs(2)));
    }
}
