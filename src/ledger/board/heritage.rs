//! The *heritage* is what a scan leaves to the one that resumes it: mainly its board, with its
//! commits.
//!
//! The new scan gathers and plans afresh, since the data may have changed. It then inherits a
//! commit only if the part has the same name, checksum and ranges as before, is not to be redone,
//! and has a task with exactly the same marks. Every other task is read again.

use std::collections::{BTreeMap, BTreeSet};

use allot_proto::internal::{DeathsRecord, FailureRecord, HeritageRecord};
use allot_proto::v1::{MarkRange, Names, Part, Resumption, Verdict};

use super::{Board, Grant};
use crate::ids::{PartId, ReplicaId, TaskId};

const GONE_NAMES: usize = 1000;
const GONE_NAMES_BYTES: usize = 64 << 10;

pub(crate) struct Heritage {
    /// Frozen.
    pub board: Board,
    pub names: Names,
    /// The names of its seats.
    pub replicas: Vec<String>,
    pub suspects: Suspects,
    pub memory_bytes: u64,
}

/// Passed on by a scan that is cut short. Otherwise a task that kills its replica would start with a
/// clean record whenever the replica, on coming back, resumed the scan.
pub(crate) type Suspects = BTreeMap<TaskId, DeathsRecord>;

impl Heritage {
    pub fn save_without_bulk(&self) -> HeritageRecord {
        let suspect = |(task, &deaths): (&TaskId, &DeathsRecord)| FailureRecord {
            task: task.0,
            deaths: Some(deaths),
            ..FailureRecord::default()
        };
        HeritageRecord {
            board: Some(self.board.save_without_bulk()),
            names: self.names.into(),
            replicas: self.replicas.clone(),
            suspects: self.suspects.iter().map(suspect).collect(),
            memory_bytes: self.memory_bytes,
        }
    }

    pub fn restore(record: HeritageRecord) -> Self {
        let names = record.names();
        let HeritageRecord { board, replicas, suspects, memory_bytes, .. } = record;
        let mut board = Board::restore(board.unwrap_or_default(), names, replicas.len(), 0);
        board.freeze();
        let suspects = suspects.iter().map(|it| (TaskId(it.task), it.deaths.unwrap_or_default()));
        Self { board, names, replicas, suspects: suspects.collect(), memory_bytes }
    }
}

impl Board {
    pub fn suspects(&self) -> Suspects {
        let suspects = self.troubles.iter().filter(|(_, trouble)| trouble.deaths.count > 0);
        suspects.map(|(&task, trouble)| (task, trouble.deaths)).collect()
    }

    /// For a new board, with names of the same kind. Also returns the bytes of what it took over.
    pub fn inherit(&mut self, heritage: &Heritage, redo: &BTreeSet<String>) -> (Resumption, u64) {
        let earlier = &heritage.board;
        let (mut report, mut bytes, mut likely) = (Resumption::default(), 0, PartId(0));
        let mut heirs = Vec::with_capacity(earlier.plan.cover.parts.len());
        for listed in &earlier.plan.cover.parts {
            let placed = self.plan.cover.place(listed, likely);
            likely = placed.read().map_or(likely, |part| PartId(part.0 + 1));
            let is_same = |part: &PartId| reads_alike(&listed.part, self.plan.part(*part));
            let heir = placed.read().filter(is_same);
            if !matches!(placed.verdict, Verdict::Read | Verdict::Differs) {
                report.gone_parts += 1;
                if report.gone_names.len() < GONE_NAMES && bytes < GONE_NAMES_BYTES {
                    bytes += listed.part.name.len();
                    report.gone_names.push(listed.part.name.clone());
                }
            } else if heir.is_none() {
                report.changed_parts += 1;
            }
            heirs.push(heir.filter(|_| !redo.contains(&listed.part.name)));
        }
        let heir_of = |board: &Self, task| {
            let task = earlier.plan.task(task);
            board.plan.find(heirs[task.part.index()]?, task.marks)
        };

        let mut authors = BTreeMap::new();
        for (position, (grant, output)) in earlier.commits.from(0).enumerate() {
            let Some(task) = heir_of(self, grant.task) else { continue };
            let names =
                if position < earlier.inherited { &earlier.authors } else { &heritage.replicas };
            let name = &names[grant.replica.index()];
            let replica = *authors.entry(name).or_insert_with(|| {
                bytes += name.len();
                self.authors.push(name.clone());
                ReplicaId::at(self.authors.len() - 1)
            });
            bytes += output.len();
            self.take_over(Grant { token: grant.token, task, replica }, output);
        }
        for (&task, &deaths) in &heritage.suspects {
            let Some(task) = heir_of(self, task) else { continue };
            self.withdraw(task);
            let trouble = self.troubles.entry(task).or_default();
            trouble.deaths = deaths;
            trouble.error = format!("its replica died under it {} times", deaths.count);
            self.release(task);
        }
        (report, bytes as u64)
    }

    /// It must come before any other commit.
    pub(super) fn take_over(&mut self, grant: Grant, output: bytes::Bytes) {
        self.withdraw(grant.task);
        let bytes = self.plan.task(grant.task).marks.bytes;
        self.committed_bytes += bytes;
        self.inherited_bytes += bytes;
        self.inherited += 1;
        self.inherited_tasks.grow_and_insert(grant.task.index());
        self.commits.push(grant, output);
    }
}

/// For two parts of the same name, marks and checksum. Without a checksum, only the size shows a change.
fn reads_alike(one: &Part, other: &Part) -> bool {
    let key = |it: &MarkRange| (it.begin, it.end, one.checksum.is_empty().then_some(it.bytes));
    one.ranges.iter().map(key).eq(other.ranges.iter().map(key))
}
