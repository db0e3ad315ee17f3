//! A board in a snapshot. Only facts are saved; replaying them rebuilds the indexes.

use allot_proto::internal::{BoardRecord, FailureRecord, GrantRecord, LossesRecord};
use allot_proto::v1::Names;
use allot_proto::v1::start_scan::TaskSize;

use super::commits::unpack;
use super::{Board, Grant, Seat};
use crate::cover::Cover;
use crate::ids::{ReplicaId, TaskId, Token};
use crate::plan::Plan;

impl Board {
    pub fn save(&self) -> BoardRecord {
        let (task_marks, task_bytes) = match self.plan.task_size {
            TaskSize::TaskMarks(marks) => (Some(marks), 0),
            TaskSize::TaskBytes(bytes) => (None, bytes),
        };
        let failure = |(task, replicas): (&TaskId, &Vec<ReplicaId>)| FailureRecord {
            task: task.0,
            replicas: replicas.iter().map(|replica| replica.0).collect(),
        };
        let losses = |seat: &Seat| LossesRecord {
            tokens: seat.losses.iter().map(|token| token.0).collect(),
        };
        BoardRecord {
            cover: self.plan.cover.parts.iter().map(|listed| listed.part.clone()).collect(),
            drop_ranges: self.plan.cover.drop_ranges(),
            task_marks,
            task_bytes,
            grants: self.grants.values().map(|&grant| grant.into()).collect(),
            commits: self.commits.grants.iter().map(|&grant| grant.into()).collect(),
            outputs: self.commits.blocks(),
            failures: self.failures.iter().map(failure).collect(),
            pins: self.pins.iter().map(|token| token.0).collect(),
            losses: self.seats.iter().map(losses).collect(),
        }
    }

    /// The replicas come back away, and must be seated.
    pub fn restore(state: BoardRecord, names: Names, replicas: usize) -> Self {
        let cover = Cover::restore(names, state.cover, &state.drop_ranges);
        let size =
            state.task_marks.map_or(TaskSize::TaskBytes(state.task_bytes), TaskSize::TaskMarks);
        let mut board = Self::new(Plan::new(cover, size, u64::MAX).expect("there is no limit"));
        board.seats.resize_with(replicas, Default::default);
        for failure in state.failures {
            let task = TaskId(failure.task);
            board.failures.insert(task, failure.replicas.into_iter().map(ReplicaId).collect());
            board.remove_free(task);
            board.retries.insert(task);
        }
        for (grant, output) in state.commits.into_iter().zip(state.outputs.iter().flat_map(unpack))
        {
            board.grant(grant.into());
            board.commit(grant.into(), output);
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
