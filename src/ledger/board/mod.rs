//! The *board* keeps where each task of a plan stands, and who may take it.
//!
//! A *grant* lets one replica work on one task, and a *commit* records the task's output. Every
//! task is in exactly one place. It waits in `free`, `retries` or `suspects`, is in `grants`, or
//! has come to rest in `commits` or `set_aside`. A task may have several grants, but a commit ends
//! them all. Only a grant becomes a commit, apart from those that a new board inherits, and nothing
//! leaves `commits`. That is why a task counts once. The board knows nothing of leases: `scan`
//! checks who is asking.
//!
//! A claim or a commit costs in proportion to the tasks that it touches, and to the logarithm of
//! the plan's size. A claim that the ledger has to fill also looks through a bit for each part.

mod by_task;
mod claim;
mod commits;
mod heritage;
mod holders;
mod rivals;
mod runs;
mod seats;
mod snapshot;
mod trouble;

use std::collections::{BTreeMap, BTreeSet};

use allot_proto::v1::Progress;
use bytes::Bytes;
use fixedbitset::FixedBitSet;

use crate::ids::{PartId, ReplicaId, TaskId, Token};
use crate::plan::Plan;
use by_task::GrantsByTask;
use commits::Commits;
pub(crate) use heritage::{Heritage, Suspects};
use holders::Holders;
use runs::Runs;
use seats::Seat;
pub(crate) use snapshot::BoardBulk;
use trouble::Trouble;

#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub token: Token,
    pub task: TaskId,
    pub replica: ReplicaId,
}

/// What becomes true at a certain time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Rested(TaskId),
    Overdue(ReplicaId),
    Reprieved(ReplicaId),
}

/// Counts of what has happened on a board. They are not saved, so only differences mean anything.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Events {
    /// For whatever reason.
    pub ended_grants: u64,
    /// Those of them that another replica's commit or pin ended.
    pub lost_grants: u64,
    /// A task began to wait or ended its rest, or it was worked out anew who may take what.
    pub openings: u64,
}

pub(crate) struct Board {
    pub plan: Plan,
    pub events: Events,
    /// How often a task may fail.
    attempts: usize,
    /// Tasks that any holder may take.
    free: Runs,
    /// How many of them each part has, and the parts that have any.
    free_in_part: Vec<u32>,
    open_parts: FixedBitSet,
    /// Tasks that have failed, and wait for one of the holders that have tried them least.
    retries: BTreeSet<TaskId>,
    /// Other tasks under which replicas have died, by how many. They come last, so that a worker
    /// that is preempted again and again does not die under the same task each time.
    suspects: BTreeSet<(u32, TaskId)>,
    pub grants: BTreeMap<Token, Grant>,
    grants_by_task: GrantsByTask,
    /// Grants that are their task's only one, and its last.
    pub pins: BTreeSet<Token>,
    pub commits: Commits,
    /// The first so many commits are from earlier scans, and their replicas are positions in `authors`.
    pub inherited: usize,
    pub authors: Vec<String>,
    pub inherited_tasks: FixedBitSet,
    pub inherited_bytes: u64,
    /// Tasks that have used up their attempts, with the last error.
    pub set_aside: Vec<(TaskId, String)>,
    troubles: BTreeMap<TaskId, Trouble>,
    alarms: BTreeSet<(u64, Alarm)>,
    pub seats: Vec<Seat>,
    pub holders: Holders,
    held_tasks: u32,
    /// Of the tasks that wait.
    free_bytes: u64,
    committed_bytes: u64,
}

impl Board {
    pub fn new(plan: Plan, attempts: usize) -> Self {
        let parts = (0..plan.cover.parts.len()).map(|part| plan.tasks_of(PartId::at(part)));
        let free_in_part = Vec::from_iter(parts.map(|tasks| tasks.end.0 - tasks.start.0));
        let mut open_parts = FixedBitSet::with_capacity(free_in_part.len());
        open_parts.extend((0..free_in_part.len()).filter(|&part| free_in_part[part] > 0));
        Self {
            events: Events::default(),
            attempts,
            free: Runs::all(plan.tasks() as u32),
            free_in_part,
            open_parts,
            retries: BTreeSet::new(),
            suspects: BTreeSet::new(),
            grants: BTreeMap::new(),
            grants_by_task: GrantsByTask::new(plan.tasks()),
            pins: BTreeSet::new(),
            commits: Commits::default(),
            inherited: 0,
            authors: Vec::new(),
            inherited_tasks: FixedBitSet::new(),
            inherited_bytes: 0,
            set_aside: Vec::new(),
            troubles: BTreeMap::new(),
            alarms: BTreeSet::new(),
            seats: Vec::new(),
            holders: Holders::default(),
            held_tasks: 0,
            free_bytes: plan.bytes,
            committed_bytes: 0,
            plan,
        }
    }

    /// Ends all grants for good. The plan, the commits and what was set aside stay.
    pub fn freeze(&mut self) {
        self.free = Runs::default();
        self.open_parts.clear();
        self.retries.clear();
        self.suspects.clear();
        self.grants.clear();
        self.grants_by_task = GrantsByTask::new(0);
        self.pins.clear();
        self.held_tasks = 0;
        self.troubles.clear();
        self.alarms.clear();
        self.seats.iter_mut().for_each(Seat::freeze);
        self.holders = Holders::default();
    }

    pub fn pin(&mut self, grant: Grant) {
        self.pins.insert(grant.token);
        self.end_rivals(grant);
    }

    pub fn commit(&mut self, grant: Grant, output: Bytes, now_ms: u64) {
        self.end_rivals(grant);
        self.revoke(grant);
        self.end_rest(grant.task);
        let trouble = self.troubles.remove(&grant.task);
        self.record_commit(grant, output);
        self.weigh_commit(grant.replica, trouble, now_ms);
    }

    pub fn give_back(&mut self, grant: Grant) {
        self.revoke(grant);
        if !self.is_held(grant.task) {
            self.release(grant.task);
        }
    }

    pub fn next_alarm_ms(&self) -> Option<u64> {
        self.alarms.first().map(|&(due_ms, _)| due_ms)
    }

    pub fn ring_alarms(&mut self, now_ms: u64) {
        while let Some(&(due_ms, alarm)) = self.alarms.first()
            && due_ms <= now_ms
        {
            match alarm {
                Alarm::Rested(task) => {
                    self.end_rest(task);
                    if self.retries.contains(&task) {
                        self.offer(task);
                    }
                    continue;
                }
                Alarm::Overdue(replica) => {
                    self.end_wait(replica);
                    self.renew_offers(replica);
                }
                Alarm::Reprieved(replica) => {
                    self.end_bench(replica);
                    self.renew_offers(replica);
                }
            }
            self.review_all();
        }
    }

    /// Whether every task is committed or set aside.
    pub fn is_through(&self) -> bool {
        self.commits.len() + self.set_aside.len() == self.plan.tasks()
    }

    /// Whether a live replica holds a task, or one will try a task again.
    pub fn is_busy(&self) -> bool {
        let is_rest = |(_, alarm): &(u64, Alarm)| matches!(alarm, Alarm::Rested(_));
        !self.grants.is_empty() || self.alarms.iter().any(is_rest)
    }

    pub fn is_held(&self, task: TaskId) -> bool {
        self.grants_of(task).next().is_some()
    }

    pub fn has_work_for(&self, replica: ReplicaId) -> bool {
        self.has_room(replica, None)
            && (self.last_open_part(replica).is_some()
                || self.next_retry(replica).or_else(|| self.next_suspect(replica)).is_some())
    }

    /// The tasks of a part that wait.
    pub fn unclaimed(&self, part: PartId) -> impl Iterator<Item = TaskId> + Clone {
        let tasks = self.plan.tasks_of(part);
        let (free, retries) = (self.free.within(tasks.clone()), self.retries.range(tasks.clone()));
        let suspects = self.suspects.iter().map(|(_, task)| task);
        free.chain(retries.chain(suspects.filter(move |task| tasks.contains(task))).copied())
    }

    pub fn progress(&self) -> Progress {
        Progress {
            tasks: self.plan.tasks() as u32,
            committed_tasks: self.commits.len() as u32,
            held_tasks: self.held_tasks,
            bytes: self.plan.bytes,
            committed_bytes: self.committed_bytes,
            inherited_tasks: self.inherited as u32,
            set_aside_tasks: self.set_aside.len() as u32,
        }
    }

    fn grant(&mut self, grant: Grant) {
        self.held_tasks += u32::from(self.withdraw(grant.task));
        let room = self.room_of(grant.task);
        let seat = &mut self.seats[grant.replica.index()];
        seat.tokens.push_back(grant.token);
        seat.rooms.extend(room.map(|room| (room, grant.task)));
        self.grants.insert(grant.token, grant);
        self.grants_by_task.insert(grant);
    }

    fn record_commit(&mut self, grant: Grant, output: Bytes) {
        let bytes = self.plan.task(grant.task).marks.bytes;
        let seat = &mut self.seats[grant.replica.index()];
        seat.committed_tasks += 1;
        seat.committed_bytes += bytes;
        self.committed_bytes += bytes;
        self.commits.push(grant, output);
    }

    /// Lets a task that is in no place wait where it belongs.
    fn release(&mut self, id: TaskId) {
        self.events.openings += 1;
        let task = self.plan.task(id);
        self.free_bytes += task.marks.bytes;
        match self.troubles.get(&id) {
            Some(it) if it.failures.is_empty() => _ = self.suspects.insert((it.deaths.count, id)),
            Some(_) => {
                self.retries.insert(id);
                self.offer(id);
            }
            None => {
                self.free_in_part[task.part.index()] += 1;
                self.open_parts.insert(task.part.index());
                self.free.insert(id);
            }
        }
    }

    /// Takes a task from where it waits. Returns whether it did.
    fn withdraw(&mut self, task: TaskId) -> bool {
        let was_waiting = match self.troubles.get(&task) {
            Some(it) if it.failures.is_empty() => self.suspects.remove(&(it.deaths.count, task)),
            Some(_) => {
                self.seats.iter_mut().for_each(|seat| _ = seat.offers.remove(&task));
                self.retries.remove(&task)
            }
            None => self.remove_free(task),
        };
        if was_waiting {
            self.free_bytes -= self.plan.task(task).marks.bytes;
        }
        was_waiting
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
        self.events.ended_grants += 1;
        self.grants.remove(&grant.token);
        self.grants_by_task.remove(grant);
        self.pins.remove(&grant.token);
        if let Some(room) = self.room_of(grant.task) {
            self.seats[grant.replica.index()].rooms.remove(&(room, grant.task));
        }
        let backlog = &mut self.seats[grant.replica.index()].tokens;
        if let Ok(position) = backlog.binary_search(&grant.token) {
            backlog.remove(position);
        }
        self.held_tasks -= u32::from(!self.is_held(grant.task));
    }

    fn end_rivals(&mut self, winner: Grant) {
        let rivals = self.grants_of(winner.task).filter(|&token| token != winner.token);
        let rivals: Vec<_> = rivals.map(|token| self.grants[&token]).collect();
        for rival in rivals {
            self.events.lost_grants += 1;
            self.revoke(rival);
            self.seats[rival.replica.index()].losses.push(rival.token);
        }
    }

    fn grants_of(&self, task: TaskId) -> impl Iterator<Item = Token> {
        self.grants_by_task.of(task)
    }

    /// The last of a replica's parts that has a task in `free`.
    fn last_open_part(&self, replica: ReplicaId) -> Option<PartId> {
        let held = self.seats[replica.index()].parts.as_slice();
        let words = held.iter().zip(self.open_parts.as_slice()).map(|(held, open)| held & open);
        let (index, word) = words.enumerate().rfind(|&(_, word)| word != 0)?;
        Some(PartId(index as u32 * usize::BITS + word.ilog2()))
    }
}
