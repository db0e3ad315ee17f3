//! The limits of a new cluster, those that an admin may change, and the checks that name a broken one.

use std::ops::RangeInclusive;

use allot_proto::MAX_REQUEST_BYTES;
use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode};

use crate::Result;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const MINUTE_MS: u64 = 60_000;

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
        marks_per_part: 1 << 40,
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
    replicas_per_scan: 1..=2_000,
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

pub(crate) fn check_size(what: &str, bytes: usize, limit_bytes: u64) -> Result<()> {
    if bytes as u64 <= limit_bytes {
        return Ok(());
    }
    Err(ErrorCode::TooLarge
        .because(format!("{what} has {bytes} bytes, and the limit is {limit_bytes}")))
}

pub(crate) fn check_name(what: &str, name: &str, limits: &Limits) -> Result<()> {
    if name.is_empty() {
        return Err(ErrorCode::InvalidArgument.because(format!("{what} is empty")));
    }
    check_size(what, name.len(), limits.name_bytes)
}
