//! Decides which commits may wait, so that several share one write.
//!
//! A write costs the cluster about the same for one commit as for many. That matters only where tasks are
//! quick. So a commit waits only under an `Executor`, which starts the next task meanwhile, and only while
//! more tasks are queued, so that it never holds up the end of a scan. A replica that claims just in time
//! never waits, since its tasks may have effects that a crash should not repeat.

use std::time::Duration;

use super::state::State;

const QUICK_TASK: Duration = Duration::from_millis(50);
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(100);
const MOST_WAITING: usize = 8;

#[derive(Default)]
pub(super) struct Grouping {
    pub is_allowed: bool,
    /// Whether the last claim told the ledger that commits may wait.
    is_announced: bool,
    /// No fewer than those that wait now.
    waiting: usize,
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
pub(super) fn may_wait(state: &mut State) -> bool {
    let has_more = state.queue.len() > state.most_running;
    let grouping = &mut state.grouping;
    let may_wait = grouping.is_announced && has_more && grouping.waiting < MOST_WAITING;
    grouping.waiting = if may_wait { grouping.waiting + 1 } else { 0 };
    may_wait
}

#[cfg(test)]
mod tests {
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::replica::policy::PlannedTask;
    use crate::replica::state::Granted;
    use crate::session::LeaseId;

    /// The slots of a claim that gets 12 tasks, and which of their commits wait.
    fn run(is_allowed: bool, task_time: Option<Duration>) -> (u32, String) {
        let mut state = State::default();
        task_time.into_iter().for_each(|time| state.count_commit(1, time));
        (state.most_running, state.grouping.is_allowed) = (1, is_allowed);
        let slots = slots_for_claim(&mut state);
        let task = PlannedTask { part: 0, marks: Default::default() };
        let granted = |token| Granted::new(task, token, LeaseId(1), &CancellationToken::new());
        state.enqueue((0..12).map(granted).collect());
        let commit = || state.start_next().map(|_| if may_wait(&mut state) { 'w' } else { '.' });
        (slots, std::iter::from_fn(commit).collect())
    }

    #[test]
    fn commits_wait_in_groups_that_suspicion_reaches_past_and_never_at_the_end() {
        assert_eq!(run(true, Some(QUICK_TASK / 2)), (5, "wwwwwwww.w..".into()));
    }

    #[test]
    fn no_commit_waits_unless_tasks_are_known_to_be_quick_and_that_is_allowed() {
        for (is_allowed, time) in
            [(true, None), (true, Some(QUICK_TASK)), (false, Some(Duration::ZERO))]
        {
            assert_eq!(run(is_allowed, time), (1, ".".repeat(12)));
        }
    }
}
