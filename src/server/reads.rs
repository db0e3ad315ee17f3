//! Linearizable reads, which may wait for the ledger to change. They write nothing and never poll.

use std::time::Duration;

use allot_proto::v1::{self, ErrorCode};
use openraft::ReadPolicy;
use tokio::time::{Instant, timeout, timeout_at};

use crate::raft::Raft;
use crate::state_machine::Applied;

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn wait_of(read: &v1::Read) -> Duration {
    Duration::from_millis(read.wait_ms).min(LONGEST_WAIT)
}

/// Returns once a quorum has confirmed this leader, and it has applied all that was committed.
pub(crate) async fn confirm_leadership(raft: &Raft) -> Result<(), v1::Error> {
    match timeout(CONFIRM_TIMEOUT, raft.ensure_linearizable(ReadPolicy::ReadIndex)).await {
        Ok(Ok(_)) => Ok(()),
        _ => Err(ErrorCode::Unavailable.because("the leader could not get a quorum for the read")),
    }
}

pub(crate) async fn read(
    raft: &Raft,
    applied: &Applied,
    read: &v1::Read,
) -> Result<v1::ReadReply, v1::Error> {
    let deadline = Instant::now() + wait_of(read);
    // Once is enough: every later state of the ledger is committed too, and newer.
    confirm_leadership(raft).await?;
    loop {
        let (reply, changed) = {
            let ledger = applied.ledger.read().await;
            let answer = ledger.read(read);
            let topic = answer.waits_on.filter(|_| Instant::now() < deadline);
            (answer.reply, topic.map(|topic| applied.watch(topic)))
        };
        match changed {
            Some(changed) => _ = timeout_at(deadline, changed.cancelled()).await,
            None => return reply.map(|kind| v1::ReadReply { kind: Some(kind) }),
        }
    }
}
