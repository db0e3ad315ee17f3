//! Linearizable reads, which may wait for the ledger to change. They write nothing and never poll.

use std::time::Duration;

use allot_proto::v1::{self, ErrorCode};
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, timeout, timeout_at};

use crate::coordinator::Coordinator;

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn wait_of(read: &v1::Read) -> Duration {
    Duration::from_millis(read.wait_ms).min(LONGEST_WAIT)
}

/// Returns once a quorum has confirmed this leader, and it has applied all that was committed.
pub(crate) async fn confirm_leadership(node: &Coordinator) -> Result<(), v1::Error> {
    let (began, own_id) = (std::time::Instant::now(), node.identity.member.id);
    let confirm = async {
        // openraft may credit an old response to a newer request that has no entries, and so let a
        // deposed leader through. Its word is therefore checked.
        loop {
            let read_id = node.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
            let members = node.raft.metrics().borrow_watched().membership_config.clone();
            let term = read_id.committed_leader_id().term;
            if node.followers.confirm(own_id, term, members.get_joint_config(), began) {
                return Some(());
            }
        }
    };
    let confirmed = timeout(CONFIRM_TIMEOUT, confirm).await.ok().flatten();
    confirmed.ok_or_else(|| {
        ErrorCode::Unavailable.because("the leader could not get a quorum for the read")
    })
}

pub(crate) async fn read(node: &Coordinator, read: &v1::Read) -> Result<v1::ReadReply, v1::Error> {
    let deadline = Instant::now() + wait_of(read);
    // Once is enough: every later state of the ledger is committed too, and newer.
    confirm_leadership(node).await?;
    loop {
        let (reply, changed) = {
            let ledger = node.applied.ledger.read().await;
            let answer = ledger.read(read);
            let topic = answer.waits_on.filter(|_| Instant::now() < deadline);
            (answer.reply, topic.map(|topic| node.applied.watch(topic)))
        };
        match changed {
            Some(changed) => _ = timeout_at(deadline, changed.cancelled()).await,
            None => return reply.map(|kind| v1::ReadReply { kind: Some(kind) }),
        }
    }
}
