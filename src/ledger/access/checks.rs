//! Says which role each operation and read needs.
//!
//! The matches are exhaustive, so that a new request cannot come without a decision. A refusal never
//! names what its caller may not see. What a lease already holds needs no role, so a client that has lost
//! a permit can still finish a move, or leave.

use std::collections::BTreeSet;

use allot_proto::internal::Caller;
use allot_proto::v1::AccessRole::{self, Owner, Reader, Worker};
use allot_proto::v1::start_scan::Ref;
use allot_proto::v1::{self, ErrorCode, HoldKind, operation, read};

use super::{Allowance, Revocations, Rights};
use crate::ids::{HoldId, LeaseId, ScanNumber};
use crate::scan::Scan;
use crate::{Ledger, Result};

/// A refusal is kept with its lease, so it shows only this much of a name that may be too long.
const SHOWN_CHARS: usize = 100;

impl Ledger {
    /// The policy, as far as the caller may see it, with the memory that each name uses.
    pub fn access(&self, caller: &Option<Caller>) -> v1::Access {
        let mut access = self.policy.shown_to(caller);
        let users = self.scans.memory_by_owner.owners().chain(self.holds.memory_by_owner.owners());
        let is_shown =
            |name: &&String| caller.as_ref().is_none_or(|it| it.admin || it.name == **name);
        let limited = access.quotas.iter().map(|quota| &quota.name);
        let quota = |name: &String| v1::MemoryQuota {
            name: name.clone(),
            bytes: self.policy.quota_of(name),
            used_bytes: self.memory_of(name),
        };
        let names = BTreeSet::from_iter(users.filter(is_shown).chain(limited));
        access.quotas = names.into_iter().map(quota).collect();
        access
    }

    /// The certificates that are revoked now.
    pub fn revocations(&self) -> Revocations {
        self.policy.revoked.clone()
    }

    /// The refusal makes a client connect anew, and so take up a certificate that has replaced this one.
    pub(crate) fn check_not_revoked(&self, caller: &Option<Caller>) -> Result<()> {
        let checked =
            caller.as_ref().map_or(Ok(()), |it| self.policy.revoked.check(&it.name, &it.serial));
        checked.map_err(|why| ErrorCode::Unavailable.because(why))
    }

    /// For a scan or hold that has so much memory already.
    pub(crate) fn allowance(&self, owner: &str, own_bytes: u64) -> Allowance {
        self.policy.quota_bytes(owner).map_or(Allowance::BOUNDLESS, |quota_bytes| Allowance {
            quota_bytes,
            other_bytes: self.memory_of(owner) - own_bytes,
        })
    }

    fn memory_of(&self, owner: &str) -> u64 {
        self.scans.memory_by_owner.of(owner) + self.holds.memory_by_owner.of(owner)
    }

    pub(crate) fn check_may_operate(&self, rights: Rights, kind: &operation::Kind) -> Result<()> {
        use operation::Kind::*;
        if matches!(rights, Rights::All) {
            return Ok(());
        }
        match kind {
            StartScan(start) | StartScanWith(v1::StartScanWith { start: Some(start), .. }) => {
                check_scan_id(rights, Owner, &start.id)?;
                self.check_may_take_ref(rights, start.r#ref.as_ref())
            }
            // Workers send this to find the scan to join. One that would replace it is checked again.
            ResumeScan(v1::ResumeScan { changes: Some(changes), .. }) => {
                check_scan_id(rights, Worker, &changes.id)
            }
            CancelScan(v1::CancelScan { scan })
            | CloseScan(v1::CloseScan { scan })
            | ReleaseScanRef(v1::ReleaseScanRef { scan }) => {
                let scan = self.scans.get(ScanNumber(*scan));
                scan.map_or(Ok(()), |scan| check_manages(rights, scan))
            }
            Announce(v1::Announce { scan, .. })
            | AnnounceOnTerms(v1::AnnounceOnTerms {
                page: Some(v1::Announce { scan, .. }), ..
            })
            | AnnounceKnown(v1::AnnounceKnown { page: Some(v1::Announce { scan, .. }), .. })
            | Excuse(v1::Excuse { scan, .. })
            | Claim(v1::Claim { scan, .. })
            | Pin(v1::Pin { scan, .. })
            | Commit(v1::Commit { scan, .. })
            | GiveBack(v1::GiveBack { scan, .. })
            | Fail(v1::Fail { scan, .. }) => self.check_scan_number(rights, Worker, *scan),
            RequestHold(request) => {
                let role = if request.kind() == HoldKind::Move { Owner } else { Worker };
                check_storages(rights, role, &request.storages)
            }
            AdoptMove(v1::AdoptMove { hold, .. }) => {
                let Some(owner) = self.holds.owner_name(HoldId(*hold)) else { return Ok(()) };
                for storage in self.holds.storages_of(HoldId(*hold)) {
                    rights.check(Owner, &storage, format_args!("each storage of move {hold}"))?;
                }
                rights.check_owns(owner, format_args!("move {hold}"))
            }
            // These name no scan, and are refused for that.
            StartScanWith(v1::StartScanWith { start: None, .. })
            | ResumeScan(v1::ResumeScan { changes: None, .. })
            | AnnounceOnTerms(v1::AnnounceOnTerms { page: None, .. })
            | AnnounceKnown(v1::AnnounceKnown { page: None, .. }) => Ok(()),
            // These act on what the lease holds.
            CloseLease(_) | Leave(_) | BeginMove(_) | ReleaseHold(_) | AbandonHold(_) => Ok(()),
            // These need an admin, whatever the policy.
            EndLease(_) | ForceRelease(_) | SetQuotas(_) => Ok(()),
        }
    }

    pub(crate) fn check_may_read(&self, rights: Rights, kind: &read::Kind) -> Result<()> {
        use read::Kind::*;
        if matches!(rights, Rights::All) {
            return Ok(());
        }
        match kind {
            FindScan(find) => check_scan_id(rights, Reader, &find.id),
            // Whoever asks for a prefix may count on getting all of it, as a query does with its replicas.
            ListScans(v1::ListScans { id_prefix, .. }) if !id_prefix.is_empty() => rights.check(
                Reader,
                id_prefix,
                format_args!("all scans that begin with {:?}", shown(id_prefix)),
            ),
            DescribeScan(v1::DescribeScan { scan, .. })
            | Collect(v1::Collect { scan, .. })
            | ListFailedTasks(v1::ListFailedTasks { scan, .. })
            | AwaitScanRef(v1::AwaitScanRef { scan }) => {
                self.check_scan_number(rights, Reader, *scan)
            }
            GetPlan(v1::GetPlan { scan, .. })
            | ListKnownParts(v1::ListKnownParts { scan, .. })
            | AwaitWork(v1::AwaitWork { scan, .. })
            | AwaitLosses(v1::AwaitLosses { scan, .. }) => {
                self.check_scan_number(rights, Worker, *scan)
            }
            AwaitHold(v1::AwaitHold { lease, .. }) => {
                match rights.owns(self.leases.owner_name(LeaseId(*lease))) {
                    true => Ok(()),
                    false => Err(rights.refusal(format_args!("did not open lease {lease}"))),
                }
            }
            DescribeStorage(describe) => {
                check_storages(rights, Reader, std::slice::from_ref(&describe.storage))
            }
            // These leave out what the caller may not see.
            ListScans(_) | ListStorages(_) | ListLeases(_) => Ok(()),
            CheckHolder(_) => Ok(()),
        }
    }

    pub(crate) fn check_holder(&self, check: &v1::CheckHolder) -> Result<()> {
        let v1::Certificate { name, serial } = check.certificate.clone().unwrap_or_default();
        self.policy.revoked.check(&name, &serial).map_err(|why| ErrorCode::Denied.because(why))?;
        let holder = Caller { name, admin: check.admin, serial };
        check_storages(self.policy.rights(&Some(holder)), Worker, &check.storages)
    }

    pub(crate) fn check_may_take_ref(&self, rights: Rights, wanted: Option<&Ref>) -> Result<()> {
        match wanted {
            None => Ok(()),
            Some(Ref::Storages(storages)) => check_storages(rights, Worker, &storages.names),
            Some(&Ref::ShareWith(other)) => {
                self.check_scan_number(rights, Reader, other)?;
                let hold = self.scans.get(ScanNumber(other)).ok().and_then(|scan| scan.hold);
                let storages = hold.map(|hold| self.holds.storages_of(hold)).unwrap_or_default();
                check_storages(rights, Worker, &storages)
            }
        }
    }

    /// A scan that is not open has nothing left to guard.
    fn check_scan_number(&self, rights: Rights, role: AccessRole, number: u64) -> Result<()> {
        self.scans.get(ScanNumber(number)).map_or(Ok(()), |scan| check_scan(rights, role, scan))
    }
}

/// Whether the caller may end or replace the scan.
pub(crate) fn check_manages(rights: Rights, scan: &Scan) -> Result<()> {
    check_scan(rights, Reader, scan)?;
    rights.check_owns(&scan.owner, format_args!("scan {:?}", scan.settings.id))?;
    check_scan(rights, Owner, scan)
}

fn check_scan(rights: Rights, role: AccessRole, scan: &Scan) -> Result<()> {
    let id = &scan.settings.id;
    match rights.sees(id) {
        true => check_scan_id(rights, role, id),
        false => rights.check(role, id, format_args!("scan number {}", scan.number.0)),
    }
}

fn check_scan_id(rights: Rights, role: AccessRole, id: &str) -> Result<()> {
    rights.check(role, id, format_args!("the scan id {:?}", shown(id)))
}

fn check_storages(rights: Rights, role: AccessRole, names: &[String]) -> Result<()> {
    let check = |name: &String| rights.check(role, name, format_args!("storage {:?}", shown(name)));
    names.iter().try_for_each(check)
}

fn shown(name: &str) -> &str {
    name.char_indices().nth(SHOWN_CHARS).map_or(name, |(end, _)| &name[..end])
}
