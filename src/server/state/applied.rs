//! The ledger behind its lock, and who waits on it.
//!
//! A reader that is not content with its answer asks to be woken when one topic changes. It does so while
//! it still holds the lock, so no change can fall between its look and its wait.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use allot_ledger::{Effects, Ledger, Revocations, Topic};
use allot_proto::internal::{Batch, Limits};
use allot_proto::v1;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, RwLockReadGuard, watch};
use tokio_util::sync::CancellationToken;

use crate::threads::Threads;
use crate::types::LogId;

pub(crate) struct Applied {
    pub(super) ledger: Arc<RwLock<Ledger>>,
    /// Fires when the ledger comes to have a timer after having none.
    pub timers_started: Notify,
    /// Of the last entry that the ledger has. It changes only under the ledger's lock.
    log_index: AtomicU64,
    backlog: Mutex<Backlog>,
    pub(super) voters: parking_lot::RwLock<v1::Members>,
    outlook: parking_lot::RwLock<Outlook>,
    /// A copy, which every connection watches.
    pub revocations: watch::Sender<Revocations>,
    /// An entry goes when its topic next changes, which for a scan is at its end at the latest.
    watched: Mutex<HashMap<Topic, CancellationToken>>,
    pub(super) threads: Arc<dyn Threads>,
}

/// A copy of what it takes to admit and propose a write, which must not wait while an entry is applied.
#[derive(Clone, Copy)]
pub(crate) struct Outlook {
    pub limits: Limits,
    pub has_limits: bool,
    pub next_tick_ms: Option<u64>,
}

impl Outlook {
    fn of(ledger: &Ledger) -> Self {
        Self {
            limits: ledger.limits(),
            has_limits: ledger.has_limits(),
            next_tick_ms: ledger.next_tick_ms(),
        }
    }
}

/// The log that has been applied since the last snapshot.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub entries: u64,
    pub bytes: u64,
}

impl Applied {
    pub(super) fn new(threads: Arc<dyn Threads>) -> Self {
        let ledger = Ledger::default();
        let (timers_started, log_index, backlog, voters, watched, revocations) = Default::default();
        let (outlook, ledger) = (Outlook::of(&ledger).into(), Arc::new(ledger.into()));
        Self {
            ledger,
            timers_started,
            log_index,
            backlog,
            voters,
            outlook,
            revocations,
            watched,
            threads,
        }
    }

    /// No entry is applied while this is held.
    pub async fn ledger(&self) -> RwLockReadGuard<'_, Ledger> {
        self.ledger.read().await
    }

    /// For work that takes long on a large ledger, and so must not hold up the pulses.
    pub(super) async fn with_ledger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> T {
        let ledger = self.ledger.clone().read_owned().await;
        let done = self.threads.blocking(move || Ok(work(&ledger))).await;
        done.expect("only a panic ends the work early")
    }

    /// Fires at the topic's next change. Call it with the ledger locked, so that none is missed.
    pub fn watch(&self, topic: Topic) -> CancellationToken {
        self.watched.lock().entry(topic).or_default().clone()
    }

    pub fn limits(&self) -> Limits {
        self.outlook.read().limits
    }

    pub fn outlook(&self) -> Outlook {
        *self.outlook.read()
    }

    pub fn log_index(&self) -> u64 {
        self.log_index.load(Relaxed)
    }

    pub fn backlog(&self) -> Backlog {
        *self.backlog.lock()
    }

    pub fn voters(&self) -> v1::Members {
        self.voters.read().clone()
    }

    pub fn voters_after(&self, version: u64) -> Option<v1::Members> {
        let voters = self.voters.read();
        (voters.version > version).then(|| voters.clone())
    }

    /// `ledger` is its own, which the caller has locked.
    pub(super) fn apply(
        &self,
        ledger: &mut Ledger,
        id: LogId,
        batch: Batch,
    ) -> io::Result<Effects> {
        let effects = ledger.apply(id.leader_id.term, batch).map_err(io::Error::other)?;
        self.log_index.store(id.index, Relaxed);
        let now = Outlook::of(ledger);
        let before = std::mem::replace(&mut *self.outlook.write(), now);
        if before.next_tick_ms.is_none() && now.next_tick_ms.is_some() {
            self.timers_started.notify_one();
        }
        if effects.changed.contains(&Topic::Access) {
            self.revocations.send_replace(ledger.revocations());
            self.wake_all();
        }
        let mut watched = self.watched.lock();
        let woken = effects.changed.iter().filter_map(|topic| watched.remove(topic));
        woken.for_each(|topic| topic.cancel());
        Ok(effects)
    }

    /// Anything may have changed, so every waiter is woken.
    pub(super) async fn replace(&self, ledger: Ledger, log_index: u64) {
        *self.outlook.write() = Outlook::of(&ledger);
        self.revocations.send_replace(ledger.revocations());
        let mut current = self.ledger.write().await;
        *current = ledger;
        self.log_index.store(log_index, Relaxed);
        drop(current);
        self.wake_all();
        self.timers_started.notify_one();
        self.clear_backlog();
    }

    fn wake_all(&self) {
        self.watched.lock().drain().for_each(|(_, topic)| topic.cancel());
    }

    pub(super) fn add_to_backlog(&self, entry_bytes: usize) {
        let mut backlog = self.backlog.lock();
        backlog.entries += 1;
        backlog.bytes += entry_bytes as u64;
    }

    pub(super) fn clear_backlog(&self) {
        *self.backlog.lock() = Backlog::default();
    }
}
