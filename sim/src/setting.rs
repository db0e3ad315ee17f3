//! All that a seed decides before its run begins: the cluster, its limits and its workload.
//!
//! Seeds that differ widely find more than seeds that each have a little of everything. So each picks
//! its own sizes, most of them far below the real ones.

use std::time::Duration;

use allot_chaos::history::{Micros, Workload};
use allot_server::Thresholds;
use fastrand::Rng;

#[derive(Clone, Debug)]
pub struct Setting {
    pub seed: u64,
    /// How many it makes, at least.
    pub faults: u64,
    pub nodes: u8,
    pub workload: Workload,
    /// The clients' pauses last this many times as long as in the chaos harness.
    pub leisure: u32,
    /// How many bursts of faults may be under way at once.
    pub gremlins: u8,
    pub lease: Duration,
    pub election_timeout: Duration,
    pub snapshot_entries: u64,
    pub thresholds: Thresholds,
    /// Whether the nodes begin by holding the rules at version 1.
    pub holds_rules: bool,
    /// Whether the ledger is filled until a snapshot has several chunks.
    pub has_ballast: bool,
    pub latency: Micros,
    pub window_bytes: usize,
    pub sync_time: Duration,
    pub wal_records: usize,
}

impl Setting {
    pub fn of(seed: u64, dice: &mut Rng) -> Self {
        use Workload::*;
        let (nodes, real) = (pick(dice, [1, 3, 3, 3, 3, 3, 3, 3, 5, 5]), Thresholds::default());
        let (timeout_ms, has_ballast) =
            (pick(dice, [50, 50, 100, 100, 100, 100, 100, 400]), dice.u8(..25) == 0);
        let snapshot_entries = pick(dice, [1, 5, 5, 20, 20, 100, 100, 400]);
        // Each entry then waits for the disk, so a long log would take too long to replay.
        let applies_apart = snapshot_entries <= 20 && !has_ballast && dice.bool();
        let sync_time = Duration::from_micros(pick(dice, [0, 20, 60]) * timeout_ms);
        let tail_bytes = pick(dice, [0, 1000, real.tail_bytes]);
        // A read of the disk takes as long as a sync here. With one entry to each read, a follower could
        // catch up more slowly than the clients write.
        let least_append_bytes =
            if sync_time.is_zero() || tail_bytes == real.tail_bytes { 1 } else { 500 };
        Self {
            seed,
            faults: if has_ballast { 40 } else { 300 },
            nodes,
            workload: pick(dice, [Scans, Scans, Holds, Holds, Moving, All]),
            leisure: pick(dice, [1, 2, 2, 4, 4, 4]),
            gremlins: pick(dice, [1, 3, 4, 4, 6, 6]),
            lease: Duration::from_millis(pick(dice, [500, 1000, 3000]).max(4 * timeout_ms)),
            election_timeout: Duration::from_millis(timeout_ms),
            snapshot_entries,
            thresholds: Thresholds {
                tail_bytes,
                append_bytes: pick(dice, [least_append_bytes, 500, real.append_bytes]),
                large_ledger_bytes: if applies_apart { 0 } else { real.large_ledger_bytes },
            },
            holds_rules: nodes > 1 && dice.u8(..4) == 0,
            has_ballast,
            latency: pick(dice, [50, 300, 1000]) * timeout_ms / 50,
            window_bytes: if has_ballast {
                1 << 20
            } else {
                pick(dice, [1 << 10, 1 << 16, 1 << 20])
            },
            sync_time,
            wal_records: pick(dice, [10, 100, 1000]),
        }
    }
}

fn pick<T: Copy, const N: usize>(dice: &mut Rng, choices: [T; N]) -> T {
    choices[dice.usize(..N)]
}
