//! Decides who may retry a task that is in *trouble*, and when the task is given up, or *set
//! aside*.
//!
//! A task is in trouble if a replica has reported that it failed, or has died while running it.
//! Neither proves that the task is at fault. A failure may come from a broken replica, so it is
//! held against the task only if that replica also commits, or if every replica with the part has
//! failed it too. From its second failure, a task *rests* for a while before the next try.
//!
//! A death makes the task a *suspect*, but may come from another task of that replica, or from
//! outside. So with each further death the task shares its replica with fewer others, and deaths
//! are held against it only once it has been alone in some.

use allot_proto::internal::DeathsRecord;

use super::{Alarm, Board, Grant};
use crate::ids::{ReplicaId, TaskId};

/// After the second failure. It doubles with each further one.
const FIRST_REST_MS: u64 = 1000;
const LONGEST_REST_MS: u64 = 30_000;
/// Fewer than these may well be bad luck, however few attempts a scan allows.
const FEWEST_DEATHS: u32 = 3;
const FEWEST_DEATHS_ALONE: u32 = 2;
/// Each death after the first divides the tasks that may share a suspect's replica by this.
const CROWD_DIVISOR: u32 = 4;

#[derive(Default)]
pub(super) struct Trouble {
    pub failures: Vec<Failure>,
    pub deaths: DeathsRecord,
    pub rests_until_ms: Option<u64>,
    /// The last one, kept only from when it may be the last of all.
    pub error: String,
    pub is_set_aside: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Failure {
    pub replica: ReplicaId,
    /// How many tasks the replica had committed by then.
    pub commits_before: u32,
    /// Whether the last thing that the replica had reported was a commit.
    pub follows_commit: bool,
}

impl Trouble {
    pub fn failures_on(&self, replica: ReplicaId) -> usize {
        self.failures.iter().filter(|failure| failure.replica == replica).count()
    }

    fn tries(&self) -> usize {
        self.failures.len() + self.deaths.count as usize
    }

    fn deaths_of_its_making(&self) -> usize {
        let DeathsRecord { count, alone, .. } = self.deaths;
        if count >= FEWEST_DEATHS && alone >= FEWEST_DEATHS_ALONE { count as usize } else { 0 }
    }
}

impl Board {
    /// As rules 1 have it, where every failure counts. Returns how often the task has now failed.
    pub fn fail_outright(&mut self, grant: Grant) -> usize {
        let failures = &mut self.troubles.entry(grant.task).or_default().failures;
        failures.push(Failure { replica: grant.replica, commits_before: 0, follows_commit: false });
        let count = failures.len();
        self.give_back(grant);
        count
    }

    /// Returns how many bytes of the error it keeps.
    pub fn fail(&mut self, grant: Grant, error: &str, now_ms: u64) -> usize {
        // What a benched replica does with the rest of its backlog says nothing of those tasks.
        if !self.may_take(grant.replica, grant.task) {
            self.give_back(grant);
            return 0;
        }
        let failure = self.seats[grant.replica.index()].note_failure(grant.replica, error);
        self.end_rest(grant.task);
        let trouble = self.troubles.entry(grant.task).or_default();
        trouble.failures.push(failure);
        trouble.error = if trouble.tries() >= self.attempts { error.into() } else { String::new() };
        let (count, kept_bytes) = (trouble.failures.len(), trouble.error.len());
        // Past its attempts a task goes only to holders that have not tried it, which need no pause.
        if (2..self.attempts).contains(&count) {
            let until_ms = now_ms + LONGEST_REST_MS.min(FIRST_REST_MS << (count - 2).min(16));
            trouble.rests_until_ms = Some(until_ms);
            self.alarms.insert((until_ms, Alarm::Rested(grant.task)));
        }
        self.give_back(grant);
        kept_bytes
    }

    /// Ends the grants that a replica was probably running when it died.
    pub fn suspect_tasks_of(&mut self, replica: ReplicaId, name: &str) {
        let seat = &self.seats[replica.index()];
        // A task starts while the commit of the one before it is on its way.
        let running = seat.tokens.iter().take(2 * seat.standing.slots.max(1) as usize);
        let running = Vec::from_iter(running.map(|token| self.grants[token]));
        let (crowd, was_alone) = (running.len() as u32, seat.tokens.len() == 1);
        for grant in running {
            self.revoke(grant);
            if self.is_held(grant.task) {
                continue;
            }
            let Trouble { deaths, error, .. } = self.troubles.entry(grant.task).or_default();
            deaths.count += 1;
            deaths.alone += u32::from(was_alone);
            deaths.room = (deaths.count > 1).then_some((crowd / CROWD_DIVISOR).max(1));
            *error = format!("its replica died under it {} times, last {name:?}", deaths.count);
            self.release(grant.task);
        }
    }

    /// Sets aside each waiting task that has used up its attempts.
    pub fn review_all(&mut self) {
        let waiting = self.retries.iter().chain(self.suspects.iter().map(|(_, task)| task));
        let hopeless = Vec::from_iter(waiting.copied().filter(|&task| self.is_hopeless(task)));
        hopeless.into_iter().for_each(|task| self.put_aside(task));
    }

    pub fn review(&mut self, task: TaskId) {
        if self.troubles.contains_key(&task) && !self.is_held(task) && self.is_hopeless(task) {
            self.put_aside(task);
        }
    }

    /// How often a task has failed, and last where. None if it is deaths that are held against it.
    pub fn failures_of(&self, task: TaskId) -> Option<(usize, ReplicaId)> {
        let trouble = self.troubles.get(&task).filter(|it| it.deaths_of_its_making() == 0)?;
        Some((trouble.failures.len(), trouble.failures.last()?.replica))
    }

    /// Whether one replica's commit or pin may give another something to claim.
    pub fn has_troubles(&self) -> bool {
        self.troubles.len() > self.set_aside.len() || !self.alarms.is_empty()
    }

    pub(super) fn put_aside(&mut self, task: TaskId) {
        self.end_rest(task);
        self.withdraw(task);
        let trouble = self.troubles.entry(task).or_default();
        trouble.is_set_aside = true;
        self.set_aside.push((task, std::mem::take(&mut trouble.error)));
    }

    /// Drops all failures on a replica that has turned out to be broken.
    pub(super) fn forgive_failures_on(&mut self, replica: ReplicaId) {
        let blamed =
            self.troubles.iter().filter(|(_, it)| !it.is_set_aside && it.failures_on(replica) > 0);
        for task in Vec::from_iter(blamed.map(|(&task, _)| task)) {
            self.end_rest(task);
            let was_waiting = self.withdraw(task);
            let trouble = self.troubles.entry(task).or_default();
            trouble.failures.retain(|failure| failure.replica != replica);
            if trouble.tries() == 0 {
                self.troubles.remove(&task);
            }
            if was_waiting {
                self.release(task);
            }
        }
    }

    pub(super) fn end_rest(&mut self, task: TaskId) {
        if let Some(until_ms) = self.troubles.get_mut(&task).and_then(|it| it.rests_until_ms.take())
        {
            self.alarms.remove(&(until_ms, Alarm::Rested(task)));
            self.events.openings += 1;
        }
    }

    /// The most grants that the task's holder may have, if there is a limit.
    pub(super) fn room_of(&self, task: TaskId) -> Option<u32> {
        self.troubles.get(&task)?.deaths.room
    }

    /// Whether one more grant, of this task or of any without a limit, leaves each the room that it needs.
    pub(super) fn has_room(&self, replica: ReplicaId, task: Option<TaskId>) -> bool {
        let seat = &self.seats[replica.index()];
        let held = seat.rooms.first().map(|&(room, _)| room);
        let mut rooms = held.into_iter().chain(task.and_then(|task| self.room_of(task)));
        rooms.all(|room| seat.tokens.len() < room as usize)
    }

    pub(super) fn next_retry(&self, replica: ReplicaId) -> Option<TaskId> {
        let mut offers = self.seats[replica.index()].offers.iter().copied();
        offers.find(|&task| self.has_room(replica, Some(task)))
    }

    pub(super) fn next_suspect(&self, replica: ReplicaId) -> Option<TaskId> {
        let mut suspects = self.suspects.iter().map(|&(_, task)| task);
        suspects.find(|&task| self.may_take(replica, task) && self.has_room(replica, Some(task)))
    }

    /// Says who may take a task of `retries`.
    pub(super) fn offer(&mut self, task: TaskId) {
        let (trouble, part) = (&self.troubles[&task], self.plan.part_of(task));
        let holders = Vec::from_iter(self.holders.of(part));
        // A broken replica is always idle, and would otherwise use up the attempts of a sound one.
        // For the same reason, the last attempt waits for a sound one that restarts.
        let is_spent = trouble.failures.len() >= self.attempts;
        let awaited = is_spent.then(|| self.witnesses(part)).into_iter().flatten();
        let fewest = holders.iter().copied().chain(awaited).map(|it| trouble.failures_on(it)).min();
        for holder in holders {
            let offers = &mut self.seats[holder.index()].offers;
            if Some(trouble.failures_on(holder)) == fewest && trouble.rests_until_ms.is_none() {
                offers.insert(task);
            } else {
                offers.remove(&task);
            }
        }
    }

    fn is_hopeless(&self, task: TaskId) -> bool {
        let (trouble, part) = (&self.troubles[&task], self.plan.part_of(task));
        // A replica that resumes the scan whenever it comes back would never hear of an end that
        // its own death had brought about. So that end waits for a live holder.
        let deaths = Some(trouble.deaths_of_its_making())
            .filter(|&deaths| deaths > 0 && self.holders.of(part).next().is_some());
        let needed = self.attempts.saturating_sub(deaths.unwrap_or(0));
        let is_credible = |failure: &&Failure| {
            failure.follows_commit
                || self.seats[failure.replica.index()].committed_tasks > failure.commits_before
        };
        let has_tried = |holder| trouble.failures_on(holder) > 0;
        trouble.failures.len() >= needed
            && (trouble.failures.iter().filter(is_credible).count() >= needed
                || self.witnesses(part).all(has_tried))
    }
}
