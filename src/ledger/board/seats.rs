//! A *seat* is what the board keeps for one replica: its parts, its grants, and whether it seems
//! broken.
//!
//! A replica that keeps failing tasks which others then commit is *benched*: for a while it gets
//! only tasks of parts that no sound replica has. One that has left is *awaited* for a while, since
//! it may be restarting, and until then it still counts among those who could try a failed task.

use std::collections::{BTreeSet, VecDeque};

use allot_proto::internal::StandingRecord;
use fixedbitset::FixedBitSet;

use super::trouble::{Failure, Trouble};
use super::{Alarm, Board};
use crate::ids::{PartId, ReplicaId, TaskId, Token};

/// So many failures in a row, each of a task that another then commits, show a broken replica.
const DISPROVED_FAILURES: u32 = 3;
const BENCH_MS: u64 = 60_000;
const AWAIT_MS: u64 = 60_000;
const LAST_ERROR_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct Seat {
    is_live: bool,
    /// The parts that it holds, while it is live or awaited.
    holding: FixedBitSet,
    /// Those of them whose tasks it may be granted now.
    pub(super) parts: FixedBitSet,
    /// The tasks in `retries` that it may take.
    pub(super) offers: BTreeSet<TaskId>,
    /// Its grants that limit how many it may have, by that limit.
    pub(super) rooms: BTreeSet<(u32, TaskId)>,
    /// `has_failed` and `disproved` count from its last commit.
    pub(super) standing: StandingRecord,
    /// Its backlog, ascending. Grants end near its ends: its own at the front, and those that rivals beat at the back.
    pub tokens: VecDeque<Token>,
    /// The grants that others' commits and pins have ended since it was seated. Neither is followed
    /// by a new grant of the task, so this is bounded by the plan.
    pub losses: Vec<Token>,
    pub committed_tasks: u32,
    pub committed_bytes: u64,
}

impl Seat {
    /// Why it is taken for broken, if it is.
    pub fn fault(&self) -> Option<String> {
        let StandingRecord { disproved, last_error, .. } = &self.standing;
        (*disproved >= DISPROVED_FAILURES).then(|| {
            format!(
                "it failed {disproved} tasks that others then committed, last with: {last_error}"
            )
        })
    }

    pub(super) fn note_failure(&mut self, replica: ReplicaId, error: &str) -> Failure {
        let has_failed = std::mem::replace(&mut self.standing.has_failed, true);
        self.standing.last_error = error[..error.floor_char_boundary(LAST_ERROR_BYTES)].into();
        let commits_before = self.committed_tasks;
        Failure { replica, commits_before, follows_commit: commits_before > 0 && !has_failed }
    }

    /// All that is reported of it after the scan's end.
    pub(super) fn freeze(&mut self) {
        let Self { committed_tasks, committed_bytes, .. } = *self;
        let StandingRecord { disproved, last_error, .. } = std::mem::take(&mut self.standing);
        *self = Self { committed_tasks, committed_bytes, ..Self::default() };
        if disproved >= DISPROVED_FAILURES {
            self.standing = StandingRecord { disproved, last_error, ..StandingRecord::default() };
        }
    }

    pub(super) fn holds_any(&self, parts: &FixedBitSet) -> bool {
        !self.holding.is_disjoint(parts)
    }

    fn is_benched(&self) -> bool {
        self.standing.benched_until_ms.is_some()
    }
}

impl Board {
    /// Gives a replica that is new or away the parts that it holds.
    pub fn seat(&mut self, replica: ReplicaId, parts: impl Iterator<Item = PartId>, is_live: bool) {
        let count = self.plan.cover.parts.len();
        let seat = self.seat_of(replica);
        let is_there = is_live || seat.standing.awaited_until_ms.is_some();
        (seat.is_live, seat.holding) = (is_live, FixedBitSet::with_capacity(count));
        parts.filter(|_| is_there).for_each(|part| seat.holding.insert(part.index()));
        self.renew_offers(replica);
    }

    /// A new process may have been mended.
    pub fn welcome(&mut self, replica: ReplicaId) {
        self.seat_of(replica);
        self.end_wait(replica);
        self.end_bench(replica);
    }

    /// For a replica that is away, or about to be.
    pub fn await_return(&mut self, replica: ReplicaId, now_ms: u64) {
        self.seat_of(replica).standing.awaited_until_ms = Some(now_ms + AWAIT_MS);
        self.alarms.insert((now_ms + AWAIT_MS, Alarm::Overdue(replica)));
    }

    /// Ends the replica's grants, none of which may be pinned, and takes it off the holders of its parts.
    pub fn unseat(&mut self, replica: ReplicaId) {
        self.allow(replica, FixedBitSet::new());
        let seat = &mut self.seats[replica.index()];
        seat.is_live = false;
        seat.losses.clear();
        if seat.standing.awaited_until_ms.is_none() {
            seat.holding.clear();
        }
        for token in std::mem::take(&mut seat.tokens) {
            self.give_back(self.grants[&token]);
        }
        self.renew_offers(replica);
    }

    /// The parts that have an unclaimed task and no live holder.
    pub fn orphans(&self) -> impl Iterator<Item = PartId> {
        let mut parts = self.open_parts.clone();
        let waiting = self.retries.iter().chain(self.suspects.iter().map(|(_, task)| task));
        parts.extend(waiting.map(|&task| self.plan.part_of(task).index()));
        self.seats.iter().for_each(|seat| parts.difference_with(&seat.parts));
        parts.into_ones().map(PartId::at)
    }

    /// The holders, live or awaited, whose word on a task of this part is wanted.
    pub(super) fn witnesses(&self, part: PartId) -> impl Iterator<Item = ReplicaId> {
        let is_witness = move |seat: &Seat| match seat.is_benched() {
            true => seat.parts.contains(part.index()),
            false => seat.holding.contains(part.index()),
        };
        (0..).map(ReplicaId).zip(&self.seats).filter(move |(_, it)| is_witness(it)).map(|it| it.0)
    }

    pub(super) fn holds(&self, replica: ReplicaId, task: TaskId) -> bool {
        task.index() < self.plan.tasks()
            && self.seats[replica.index()].holding.contains(self.plan.part_of(task).index())
    }

    pub(super) fn may_take(&self, replica: ReplicaId, task: TaskId) -> bool {
        self.seats[replica.index()].parts.contains(self.plan.part_of(task).index())
    }

    /// A commit speaks for its replica, and against those that failed the task.
    pub(super) fn weigh_commit(
        &mut self,
        winner: ReplicaId,
        trouble: Option<Trouble>,
        now_ms: u64,
    ) {
        if self.end_bench(winner) {
            self.renew_offers(winner);
        }
        let standing = &mut self.seats[winner.index()].standing;
        (standing.has_failed, standing.disproved) = (false, 0);
        standing.last_error.clear();

        let is_unanswered = |failure: &Failure| {
            let seat = &self.seats[failure.replica.index()];
            seat.standing.has_failed && seat.committed_tasks == failure.commits_before
        };
        let failures = trouble.into_iter().flat_map(|trouble| trouble.failures);
        for replica in BTreeSet::from_iter(failures.filter(is_unanswered).map(|it| it.replica)) {
            let standing = &mut self.seats[replica.index()].standing;
            standing.disproved += 1;
            if standing.disproved >= DISPROVED_FAILURES && standing.benched_until_ms.is_none() {
                standing.benched_until_ms = Some(now_ms + BENCH_MS);
                self.alarms.insert((now_ms + BENCH_MS, Alarm::Reprieved(replica)));
                self.forgive_failures_on(replica);
                self.renew_offers(replica);
                self.review_all();
            }
        }
    }

    pub(super) fn end_wait(&mut self, replica: ReplicaId) {
        let seat = &mut self.seats[replica.index()];
        if let Some(until_ms) = seat.standing.awaited_until_ms.take() {
            seat.holding.clear();
            self.alarms.remove(&(until_ms, Alarm::Overdue(replica)));
        }
    }

    /// Returns whether it was benched.
    pub(super) fn end_bench(&mut self, replica: ReplicaId) -> bool {
        let until_ms = self.seats[replica.index()].standing.benched_until_ms.take();
        until_ms.is_some_and(|until_ms| self.alarms.remove(&(until_ms, Alarm::Reprieved(replica))))
    }

    /// Who may take a task depends on who else is there, and on how they stand.
    pub(super) fn renew_offers(&mut self, changed: ReplicaId) {
        self.events.openings += 1;
        let benched = (0..self.seats.len()).filter(|&index| self.seats[index].is_benched());
        for index in Vec::from_iter(benched.chain([changed.index()])) {
            let seat = &self.seats[index];
            let mut parts = if seat.is_live { seat.holding.clone() } else { FixedBitSet::new() };
            let others = self.seats.iter().filter(|other| seat.is_benched() && !other.is_benched());
            others.for_each(|other| parts.difference_with(&other.holding));
            self.allow(ReplicaId::at(index), parts);
            self.seats[index].offers.clear();
        }
        for task in self.retries.clone() {
            self.offer(task);
        }
    }

    fn allow(&mut self, replica: ReplicaId, parts: FixedBitSet) {
        let seat = &mut self.seats[replica.index()];
        self.holders.change(replica, &seat.parts, &parts);
        seat.parts = parts;
    }

    fn seat_of(&mut self, replica: ReplicaId) -> &mut Seat {
        if self.seats.len() <= replica.index() {
            self.seats.resize_with(replica.index() + 1, Seat::default);
        }
        &mut self.seats[replica.index()]
    }
}
