//! Saves a board in a snapshot, and rebuilds it from a record that has passed `consistency`.
//!
//! Only facts are saved, such as grants, commits and failures. Restoring cuts the plan again and
//! replays them on a new board, which rebuilds the indexes with the same code that normally keeps
//! them.

use std::sync::Arc;

use allot_proto::internal::{
    BoardRecord, FailureRecord, GrantRecord, LossesRecord, SetAsideRecord, StandingRecord,
};
use allot_proto::v1::Names;
use allot_proto::v1::start_scan::TaskSize;

use super::commits::{Commits, unpack};
use super::trouble::{Failure, Trouble};
use super::{Alarm, Board, Grant, Seat};
use crate::announcement::Listed;
use crate::cover::Cover;
use crate::ids::{ReplicaId, TaskId, Token};
use crate::plan::Plan;

/// The parts and the commits of a board, shared with it.
pub(crate) struct BoardBulk {
    cover: Vec<Arc<Listed>>,
    commits: Commits,
}

impl BoardBulk {
    pub fn add_to(self, record: &mut BoardRecord) {
        record.cover = self.cover.into_iter().map(|listed| listed.part.clone()).collect();
        record.commits.reserve_exact(self.commits.len());
        record.commits.extend(self.commits.grants().map(GrantRecord::from));
        record.outputs = self.commits.output_blocks();
    }
}

impl Board {
    pub fn bulk(&self) -> BoardBulk {
        BoardBulk { cover: self.plan.cover.parts.clone(), commits: self.commits.clone() }
    }

    pub fn save_without_bulk(&self) -> BoardRecord {
        let (task_marks, task_bytes) = match self.plan.task_size {
            TaskSize::TaskMarks(marks) => (Some(marks), 0),
            TaskSize::TaskBytes(bytes) => (None, bytes),
        };
        let standings = (0..).zip(&self.seats).filter(|(_, it)| it.standing != Default::default());
        let set_aside = |(task, error): &(TaskId, String)| SetAsideRecord {
            task: task.0,
            error: error.clone(),
        };
        let losses = |seat: &Seat| LossesRecord {
            tokens: seat.losses.iter().map(|token| token.0).collect(),
        };
        BoardRecord {
            cover: Vec::new(),
            drop_ranges: self.plan.cover.drop_ranges(),
            task_marks,
            task_bytes,
            grants: self.grants.values().map(|&grant| grant.into()).collect(),
            commits: Vec::new(),
            outputs: Vec::new(),
            failures: self.troubles.iter().map(|(&task, trouble)| trouble.save(task)).collect(),
            pins: self.pins.iter().map(|token| token.0).collect(),
            losses: self.seats.iter().map(losses).collect(),
            inherited: self.inherited as u32,
            authors: self.authors.clone(),
            set_aside: self.set_aside.iter().map(set_aside).collect(),
            standings: standings
                .map(|(replica, seat)| StandingRecord { replica, ..seat.standing.clone() })
                .collect(),
        }
    }

    /// The replicas come back away, and must be seated.
    pub fn restore(state: BoardRecord, names: Names, replicas: usize, attempts: usize) -> Self {
        let cover = Cover::restore(names, state.cover, &state.drop_ranges);
        let size =
            state.task_marks.map_or(TaskSize::TaskBytes(state.task_bytes), TaskSize::TaskMarks);
        let plan = Plan::new(cover, size, u64::MAX).expect("there is no limit");
        let mut board = Self { authors: state.authors, ..Self::new(plan, attempts) };
        board.seats.resize_with(replicas, Default::default);
        for standing in state.standings {
            let replica = ReplicaId(standing.replica);
            board.alarms.extend(standing.awaited_until_ms.map(|ms| (ms, Alarm::Overdue(replica))));
            board
                .alarms
                .extend(standing.benched_until_ms.map(|ms| (ms, Alarm::Reprieved(replica))));
            board.seats[replica.index()].standing = StandingRecord { replica: 0, ..standing };
        }
        for record in state.failures {
            let task = TaskId(record.task);
            board.alarms.extend(record.rests_until_ms.map(|ms| (ms, Alarm::Rested(task))));
            board.withdraw(task);
            board.troubles.insert(task, Trouble::restore(record));
            board.release(task);
        }
        for SetAsideRecord { task, error } in state.set_aside {
            board.withdraw(TaskId(task));
            board.troubles.entry(TaskId(task)).or_default().error = error;
            board.put_aside(TaskId(task));
        }
        for (grant, output) in state.commits.into_iter().zip(state.outputs.iter().flat_map(unpack))
        {
            if board.inherited < state.inherited as usize {
                board.take_over(grant.into(), output);
            } else {
                board.withdraw(TaskId(grant.task));
                board.record_commit(grant.into(), output);
            }
        }
        for grant in state.grants {
            board.grant(grant.into());
        }
        board.pins = state.pins.into_iter().map(Token).collect();
        for (seat, losses) in board.seats.iter_mut().zip(state.losses) {
            seat.losses = losses.tokens.into_iter().map(Token).collect();
        }
        board
    }
}

impl Trouble {
    fn save(&self, task: TaskId) -> FailureRecord {
        // Rules 1 have neither.
        let is_detailed = self.failures.iter().any(|failure| failure.commits_before > 0);
        let details = || self.failures.iter().filter(|_| is_detailed);
        FailureRecord {
            task: task.0,
            replicas: self.failures.iter().map(|failure| failure.replica.0).collect(),
            commits_before: details().map(|failure| failure.commits_before).collect(),
            follows_commit: details().map(|failure| failure.follows_commit).collect(),
            deaths: Some(self.deaths).filter(|deaths| deaths.count > 0),
            rests_until_ms: self.rests_until_ms,
            error: self.error.clone(),
        }
    }

    fn restore(record: FailureRecord) -> Self {
        let failure = |(index, &replica)| Failure {
            replica: ReplicaId(replica),
            commits_before: record.commits_before.get(index).copied().unwrap_or_default(),
            follows_commit: record.follows_commit.get(index).copied().unwrap_or_default(),
        };
        Self {
            failures: record.replicas.iter().enumerate().map(failure).collect(),
            deaths: record.deaths.unwrap_or_default(),
            rests_until_ms: record.rests_until_ms,
            error: record.error,
            is_set_aside: false,
        }
    }
}

impl From<Grant> for GrantRecord {
    fn from(grant: Grant) -> Self {
        Self { token: grant.token.0, task: grant.task.0, replica: grant.replica.0 }
    }
}

impl From<GrantRecord> for Grant {
    fn from(state: GrantRecord) -> Self {
        Self {
            token: Token(state.token),
            task: TaskId(state.task),
            replica: ReplicaId(state.replica),
        }
    }
}
