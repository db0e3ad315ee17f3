//! Decides which commits may wait, so that several share one write.
//!
//! A write costs the cluster about the same for one commit as for many. That matters only where tasks are
//! quick. So a commit waits only under an `Executor`, which starts the next task meanwhile, and only while
//! more tasks are queued, so that it never holds up the end of a scan. A replica never waits if its tasks
//! may have effects that a crash should not repeat: if it claims just in time, takes no backups, or has pinned one.

use std::time::Duration;

use super::ReplicaOptions;
use super::state::State;

const QUICK_TASK: Duration = Duration::from_millis(50);
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(100);
const MOST_WAITING: usize = 8;

#[derive(Default)]
pub(super) struct Grouping {
    is_allowed: bool,
    /// Whether the last claim told the ledger that commits may wait.
    is_announced: bool,
    /// No fewer than those that wait now.
    waiting: usize,
}

impl Grouping {
    pub fn allow_if_safe(&mut self, options: &ReplicaOptions) {
        self.is_allowed = options.backups && !options.just_in_time;
    }

    pub fn forbid(&mut self) {
        *self = Self::default();
    }
}

/// The ledger suspects twice this many of a dead replica's oldest grants of having killed it. Those
/// must reach past the commits that wait, to the tasks that run.
pub(super) fn slots_for_claim(state: &mut State) -> u32 {
    let is_quick = state.typical_time().is_some_and(|time| time < QUICK_TASK);
    let grouping = &mut state.grouping;
    (grouping.is_announced, grouping.waiting) = (grouping.is_allowed && is_quick, 0);
    (state.most_running + if grouping.is_announced { MOST_WAITING / 2 } else { 0 }) as u32
}

/// Counts the commit, so it is asked once for each.
pub(super) fn may_wait(state: &mut State, run_time: Duration) -> bool {
    let is_worth_it = run_time < QUICK_TASK && state.queue.len() > state.most_running;
    let grouping = &mut state.grouping;
    let may_wait = grouping.is_announced && is_worth_it && grouping.waiting < MOST_WAITING;
    grouping.waiting = if may_wait { grouping.waiting + 1 } else { 0 };
    may_wait
}

#[cfg(test)]
mod tests {
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::Names;
    use crate::replica::policy::PlannedTask;
    use crate::replica::state::Granted;
    use crate::session::LeaseId;

    const QUICK: Duration = Duration::from_millis(1);

    fn options() -> ReplicaOptions {
        ReplicaOptions::new("a", Names::Files)
    }

    /// The state after a claim that got 12 tasks, and the slots that the claim gave.
    fn claimed(options: &ReplicaOptions, earlier_task: Option<Duration>) -> (State, u32) {
        let mut state = State::default();
        state.most_running = 1;
        earlier_task.into_iter().for_each(|time| state.count_commit(1, time));
        state.grouping.allow_if_safe(options);
        let slots = slots_for_claim(&mut state);
        let task = PlannedTask { part: 0, marks: Default::default() };
        let granted = |token| Granted::new(task, token, LeaseId(1), &CancellationToken::new());
        state.enqueue((0..12).map(granted).collect());
        (state, slots)
    }

    fn waits(mut state: State, run_time: Duration) -> String {
        let commit = || {
            let token = state.start_next()?.token;
            state.running.remove(&token);
            Some(may_wait(&mut state, run_time))
        };
        std::iter::from_fn(commit).map(|waits| if waits { 'w' } else { '.' }).collect()
    }

    #[test]
    fn commits_wait_in_groups_that_suspicion_reaches_past_and_never_at_the_end() {
        let (state, slots) = claimed(&options(), Some(QUICK));
        assert_eq!((slots, &*waits(state, QUICK)), (5, "wwwwwwww.w.."));
    }

    #[test]
    fn no_commit_waits_unless_tasks_are_known_to_be_quick_and_free_of_effects() {
        let none = ".".repeat(12);
        for (options, earlier_task) in [
            (options(), None),
            (options(), Some(QUICK_TASK)),
            (options().backups(false), Some(QUICK)),
            (options().just_in_time(true), Some(QUICK)),
        ] {
            let (state, slots) = claimed(&options, earlier_task);
            assert_eq!((slots, &waits(state, QUICK)), (1, &none));
        }
        let mut state = claimed(&options(), Some(QUICK)).0;
        state.grouping.forbid();
        assert_eq!(waits(state, QUICK), none);
        assert_eq!(waits(claimed(&options(), Some(QUICK)).0, QUICK_TASK), none);
    }
}
