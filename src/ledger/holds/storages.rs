//! Sets the quotas of storages, and forgets the storages that nobody uses.
//!
//! A storage is only a name, and exists from its first use. Its *quota* for refs or moves is how
//! many of that kind it grants in a row before the other kind is owed a turn. A storage with no
//! holds and no quota of its own is *idle*. It is kept for a while, because its count of grants in
//! a row must outlast the gaps between holds.

use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode};

use super::Holds;
use crate::Result;
use crate::limits::{check_name, limit};
use crate::scheduler::{ByKind, Kind, Name, Quotas};

pub(super) fn default_quotas(limits: &Limits) -> Quotas {
    ByKind([limits.default_ref_quota, limits.default_move_quota])
}

impl Holds {
    /// Setting a quota to what it is clears no turn, so a tool that keeps doing so starves nobody.
    pub fn set_quotas(
        &mut self,
        set: v1::SetQuotas,
        now_ms: u64,
        limits: &mut Limits,
    ) -> Result<()> {
        let defaults = default_quotas(limits);
        let Some(name) = &set.storage else {
            if set.reset {
                return Err(
                    ErrorCode::InvalidArgument.because("only a storage's quotas can be reset")
                );
            }
            limits.default_ref_quota = set.ref_quota.unwrap_or(limits.default_ref_quota);
            limits.default_move_quota = set.move_quota.unwrap_or(limits.default_move_quota);
            let storages = self.scheduler.storages.iter();
            let changed = storages.filter(|(_, storage)| {
                storage.quotas(defaults) != storage.quotas(default_quotas(limits))
            });
            for name in changed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                self.scheduler.clear_turns(&name);
            }
            return Ok(());
        };
        check_name("the storage's name", name, limits)?;
        self.check_room_for([name.as_str()], limits)?;
        let name = Name::from(name.as_str());
        let storage = self.scheduler.storage(&name);
        let before = storage.quotas(defaults);
        for (kind, quota) in [(Kind::Ref, set.ref_quota), (Kind::Move, set.move_quota)] {
            storage.sides[kind].quota = quota.or(storage.sides[kind].quota.filter(|_| !set.reset));
        }
        if storage.quotas(defaults) != before {
            self.scheduler.clear_turns(&name);
        }
        self.review_idleness(&[name], now_ms, limits);
        Ok(())
    }

    pub fn forget_idle_storages(&mut self, now_ms: u64) {
        while let Some(name) = self.forgetting.first_due(now_ms) {
            self.set_forget_ms(&name, None);
            self.scheduler.storages.remove(&name);
        }
    }

    pub(super) fn check_room_for<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
        limits: &Limits,
    ) -> Result<()> {
        let known = &self.scheduler.storages;
        let new = names.into_iter().filter(|name| !known.contains_key(*name)).count();
        if new == 0 || (known.len() + new) as u64 <= limits.storages {
            return Ok(());
        }
        Err(limit!(limits, storages).reached(format!(
            "the cluster has its limit of {} storages that are held, awaited or configured, or lately were",
            limits.storages
        )))
    }

    pub(super) fn review_idleness(&mut self, names: &[Name], now_ms: u64, limits: &Limits) {
        for name in names {
            let idle = self.scheduler.storages.get(name).is_some_and(|storage| storage.is_idle());
            self.set_forget_ms(name, idle.then_some(now_ms + limits.storage_idle_ms));
        }
    }

    pub(super) fn set_forget_ms(&mut self, name: &Name, forget_ms: Option<u64>) {
        if let Some(old_ms) = self.forget_ms.remove(name) {
            self.forgetting.clear(name.clone(), old_ms);
        }
        if let Some(forget_ms) = forget_ms {
            self.forget_ms.insert(name.clone(), forget_ms);
            self.forgetting.set(name.clone(), forget_ms);
        }
    }
}
