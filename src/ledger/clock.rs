//! The ledger's time, and deadlines in that time.
//!
//! All nodes must agree on when a lease runs out, so none may look at its own clock. Instead the
//! leader stamps each entry, and the ledger adds up the gaps between the stamps of one leader, each
//! cut to a limit. So its time never runs ahead of real time, and an election or a loss of quorum
//! takes next to nothing from a lease.

use std::collections::BTreeSet;

use allot_proto::internal::ClockRecord;

#[derive(Default)]
pub(crate) struct Clock(pub ClockRecord);

impl Clock {
    pub fn now_ms(&self) -> u64 {
        self.0.now_ms
    }

    /// Counts the time since the last stamp if the same leader made both. The cap keeps a leader
    /// that was frozen from charging its pause to the clients.
    pub fn advance(&mut self, term: u64, stamp_ms: u64, cap_ms: u64) {
        let state = &mut self.0;
        if term == state.term {
            state.now_ms += stamp_ms.saturating_sub(state.stamp_ms).min(cap_ms);
            state.stamp_ms = state.stamp_ms.max(stamp_ms);
        } else {
            (state.term, state.stamp_ms) = (term, stamp_ms);
        }
    }
}

/// A deadline that needs no timer, and so lets an idle leader write nothing.
pub(crate) const NEVER: u64 = u64::MAX;

/// Deadlines in the ledger's time, one for each key.
pub(crate) struct Timers<K>(BTreeSet<(u64, K)>);

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Clone + Ord> Timers<K> {
    pub fn set(&mut self, key: K, due_ms: u64) {
        if due_ms != NEVER {
            self.0.insert((due_ms, key));
        }
    }

    pub fn clear(&mut self, key: K, due_ms: u64) {
        self.0.remove(&(due_ms, key));
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.0.first().map(|&(due_ms, _)| due_ms)
    }

    pub fn first_due(&self, now_ms: u64) -> Option<K> {
        self.0.first().filter(|&&(due_ms, _)| due_ms <= now_ms).map(|(_, key)| key.clone())
    }
}
