//! The table of all *open* scans: those that have started and are not yet closed or forgotten.
//!
//! A scan has an id, which its client chose and which is free again once it is closed, and a
//! number, which is never used twice. The table also keeps what spans scans: their timers, their
//! total memory, and which leases take part in which. What happens inside one scan is in `scan`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;

use allot_proto::internal::{ClosedScan, LedgerState, Limits};
use allot_proto::v1::{self, ErrorCode, ScanState};

use crate::Result;
use crate::access::MemoryByOwner;
use crate::clock::Timers;
use crate::ids::{LeaseId, ScanNumber};
use crate::limits::limit;
use crate::scan::{Scan, Tally};

/// Forgetting a scan is not among these. It has ended by then, and no read waits on such a scan.
pub(crate) enum Change {
    Started,
    Updated { scan: ScanNumber, before: Tally, after: Tally },
}

#[derive(Default)]
pub(crate) struct Scans {
    pub timers: Timers<ScanNumber>,
    /// Kept until `wakeups` takes them.
    pub changes: Vec<Change>,
    last_number: u64,
    open: BTreeMap<ScanNumber, Scan>,
    by_id: BTreeMap<String, ScanNumber>,
    pub memory_bytes: u64,
    pub memory_by_owner: MemoryByOwner,
    /// Every scan that a live lease has announced to, indexed both ways.
    scans_of: BTreeMap<LeaseId, BTreeSet<ScanNumber>>,
    leases_of: BTreeMap<ScanNumber, BTreeSet<LeaseId>>,
    /// How the latest closed scans ended. An initiator may close a scan before its replicas have
    /// heard that it is done.
    closed: BTreeMap<ScanNumber, ScanState>,
    closing_order: VecDeque<ScanNumber>,
}

impl Scans {
    /// A scan that may start. Nothing changes until it is [inserted](Self::insert).
    pub fn prepare(
        &self,
        start: v1::StartScan,
        options: Vec<v1::ScanOption>,
        now_ms: u64,
        limits: &Limits,
    ) -> Result<Scan> {
        let scan = Scan::start(self.next_number(), start, options, now_ms, limits)?;
        let id = &scan.settings.id;
        if self.by_id.contains_key(id) {
            return Err(ErrorCode::AlreadyExists
                .because(format!("scan {id:?} already exists. Close it, or choose another id")));
        }
        let full = if self.open.len() as u64 >= limits.scans {
            Some((limit!(limits, scans), "scans"))
        } else if self.memory_bytes + scan.memory_bytes() > limits.admission_memory_bytes {
            Some((limit!(limits, admission_memory_bytes), "bytes in scans"))
        } else {
            None
        };
        if let Some((limit, unit)) = full {
            let listed = if limit.rules < 2 { "" } else { ", which `allot scan list` shows" };
            return Err(limit.reached(format!(
                "the cluster holds its limit of {} {unit}. Close the scans that have been \
                 collected{listed}",
                limit.value
            )));
        }
        Ok(scan)
    }

    pub fn next_number(&self) -> ScanNumber {
        ScanNumber(self.last_number + 1)
    }

    pub fn close(&mut self, number: ScanNumber, limits: &Limits) -> Result<()> {
        let scan = self.get(number)?;
        if !scan.state.has_ended() {
            return Err(ErrorCode::WrongState.because(format!(
                "scan {:?} has not ended. Wait for it, or cancel it first",
                scan.settings.id
            )));
        }
        self.forget(number, limits);
        Ok(())
    }

    /// The only way to change a scan, so its timer, the memory total and `changes` stay in step.
    /// None if it is not open. The change is also given the memory of all other scans.
    pub fn update<T>(
        &mut self,
        number: ScanNumber,
        change: impl FnOnce(&mut Scan, u64) -> T,
    ) -> Option<T> {
        let scan = self.open.get_mut(&number)?;
        let (due_ms, before) = (scan.due_ms(), scan.tally());
        let old_bytes = scan.memory_bytes();
        let others_bytes = self.memory_bytes - old_bytes;
        let result = change(scan, others_bytes);
        self.memory_bytes = others_bytes + scan.memory_bytes();
        self.memory_by_owner.resize(&scan.owner, old_bytes, scan.memory_bytes());
        if scan.due_ms() != due_ms {
            self.timers.clear(number, due_ms);
            self.timers.set(number, scan.due_ms());
        }
        let after = scan.tally();
        if after != before {
            self.changes.push(Change::Updated { scan: number, before, after });
        }
        Some(result)
    }

    pub fn link(&mut self, lease: LeaseId, number: ScanNumber) {
        self.scans_of.entry(lease).or_default().insert(number);
        self.leases_of.entry(number).or_default().insert(lease);
    }

    /// Returns the scans that the lease may be in.
    pub fn unlink(&mut self, lease: LeaseId) -> BTreeSet<ScanNumber> {
        let numbers = self.scans_of.remove(&lease).unwrap_or_default();
        for number in &numbers {
            self.leases_of.entry(*number).and_modify(|leases| _ = leases.remove(&lease));
        }
        numbers
    }

    /// The scans that the lease may be in.
    pub fn of_lease(&self, lease: LeaseId) -> impl Iterator<Item = &Scan> {
        self.scans_of.get(&lease).into_iter().flatten().filter_map(|number| self.open.get(number))
    }

    pub fn get(&self, number: ScanNumber) -> Result<&Scan> {
        self.open.get(&number).ok_or_else(|| not_open(number))
    }

    pub fn find(&self, id: &str) -> Option<&Scan> {
        self.by_id.get(id).map(|number| &self.open[number])
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Scan> {
        self.open.values()
    }

    pub fn after(&self, number: ScanNumber) -> impl Iterator<Item = &Scan> {
        self.open.range((Bound::Excluded(number), Bound::Unbounded)).map(|(_, scan)| scan)
    }

    /// For a scan that is not open: succeeds if it was done, which is all that a replica needs.
    pub fn check_was_done(&self, number: ScanNumber) -> Result<()> {
        let closed = |code: ErrorCode, how| {
            code.because(format!("scan number {} {how}, and has been closed", number.0))
        };
        match self.closed.get(&number) {
            Some(ScanState::Done) => Ok(()),
            Some(ScanState::Cancelled) => Err(closed(ErrorCode::ScanCancelled, "was cancelled")),
            Some(_) => Err(closed(ErrorCode::ScanFailed, "failed")),
            None => Err(not_open(number)),
        }
    }

    /// All but the open scans themselves.
    pub fn save(&self, state: &mut LedgerState) {
        let closed = |number: &ScanNumber| ClosedScan {
            number: number.0,
            state: self.closed[number].into(),
        };
        state.last_scan = self.last_number;
        state.closed_scans = self.closing_order.iter().map(closed).collect();
    }

    pub fn restore(state: &mut LedgerState) -> Self {
        let mut scans = Self { last_number: state.last_scan, ..Self::default() };
        let limits = state.limits.unwrap_or_default();
        for record in state.scans.drain(..) {
            scans.index(Scan::restore(record, &limits));
        }
        for closed in &state.closed_scans {
            scans.closed.insert(ScanNumber(closed.number), closed.state());
            scans.closing_order.push_back(ScanNumber(closed.number));
        }
        scans
    }

    pub fn insert(&mut self, scan: Scan) {
        self.changes.push(Change::Started);
        self.index(scan);
    }

    fn index(&mut self, scan: Scan) {
        self.last_number = self.last_number.max(scan.number.0);
        for lease in scan.leases() {
            self.link(lease, scan.number);
        }
        self.timers.set(scan.number, scan.due_ms());
        self.by_id.insert(scan.settings.id.clone(), scan.number);
        self.memory_bytes += scan.memory_bytes();
        self.memory_by_owner.resize(&scan.owner, 0, scan.memory_bytes());
        self.open.insert(scan.number, scan);
    }

    pub fn forget(&mut self, number: ScanNumber, limits: &Limits) -> Option<Scan> {
        let scan = self.open.remove(&number)?;
        for lease in self.leases_of.remove(&number).unwrap_or_default() {
            self.scans_of.entry(lease).and_modify(|numbers| _ = numbers.remove(&number));
        }
        self.timers.clear(number, scan.due_ms());
        self.by_id.remove(&scan.settings.id);
        self.memory_bytes -= scan.memory_bytes();
        self.memory_by_owner.resize(&scan.owner, scan.memory_bytes(), 0);
        self.closed.insert(number, scan.state);
        self.closing_order.push_back(number);
        let excess = self.closing_order.len().saturating_sub(limits.closed_scans as usize);
        for oldest in self.closing_order.drain(..excess) {
            self.closed.remove(&oldest);
        }
        Some(scan)
    }
}

pub(crate) fn not_open(number: ScanNumber) -> v1::Error {
    ErrorCode::NotFound.because(format!(
        "there is no scan number {}: it was closed, or its retention ran out",
        number.0
    ))
}
