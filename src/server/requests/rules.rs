//! Raises the version of the ledger's rules once every member can follow.
//!
//! A binary stops at an entry of a version that it does not know. So the leader asks all members,
//! learners too, and writes the first such entry only when each knows the version and none holds it back.

use std::sync::Arc;
use std::time::Duration;

use allot_ledger::RULES;
use allot_proto::internal::command;
use allot_proto::v1::NodeStatus;

use super::writes::Writes;
use crate::consensus::{Membership, Quorum, Statuses};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) async fn raise_when_possible(
    membership: Arc<Membership>,
    quorum: Quorum,
    writes: Arc<Writes>,
) {
    let (statuses, mut leader) = (&*membership.statuses, membership.statuses.leader.clone());
    loop {
        let own = statuses.own();
        // The first look is without the lock, which a member that is down would keep from an admin.
        if own.has_quorum
            && own.rules_in_force < highest_allowed(&own)
            && next_rules(statuses).await.is_some()
            && let Ok(_changing) = membership.changing.try_lock()
            && quorum.confirm().await.is_ok()
            && let Some(rules) = next_rules(statuses).await
            && writes.propose(command::Kind::AdoptRules(rules), None).await.is_ok()
        {
            tracing::info!(rules, "raised the version of the rules");
        }
        _ = tokio::time::timeout(CHECK_INTERVAL, leader.changed()).await;
    }
}

/// None unless every member answers, and all allow more than is in force.
pub(super) async fn next_rules(statuses: &Statuses) -> Option<u32> {
    let own = statuses.own();
    let statuses = statuses.of(&own.members).await;
    let allowed = statuses.iter().map(|status| status.as_ref().map_or(0, highest_allowed));
    allowed.min().map(|rules| rules.min(RULES)).filter(|&rules| rules > own.rules_in_force)
}

fn highest_allowed(status: &NodeStatus) -> u32 {
    status.rules.min(status.held_rules.unwrap_or(u32::MAX))
}
