//! What a node can tell of its own health: whether it is ready, what is wrong, and what to do.
//!
//! Each finding completes a sentence that begins with the node's address.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use allot_proto::v1;
use humantime::format_duration;

use crate::coordinator::Coordinator;
use crate::error::{REPLACE_IT, RESTORE_IT};
use crate::leadership::ELECTIONS_REMEMBERED;
use crate::route::Route;
use crate::usage;

/// How long a node gets to apply what the leader had applied when it was asked.
const TOLERATED_LAG: Duration = Duration::from_millis(750);
/// Frequent elections are a problem until the last is this old, and after that a warning.
const CALM_AFTER: Duration = Duration::from_secs(10);

impl Coordinator {
    /// Ready means that a leader has a quorum, and that this node is a member that keeps up with it.
    pub async fn check_ready(&self) -> Result<(), String> {
        let route = self.route.borrow().clone();
        let own = self.status();
        let leader = own.members.iter().find(|member| Some(member.id) == own.leader_id);
        let leader = match (route, leader) {
            _ if own.is_repairing => return Err("its data is being repaired".into()),
            (Route::Here { .. }, _) => return Ok(()),
            (Route::Leader(_), Some(leader)) => self.neighbours.status(leader).await,
            _ if self.identity.cluster_id().is_none() => {
                return Err(self.identity.why_outside().into());
            }
            _ => return Err("it knows of no leader with a quorum".into()),
        };
        let leader = leader.map_err(|why| format!("it cannot reach the leader: {why}"))?;
        if !leader.has_quorum {
            return Err("its leader has no quorum".into());
        } else if !leader.members.contains(&self.identity.member) {
            return Err("it was removed from the cluster".into());
        }
        let waiting = self.raft.wait(Some(TOLERATED_LAG));
        let caught_up = waiting.applied_index_at_least(Some(leader.applied_index), "").await;
        let lag = || leader.applied_index.saturating_sub(self.status().applied_index);
        caught_up.map(drop).map_err(|_| format!("it is {} entries behind", lag()))
    }

    /// The status, with its problems and warnings.
    pub async fn diagnosis(&self) -> v1::NodeStatus {
        let mut status = self.status();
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
        warnings.extend(self.expiring_certificate());
        status.limits = self.own_limits().into();
        warnings.extend(status.limits.iter().filter_map(usage::warning));
        if status.has_quorum {
            warnings.extend(self.ledger_warnings().await);
        }
        (status.problems, status.warnings) = (problems, warnings);
        status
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
        let timeout = self.election_timeout();
        (round_trip > timeout * 3 / 4 && self.neighbours.is_measured(id)).then(|| {
            format!(
                "has a round trip of {} ms to node {id}, too long for an `election_timeout` of {} ms. \
                 Set that to twice the round trip or more, on every node",
                round_trip.as_millis(),
                timeout.as_millis(),
            )
        })
    }

    fn expiring_certificate(&self) -> Option<String> {
        self.tls.as_ref().filter(|tls| tls.renew_from < SystemTime::now()).map(|tls| {
            format!(
                "has a certificate that is valid only until {}. Renew it with `allot certs`, and \
                 restart the node",
                humantime::format_rfc3339_seconds(tls.expires)
            )
        })
    }
}
