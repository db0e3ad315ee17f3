//! Summaries of the whole ledger, for metrics, the status page and the list of limits.
//!
//! They leave out the specs and outputs of scans, which are the clients' own data. Those that take a
//! viewer also leave out what it may not see.

use std::cmp::Reverse;

use allot_proto::internal::Caller;
use allot_proto::v1::{self, ScanState};

use crate::Ledger;
use crate::limits::ADJUSTABLE;
use crate::scan::{Scan, ScanMap};

impl Ledger {
    /// The limits that an admin may change, and how much of each is used.
    pub fn limit_list(&self) -> v1::LimitList {
        let under_way = || self.scans.all().filter(|scan| !scan.state.has_ended());
        let used = |name| match name {
            "scan_memory_bytes" => Some(under_way().map(Scan::memory_bytes).max().unwrap_or(0)),
            "replicas_per_scan" => Some(under_way().map(Scan::live_replicas).max().unwrap_or(0)),
            "leases" => Some(self.leases.ids().len() as u64),
            "scans" => Some(self.scans.all().len() as u64),
            "admission_memory_bytes" | "total_memory_bytes" => Some(self.scans.memory_bytes),
            "storages" => Some(self.holds.storage_count()),
            "waiters" => Some(self.holds.waiters.len() as u64),
            "hold_memory_bytes" => Some(self.holds.memory_bytes),
            _ => None,
        };
        let limits = ADJUSTABLE.iter().map(|limit| v1::Limit {
            name: limit.name.into(),
            value: *(limit.field)(&mut self.limits()),
            used: used(limit.name),
            lowered: None,
        });
        v1::LimitList { limits: limits.collect() }
    }

    /// Roughly what all scans take.
    pub fn scan_memory_bytes(&self) -> u64 {
        self.scans.memory_bytes
    }

    /// The state of each scan that is not closed.
    pub fn scan_states<'a>(
        &'a self,
        viewer: &'a Option<Caller>,
    ) -> impl Iterator<Item = ScanState> {
        self.scans_seen_by(viewer).map(|scan| scan.state)
    }

    /// Whether nothing is left out for this viewer.
    pub fn shows_all_to(&self, viewer: &Option<Caller>) -> bool {
        self.policy.rights(viewer).sees_all()
    }

    /// How many moves have lost their mover.
    pub fn abandoned_moves(&self) -> u64 {
        self.holds.abandoned_moves()
    }

    /// The newest scans, with those that are under way first.
    pub fn scan_maps(
        &self,
        viewer: &Option<Caller>,
        most_scans: usize,
        most_cells: usize,
    ) -> Vec<ScanMap> {
        let mut scans: Vec<_> = self.scans_seen_by(viewer).collect();
        scans.sort_by_key(|scan| (scan.state.has_ended(), Reverse(scan.number)));
        scans.iter().take(most_scans).map(|scan| scan.map(most_cells, &self.holds)).collect()
    }

    /// The longest queues, with the oldest holds of each.
    pub fn queues(
        &self,
        viewer: &Option<Caller>,
        most_storages: usize,
        most_holds: usize,
    ) -> Vec<v1::StorageDescription> {
        let (rights, now_ms) = (self.policy.rights(viewer), self.clock.now_ms());
        self.holds.busiest(most_storages, most_holds, rights, now_ms, &self.limits())
    }

    fn scans_seen_by<'a>(&'a self, viewer: &'a Option<Caller>) -> impl Iterator<Item = &'a Scan> {
        let rights = self.policy.rights(viewer);
        self.scans.all().filter(move |scan| rights.sees(&scan.settings.id))
    }
}
