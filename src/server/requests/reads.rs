//! Reads, which see every write that was acknowledged before they began.
//!
//! A read writes nothing to the log. It has a quorum confirm the leader, and then looks at the ledger. If
//! it asks for something that is not so yet, it sleeps until the ledger reports a change, and never polls.
//!
//! When a large scan is planned, all its replicas ask for pages at once. Those reads take turns, and
//! other requests are served between any two.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::internal::Caller;
use allot_proto::v1;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::consensus::Quorum;
use crate::state::Applied;

const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(crate) fn wait_of(read: &v1::Read) -> Duration {
    Duration::from_millis(read.wait_ms).min(LONGEST_WAIT)
}

pub(crate) struct Reads {
    pub quorum: Quorum,
    pub applied: Arc<Applied>,
    pub bulk_turns: Mutex<()>,
}

impl Reads {
    pub async fn read(
        &self,
        read: &v1::Read,
        caller: &Option<Caller>,
    ) -> Result<v1::ReadReply, v1::Error> {
        let deadline = Instant::now() + wait_of(read);
        // Once is enough: every later state of the ledger is committed too, and newer.
        self.quorum.confirm().await?;
        let mut read = Cow::Borrowed(read);
        loop {
            let (reply, changed) = {
                let (mut ledger, mut _turn) = (self.applied.ledger().await, None);
                if ledger.is_bulk(&read) {
                    drop(ledger);
                    _turn = Some(self.bulk_turns.lock().await);
                    // The runtime reads its sockets before it comes back here.
                    tokio::task::yield_now().await;
                    ledger = self.applied.ledger().await;
                }
                let answer = ledger.read_as(&read, caller);
                if let Some(rest) = answer.waits_on.and_then(|_| ledger.rest_of(&read)) {
                    read = Cow::Owned(rest);
                }
                let topic = answer.waits_on.filter(|_| Instant::now() < deadline);
                (answer.reply, topic.map(|topic| self.applied.watch(topic)))
            };
            match changed {
                Some(changed) => _ = timeout_at(deadline, changed.cancelled()).await,
                None => return reply.map(|kind| v1::ReadReply { kind: Some(kind) }),
            }
        }
    }

    pub async fn voters(&self) -> Result<v1::Members, v1::Error> {
        self.quorum.confirm().await.map(|()| self.applied.voters())
    }
}
