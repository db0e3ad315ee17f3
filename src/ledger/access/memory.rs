//! Counts memory by its owner, and holds an owner to its quota.

use std::collections::BTreeMap;

use allot_proto::v1::ErrorCode;

use crate::Result;

/// What belongs to nobody is not counted.
#[derive(Default)]
pub(crate) struct MemoryByOwner(BTreeMap<String, u64>);

impl MemoryByOwner {
    pub fn of(&self, owner: &str) -> u64 {
        self.0.get(owner).copied().unwrap_or(0)
    }

    pub fn owners(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// For one scan or hold that has changed its size.
    pub fn resize(&mut self, owner: &str, old_bytes: u64, new_bytes: u64) {
        if owner.is_empty() || old_bytes == new_bytes {
            return;
        }
        match (self.of(owner) + new_bytes - old_bytes, self.0.get_mut(owner)) {
            (0, _) => _ = self.0.remove(owner),
            (bytes, Some(known)) => *known = bytes,
            (bytes, None) => _ = self.0.insert(owner.into(), bytes),
        }
    }
}

/// What its owner's quota leaves for one scan or hold.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub quota_bytes: u64,
    /// What the owner's other scans and holds take.
    pub other_bytes: u64,
}

impl Allowance {
    pub const BOUNDLESS: Self = Self { quota_bytes: u64::MAX, other_bytes: 0 };

    pub fn check(self, owner: &str, bytes: u64) -> Result<()> {
        if self.other_bytes + bytes <= self.quota_bytes {
            return Ok(());
        }
        Err(ErrorCode::LimitReached.because(format!(
            "the scans, refs and moves of {owner:?} need more than its quota of {} bytes of memory. \
             Close the scans that have been collected, or have an admin run `allot access quota`",
            self.quota_bytes
        )))
    }
}
