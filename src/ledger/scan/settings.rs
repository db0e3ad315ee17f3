//! Checks the settings and options that a scan is started or resumed with.

use std::collections::BTreeSet;

use allot_proto::internal::Limits;
use allot_proto::v1::start_scan::TaskSize;
use allot_proto::v1::{self, ErrorCode, scan_option};

use crate::Result;
use crate::limits::{check_count, check_name, check_range, check_size, limit};
use crate::rules::unknown_kind;

const MOST_ATTEMPTS: u64 = 1000;

pub(crate) fn check_settings(settings: &v1::StartScan, limits: &Limits) -> Result<()> {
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
    settings.task_size.map_or(Ok(()), |size| check_task_size(size, limits))
}

pub(crate) fn check_task_size(size: TaskSize, limits: &Limits) -> Result<()> {
    match size {
        TaskSize::TaskBytes(bytes) => check_range("a task's bytes", bytes, 1..=limits.data_bytes),
        TaskSize::TaskMarks(marks) => {
            check_range("a task's marks", marks, 1..=limits.marks_per_part)
        }
    }
}

/// What only [`v1::ScanOption`] can set.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Options {
    /// The replicas that gathering waits for. If there are none, it only counts.
    pub replica_names: BTreeSet<String>,
    pub keep_going: bool,
    pub attempts: Option<u32>,
    pub keep_until_closed: bool,
}

impl Options {
    pub fn changed(
        mut self,
        settings: &v1::StartScan,
        options: Vec<v1::ScanOption>,
        limits: &Limits,
    ) -> Result<Self> {
        for option in options {
            match option.kind.ok_or_else(unknown_kind)? {
                scan_option::Kind::ReplicaNames(listed) => {
                    self.replica_names = replica_names(settings, listed.names, limits)?;
                }
                scan_option::Kind::KeepGoing(keep_going) => self.keep_going = keep_going,
                scan_option::Kind::Attempts(attempts) => {
                    check_range("the number of attempts", attempts.into(), 1..=MOST_ATTEMPTS)?;
                    self.attempts = Some(attempts);
                }
                scan_option::Kind::KeepUntilClosed(keep) => self.keep_until_closed = keep,
            }
        }
        if settings.min_replicas.is_some() && !self.replica_names.is_empty() {
            return Err(ErrorCode::InvalidArgument
                .because("a scan that names its replicas has no least number of them"));
        }
        Ok(self)
    }

    pub fn attempts(&self, limits: &Limits) -> usize {
        self.attempts.map_or(limits.failures_per_task, u64::from) as usize
    }
}

fn replica_names(
    settings: &v1::StartScan,
    names: Vec<String>,
    limits: &Limits,
) -> Result<BTreeSet<String>> {
    let invalid = |why: String| Err(ErrorCode::InvalidArgument.because(why));
    let (count, replicas) = (names.len(), settings.replicas);
    if count != replicas as usize {
        return invalid(format!("the scan is for {replicas} replicas, and names {count}"));
    }
    let mut distinct = BTreeSet::new();
    for name in names {
        check_name("a replica's name", &name, limits)?;
        if let Some(name) = distinct.replace(name) {
            return invalid(format!("the replica {name:?} is named twice"));
        }
    }
    Ok(distinct)
}
