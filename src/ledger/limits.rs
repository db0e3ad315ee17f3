//! The limits on all that a client can make the ledger keep, and the checks that enforce them.
//!
//! A limit decides what is refused, so it must be the same on every node. The first leader
//! therefore puts the defaults into the log, and an admin changes the adjustable ones through the
//! log too. Lowering a limit does not remove what is already there.

use std::ops::RangeInclusive;

use allot_proto::MAX_REQUEST_BYTES;
use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode};

use crate::Result;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const MINUTE_MS: u64 = 60_000;
const MOST_MARKS: u64 = 1 << 40;
/// How much of a name that is too long its refusal shows.
const SHOWN_CHARS: usize = 60;

/// What the first leader of a cluster puts into the log.
pub fn default_limits() -> Limits {
    Limits {
        clock_step_ms: 500,
        duration_ms: 30 * 24 * 60 * MINUTE_MS,
        min_lease_ms: 500,
        leases: 10_000,
        operations_per_write: allot_proto::MAX_OPERATIONS as u64,
        grants_per_write: 16_384,
        scans: 10_000,
        closed_scans: 65_536,
        replicas_per_scan: 1_000,
        tasks_per_scan: 2_000_000,
        grants_per_task: 3,
        failures_per_task: 5,
        name_bytes: KIB,
        spec_bytes: 64 * KIB,
        output_bytes: 64 * KIB,
        error_bytes: KIB,
        marks_per_part: MOST_MARKS,
        data_bytes: allot_proto::MAX_DATA_BYTES,
        scan_memory_bytes: 384 * MIB,
        admission_memory_bytes: 512 * MIB,
        total_memory_bytes: 1024 * MIB,
        default_lease_ms: 10_000,
        default_grace_ms: 300,
        default_stall_ms: 10 * MINUTE_MS,
        default_retention_ms: 60 * MINUTE_MS,
        default_task_bytes: 32 * MIB,
        default_tasks_per_scan: 100_000,
        storages: 100_000,
        storages_per_hold: 1_000,
        note_bytes: 4 * KIB,
        hold_memory_bytes: 256 * MIB,
        storage_idle_ms: MINUTE_MS,
        default_ref_quota: 300,
        default_move_quota: 1,
        waiters: 50_000,
        request_bytes: MAX_REQUEST_BYTES as u64,
        connections: 10_000,
        buffer_bytes: 256 * MIB,
        later_rules: 0,
    }
}

pub(crate) struct Adjustable {
    pub name: &'static str,
    pub field: fn(&mut Limits) -> &mut u64,
    allowed: RangeInclusive<u64>,
}

macro_rules! adjustable {
    ($($name:ident: $allowed:expr,)*) => {
        &[$(Adjustable { name: stringify!($name), field: |limits| &mut limits.$name, allowed: $allowed }),*]
    };
}

/// The upper ends keep each thing within a request or a reply, and all counts within 32 bits.
pub(crate) const ADJUSTABLE: &[Adjustable] = adjustable! {
    // Clients pack their requests up to the lower end without asking.
    request_bytes: MAX_REQUEST_BYTES as u64..=4 * MIB,
    // These two leave room for the labels and notes that commands make up.
    name_bytes: 256..=LONGEST_NAME_BYTES,
    note_bytes: 256..=64 * KIB,
    spec_bytes: 0..=512 * KIB,
    output_bytes: 0..=512 * KIB,
    leases: 1..=1_000_000,
    scans: 0..=1_000_000,
    replicas_per_scan: 1..=MOST_LIVE_REPLICAS as u64,
    tasks_per_scan: 1..=100_000_000,
    scan_memory_bytes: 4 * KIB..=64 * GIB,
    admission_memory_bytes: 4 * KIB..=64 * GIB,
    total_memory_bytes: 4 * KIB..=64 * GIB,
    storages: 0..=10_000_000,
    storages_per_hold: 1..=10_000,
    waiters: 0..=10_000_000,
    hold_memory_bytes: 4 * KIB..=64 * GIB,
    connections: 1..=1_000_000,
    buffer_bytes: MIB..=64 * GIB,
};

/// What is named already can still be looked up after `name_bytes` is lowered.
const LONGEST_NAME_BYTES: u64 = 2 * KIB;
pub(crate) const MOST_LIVE_REPLICAS: usize = 2_000;

/// An adjustable limit as it stands.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub name: &'static str,
    pub value: u64,
    pub rules: u32,
}

/// `limit!(limits, leases)` is the [`Limit`] of that field.
macro_rules! limit {
    ($limits:expr, $name:ident) => {
        $crate::limits::Limit {
            name: stringify!($name),
            value: $limits.$name,
            rules: $limits.rules(),
        }
    };
}
pub(crate) use limit;

impl Limit {
    /// Ends the text of a refusal with the way to raise the limit, which rules 1 did not.
    pub fn advise(self, text: String) -> String {
        if self.rules < 2 {
            text
        } else {
            format!("{text}. {}", way_to_raise(self.name, self.value))
        }
    }

    pub fn reached(self, text: String) -> v1::Error {
        ErrorCode::LimitReached.because(self.advise(text))
    }
}

/// A sentence, without its full stop, for an adjustable limit that has this value.
pub fn way_to_raise(name: &str, value: u64) -> String {
    let limit = ADJUSTABLE.iter().find(|limit| limit.name == name);
    match limit.map(|limit| *limit.allowed.end()).filter(|&most| value < most) {
        Some(_) => format!("To raise the limit, run `allot limit set {name}=N`"),
        None => format!("The limit is `{name}`, and can be no higher"),
    }
}

pub(crate) fn changed_limits(mut limits: Limits, values: &[v1::LimitValue]) -> Result<Limits> {
    for v1::LimitValue { name, value } in values {
        let Some(limit) = ADJUSTABLE.iter().find(|limit| limit.name == name) else {
            let names: Vec<_> = ADJUSTABLE.iter().map(|limit| limit.name).collect();
            return Err(ErrorCode::InvalidArgument.because(format!(
                "there is no limit {name:.40}. The limits are {}",
                names.join(", ")
            )));
        };
        check_range(name, *value, limit.allowed.clone())?;
        *(limit.field)(&mut limits) = *value;
    }
    Ok(limits)
}

/// With each adjustable limit as high as an admin may set it.
pub(crate) fn widest(mut limits: Limits) -> Limits {
    for limit in ADJUSTABLE {
        *(limit.field)(&mut limits) = *limit.allowed.end();
    }
    limits
}

/// Whether the rules can run under these without an overflow, a division by 0 or an endless loop.
pub(crate) fn are_workable(limits: &Limits) -> bool {
    const CENTURY_MS: u64 = 100 * 365 * 24 * 60 * MINUTE_MS;
    let fixed = [
        // A leader writes an entry every half step.
        (limits.clock_step_ms, 2..=CENTURY_MS),
        (limits.duration_ms, 1..=CENTURY_MS),
        (limits.min_lease_ms, 1..=CENTURY_MS),
        (limits.storage_idle_ms, 0..=CENTURY_MS),
        (limits.grants_per_task, 1..=MOST_LIVE_REPLICAS as u64),
        (limits.error_bytes, 0..=MIB),
        (limits.marks_per_part, 1..=MOST_MARKS),
        (limits.data_bytes, 1..=allot_proto::MAX_DATA_BYTES),
        (limits.default_task_bytes, 1..=limits.data_bytes),
        (limits.default_tasks_per_scan, 1..=u64::MAX),
    ];
    let is_within = |limit: &Adjustable| *(limit.field)(&mut { *limits }) <= *limit.allowed.end();
    ADJUSTABLE.iter().all(is_within) && fixed.iter().all(|(value, allowed)| allowed.contains(value))
}

pub(crate) fn check_sought_name(what: &str, name: &str) -> Result<()> {
    check_name(what, name, &Limits { name_bytes: LONGEST_NAME_BYTES, ..Limits::default() })
}

pub(crate) fn check_range(what: &str, value: u64, allowed: RangeInclusive<u64>) -> Result<()> {
    if allowed.contains(&value) {
        return Ok(());
    }
    let (least, most) = allowed.into_inner();
    Err(ErrorCode::InvalidArgument
        .because(format!("{what} must be from {least} to {most}, not {value}")))
}

/// For a number from 1 to the limit.
pub(crate) fn check_count(what: &str, count: u64, limit: Limit) -> Result<()> {
    check_range(what, count, 1..=limit.value).map_err(|error| match count {
        0 => error,
        _ => v1::Error { message: limit.advise(error.message), ..error },
    })
}

pub(crate) fn check_size(what: &str, bytes: usize, limit: Limit) -> Result<()> {
    if bytes as u64 <= limit.value {
        return Ok(());
    }
    let text = format!("{what} has {bytes} bytes, and the limit is {}", limit.value);
    Err(ErrorCode::TooLarge.because(limit.advise(text)))
}

pub(crate) fn check_name(what: &str, name: &str, limits: &Limits) -> Result<()> {
    if name.is_empty() {
        return Err(ErrorCode::InvalidArgument.because(format!("{what} is empty")));
    }
    let limit = limit!(limits, name_bytes);
    if name.len() as u64 > limit.value && limit.rules >= 2 {
        let start = String::from_iter(name.chars().take(SHOWN_CHARS));
        return check_size(&format!("{what}, which begins {start:?},"), name.len(), limit);
    }
    check_size(what, name.len(), limit)
}
