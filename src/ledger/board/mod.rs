//! The board: where each task of a plan stands, and who may take it.
//!
//! Every task is in exactly one of four places: `free`, `retries`, `grants` or `commits`. It may have
//! several grants, but a commit ends them all. Only a grant becomes a commit, and nothing leaves
//! `commits`, which is why a task counts once.
//!
//! Each replica has indexes of what it could be granted, so the cost of a claim or a commit depends
//! on the tasks that it touches and their holders, and only logarithmically on the size of the plan.

mod backup;
mod claim;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet};

use allot_proto::v1::Progress;
use bytes::Bytes;

use crate::ids::{PartId, ReplicaId, TaskId, Token};
use crate::plan::Plan;

#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub token: Token,
    pub task: TaskId,
    pub replica: ReplicaId,
}

pub(crate) struct Commit {
    pub grant: Grant,
    pub output: Bytes,
}

/// One replica's side of the board.
#[derive(Default)]
pub(crate) struct Seat {
    /// The parts that it holds. None while it is away.
    parts: Vec<PartId>,
    /// Those of them that have a task in `free`.
    open_parts: BTreeSet<PartId>,
    /// The tasks in `retries` that it may take.
    offers: BTreeSet<TaskId>,
    /// Its backlog.
    pub tokens: BTreeSet<Token>,
    /// The grants that others' commits and pins have ended since it was seated. Neither is followed
    /// by a new grant of the task, so this is bounded by the plan.
    pub losses: Vec<Token>,
    pub committed_tasks: u32,
    pub committed_bytes: u64,
}

pub(crate) struct Board {
    pub plan: Plan,
    /// Tasks that any holder may take.
    free: BTreeSet<TaskId>,
    /// Tasks that have failed, and wait for one of the holders that have tried them least.
    retries: BTreeSet<TaskId>,
    pub grants: BTreeMap<Token, Grant>,
    grants_by_task: BTreeSet<(TaskId, Token)>,
    /// Grants that are their task's only one, and its last.
    pub pins: BTreeSet<Token>,
    /// In commit order.
    pub commits: Vec<Commit>,
    /// For each uncommitted task that has failed, where it did.
    failures: BTreeMap<TaskId, Vec<ReplicaId>>,
    /// For each part, its live holders in ascending order.
    holders: Vec<Vec<ReplicaId>>,
    pub seats: Vec<Seat>,
    held_tasks: u32,
    /// Of `free` and `retries`.
    free_bytes: u64,
    committed_bytes: u64,
}

impl Board {
    pub fn new(plan: Plan) -> Self {
        Self {
            free: (0..plan.tasks.len()).map(TaskId::at).collect(),
            retries: BTreeSet::new(),
            grants: BTreeMap::new(),
            grants_by_task: BTreeSet::new(),
            pins: BTreeSet::new(),
            commits: Vec::new(),
            failures: BTreeMap::new(),
            holders: vec![Vec::new(); plan.cover.parts.len()],
            seats: Vec::new(),
            held_tasks: 0,
            free_bytes: plan.bytes,
            committed_bytes: 0,
            plan,
        }
    }

    /// Gives a replica that is new or away the parts that it holds.
    pub fn seat(&mut self, replica: ReplicaId, parts: Vec<PartId>) {
        if self.seats.len() <= replica.index() {
            self.seats.resize_with(replica.index() + 1, Seat::default);
        }
        for &part in &parts {
            let holders = &mut self.holders[part.index()];
            holders.insert(holders.partition_point(|&holder| holder < replica), replica);
        }
        let open_parts = parts.iter().copied().filter(|&part| self.has_free(part)).collect();
        let seat = &mut self.seats[replica.index()];
        (seat.parts, seat.open_parts) = (parts, open_parts);
        self.renew_offers();
    }

    /// Ends the replica's grants, none of which may be pinned, and takes it off the holders of its parts.
    pub fn unseat(&mut self, replica: ReplicaId) {
        let seat = &mut self.seats[replica.index()];
        seat.open_parts.clear();
        seat.offers.clear();
        seat.losses.clear();
        for part in std::mem::take(&mut seat.parts) {
            self.holders[part.index()].retain(|&holder| holder != replica);
        }
        for token in std::mem::take(&mut seat.tokens) {
            self.give_back(self.grants[&token]);
        }
        self.renew_offers();
    }

    /// Ends all grants for good. The plan and the commits stay.
    pub fn freeze(&mut self) {
        self.free.clear();
        self.retries.clear();
        self.grants.clear();
        self.grants_by_task.clear();
        self.pins.clear();
        self.held_tasks = 0;
        self.failures.clear();
        self.holders.fill(Vec::new());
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
        self.commits.push(Commit { grant, output });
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
        if !self.has_free(task.part) {
            for holder in &self.holders[task.part.index()] {
                self.seats[holder.index()].open_parts.insert(task.part);
            }
        }
        self.free.insert(grant.task);
    }

    pub fn is_complete(&self) -> bool {
        self.commits.len() == self.plan.tasks.len()
    }

    pub fn is_held(&self, task: TaskId) -> bool {
        self.grants_of(task).next().is_some()
    }

    pub fn has_work_for(&self, replica: ReplicaId) -> bool {
        let seat = &self.seats[replica.index()];
        !seat.open_parts.is_empty() || !seat.offers.is_empty()
    }

    pub fn holders(&self, part: PartId) -> &[ReplicaId] {
        &self.holders[part.index()]
    }

    /// The tasks of a part that are neither granted nor committed.
    pub fn unclaimed(&self, part: PartId) -> impl Iterator<Item = TaskId> + Clone {
        let tasks = self.plan.tasks_of(part);
        self.free.range(tasks.clone()).chain(self.retries.range(tasks)).copied()
    }

    pub fn progress(&self) -> Progress {
        Progress {
            tasks: self.plan.tasks.len() as u32,
            committed_tasks: self.commits.len() as u32,
            held_tasks: self.held_tasks,
            bytes: self.plan.bytes,
            committed_bytes: self.committed_bytes,
        }
    }

    /// Moves a task from `free` or `retries` to `grants`, unless it is there already.
    fn grant(&mut self, grant: Grant) {
        let task = self.plan.task(grant.task);
        let holders = &self.holders[task.part.index()];
        if !self.is_held(grant.task) {
            self.free_bytes -= task.marks.bytes;
            self.held_tasks += 1;
        }
        if self.retries.remove(&grant.task) {
            for holder in holders {
                self.seats[holder.index()].offers.remove(&grant.task);
            }
        } else if self.free.remove(&grant.task) && !self.has_free(task.part) {
            for holder in holders {
                self.seats[holder.index()].open_parts.remove(&task.part);
            }
        }
        self.seats[grant.replica.index()].tokens.insert(grant.token);
        self.grants.insert(grant.token, grant);
        self.grants_by_task.insert((grant.task, grant.token));
    }

    fn revoke(&mut self, grant: Grant) {
        self.grants.remove(&grant.token);
        self.grants_by_task.remove(&(grant.task, grant.token));
        self.pins.remove(&grant.token);
        self.seats[grant.replica.index()].tokens.remove(&grant.token);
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
        let of_task = (task, Token(0))..=(task, Token(u64::MAX));
        self.grants_by_task.range(of_task).map(|&(_, token)| token)
    }

    fn holds(&self, replica: ReplicaId, task: TaskId) -> bool {
        let task = self.plan.tasks.get(task.index());
        task.is_some_and(|task| self.holders(task.part).binary_search(&replica).is_ok())
    }

    fn has_free(&self, part: PartId) -> bool {
        self.free.range(self.plan.tasks_of(part)).next().is_some()
    }

    fn offer(&mut self, task: TaskId) {
        let tried = &self.failures[&task];
        let holders = &self.holders[self.plan.task(task).part.index()];
        let tries = |holder| tried.iter().filter(|&failed| failed == holder).count();
        // A broken replica is always idle, and would otherwise use up the attempts of a sound one.
        let fewest = holders.iter().map(tries).min();
        for holder in holders {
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
