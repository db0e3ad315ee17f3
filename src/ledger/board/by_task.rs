//! Finds a task's grants. Few tasks have more than one, so one is kept in an array and the rest in a set.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use super::Grant;
use crate::ids::{TaskId, Token};

pub(super) struct GrantsByTask {
    one: Vec<Option<NonZeroU64>>,
    others: BTreeSet<(TaskId, Token)>,
}

impl GrantsByTask {
    pub fn new(tasks: usize) -> Self {
        Self { one: vec![None; tasks], others: BTreeSet::new() }
    }

    pub fn insert(&mut self, Grant { task, token, .. }: Grant) {
        match &mut self.one[task.index()] {
            Some(_) => _ = self.others.insert((task, token)),
            vacant => *vacant = NonZeroU64::new(token.0),
        }
    }

    pub fn remove(&mut self, Grant { task, token, .. }: Grant) {
        if self.one[task.index()].take_if(|one| one.get() == token.0).is_none() {
            self.others.remove(&(task, token));
        }
    }

    /// Their order may differ between nodes, so nothing may depend on it.
    pub fn of(&self, task: TaskId) -> impl Iterator<Item = Token> {
        let one = self.one.get(task.index()).copied().flatten().map(|token| Token(token.get()));
        let others = self.others.range((task, Token(0))..=(task, Token(u64::MAX)));
        one.into_iter().chain(others.map(|&(_, token)| token))
    }
}
