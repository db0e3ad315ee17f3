//! Answers a *claim*, a replica's request for tasks up to a budget of bytes.
//!
//! The replica may propose tasks, such as those whose data it has cached. It is granted failed
//! tasks that are due for a retry, then its proposals that are free, then tasks near those that
//! were not, and then any others of its parts. So a proposal that comes too late costs no second
//! round trip. The reply also says which runs of tasks are taken, so that the next proposals can
//! avoid them.

use std::collections::BTreeSet;

use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode};

use super::{Board, Grant};
use crate::Result;
use crate::ids::{ReplicaId, TaskId, Tokens};

/// A claim that is being filled.
struct Basket<'a> {
    replica: ReplicaId,
    room_bytes: u64,
    most_tasks: usize,
    tokens: &'a mut Tokens,
    grants: Vec<v1::Grant>,
}

impl Board {
    pub fn claim(
        &mut self,
        replica: ReplicaId,
        claim: &v1::Claim,
        limits: &Limits,
        tokens: &mut Tokens,
    ) -> Result<v1::Claimed> {
        let proposals = || claim.proposals.iter().copied().map(TaskId);
        if let Some(task) = proposals().find(|&task| !self.holds(replica, task)) {
            return Err(ErrorCode::InvalidArgument.because(format!(
                "task {} is not in the plan of replica {:?}",
                task.0, claim.replica
            )));
        }
        let refused = BTreeSet::from_iter(proposals().filter(|&task| !self.free.contains(task)));
        let mut most_tasks = usize::MAX;
        if limits.rules() >= 2 {
            most_tasks = if claim.most_tasks > 0 { claim.most_tasks as usize } else { most_tasks };
            self.seats[replica.index()].standing.slots = claim.slots;
        }
        let room_bytes = claim.byte_budget;
        let basket = &mut Basket { replica, room_bytes, most_tasks, tokens, grants: vec![] };

        // Retries go first, so that a task that fails everywhere ends the scan early.
        self.fill(basket, |board| board.next_retry(replica));
        let mut wanted = proposals();
        self.fill(basket, |board| {
            wanted.find(|&task| board.free.contains(task) && board.may_take(replica, task))
        });
        for &task in &refused {
            self.fill(basket, |board| {
                board.free_near(task).filter(|_| board.may_take(replica, task))
            });
        }
        // Replicas propose from the front, so filling from the end rarely takes what they want.
        self.fill(basket, |board| {
            let part = board.last_open_part(replica)?;
            board.free.last_before(board.plan.tasks_of(part).end)
        });
        self.fill(basket, |board| board.next_suspect(replica));
        let wish = claim.backup.filter(|_| basket.grants.is_empty());
        let rival = wish.and_then(|wish| self.grant_rival(replica, wish, limits, basket.tokens));
        basket.grants.extend(rival);

        Ok(v1::Claimed {
            backup: rival.is_some(),
            grants: std::mem::take(&mut basket.grants),
            taken: self.taken_runs(&refused, basket.tokens),
            free_bytes: self.free_bytes,
            ..v1::Claimed::default()
        })
    }

    /// Grants what `next` yields until that is nothing, or does not fit. A first task always fits.
    fn fill(&mut self, basket: &mut Basket, mut next: impl FnMut(&Self) -> Option<TaskId>) {
        while basket.room_bytes > 0
            && basket.grants.len() < basket.most_tasks
            && self.has_room(basket.replica, None)
            && let Some(task) = next(self)
        {
            let bytes = self.plan.task(task).marks.bytes;
            let fits = bytes <= basket.room_bytes && basket.tokens.allowance > 0;
            if !fits && !basket.grants.is_empty() {
                return;
            }
            basket.room_bytes = basket.room_bytes.saturating_sub(bytes);
            basket.tokens.allowance = basket.tokens.allowance.saturating_sub(1);
            let token = basket.tokens.next();
            self.grant(Grant { token, task, replica: basket.replica });
            basket.grants.push(v1::Grant { task: task.0, token: token.0 });
        }
    }

    /// The next free task of the same part, or failing that its first.
    fn free_near(&self, task: TaskId) -> Option<TaskId> {
        let part = self.plan.tasks_of(self.plan.part_of(task));
        self.free.within(task..part.end).next().or_else(|| self.free.within(part).next())
    }

    /// The runs without a free task around the refused ones, and at the end of the plan. They are
    /// read off `free`, so the ledger need not remember what each replica has been told.
    fn taken_runs(&self, refused: &BTreeSet<TaskId>, tokens: &mut Tokens) -> Vec<v1::TaskRun> {
        let end = TaskId::at(self.plan.tasks());
        let mut runs: Vec<v1::TaskRun> = Vec::new();
        for &task in refused.iter().chain([&end]) {
            if runs.last().is_some_and(|run| task.0 <= run.end) {
                continue;
            }
            let run = v1::TaskRun {
                begin: self.free.last_before(task).map_or(0, |free| free.0 + 1),
                end: self.free.first_from(task).unwrap_or(end).0,
            };
            if run.begin < run.end && tokens.allowance > 0 {
                tokens.allowance -= 1;
                runs.push(run);
            }
        }
        runs
    }
}
