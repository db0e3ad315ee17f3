//! A board in a snapshot. Only facts are saved; replaying them rebuilds the indexes.

use allot_proto::internal::{
    BoardState, CommitState, FailureState, GrantState, LossesState, TaskState,
};
use allot_proto::v1::Names;

use super::{Board, Commit, Grant, Seat};
use crate::cover::Cover;
use crate::ids::{PartId, ReplicaId, TaskId, Token};
use crate::plan::{Plan, Task};

impl Board {
    pub fn save(&self) -> BoardState {
        let task = |task: &Task| TaskState { part: task.part.0, marks: Some(task.marks) };
        let commit = |commit: &Commit| CommitState {
            grant: Some(commit.grant.into()),
            output: commit.output.clone(),
        };
        let failure = |(task, replicas): (&TaskId, &Vec<ReplicaId>)| FailureState {
            task: task.0,
            replicas: replicas.iter().map(|replica| replica.0).collect(),
        };
        let losses =
            |seat: &Seat| LossesState { tokens: seat.losses.iter().map(|token| token.0).collect() };
        BoardState {
            cover: self.plan.cover.parts.clone(),
            drop_ranges: self.plan.cover.drop_ranges(),
            tasks: self.plan.tasks.iter().map(task).collect(),
            grants: self.grants.values().map(|&grant| grant.into()).collect(),
            commits: self.commits.iter().map(commit).collect(),
            failures: self.failures.iter().map(failure).collect(),
            pins: self.pins.iter().map(|token| token.0).collect(),
            losses: self.seats.iter().map(losses).collect(),
        }
    }

    /// The replicas come back away, and must be seated.
    pub fn restore(state: BoardState, names: Names, replicas: usize) -> Self {
        let cover = Cover::restore(names, state.cover, &state.drop_ranges);
        let task = |task: TaskState| Task {
            part: PartId(task.part),
            marks: task.marks.unwrap_or_default(),
        };
        let mut board = Self::new(Plan::new(cover, state.tasks.into_iter().map(task).collect()));
        board.seats.resize_with(replicas, Default::default);
        for failure in state.failures {
            let task = TaskId(failure.task);
            board.failures.insert(task, failure.replicas.into_iter().map(ReplicaId).collect());
            board.free.remove(&task);
            board.retries.insert(task);
        }
        for commit in state.commits {
            let grant = commit.grant.unwrap_or_default().into();
            board.grant(grant);
            board.commit(grant, commit.output);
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

impl From<Grant> for GrantState {
    fn from(grant: Grant) -> Self {
        Self { token: grant.token.0, task: grant.task.0, replica: grant.replica.0 }
    }
}

impl From<GrantState> for Grant {
    fn from(state: GrantState) -> Self {
        Self {
            token: Token(state.token),
            task: TaskId(state.task),
            replica: ReplicaId(state.replica),
        }
    }
}
