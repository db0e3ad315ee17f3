//! A plain model of one running scan, which has no indexes and looks at every task each time.

use allot_proto::v1::{self, ErrorCode};

pub const REPLICAS: usize = 4;
pub const FILES: usize = 4;
pub const TASKS_PER_FILE: usize = 3;
pub const TASKS: usize = FILES * TASKS_PER_FILE;
pub const LEASE_MS: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Pin,
    Commit,
    GiveBack,
    Fail,
}

#[derive(Clone, Default)]
pub struct Task {
    /// Replica and token.
    pub grants: Vec<(usize, u64)>,
    pub pinned: bool,
    committed: bool,
    failed_on: Vec<usize>,
}

impl Task {
    pub fn is_free(&self) -> bool {
        self.grants.is_empty() && !self.committed
    }

    pub fn is_fresh(&self) -> bool {
        self.is_free() && self.failed_on.is_empty()
    }

    fn token_of(&self, replica: usize) -> Option<u64> {
        self.grants.iter().find(|grant| grant.0 == replica).map(|grant| grant.1)
    }
}

#[derive(Clone, Default)]
pub struct Replica {
    pub lease: u64,
    pub expires_ms: u64,
    /// None while it is away.
    pub files: Option<[bool; FILES]>,
    pub losses: Vec<u64>,
}

#[derive(Default)]
pub struct Model {
    pub now_ms: u64,
    pub tasks: [Task; TASKS],
    pub replicas: [Replica; REPLICAS],
    /// Who got each token, from 1.
    pub owners: Vec<usize>,
    pub commits: Vec<u64>,
    pub has_failed: bool,
}

impl Model {
    pub fn holds(&self, replica: usize, task: usize) -> bool {
        self.replicas[replica].files.is_some_and(|files| files[task / TASKS_PER_FILE])
    }

    pub fn leave(&mut self, replica: usize) {
        self.replicas[replica].files = None;
        for task in &mut self.tasks {
            self.has_failed |= task.pinned && task.token_of(replica).is_some();
            task.grants.retain(|grant| grant.0 != replica);
        }
    }

    pub fn renew(&mut self, replica: usize) -> Result<(), ErrorCode> {
        let expires_ms = &mut self.replicas[replica].expires_ms;
        (*expires_ms > self.now_ms).then_some(()).ok_or(ErrorCode::LeaseExpired)?;
        *expires_ms = self.now_ms + LEASE_MS;
        Ok(())
    }

    pub fn claim(
        &mut self,
        replica: usize,
        budget_tasks: u64,
        proposals: &[usize],
        backup: Option<v1::Backup>,
    ) -> Result<Vec<v1::Grant>, ErrorCode> {
        self.renew(replica)?;
        self.replicas[replica].files.ok_or(ErrorCode::Replaced)?;
        let (wanted, mut refused): (Vec<usize>, Vec<usize>) =
            proposals.iter().partition(|&&task| self.tasks[task].is_fresh());
        refused.sort();
        let same_file = |task: usize| {
            let first = task - task % TASKS_PER_FILE;
            (task..first + TASKS_PER_FILE).chain(first..task)
        };
        let fresh = wanted
            .into_iter()
            .chain(refused.into_iter().flat_map(same_file))
            .chain((0..TASKS).rev());
        let order: Vec<usize> = (0..TASKS)
            .filter(|&task| self.may_retry(replica, task))
            .chain(fresh.filter(|&task| self.tasks[task].is_fresh() && self.holds(replica, task)))
            .collect();
        let mut grants = Vec::new();
        for task in order {
            if self.tasks[task].is_free() && (grants.len() as u64) < budget_tasks.max(1) {
                grants.push(self.grant(replica, task));
            }
        }
        let backup =
            backup.filter(|_| grants.is_empty()).and_then(|wish| self.backup(replica, wish));
        grants.extend(backup.map(|task| self.grant(replica, task)));
        Ok(grants)
    }

    pub fn act(&mut self, replica: usize, token: u64, act: Act) -> Result<(), ErrorCode> {
        self.renew(replica)?;
        let held = self.tasks.iter_mut().find(|task| task.token_of(replica) == Some(token));
        let task = held.ok_or(ErrorCode::StaleToken)?;
        if matches!(act, Act::Pin | Act::Commit) {
            for (loser, lost) in task.grants.extract_if(.., |grant| grant.0 != replica) {
                self.replicas[loser].losses.push(lost);
            }
        }
        task.grants.retain(|grant| grant.0 != replica || act == Act::Pin);
        match act {
            Act::Pin => task.pinned = true,
            Act::Commit => {
                task.committed = true;
                self.commits.push(token);
            }
            Act::GiveBack => self.has_failed |= task.pinned,
            Act::Fail => {
                task.failed_on.push(replica);
                self.has_failed |= task.pinned || (task.failed_on.len() >= 5 && task.is_free());
            }
        }
        Ok(())
    }

    fn may_retry(&self, replica: usize, task: usize) -> bool {
        let failed_on = &self.tasks[task].failed_on;
        let tries = |replica| failed_on.iter().filter(|&&failed| failed == replica).count();
        let has_tried_less = |other| self.holds(other, task) && tries(other) < tries(replica);
        (self.tasks[task].is_free() && !failed_on.is_empty() && self.holds(replica, task))
            && !(0..REPLICAS).any(has_tried_less)
    }

    fn backup(&self, replica: usize, wish: v1::Backup) -> Option<usize> {
        let mut ranked = Vec::new();
        for (number, task) in self.tasks.iter().enumerate() {
            let barred = task.pinned
                || (task.failed_on.contains(&replica) && !(wish.again && task.failed_on.len() < 3))
                || task.token_of(replica).is_some()
                || !self.holds(replica, number);
            if wish.again && !barred && task.is_free() {
                ranked.push(((0, 0, 0, 0), number));
            }
            for &(owner, token) in task.grants.iter().filter(|_| !barred) {
                let backlog = || self.tasks.iter().filter_map(|task| task.token_of(owner));
                let older = backlog().filter(|&other| other < token).count();
                let allowed = match task.grants.len() {
                    1 => older >= wish.spare as usize,
                    grants => grants == 2 && wish.again,
                };
                let rank = (task.grants.len(), TASKS - backlog().count(), owner, TASKS - older);
                ranked.extend(allowed.then_some((rank, number)));
            }
        }
        ranked.into_iter().min().map(|(_, task)| task)
    }

    fn grant(&mut self, replica: usize, task: usize) -> v1::Grant {
        self.owners.push(replica);
        let token = self.owners.len() as u64;
        self.tasks[task].grants.push((replica, token));
        v1::Grant { task: task as u32, token }
    }
}
