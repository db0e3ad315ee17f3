//! A replica's side of a scan: it says which parts it holds, and is given tasks to read.
//!
//! `announcer` sends the list of parts, as `listing` divides it into pages.
//!
//! The caller pulls tasks from a local queue. In the background, `claimer` fills that queue by
//! asking the ledger for more. `policy` chooses which tasks it asks for, `pace` how many if it goes
//! by their times, and `patience` when to ask for one that another replica already has.
//!
//! All of those choices affect only the speed. It is the ledger that makes each task count once.

mod announcer;
mod claimer;
mod grouping;
mod listing;
mod options;
mod pace;
mod patience;
mod policy;
mod state;
mod task;
mod watched;

use std::fmt;
use std::sync::Arc;

use allot_proto::v1::{self, operation};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{Part, Result, Scan};
pub use options::ReplicaOptions;
pub use state::ReplicaStats;
use state::State;
pub use task::Task;
use watched::Watched;

/// A replica that has joined a scan. If its lease is lost it joins again by itself, unless
/// another process has taken its name meanwhile.
///
/// Dropping it leaves the scan and gives back all of its tasks, also those being read.
pub struct Replica {
    shared: Arc<Shared>,
    _claimer: AbortOnDropHandle<()>,
    _leave: LeaveOnDrop,
}

/// What the replica, its claimer and its tasks share.
struct Shared {
    scan: Scan,
    options: ReplicaOptions,
    parts: Vec<v1::Part>,
    state: Watched<State>,
    /// Fires when the replica is dropped, or turns out never to have joined.
    left: CancellationToken,
}

impl Replica {
    pub(crate) async fn join(
        scan: Scan,
        options: ReplicaOptions,
        parts: Vec<Part>,
    ) -> Result<Self> {
        let parts = parts.into_iter().map(Part::into_request).collect();
        let (state, left) = Default::default();
        let shared = Arc::new(Shared { scan, options, parts, state, left });
        // The caller may drop this future with the announcement on its way.
        let leave = LeaveOnDrop(shared.clone());
        let announced = announcer::announce(&shared, false).await?;
        let claimer = AbortOnDropHandle::new(tokio::spawn(claimer::run(shared.clone(), announced)));
        Ok(Self { shared, _claimer: claimer, _leave: leave })
    }

    /// Waits for a task. `None` means that the scan is done; until then a replica with nothing to do
    /// waits, since another may die. Several callers may wait at once. Safe to cancel.
    ///
    /// Call it only when there is room to read the task, since an empty queue leads to a backup.
    pub async fn next(&self) -> Result<Option<Task>> {
        loop {
            if let Some(end) = self.shared.state.lock().end.clone() {
                return end.map(|()| None);
            }
            match self.try_next() {
                Some(task) => return Ok(Some(task)),
                None => self.worth_trying().await,
            }
        }
    }

    /// What it has done so far.
    pub fn stats(&self) -> ReplicaStats {
        self.shared.state.lock().stats
    }

    pub(crate) fn scan(&self) -> &Scan {
        &self.shared.scan
    }

    pub(crate) fn expect_running(&self, tasks: usize) {
        self.shared.state.change(|state| {
            state.most_running = state.most_running.max(tasks);
            state.grouping.allow_if_safe(&self.shared.options);
        });
    }

    /// Finding no task tells the claimer that the caller is idle.
    pub(crate) fn try_next(&self) -> Option<Task> {
        let next = self.shared.state.change(|state| {
            let next = state.start_next();
            state.starved |= next.is_none();
            next
        });
        next.map(|granted| Task::new(self.shared.clone(), granted))
    }

    /// Waits until a [try](Self::try_next) would find a task or prompt a claim, or the scan has ended.
    pub(crate) async fn worth_trying(&self) {
        let is_worth = |state: &State| !state.starved || state.end.is_some();
        self.shared.state.wait_for(|state| is_worth(state).then_some(())).await;
    }

    /// After a [try](Self::try_next) that found nothing. A replica that claims just in time has no task
    /// ready when its turn comes, so it must keep the turn while its claim is on its way.
    pub(crate) async fn claimed_in_time(&self) -> Option<Task> {
        let is_answered =
            |state: &State| !(state.starved && state.is_finding_work) || state.end.is_some();
        if !self.shared.options.just_in_time {
            return None;
        }
        let answered = self.shared.state.wait_for(|state| is_answered(state).then_some(()));
        tokio::time::timeout(pace::LONGEST_WAIT, answered).await.ok()?;
        self.try_next()
    }

    /// Succeeds when the scan is done.
    pub(crate) async fn ended(&self) -> Result<()> {
        self.shared.state.wait_for(|state| state.end.clone()).await
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { scan, options, .. } = &*self.shared;
        f.debug_struct("Replica").field("scan", scan).field("name", &options.name).finish()
    }
}

struct LeaveOnDrop(Arc<Shared>);

impl Drop for LeaveOnDrop {
    fn drop(&mut self) {
        let Shared { scan, options, state, left, .. } = &*self.0;
        if !left.is_cancelled() && !matches!(state.lock().end, Some(Ok(()))) {
            let leave = v1::Leave { scan: scan.number(), replica: options.name.clone() };
            drop(scan.client.session.submit(None, operation::Kind::Leave(leave)));
        }
        left.cancel();
    }
}
