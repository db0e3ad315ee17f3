//! Closes connections that make no call, so that they cannot pile up, nor keep a peer out.
//!
//! After a failover thousands of clients connect at once, and each is slow to make its first call.
//! If later arrivals pushed those out, they would come again and push out the others, without end.
//! So a stranger may borrow, for a few seconds, a ticket that no client has taken.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

/// A connection is left alone until this many more have come.
const MOST_UNDISTURBED: u64 = 1024;
const LEAST_STAY: Duration = Duration::from_millis(500);
const BORROWED_STAY: Duration = Duration::from_secs(10);

pub(super) struct Strangers<F> {
    /// The latest connections, some of which have become known or have ended.
    latest: VecDeque<Arrival>,
    undisturbed: u64,
    free_tickets: F,
}

struct Arrival {
    task: AbortHandle,
    is_known: Arc<AtomicBool>,
    at: Instant,
}

impl Arrival {
    fn is_stranger(&self) -> bool {
        !self.task.is_finished() && !self.is_known.load(Ordering::Relaxed)
    }
}

impl<F: Fn() -> u64> Strangers<F> {
    /// `files` is how many they may take beside the free tickets.
    pub fn new(files: u64, free_tickets: F) -> Self {
        Self { latest: VecDeque::new(), undisturbed: MOST_UNDISTURBED.min(files), free_tickets }
    }

    pub fn note(&mut self, task: AbortHandle, is_known: Arc<AtomicBool>) {
        self.latest.push_back(Arrival { task, is_known, at: Instant::now() });
    }

    /// Returns once another connection can be accepted.
    pub async fn make_room(&mut self) {
        while let Some(oldest) = self.oldest_in_excess() {
            if oldest.is_stranger() {
                let has_ticket =
                    self.latest.len() as u64 <= self.undisturbed + (self.free_tickets)();
                if has_ticket && oldest.at.elapsed() < BORROWED_STAY {
                    return;
                }
                sleep_until(oldest.at + LEAST_STAY).await;
            }
            if oldest.is_stranger() {
                oldest.task.abort();
            }
            self.latest.pop_front();
        }
    }

    pub async fn one_has_overstayed(&self) {
        match self.oldest_in_excess() {
            Some(oldest) => sleep_until(oldest.at + BORROWED_STAY).await,
            None => std::future::pending().await,
        }
    }

    fn oldest_in_excess(&self) -> Option<&Arrival> {
        self.latest.front().filter(|_| self.latest.len() as u64 > self.undisturbed)
    }
}
