//! A replica's name, and the settings by which it claims tasks.

use std::time::Duration;

use allot_proto::MAX_DATA_BYTES;

use crate::{Error, ErrorKind, Names, Result};

/// Who a replica is, and how it claims.
#[derive(Clone, Debug)]
pub struct ReplicaOptions {
    pub(super) name: String,
    pub(super) names: Names,
    pub(super) terms: Option<String>,
    pub(super) byte_budget: u64,
    pub(super) shrink_budget: bool,
    pub(super) short_scan_bytes: u64,
    pub(super) prefetch: bool,
    pub(super) just_in_time: bool,
    pub(super) backups: bool,
    pub(super) backup_delay: Option<Duration>,
}

impl ReplicaOptions {
    /// The name should survive restarts: a process that joins under it replaces the one before, and
    /// a repeated scan sends the same ranges to the same name.
    pub fn new(name: impl Into<String>, names: Names) -> Self {
        Self {
            name: name.into(),
            names,
            terms: None,
            byte_budget: 1 << 30,
            shrink_budget: true,
            short_scan_bytes: 64 << 20,
            prefetch: true,
            just_in_time: false,
            backups: true,
            backup_delay: None,
        }
    }

    /// Says what this replica's outputs mean, such as "the sum of amount", where the scan's spec does
    /// not. Joining fails if another replica has given other terms and is live or has committed.
    /// A cluster that is still on version 1 of the rules cannot check that, and a warning is logged.
    pub fn terms(self, terms: impl Into<String>) -> Self {
        Self { terms: Some(terms.into()), ..self }
    }

    /// The most data that one claim asks for, though it always gets a task. 1 GiB by default.
    pub fn byte_budget(self, byte_budget: u64) -> Self {
        Self { byte_budget, ..self }
    }

    /// Whether claims shrink as the scan nears its end, so that replicas finish together. On by default.
    pub fn shrink_budget(self, shrink_budget: bool) -> Self {
        Self { shrink_budget, ..self }
    }

    /// In a scan of at most this many bytes, the first claim takes all that the replica holds,
    /// whatever the budget. 64 MiB by default; 0 turns it off.
    pub fn short_scan_bytes(self, short_scan_bytes: u64) -> Self {
        Self { short_scan_bytes, ..self }
    }

    /// Whether to claim before the work runs dry. On by default.
    pub fn prefetch(self, prefetch: bool) -> Self {
        Self { prefetch, ..self }
    }

    /// Whether to claim only what it is about to start, going by the times of its tasks and not by
    /// their bytes, and to give back what it could not start after all. Others then get that work with
    /// no backup. It suits tasks whose cost is unknown, and takes more claims. Off by default.
    pub fn just_in_time(self, just_in_time: bool) -> Self {
        Self { just_in_time, ..self }
    }

    /// Whether this replica, when it is idle, races others for the tasks that they hold. On by
    /// default. For work that must not run twice at once, turn it off on every replica, or
    /// [pin](crate::Task::pin) each task.
    pub fn backups(self, backups: bool) -> Self {
        Self { backups, ..self }
    }

    /// How long it stays idle before it backs up a task that another is probably reading. By default
    /// that is the median time of its own recent tasks, or 250 ms until it has one.
    pub fn backup_delay(self, delay: Duration) -> Self {
        Self { backup_delay: Some(delay), ..self }
    }

    /// The first claim would be refused too, but by then the replica would count as gathered.
    pub(crate) fn check(&self) -> Result<()> {
        match self.byte_budget {
            1..=MAX_DATA_BYTES => Ok(()),
            bytes => Err(Error::new(
                ErrorKind::InvalidArgument,
                format!("the byte budget must be from 1 to {MAX_DATA_BYTES}, not {bytes}"),
            )),
        }
    }
}
