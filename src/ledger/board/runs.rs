//! A set of tasks, kept as runs of consecutive numbers, so that all tasks of a plan take one entry.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::ids::TaskId;

/// The first task of each run, by its last. Runs may touch.
#[derive(Default)]
pub(super) struct Runs(BTreeMap<u32, u32>);

impl Runs {
    pub fn all(tasks: u32) -> Self {
        Self(tasks.checked_sub(1).map(|last| (last, 0)).into_iter().collect())
    }

    pub fn contains(&self, task: TaskId) -> bool {
        self.first_from(task) == Some(task)
    }

    /// The task must not be in the set.
    pub fn insert(&mut self, task: TaskId) {
        self.0.insert(task.0, task.0);
    }

    pub fn remove(&mut self, TaskId(task): TaskId) -> bool {
        let run = self.0.range_mut(task..).next().filter(|(_, first)| **first <= task);
        let Some((&last, first)) = run else { return false };
        let first = std::mem::replace(first, task + 1);
        if task == last {
            self.0.remove(&last);
        }
        if first < task {
            self.0.insert(task - 1, first);
        }
        true
    }

    pub fn first_from(&self, TaskId(task): TaskId) -> Option<TaskId> {
        self.0.range(task..).next().map(|(_, &first)| TaskId(first.max(task)))
    }

    pub fn last_before(&self, TaskId(end): TaskId) -> Option<TaskId> {
        let task = TaskId(end.checked_sub(1)?);
        let earlier = || self.0.range(..end).next_back().map(|(&last, _)| TaskId(last));
        self.contains(task).then_some(task).or_else(earlier)
    }

    pub fn within(&self, tasks: Range<TaskId>) -> impl Iterator<Item = TaskId> + Clone {
        let next = |task: &TaskId| self.first_from(TaskId(task.0 + 1));
        let from_start = std::iter::successors(self.first_from(tasks.start), next);
        from_start.take_while(move |&task| task < tasks.end)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn runs_agree_with_a_plain_set(tasks in 0..12u32, flips in vec(0..12u32, 0..30)) {
            let (mut runs, mut set) = (Runs::all(tasks), BTreeSet::from_iter((0..tasks).map(TaskId)));
            for flip in flips.into_iter().map(TaskId) {
                let was_in = set.remove(&flip);
                assert_eq!(runs.remove(flip), was_in);
                if !was_in {
                    set.insert(flip);
                    runs.insert(flip);
                }
                for task in (0..14).map(TaskId) {
                    assert_eq!(runs.last_before(task), set.range(..task).next_back().copied());
                    let five = task..TaskId(task.0 + 5);
                    assert!(runs.within(five.clone()).eq(set.range(five).copied()));
                }
            }
        }
    }
}
