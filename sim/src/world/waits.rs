//! Waiting for a condition, and noting in the history when that was in vain.

use std::time::Duration;

use allot_chaos::history::{Event, Micros};
use tokio::time::{sleep, timeout};

use crate::journal::{self, facts};
use crate::machine::clock::now;

/// The name under which the run's own notes go.
pub const HARNESS: &str = "harness";
/// What takes longer than this, with no fault in its way, has hung.
pub const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(4);

pub fn is_broken() -> bool {
    facts(|facts| facts.is_broken)
}

pub fn hang(waiting_for: &str) {
    journal::note(HARNESS, Event::Hung { waiting_for: waiting_for.into() });
}

/// Returns whether it came to hold within the limit.
pub async fn holds_within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = now() + limit.as_micros() as Micros;
    while !holds() {
        if now() >= deadline || is_broken() {
            return false;
        }
        sleep(POLL_INTERVAL).await;
    }
    true
}

/// None if the work has hung: it has outlasted the last fault by `PATIENCE`.
pub async fn patiently<T>(work: impl Future<Output = T>) -> Option<T> {
    let (mut work, began) = (std::pin::pin!(work), now());
    loop {
        let calm = Duration::from_micros(now() - facts(|facts| facts.last_fault_at).max(began));
        if let Ok(done) =
            timeout(PATIENCE.checked_sub(calm).filter(|it| !it.is_zero())?, &mut work).await
        {
            return Some(done);
        }
    }
}

/// For what must come to hold.
pub async fn wait_for(what: &str, mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() && !is_broken() {
            sleep(POLL_INTERVAL).await;
        }
    };
    if patiently(waiting).await.is_none() {
        hang(what);
    }
}
