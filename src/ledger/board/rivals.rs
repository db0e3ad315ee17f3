//! Chooses a task for a *rival*: a further grant of a task that another replica already has.
//!
//! Near the end of a scan, one slow replica would keep all others waiting. So an idle replica may
//! ask to race it, which the protocol calls a `Backup`. The first commit or pin wins, and ends the
//! other grants.
//!
//! The ledger cannot tell slow from frozen or dead, and need not. A replica works through its
//! *backlog* of grants oldest first, so the newest of the longest backlog is likely to be committed
//! last, and is the one chosen.

use std::cmp::Reverse;

use allot_proto::internal::Limits;
use allot_proto::v1;

use super::{Board, Grant, Trouble};
use crate::ids::{ReplicaId, TaskId, Tokens};

impl Board {
    pub(super) fn grant_rival(
        &mut self,
        replica: ReplicaId,
        wish: v1::Backup,
        limits: &Limits,
        tokens: &mut Tokens,
    ) -> Option<v1::Grant> {
        let task = self.task_to_race(replica, wish, limits)?;
        let token = tokens.next();
        self.grant(Grant { token, task, replica });
        Some(v1::Grant { task: task.0, token: token.0 })
    }

    /// It looks at the grants only of replicas that share a part with this one, and mostly takes the first.
    pub fn task_to_race(
        &self,
        replica: ReplicaId,
        wish: v1::Backup,
        limits: &Limits,
    ) -> Option<TaskId> {
        let may_try = |&task: &TaskId| self.may_try(replica, task, wish);
        // The holder whose turn it is may be stuck.
        if wish.again
            && let Some(task) = self.retries.iter().copied().find(may_try)
        {
            return Some(task);
        }
        let mut busy = Vec::from_iter(self.seats.iter().filter(|seat| !seat.tokens.is_empty()));
        busy.sort_by_key(|seat| Reverse(seat.tokens.len()));
        let own = &self.seats[replica.index()];
        let most_grants = if wish.again { u64::MAX } else { 1 };
        (1..limits.grants_per_task).take_while(|&grants| grants <= most_grants).find_map(|grants| {
            let spare = if grants == 1 { wish.spare as usize } else { 0 };
            busy.iter()
                .take_while(|seat| seat.tokens.len() > spare)
                .filter(|seat| seat.holds_any(&own.parts))
                .map(|seat| &seat.tokens)
                .flat_map(|backlog| backlog.iter().rev().take(backlog.len() - spare))
                .filter(|token| !self.pins.contains(token))
                .map(|token| self.grants[token].task)
                .filter(may_try)
                .find(|&task| self.grants_of(task).count() as u64 == grants)
        })
    }

    fn may_try(&self, replica: ReplicaId, task: TaskId, wish: v1::Backup) -> bool {
        let is_due = |trouble: &Trouble| {
            // The later attempts are kept for others, in case it is this replica that is broken.
            let may_repeat = wish.again && 2 * trouble.failures.len() < self.attempts;
            trouble.rests_until_ms.is_none() && (may_repeat || trouble.failures_on(replica) == 0)
        };
        self.may_take(replica, task)
            && self.has_room(replica, Some(task))
            && self.grants_of(task).all(|token| self.grants[&token].replica != replica)
            && self.troubles.get(&task).is_none_or(is_due)
    }
}
