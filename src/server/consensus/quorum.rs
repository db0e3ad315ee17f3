//! Proves that this node still leads, which a read must know before it trusts the ledger here.
//!
//! A leader may have been deposed without hearing of it. If a majority has followed it since the read
//! began, then no later leader had committed anything by that time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_proto::v1::{self, ErrorCode};
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use super::followers::Followers;
use super::settings::Raft;

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Quorum {
    pub own_id: u64,
    pub raft: Raft,
    pub followers: Arc<Followers>,
}

impl Quorum {
    /// Returns once a quorum has confirmed this leader, and it has applied all that was committed.
    pub async fn confirm(&self) -> Result<(), v1::Error> {
        let began = Instant::now();
        let confirm = async {
            // openraft may credit an old response to a newer request that has no entries, and so let a
            // deposed leader through. Its word is therefore checked.
            loop {
                let read_id = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
                let members = self.raft.metrics().borrow_watched().membership_config.clone();
                let term = read_id.committed_leader_id().term;
                if self.followers.confirm(self.own_id, term, members.get_joint_config(), began) {
                    return Some(());
                }
            }
        };
        let confirmed = timeout(CONFIRM_TIMEOUT, confirm).await.ok().flatten();
        confirmed.ok_or_else(|| {
            ErrorCode::Unavailable.because("the leader could not get a quorum for the read")
        })
    }
}
