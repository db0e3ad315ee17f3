//! A replica's side of a scan. The caller pulls tasks from a queue, which `claimer` keeps filled as
//! `policy` directs.

mod claimer;
mod policy;
mod task;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use allot_proto::MAX_DATA_BYTES;
use allot_proto::v1::{self, operation};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, ErrorKind, Names, Part, Result, Scan};
use task::Granted;
pub use task::Task;

/// Who a replica is, and how it claims.
#[derive(Clone, Debug)]
pub struct ReplicaOptions {
    name: String,
    names: Names,
    byte_budget: u64,
    short_scan: u64,
    prefetch: bool,
}

impl ReplicaOptions {
    /// The name should survive restarts: a process that joins under it replaces the one before.
    pub fn new(name: impl Into<String>, names: Names) -> Self {
        Self {
            name: name.into(),
            names,
            byte_budget: 1 << 30,
            short_scan: 64 << 20,
            prefetch: true,
        }
    }

    /// The most data that one claim asks for. Claims shrink as the scan nears its end, but never
    /// below one task. 1 GiB by default.
    pub fn byte_budget(self, byte_budget: u64) -> Self {
        Self { byte_budget, ..self }
    }

    /// In a scan of at most this many bytes, the first claim takes all that the replica holds,
    /// whatever the budget. 64 MiB by default; 0 turns it off.
    pub fn short_scan(self, short_scan: u64) -> Self {
        Self { short_scan, ..self }
    }

    /// Whether to claim before the work runs dry. On by default.
    pub fn prefetch(self, prefetch: bool) -> Self {
        Self { prefetch, ..self }
    }

    /// The first claim would be refused too, but by then the replica would count as gathered.
    pub(crate) fn check(&self) -> Result<()> {
        match self.byte_budget {
            1..=MAX_DATA_BYTES => Ok(()),
            bytes => Err(Error::new(
                ErrorKind::InvalidArgument,
                format!("the byte budget must be from 1 to {MAX_DATA_BYTES}, not {bytes}"),
            )),
        }
    }
}

/// A replica that has joined a scan. If its lease is lost it joins again by itself, unless
/// another process has taken its name meanwhile.
///
/// Dropping it leaves the scan and gives back all of its tasks, also those being read.
pub struct Replica {
    member: Arc<Member>,
    _claimer: AbortOnDropHandle<()>,
    _leave: LeaveOnDrop,
}

/// What the replica, its claimer and its tasks share.
struct Member {
    scan: Scan,
    options: ReplicaOptions,
    parts: Vec<v1::Part>,
    state: watch::Sender<State>,
    /// Fires when the replica is dropped, or turns out never to have joined.
    left: CancellationToken,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Granted>,
    /// Tasks handed to the caller and not yet finished.
    running: usize,
    /// Whether the caller has found the queue empty since it was last filled.
    starved: bool,
    end: Option<Result<()>>,
}

impl Replica {
    pub(crate) async fn join(
        scan: Scan,
        options: ReplicaOptions,
        parts: Vec<Part>,
    ) -> Result<Self> {
        let parts = parts.into_iter().map(Part::into_request).collect();
        let (state, left) = Default::default();
        let member = Arc::new(Member { scan, options, parts, state, left });
        // The caller may drop this future with the announcement on its way.
        let leave = LeaveOnDrop(member.clone());
        let lease = claimer::announce(&member, false).await?;
        let claimer = AbortOnDropHandle::new(tokio::spawn(claimer::run(member.clone(), lease)));
        Ok(Self { member, _claimer: claimer, _leave: leave })
    }

    /// Waits for a task. `None` means that the scan is done; until then a replica with nothing to do
    /// waits, since another may die. Several callers may wait at once. Safe to cancel.
    pub async fn next(&self) -> Result<Option<Task>> {
        let mut changes = self.member.state.subscribe();
        loop {
            let mut found = None;
            self.member.state.send_if_modified(|state| {
                if let Some(end) = &state.end {
                    found = Some(end.clone().map(|()| None));
                    return false;
                }
                let Some(granted) = state.queue.pop_front() else {
                    return !std::mem::replace(&mut state.starved, true);
                };
                state.running += 1;
                found = Some(Ok(Some(granted)));
                true
            });
            match found {
                Some(found) => {
                    return Ok(found?.map(|granted| Task::new(self.member.clone(), granted)));
                }
                None => _ = changes.changed().await,
            }
        }
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Member { scan, options, .. } = &*self.member;
        f.debug_struct("Replica").field("scan", scan).field("name", &options.name).finish()
    }
}

struct LeaveOnDrop(Arc<Member>);

impl Drop for LeaveOnDrop {
    fn drop(&mut self) {
        let Member { scan, options, state, left, .. } = &*self.0;
        if !left.is_cancelled() && !matches!(state.borrow().end, Some(Ok(()))) {
            let leave = v1::Leave { scan: scan.number(), replica: options.name.clone() };
            drop(scan.client.session.submit(None, operation::Kind::Leave(leave)));
        }
        left.cancel();
    }
}
