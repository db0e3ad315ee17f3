//! Decides when to leave a coordinator that has gone silent. It may be dead, or the cluster may be
//! slow.
//!
//! No deadline can tell which. One that is short enough to leave a frozen node soon makes all
//! clients of a busy cluster reconnect and send again, which makes it busier. So a client pings its
//! own coordinator, later the others too, and leaves only if another is the first to answer. If the
//! leader is what is slow, the others are no quicker, since their answers come from it too.
//!
//! Two harmless cases look like silence, and earn the next connection a *grace* in which it is not
//! doubted. A ping may wait behind a large message on a narrow link, so the grace doubles each time
//! that a call leaves a connection. And after a failover a crowd of clients can keep every node too
//! busy to greet them, so a connection that never answered leads to a long grace.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::{LONGEST_ATTEMPT, Link, Wire, backoff};

const FIRST_GRACE: Duration = Duration::from_secs(1);
const CROWD_GRACE: Duration = Duration::from_secs(8);

/// How long one call asks its wire to be spared.
#[derive(Default)]
pub(super) struct Grace(Duration);

impl Grace {
    pub fn extend_to(&self, wire: &Wire) {
        wire.spare_until(Instant::now() + self.0);
    }

    pub fn learn_from(&mut self, failed: &Wire) {
        if failed.was_outrun.load(Ordering::Relaxed) {
            self.0 = (2 * self.0).clamp(FIRST_GRACE, LONGEST_ATTEMPT);
        } else if failed.was_mute() {
            self.0 = self.0.max(CROWD_GRACE);
        }
    }
}

impl Link {
    /// For a call whose answer is due from this time on. Returns once the link has a better wire.
    pub(super) async fn outlast(&self, wire: &Wire, due: Instant) {
        sleep_until(due + wire.patience()).await;
        let _inquiry = wire.inquiry.lock().await;
        let mut heard_at = wire.heard_at();
        loop {
            let doubt_at = *heard_at.borrow_and_update() + wire.patience();
            let doubt_at = doubt_at.max(wire.grace_end());
            let own = async {
                sleep_until(doubt_at).await;
                _ = self.ping(wire).await;
                std::future::pending().await
            };
            let other = async {
                sleep_until(doubt_at).await;
                sleep(wire.patience()).await;
                self.another_wire(&wire.address).await
            };
            tokio::select! {
                biased;
                _ = heard_at.changed() => {}
                () = own => {}
                better = other => {
                    wire.was_outrun.store(true, Ordering::Relaxed);
                    self.state.lock().wire = Arc::new(better);
                    return;
                }
            }
        }
    }

    /// Waits until a leader answers by another address than this.
    async fn another_wire(&self, silent: &str) -> Wire {
        let others = self.nodes().1.into_iter().filter(|address| address != silent);
        let mut tries = FuturesUnordered::from_iter(others.map(async |address| {
            let mut pauses = backoff(Duration::from_millis(5), Duration::from_millis(200));
            let mut wire = Wire::open(&self.dialer, address.clone());
            while let Err(why) = self.ping(&wire).await {
                self.state.lock().failures.insert(address.clone(), why);
                sleep(pauses.next().unwrap_or_default()).await;
                if wire.is_broken() {
                    wire = Wire::open(&self.dialer, address.clone());
                }
            }
            wire
        }));
        match tries.next().await {
            Some(wire) => wire,
            None => std::future::pending().await,
        }
    }
}
