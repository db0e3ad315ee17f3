//! Checks what a scan is started with.

use std::collections::BTreeSet;

use allot_proto::internal::Limits;
use allot_proto::v1::start_scan::TaskSize;
use allot_proto::v1::{self, ErrorCode, scan_option};

use crate::limits::{check_count, check_name, check_range, check_size, limit};
use crate::{Result, unknown_kind};

pub(super) fn check(settings: &v1::StartScan, limits: &Limits) -> Result<()> {
    check_name("the scan's id", &settings.id, limits)?;
    check_size("the scan's spec", settings.spec.len(), limit!(limits, spec_bytes))?;
    let replicas = settings.replicas.into();
    check_count("the number of replicas", replicas, limit!(limits, replicas_per_scan))?;
    if let Some(least) = settings.min_replicas {
        check_range("the least number of replicas", least.into(), 1..=replicas)?;
    }
    check_range("the grace time in ms", settings.grace_ms(), 0..=limits.duration_ms)?;
    check_range("the stall time in ms", settings.stall_ms(), 1..=limits.duration_ms)?;
    check_range("the retention in ms", settings.retention_ms(), 1..=limits.duration_ms)?;
    match settings.task_size {
        Some(TaskSize::TaskBytes(bytes)) => {
            check_range("a task's bytes", bytes, 1..=limits.data_bytes)
        }
        Some(TaskSize::TaskMarks(marks)) => {
            check_range("a task's marks", marks, 1..=limits.marks_per_part)
        }
        None => Ok(()),
    }
}

/// Empty if the options name no replicas.
pub(super) fn replica_names(
    settings: &v1::StartScan,
    options: Vec<v1::ScanOption>,
    limits: &Limits,
) -> Result<BTreeSet<String>> {
    let invalid = |why: String| Err(ErrorCode::InvalidArgument.because(why));
    let mut distinct = BTreeSet::new();
    for option in options {
        let scan_option::Kind::ReplicaNames(listed) = option.kind.ok_or_else(unknown_kind)?;
        let (count, replicas) = (listed.names.len(), settings.replicas);
        if count != replicas as usize {
            return invalid(format!("the scan is for {replicas} replicas, and names {count}"));
        } else if settings.min_replicas.is_some() {
            return invalid("a scan that names its replicas has no least number of them".into());
        }
        for name in listed.names {
            check_name("a replica's name", &name, limits)?;
            if let Some(name) = distinct.replace(name) {
                return invalid(format!("the replica {name:?} is named twice"));
            }
        }
    }
    Ok(distinct)
}
