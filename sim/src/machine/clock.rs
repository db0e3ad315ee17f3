//! True time, by which the history is written, and each host's own idea of it.

use std::cell::Cell;
use std::time::Duration;

use allot_chaos::history::Micros;

use super::system_calls::{Reading, with_clocks};

/// A clock that is right counts this many nanoseconds in a true microsecond.
const RIGHT_RATE: u64 = 1000;
/// So that code can subtract from an `Instant`.
const UPTIME: Duration = Duration::from_secs(1_000_000);
/// The start of 2026.
const DATE: Duration = Duration::from_secs(1_767_225_600);

thread_local! {
    static NOW: Cell<Micros> = const { Cell::new(0) };
}

pub fn now() -> Micros {
    NOW.get()
}

pub(super) fn advance_to(time: Micros) {
    NOW.set(time.max(now()));
}

pub struct Clock {
    reading: Reading,
    /// The last true time at which it was changed, and its nanoseconds then.
    set_at: (Micros, u64),
    rate: u64,
}

impl Clock {
    pub(super) fn new() -> Self {
        let reading = Reading { monotonic: 0, wall_lead: (DATE - UPTIME).as_nanos() as u64 };
        Self { reading, set_at: (0, UPTIME.as_nanos() as u64), rate: RIGHT_RATE }
    }

    /// From now on it is fast by so many thousandths, or slow.
    pub fn drift(&mut self, thousandths: i64) {
        self.set_at = (now(), self.nanos());
        self.rate = RIGHT_RATE.saturating_add_signed(thousandths);
    }

    pub fn jump(&mut self, ahead: Duration) {
        self.set_at.1 += ahead.as_nanos() as u64;
    }

    /// Only the wall clock can go back.
    pub fn shift_date(&mut self, seconds: i64) {
        let lead = &mut self.reading.wall_lead;
        *lead = lead.saturating_add_signed(seconds * 1_000_000_000);
    }

    /// The work sees this clock.
    pub(super) fn show<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.reading.monotonic = self.reading.monotonic.max(self.nanos());
        with_clocks(&mut self.reading, work)
    }

    /// The true time at which it will have moved on by so much.
    pub(super) fn after(&self, wait: Duration) -> Micros {
        now().saturating_add((wait.as_nanos() as u64).div_ceil(self.rate))
    }

    fn nanos(&self) -> u64 {
        self.set_at.1 + (now() - self.set_at.0) * self.rate
    }
}
