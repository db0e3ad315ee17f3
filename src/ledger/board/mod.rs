//! The board: where each task of a plan stands, and who may take it.
//!
//! Every task is in exactly one of four places: `free`, `retries`, `grants` or `commits`. It may have
//! several grants, but a commit ends them all. Only a grant becomes a commit, and nothing leaves
//! `commits`, which is why a task counts once.
//!
//! A claim or a commit costs in proportion to the tasks that it touches, and to the logarithm of the
//! plan's size. A claim that the ledger has to fill also looks through a bit for each part.

mod backup;
mod by_task;
mod claim;
mod commits;
mod runs;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use allot_proto::v1::Progress;
use bytes::Bytes;
use fixedbitset::FixedBitSet;

use crate::ids::{PartId, ReplicaId, TaskId, Token};
use crate::plan::Plan;
use by_task::GrantsByTask;
use commits::Commits;
use runs::Runs;

#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub token: Token,
    pub task: TaskId,
    pub replica: ReplicaId,
}

/// One replica's side of the board.
#[derive(Default)]
pub(crate) struct Seat {
    /// The parts that it holds. None while it is away.
    parts: FixedBitSet,
    /// The tasks in `retries` that it may take.
    offers: BTreeSet<TaskId>,
    /// Its backlog, ascending. Grants end near its ends: its own at the front, and others' backups at the back.
    pub tokens: VecDeque<Token>,
    /// The grants that others' commits and pins have ended since it was seated. Neither is followed
    /// by a new grant of the task, so this is bounded by the plan.
    pub losses: Vec<Token>,
    pub committed_tasks: u32,
    pub committed_bytes: u64,
}

pub(crate) struct Board {
    pub plan: Plan,
    /// Tasks that any holder may take.
    free: Runs,
    /// How many of them each part has, and the parts that have any.
    free_in_part: Vec<u32>,
    open_parts: FixedBitSet,
    /// Tasks that have failed, and wait for one of the holders that have tried them least.
    retries: BTreeSet<TaskId>,
    pub grants: BTreeMap<Token, Grant>,
    grants_by_task: GrantsByTask,
    /// Grants that are their task's only one, and its last.
    pub pins: BTreeSet<Token>,
    pub commits: Commits,
    /// For each uncommitted task that has failed, where it did.
    failures: BTreeMap<TaskId, Vec<ReplicaId>>,
    pub seats: Vec<Seat>,
    held_tasks: u32,
    /// Of `free` and `retries`.
    free_bytes: u64,
    committed_bytes: u64,
}

impl Board {
    pub fn new(plan: Plan) -> Self {
        let parts = (0..plan.cover.parts.len()).map(|part| plan.tasks_of(PartId::at(part)));
        let free_in_part = Vec::from_iter(parts.map(|tasks| tasks.end.0 - tasks.start.0));
        let mut open_parts = FixedBitSet::with_capacity(free_in_part.len());
        open_parts.extend((0..free_in_part.len()).filter(|&part| free_in_part[part] > 0));
        Self {
            free: Runs::all(plan.tasks() as u32),
            free_in_part,
            open_parts,
            retries: BTreeSet::new(),
            grants: BTreeMap::new(),
            grants_by_task: GrantsByTask::new(plan.tasks()),
            pins: BTreeSet::new(),
            commits: Commits::default(),
            failures: BTreeMap::new(),
            seats: Vec::new(),
            held_tasks: 0,
            free_bytes: plan.bytes,
            committed_bytes: 0,
            plan,
        }
    }

    /// Gives a replica that is new or away the parts that it holds.
    pub fn seat(&mut self, replica: ReplicaId, parts: impl Iterator<Item = PartId>) {
        if self.seats.len() <= replica.index() {
            self.seats.resize_with(replica.index() + 1, Seat::default);
        }
        let held = &mut self.seats[replica.index()].parts;
        held.grow(self.plan.cover.parts.len());
        parts.for_each(|part| held.insert(part.index()));
        self.renew_offers();
    }

    /// Ends the replica's grants, none of which may be pinned, and takes it off the holders of its parts.
    pub fn unseat(&mut self, replica: ReplicaId) {
        let seat = &mut self.seats[replica.index()];
        seat.parts.clear();
        seat.offers.clear();
        seat.losses.clear();
        for token in std::mem::take(&mut seat.tokens) {
            self.give_back(self.grants[&token]);
        }
        self.renew_offers();
    }

    /// Ends all grants for good. The plan and the commits stay.
    pub fn freeze(&mut self) {
        self.free = Runs::default();
        self.open_parts.clear();
        self.retries.clear();
        self.grants.clear();
        self.grants_by_task = GrantsByTask::new(0);
        self.pins.clear();
        self.held_tasks = 0;
        self.failures.clear();
        for seat in &mut self.seats {
            let Seat { committed_tasks, committed_bytes, .. } = *seat;
            *seat = Seat { committed_tasks, committed_bytes, ..Seat::default() };
        }
    }

    /// Returns whether another replica lost by it.
    pub fn pin(&mut self, grant: Grant) -> bool {
        self.pins.insert(grant.token);
        self.end_rivals(grant)
    }

    /// Returns whether another replica lost by it.
    pub fn commit(&mut self, grant: Grant, output: Bytes) -> bool {
        let had_rivals = self.end_rivals(grant);
        self.revoke(grant);
        self.failures.remove(&grant.task);
        let bytes = self.plan.task(grant.task).marks.bytes;
        let seat = &mut self.seats[grant.replica.index()];
        seat.committed_tasks += 1;
        seat.committed_bytes += bytes;
        self.committed_bytes += bytes;
        self.commits.push(grant, output);
        had_rivals
    }

    /// Returns how often the task has now failed.
    pub fn fail(&mut self, grant: Grant) -> usize {
        let failures = self.failures.entry(grant.task).or_default();
        failures.push(grant.replica);
        let count = failures.len();
        self.give_back(grant);
        count
    }

    pub fn give_back(&mut self, grant: Grant) {
        self.revoke(grant);
        if self.is_held(grant.task) {
            return;
        }
        let task = self.plan.task(grant.task);
        self.free_bytes += task.marks.bytes;
        if self.failures.contains_key(&grant.task) {
            self.retries.insert(grant.task);
            self.offer(grant.task);
            return;
        }
        self.free_in_part[task.part.index()] += 1;
        self.open_parts.insert(task.part.index());
        self.free.insert(grant.task);
    }

    pub fn is_complete(&self) -> bool {
        self.commits.len() == self.plan.tasks()
    }

    pub fn is_held(&self, task: TaskId) -> bool {
        self.grants_of(task).next().is_some()
    }

    pub fn has_work_for(&self, replica: ReplicaId) -> bool {
        self.last_open_part(replica).is_some() || !self.seats[replica.index()].offers.is_empty()
    }

    /// The live ones, in ascending order.
    pub fn holders(&self, part: PartId) -> impl Iterator<Item = ReplicaId> {
        let seats = (0..).map(ReplicaId).zip(&self.seats);
        seats.filter(move |(_, seat)| seat.parts.contains(part.index())).map(|(holder, _)| holder)
    }

    /// The parts that have an unclaimed task and no live holder.
    pub fn orphans(&self) -> impl Iterator<Item = PartId> {
        let mut parts = self.open_parts.clone();
        parts.extend(self.retries.iter().map(|&task| self.plan.part_of(task).index()));
        self.seats.iter().for_each(|seat| parts.difference_with(&seat.parts));
        parts.into_ones().map(PartId::at)
    }

    /// The tasks of a part that are neither granted nor committed.
    pub fn unclaimed(&self, part: PartId) -> impl Iterator<Item = TaskId> + Clone {
        let tasks = self.plan.tasks_of(part);
        self.free.within(tasks.clone()).chain(self.retries.range(tasks).copied())
    }

    pub fn progress(&self) -> Progress {
        Progress {
            tasks: self.plan.tasks() as u32,
            committed_tasks: self.commits.len() as u32,
            held_tasks: self.held_tasks,
            bytes: self.plan.bytes,
            committed_bytes: self.committed_bytes,
        }
    }

    /// Moves a task from `free` or `retries` to `grants`, unless it is there already.
    fn grant(&mut self, grant: Grant) {
        let is_retry = self.retries.remove(&grant.task);
        if is_retry || self.remove_free(grant.task) {
            self.free_bytes -= self.plan.task(grant.task).marks.bytes;
            self.held_tasks += 1;
        }
        if is_retry {
            self.seats.iter_mut().for_each(|seat| _ = seat.offers.remove(&grant.task));
        }
        self.seats[grant.replica.index()].tokens.push_back(grant.token);
        self.grants.insert(grant.token, grant);
        self.grants_by_task.insert(grant);
    }

    fn remove_free(&mut self, task: TaskId) -> bool {
        let was_free = self.free.remove(task);
        if was_free {
            let part = self.plan.part_of(task).index();
            self.free_in_part[part] -= 1;
            self.open_parts.set(part, self.free_in_part[part] > 0);
        }
        was_free
    }

    fn revoke(&mut self, grant: Grant) {
        self.grants.remove(&grant.token);
        self.grants_by_task.remove(grant);
        self.pins.remove(&grant.token);
        let backlog = &mut self.seats[grant.replica.index()].tokens;
        if let Ok(position) = backlog.binary_search(&grant.token) {
            backlog.remove(position);
        }
        self.held_tasks -= u32::from(!self.is_held(grant.task));
    }

    fn end_rivals(&mut self, winner: Grant) -> bool {
        let rivals = self.grants_of(winner.task).filter(|&token| token != winner.token);
        let rivals: Vec<_> = rivals.map(|token| self.grants[&token]).collect();
        for &rival in &rivals {
            self.revoke(rival);
            self.seats[rival.replica.index()].losses.push(rival.token);
        }
        !rivals.is_empty()
    }

    fn grants_of(&self, task: TaskId) -> impl Iterator<Item = Token> {
        self.grants_by_task.of(task)
    }

    fn holds(&self, replica: ReplicaId, task: TaskId) -> bool {
        task.index() < self.plan.tasks()
            && self.seats[replica.index()].parts.contains(self.plan.part_of(task).index())
    }

    /// The last of a replica's parts that has a task in `free`.
    fn last_open_part(&self, replica: ReplicaId) -> Option<PartId> {
        let held = self.seats[replica.index()].parts.as_slice();
        let words = held.iter().zip(self.open_parts.as_slice()).map(|(held, open)| held & open);
        let (index, word) = words.enumerate().rfind(|&(_, word)| word != 0)?;
        Some(PartId(index as u32 * usize::BITS + word.ilog2()))
    }

    fn offer(&mut self, task: TaskId) {
        let tried = &self.failures[&task];
        let holders = Vec::from_iter(self.holders(self.plan.part_of(task)));
        let tries = |holder| tried.iter().filter(|&failed| failed == holder).count();
        // A broken replica is always idle, and would otherwise use up the attempts of a sound one.
        let fewest = holders.iter().map(tries).min();
        for holder in &holders {
            let offers = &mut self.seats[holder.index()].offers;
            if Some(tries(holder)) == fewest {
                offers.insert(task);
            } else {
                offers.remove(&task);
            }
        }
    }

    /// Who may retry a task depends on who is there.
    fn renew_offers(&mut self) {
        for task in self.retries.clone() {
            self.offer(task);
        }
    }
}
