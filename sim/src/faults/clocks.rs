//! Clocks that drift or jump.
//!
//! Exactly once trusts no clock. A hold does: its holder stops trusting it a fifth of a lease early, which
//! covers the drift made here, but not a leader whose monotonic clock jumps. So that jumps only where the
//! workload has no holds.

use std::time::Duration;

use super::scene::{Bite, Scene};
use crate::machine::process::Process;

const MOST_DRIFT_THOUSANDTHS: i64 = 40;
const LONGEST_DATE_SHIFT_SECONDS: i64 = 86_400;

impl<'a> Scene<'a> {
    /// It lasts until the next drift of the same host.
    pub(super) fn drift(&mut self) -> Bite {
        let process = self.node_or_client(true);
        let drift = self.dice.i64(-MOST_DRIFT_THOUSANDTHS..=MOST_DRIFT_THOUSANDTHS);
        process.change_clock(|clock| clock.drift(drift));
        process.is_running().then(|| format!("by {drift} in 1000"))
    }

    pub(super) fn jump(&mut self) -> Bite {
        let process = self.node_or_client(!self.world.setting.workload.has_moves());
        let ahead = Duration::from_millis(1 << self.dice.u8(4..14)).mul_f64(self.dice.f64());
        let shift = self.dice.i64(-LONGEST_DATE_SHIFT_SECONDS..=LONGEST_DATE_SHIFT_SECONDS);
        process.change_clock(|clock| {
            clock.jump(ahead);
            clock.shift_date(shift);
        });
        process.is_running().then(|| format!("ahead by {ahead:?}, and its date by {shift} s"))
    }

    fn node_or_client(&mut self, may_be_node: bool) -> &'a Process {
        let clients = &self.world.clients;
        let target = match may_be_node && self.dice.bool() {
            true => &self.often_leader_first()[0].target,
            false => &clients[self.dice.usize(..clients.len())].1,
        };
        self.begin(&target.process.name);
        &target.process
    }
}
