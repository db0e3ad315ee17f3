//! What a node can tell of its own health: whether it is ready, what is wrong, and what to do.
//!
//! Each finding completes a sentence that begins with the node's address.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use allot_proto::v1;
use humantime::format_duration;

use super::budget::Budget;
use super::tls::Tls;
use super::usage;
use crate::consensus::{ELECTIONS_REMEMBERED, Elections, Followers, Leader, Neighbours, Statuses};
use crate::error::{REPLACE_IT, RESTORE_IT};
use crate::state::Applied;

/// How long a node gets to apply what the leader had applied when it was asked.
const TOLERATED_LAG: Duration = Duration::from_millis(750);
/// Frequent elections are a problem until the last is this old, and after that a warning.
const CALM_AFTER: Duration = Duration::from_secs(10);
/// A status must not wait long for a large snapshot, or the plan of a large scan.
const LEDGER_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Health {
    pub statuses: Arc<Statuses>,
    pub neighbours: Arc<Neighbours>,
    pub followers: Arc<Followers>,
    pub elections: Arc<Elections>,
    pub applied: Arc<Applied>,
    pub budget: Arc<Budget>,
    pub tls: Option<Arc<Tls>>,
    pub went_on_without_last_write: Arc<AtomicBool>,
}

impl Health {
    /// Ready means that a leader has a quorum, and that this node is a member that keeps up with it.
    pub async fn check_ready(&self) -> Result<(), String> {
        let (identity, known) = (&self.statuses.identity, self.statuses.leader.borrow().clone());
        let own = self.statuses.own();
        let leader = own.members.iter().find(|member| Some(member.id) == own.leader_id);
        let leader = match (known, leader) {
            _ if own.is_repairing => return Err("its data is being repaired".into()),
            (Leader::Here { .. }, _) => return Ok(()),
            (Leader::There(_), Some(leader)) => self.neighbours.status(leader).await,
            _ if identity.cluster_id().is_none() => {
                return Err(identity.why_outside().into());
            }
            _ => return Err("it knows of no leader with a quorum".into()),
        };
        let leader = leader.map_err(|why| format!("it cannot reach the leader: {why}"))?;
        if !leader.has_quorum {
            return Err("its leader has no quorum".into());
        } else if !leader.members.contains(&identity.member) {
            return Err("it was removed from the cluster".into());
        }
        let waiting = self.statuses.raft.wait(Some(TOLERATED_LAG));
        let caught_up = waiting.applied_index_at_least(Some(leader.applied_index), "").await;
        let lag = || leader.applied_index.saturating_sub(self.statuses.own().applied_index);
        caught_up.map(drop).map_err(|_| format!("it is {} entries behind", lag()))
    }

    /// The status, with its problems and warnings.
    pub async fn diagnosis(&self) -> v1::NodeStatus {
        let mut status = self.statuses.own();
        let (mut problems, mut warnings) = (Vec::new(), Vec::new());
        problems.extend(status.is_repairing.then(|| {
            format!(
                "has lost data to damage, and helps to elect no leader that may lack it. A leader \
                 will repair it, so start any member that is down. If all are up and none is \
                 elected, too many are damaged: {RESTORE_IT}"
            )
        }));
        problems.extend(status.members.iter().filter_map(|it| self.problem_with(it, status.term)));
        problems.extend(self.slow_link());
        if let Some((count, since_last)) = self.elections.frequent() {
            let findings = if since_last < CALM_AFTER { &mut problems } else { &mut warnings };
            findings.push(format!(
                "has seen {count} elections within {}, the last {} ago. Unless nodes were stopped, \
                 check the network and the load, or raise `election_timeout` on every node",
                format_duration(ELECTIONS_REMEMBERED),
                format_duration(Duration::from_secs(since_last.as_secs())),
            ));
        }
        warnings.extend(self.went_on_without_last_write.load(Ordering::Relaxed).then(|| {
            "found its last write torn although it was synced, and no member had it. A client may \
             have been told that it was done. Check that the disks do not report a sync too early"
                .into()
        }));
        if let Some(tls) = &self.tls {
            problems.extend(self.revoked_certificate(tls));
            warnings.extend(expiring_certificate(tls));
            warnings.extend(tls.trouble().map(|why| {
                format!("keeps its old certificate, and could not start with the files in `tls_dir`: {why}")
            }));
        }
        status.limits = self.budget.usage().into();
        warnings.extend(status.limits.iter().filter_map(usage::warning));
        if status.has_quorum {
            warnings.extend(self.ledger_warnings().await);
        }
        (status.problems, status.warnings) = (problems, warnings);
        status
    }

    /// Of the limits on what the whole cluster holds, by this node's copy of the ledger.
    pub async fn ledger_warnings(&self) -> Vec<String> {
        let ledger = tokio::time::timeout(LEDGER_PATIENCE, self.applied.ledger()).await;
        let limits = ledger.map(|ledger| ledger.limit_list().limits).unwrap_or_default();
        let findings = limits.iter().filter_map(usage::warning);
        findings.map(|finding| format!("finds that the cluster {finding}")).collect()
    }

    fn problem_with(&self, member: &v1::Member, term: u64) -> Option<String> {
        let v1::Member { id, address, .. } = member;
        if let Some(stranger) = self.neighbours.stranger_at(*id) {
            return Some(format!(
                "reaches node {stranger} at {address}, which is the address of member {id}. Make \
                 that address lead to node {id}"
            ));
        }
        self.followers.lost_log(*id, term).then(|| {
            format!(
                "finds that node {id} has lost entries that it had acknowledged, as with an old copy \
                 of a data directory. Stop that node, {REPLACE_IT}"
            )
        })
    }

    /// Past this, one lost packet can look like a dead leader.
    fn slow_link(&self) -> Option<String> {
        let (round_trip, id) = self.neighbours.furthest()?;
        let timeout = self.elections.timeout;
        (round_trip > timeout * 3 / 4 && self.neighbours.is_measured(id)).then(|| {
            format!(
                "has a round trip of {} ms to node {id}, too long for an `election_timeout` of {} ms. \
                 Set that to twice the round trip or more, on every node",
                round_trip.as_millis(),
                timeout.as_millis(),
            )
        })
    }

    fn revoked_certificate(&self, tls: &Tls) -> Option<String> {
        let own = &tls.present().holder;
        self.applied.revocations.borrow().check(&own.name, &own.serial).err().map(|_| {
            "has a certificate that is revoked, so the others refuse its calls. Give it a new one".into()
        })
    }
}

fn expiring_certificate(tls: &Tls) -> Option<String> {
    let present = tls.present();
    present.is_due_for_renewal().then(|| {
        format!(
            "has a certificate that is valid only until {}. Renew it with `allot certs`, and copy \
             the new files into its `tls_dir`",
            humantime::format_rfc3339_seconds(present.holder.life.end)
        )
    })
}
