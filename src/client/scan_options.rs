//! What a scan is started or resumed with.

use std::time::Duration;

use allot_proto::v1;
use allot_proto::v1::scan_option::Kind;
use allot_proto::v1::start_scan::{Ref, TaskSize};

use crate::{Scan, millis};

/// How a scan gathers its replicas and cuts its tasks.
#[derive(Clone, Debug)]
pub struct ScanOptions {
    start: v1::StartScan,
    options: Vec<v1::ScanOption>,
    has_spec: bool,
}

impl ScanOptions {
    /// The scan is planned when this many replicas have announced their parts.
    pub fn new(replicas: u32) -> Self {
        let start = v1::StartScan { replicas, ..Default::default() };
        Self { start, options: Vec::new(), has_spec: false }
    }

    /// The scan is planned when a replica of each of these names has announced its parts. Others
    /// may join too, but none stands in for one that is missing, as it would in a count.
    pub fn named(replicas: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = Vec::from_iter(replicas.into_iter().map(Into::into));
        Self::new(names.len().try_into().unwrap_or(u32::MAX))
            .with(Kind::ReplicaNames(v1::ReplicaNames { names }))
    }

    /// For [`Scan::resume`]: whatever is not set on this stays as it was.
    pub fn unchanged() -> Self {
        Self::new(0)
    }

    /// Also plans the scan a [grace](Self::grace) time after this many have announced. What only
    /// the others hold is then not read.
    pub fn min_replicas(self, replicas: u32) -> Self {
        Self { start: v1::StartScan { min_replicas: Some(replicas), ..self.start }, ..self }
    }

    /// See [`min_replicas`](Self::min_replicas). 300 ms by default.
    pub fn grace(self, grace: Duration) -> Self {
        Self { start: v1::StartScan { grace_ms: Some(millis(grace)), ..self.start }, ..self }
    }

    /// The query, which every replica is given. At most 64 KiB.
    pub fn spec(self, spec: impl Into<Vec<u8>>) -> Self {
        Self {
            start: v1::StartScan { spec: spec.into().into(), ..self.start },
            has_spec: true,
            ..self
        }
    }

    /// Holds a ref on these storages from before any replica lists its parts until the scan ends,
    /// whatever becomes of this client. The scan is queued until the ref is granted.
    pub fn hold_ref(self, storages: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = storages.into_iter().map(Into::into).collect();
        Self {
            start: v1::StartScan {
                r#ref: Some(Ref::Storages(v1::Storages { names })),
                ..self.start
            },
            ..self
        }
    }

    /// Shares another scan's ref instead. The second read of a join must: a ref of its own could
    /// queue behind a move that is waiting for the first.
    pub fn share_ref(self, scan: &Scan) -> Self {
        Self {
            start: v1::StartScan { r#ref: Some(Ref::ShareWith(scan.number())), ..self.start },
            ..self
        }
    }

    /// Cuts tasks of about this size. By default it is 32 MiB, and more for a huge scan.
    pub fn task_bytes(self, bytes: u64) -> Self {
        Self {
            start: v1::StartScan { task_size: Some(TaskSize::TaskBytes(bytes)), ..self.start },
            ..self
        }
    }

    /// Cuts tasks at every multiple of this many marks instead.
    pub fn task_marks(self, marks: u64) -> Self {
        Self {
            start: v1::StartScan { task_size: Some(TaskSize::TaskMarks(marks)), ..self.start },
            ..self
        }
    }

    /// Fails the scan after this long with no commit, no new replica and no task held, or in the
    /// queue for its ref. 10 min by default.
    pub fn stall_timeout(self, stall: Duration) -> Self {
        Self { start: v1::StartScan { stall_ms: Some(millis(stall)), ..self.start }, ..self }
    }

    /// How long the scan and its commits stay after its end, unless it is closed. 1 h by default.
    pub fn retention(self, retention: Duration) -> Self {
        Self {
            start: v1::StartScan { retention_ms: Some(millis(retention)), ..self.start },
            ..self
        }
    }

    /// Keeps the ended scan and its commits until it is closed, whatever its retention.
    pub fn keep_until_closed(self, keep: bool) -> Self {
        self.with(Kind::KeepUntilClosed(keep))
    }

    /// Whether the rest goes on when a task has used up its attempts. The scan then fails at its end,
    /// and its [report](Scan::report) lists those tasks. Off by default.
    pub fn keep_going(self, keep_going: bool) -> Self {
        self.with(Kind::KeepGoing(keep_going))
    }

    /// How often a task may fail, from 1 to 1,000. 5 by default.
    pub fn attempts(self, attempts: u32) -> Self {
        self.with(Kind::Attempts(attempts))
    }

    pub(crate) fn into_start(self, id: &str) -> (v1::StartScan, Vec<v1::ScanOption>) {
        (v1::StartScan { id: id.into(), ..self.start }, self.options)
    }

    pub(crate) fn into_resume(self, scan: &Scan) -> v1::ResumeScan {
        let changes_spec = self.has_spec;
        let (changes, options) = self.into_start(scan.id());
        let (scan, changes) = (scan.number(), Some(changes));
        v1::ResumeScan { scan, changes, changes_spec, options, ..Default::default() }
    }

    fn with(mut self, kind: Kind) -> Self {
        self.options.push(v1::ScanOption { kind: Some(kind) });
        self
    }
}
