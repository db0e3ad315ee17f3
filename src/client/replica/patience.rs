//! Decides when an idle replica asks for a second attempt at a task that another replica holds. The
//! API and the protocol call such an attempt a *backup*.
//!
//! A second attempt saves the scan from a slow or frozen replica, but is wasted on a healthy one.
//! So the replica grows bolder the longer it is idle. At first it asks only for tasks that probably
//! still wait in another's queue. After a delay it also asks for those being read, and after
//! another for those whose second attempt is late too.

use std::time::Duration;

use allot_proto::v1;

use super::ReplicaOptions;
use super::state::State;

/// About two reads of the largest short scan from a local disk.
const DELAY_WITH_NO_HISTORY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
enum Target {
    /// Tasks that wait behind others.
    Queued,
    /// Also tasks that are being read.
    Running,
    /// Also tasks whose second attempt is late too.
    AttemptedTwice,
}

pub(super) struct Patience<'a> {
    options: &'a ReplicaOptions,
    /// Its first claimant is meant to read all of it, alone.
    is_short_scan: bool,
    target: Target,
}

impl<'a> Patience<'a> {
    pub fn new(options: &'a ReplicaOptions, is_short_scan: bool) -> Self {
        Self { options, is_short_scan, target: Target::Queued }
    }

    pub fn wish(&self, state: &State) -> Option<v1::Backup> {
        let spare = match self.target {
            _ if !self.options.backups || !state.starved => return None,
            Target::Queued if self.is_short_scan => return None,
            // Others probably read as many tasks at once as this replica does.
            Target::Queued => state.most_running.max(1) as u32,
            Target::Running | Target::AttemptedTwice => 0,
        };
        Some(v1::Backup { spare, again: self.target == Target::AttemptedTwice })
    }

    /// How long to wait for work before it [runs out](Self::run_out). None if that would change nothing.
    pub fn delay(&self, state: &State) -> Option<Duration> {
        let delay = self.options.backup_delay.or_else(|| state.typical_time());
        (self.options.backups && self.target != Target::AttemptedTwice)
            .then(|| delay.unwrap_or(DELAY_WITH_NO_HISTORY))
    }

    pub fn run_out(&mut self) {
        self.target = match self.target {
            Target::Queued => Target::Running,
            Target::Running | Target::AttemptedTwice => Target::AttemptedTwice,
        };
    }

    /// There was free work after all.
    pub fn restore(&mut self) {
        self.target = Target::Queued;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Names;

    /// The wish at each step, and the delay before the next.
    fn steps(options: ReplicaOptions, is_short_scan: bool) -> Vec<(Option<(u32, bool)>, u128)> {
        let mut state = State::default();
        (state.starved, state.most_running) = (true, 4);
        state.count_commit(1, Duration::from_millis(70));
        let (mut patience, mut steps) = (Patience::new(&options, is_short_scan), Vec::new());
        loop {
            let wish = patience.wish(&state).map(|wish| (wish.spare, wish.again));
            let delay = patience.delay(&state);
            steps.push((wish, delay.unwrap_or_default().as_millis()));
            match delay {
                Some(_) => patience.run_out(),
                None => return steps,
            }
        }
    }

    fn options() -> ReplicaOptions {
        ReplicaOptions::new("a", Names::Files)
    }

    #[test]
    fn it_takes_queued_tasks_at_once_and_running_ones_after_a_typical_time() {
        let expected = [(Some((4, false)), 70), (Some((0, false)), 70), (Some((0, true)), 0)];
        assert_eq!(steps(options(), false), expected);
    }

    #[test]
    fn in_a_short_scan_it_waits_before_any_backup() {
        let options = options().backup_delay(Duration::from_millis(9));
        assert_eq!(steps(options, true)[..2], [(None, 9), (Some((0, false)), 9)]);
    }

    #[test]
    fn it_asks_for_none_when_they_are_off_or_it_is_busy() {
        assert_eq!(steps(options().backups(false), false), [(None, 0)]);
        assert_eq!(Patience::new(&options(), false).wish(&State::default()), None);
    }
}
