//! Raises the version of the ledger's rules once every member can follow.
//!
//! A binary stops at an entry of a version that it does not know. So the leader asks all members,
//! learners too, and writes the first such entry only when each knows the version and none holds it back.

use std::sync::Arc;
use std::time::Duration;

use allot_ledger::RULES;
use allot_proto::internal::command;
use allot_proto::v1::NodeStatus;

use crate::coordinator::Coordinator;
use crate::reads::confirm_leadership;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) async fn raise_when_possible(node: Arc<Coordinator>) {
    let mut routes = node.route.clone();
    loop {
        let own = node.status();
        // The first look is without the lock, which a member that is down would keep from an admin.
        if own.has_quorum
            && own.rules_in_force < highest_allowed(&own)
            && next_rules(&node).await.is_some()
            && let Ok(_changing) = node.changing.try_lock()
            && confirm_leadership(&node).await.is_ok()
            && let Some(rules) = next_rules(&node).await
            && node.proposer.propose(command::Kind::AdoptRules(rules), None).await.is_ok()
        {
            tracing::info!(rules, "raised the version of the rules");
        }
        _ = tokio::time::timeout(CHECK_INTERVAL, routes.changed()).await;
    }
}

/// None unless every member answers, and all allow more than is in force.
async fn next_rules(node: &Coordinator) -> Option<u32> {
    let own = node.status();
    let statuses = node.statuses_of(&own.members).await;
    let allowed = statuses.iter().map(|status| status.as_ref().map_or(0, highest_allowed));
    allowed.min().map(|rules| rules.min(RULES)).filter(|&rules| rules > own.rules_in_force)
}

fn highest_allowed(status: &NodeStatus) -> u32 {
    status.rules.min(status.held_rules.unwrap_or(u32::MAX))
}

/// The error is for people.
pub(crate) fn check_can_follow(newcomer: &NodeStatus, rules: u32) -> Result<(), String> {
    if newcomer.rules >= rules {
        return Ok(());
    }
    Err(format!(
        "{} knows only version {} of the rules, and the cluster uses {rules}. Upgrade it first",
        newcomer.node.as_ref().map_or("a node", |node| &node.address),
        newcomer.rules
    ))
}
