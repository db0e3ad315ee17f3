//! What a node remembers of leaders and elections, and, while it leads, of its followers' answers.
//!
//! It is only memory, and none of it outlasts a restart. `leadership` acts on it.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::types::Vote;

/// This many elections within the time below are frequent. A handover is none.
const FREQUENT_ELECTIONS: usize = 4;
pub(crate) const ELECTIONS_REMEMBERED: Duration = Duration::from_secs(600);

pub(crate) struct Elections {
    pub timeout: Duration,
    /// Fires when a leader's stream of pulses has ended, for whatever reason.
    pub(super) pulses_ended: Notify,
    /// Fires when the time to stand has come closer.
    pub(super) hastened: Notify,
    state: Mutex<State>,
}

struct State {
    last_news: (News, Instant),
    /// The last leader that was found gone, unless it has sent a pulse since.
    gone: Option<Vote>,
    is_retired: bool,
    /// The term that this node leads without hearing from a quorum.
    cut_off_term: Option<u64>,
    /// The last term whose leader has begun to hand over.
    handed_over_term: Option<u64>,
    /// By id, while this node leads.
    followers: HashMap<u64, Pulse>,
    has_known_a_leader: bool,
    elected_at: VecDeque<Instant>,
}

/// What a node last learned, from which it counts the time until it stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum News {
    Leader(Vote),
    /// That leader's pulses have ended, and its address refuses connections.
    Gone(Vote),
    /// Its own candidacy or another's, or its start.
    Election,
}

#[derive(Clone, Copy, Default)]
struct Pulse {
    /// Counted in pulses and not in time, so that a stall of the leader's own is not held against it.
    missed: u32,
    is_prompt: bool,
    is_repairing: bool,
}

impl Elections {
    pub fn new(timeout: Duration) -> Self {
        let state = Mutex::new(State {
            last_news: (News::Election, Instant::now()),
            gone: None,
            is_retired: false,
            cut_off_term: None,
            handed_over_term: None,
            followers: HashMap::new(),
            has_known_a_leader: false,
            elected_at: VecDeque::new(),
        });
        Self { timeout, pulses_ended: Notify::new(), hastened: Notify::new(), state }
    }

    /// It will not stand again.
    pub fn retire(&self) {
        self.state.lock().is_retired = true;
    }

    pub(super) fn is_retired(&self) -> bool {
        self.state.lock().is_retired
    }

    /// That leader takes no more writes. It stops its pulses, so that an election follows if its heir fails.
    pub fn note_handover(&self, from: &Vote) {
        let mut state = self.state.lock();
        state.handed_over_term = state.handed_over_term.max(Some(from.leader_id.term));
        state.last_news = (News::Election, Instant::now());
    }

    /// openraft stands by itself in a new cluster's first election, which must be given its time.
    pub fn note_founding(&self) {
        self.learn(News::Election);
    }

    pub fn note_leader(&self, term: u64) {
        let mut state = self.state.lock();
        let was_handed_over = state.handed_over_term.is_some_and(|from| from + 1 == term);
        if std::mem::replace(&mut state.has_known_a_leader, true) && !was_handed_over {
            state.elected_at.retain(|at| at.elapsed() < ELECTIONS_REMEMBERED);
            state.elected_at.push_back(Instant::now());
        }
    }

    /// If they are frequent: how many there were, and how long ago the last was.
    pub fn frequent(&self) -> Option<(usize, Duration)> {
        let state = self.state.lock();
        let count =
            state.elected_at.iter().filter(|at| at.elapsed() < ELECTIONS_REMEMBERED).count();
        state
            .elected_at
            .back()
            .filter(|_| count >= FREQUENT_ELECTIONS)
            .map(|at| (count, at.elapsed()))
    }

    pub fn is_cut_off(&self, term: u64) -> bool {
        self.state.lock().cut_off_term == Some(term)
    }

    pub(super) fn note_quorum(&self, term: u64, has_quorum: bool) {
        self.state.lock().cut_off_term = (!has_quorum).then_some(term);
    }

    /// Counts a pulse as missed until it is answered. Returns for how long the follower has been silent,
    /// beyond its round trip.
    pub(super) fn note_pulse(&self, id: u64, interval: Duration, round_trip: Duration) -> Duration {
        let mut state = self.state.lock();
        let pulse = state.followers.entry(id).or_default();
        let silence = (interval * pulse.missed).saturating_sub(round_trip);
        pulse.is_prompt &= silence < self.timeout / 2;
        pulse.missed = pulse.missed.saturating_add(1);
        silence
    }

    pub(super) fn note_answer(&self, id: u64, is_repairing: bool) {
        self.state.lock().followers.insert(id, Pulse { missed: 0, is_prompt: true, is_repairing });
    }

    pub(super) fn note_end_of_office(&self) {
        self.state.lock().followers.clear();
        self.learn(News::Election);
    }

    pub fn could_take_over(&self, id: u64) -> bool {
        let state = self.state.lock();
        state.followers.get(&id).is_some_and(|pulse| pulse.is_prompt && !pulse.is_repairing)
    }

    pub fn missed_pulses(&self, id: u64) -> Option<u32> {
        Some(self.state.lock().followers.get(&id)?.missed)
    }

    /// Whether the leader of this term has stopped its pulses, so that another can be elected.
    pub(super) fn is_silent(&self, term: u64) -> bool {
        let state = self.state.lock();
        [state.cut_off_term, state.handed_over_term].contains(&Some(term))
    }

    /// Only a pulse shows that a leader is not gone after all. Its entries may have waited here since it died.
    pub(super) fn note_message(&self, from: Vote, is_pulse: bool) {
        let mut state = self.state.lock();
        state.gone.take_if(|_| is_pulse);
        if state.gone != Some(from) {
            state.last_news = (News::Leader(from), Instant::now());
        }
    }

    /// Returns false if there is later news than of that leader.
    pub(super) fn note_gone(&self, leader: Vote) -> bool {
        let mut state = self.state.lock();
        let is_news = state.last_news.0 == News::Leader(leader);
        if is_news {
            (state.gone, state.last_news) = (Some(leader), (News::Gone(leader), Instant::now()));
            self.hastened.notify_one();
        }
        is_news
    }

    pub(super) fn learn(&self, news: News) {
        self.state.lock().last_news = (news, Instant::now());
    }

    pub(super) fn last_news(&self) -> (News, Instant) {
        self.state.lock().last_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pulse_or_another_leader_undoes_the_news_that_a_leader_is_gone() {
        let [old, new] = [Vote::new_committed(1, 1), Vote::new_committed(2, 2)];
        for (from, is_pulse, expected) in [
            (old, false, News::Election),
            (old, true, News::Leader(old)),
            (new, false, News::Leader(new)),
        ] {
            let elections = Elections::new(Duration::from_secs(1));
            elections.note_message(old, true);
            assert!(!elections.note_gone(new) && elections.note_gone(old));
            // It has had its turn, and lost.
            elections.learn(News::Election);
            elections.note_message(from, is_pulse);
            assert!(elections.last_news().0 == expected);
        }
    }
}
