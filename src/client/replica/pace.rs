//! Decides how many tasks to claim, for a replica with the option `just_in_time`.
//!
//! The bytes of a task say little about its cost when any program may run on it, and a task in one
//! replica's queue is kept from the others. So this replica asks for one task for each that it
//! could start now. It queues more only if its tasks are so quick that a claim's round trip would
//! slow them, and gives back any that waits long in the queue after all.

use std::time::{Duration, Instant};

use super::state::State;

/// How much work is queued for each slot.
const LOOKAHEAD: Duration = Duration::from_millis(50);
const MOST_QUEUED_PER_SLOT: usize = 16;
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub(super) fn wanted(state: &State, may_queue: bool) -> usize {
    let idle_slots = state.most_running.saturating_sub(state.running.len());
    let ahead = if may_queue { queue_target(state) } else { 0 };
    (idle_slots + ahead).saturating_sub(state.queue.len()).max(1)
}

pub(super) fn runs_low(state: &State) -> bool {
    2 * state.queue.len() < queue_target(state)
}

pub(super) fn next_leftover_at(state: &State) -> Option<Instant> {
    state.queue.first_key_value().map(|(_, granted)| granted.at + LONGEST_WAIT)
}

/// Returns their tokens.
pub(super) fn take_leftovers(state: &mut State) -> Vec<u64> {
    let leftovers = state.queue.extract_if(.., |_, granted| granted.at.elapsed() >= LONGEST_WAIT);
    let tokens = Vec::from_iter(leftovers.map(|(token, _)| token));
    state.has_overclaimed |= !tokens.is_empty();
    tokens
}

fn queue_target(state: &State) -> usize {
    let time = state.typical_time().filter(|_| !state.has_overclaimed);
    let per_slot = time.map_or(0, |time| LOOKAHEAD.div_duration_f32(time) as usize);
    per_slot.min(MOST_QUEUED_PER_SLOT) * state.most_running
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_quick_tasks_are_claimed_ahead() {
        let wanted_after = |millis: Option<u64>, has_overclaimed| {
            let mut state = State::default();
            millis.into_iter().for_each(|ms| state.count_commit(1, Duration::from_millis(ms)));
            (state.most_running, state.has_overclaimed) = (3, has_overclaimed);
            (wanted(&state, true), wanted(&state, false), runs_low(&state))
        };
        assert_eq!(wanted_after(None, false), (3, 3, false));
        assert_eq!(wanted_after(Some(1000), false), (3, 3, false));
        assert_eq!(wanted_after(Some(20), false), (3 + 6, 3, true));
        assert_eq!(wanted_after(Some(0), false), (3 + 48, 3, true));
        assert_eq!(wanted_after(Some(0), true), (3, 3, false));
    }
}
