//! Hands each operation to the part of the ledger that it is for.
//!
//! A *write* is a client's request to change the ledger, and is a list of *operations*, such as a
//! claim or a commit. They run in order, and each has its own outcome: one that is refused does not
//! undo the others. The write's lease and sequence number have been checked before it gets here.

use allot_proto::internal::Caller;
use allot_proto::known_parts::{MOST_NAMED, from_runs};
use allot_proto::v1::{self, ErrorCode, operation, outcome};

use crate::holds::Keeper;
use crate::ids::{HoldId, LeaseId, ListedId, ScanNumber, Token};
use crate::rules::unknown_kind;
use crate::scan::{Context, Exit, Extra, Scan};
use crate::scans::not_open;
use crate::{Ledger, Result};

/// Refuses a certificate that is not an admin's. `deed` completes "Only an admin may".
pub fn check_admin(caller: &Option<Caller>, deed: &str) -> Result<()> {
    match caller {
        Some(Caller { name, admin: false, .. }) => Err(ErrorCode::Denied.because(format!(
            "only an admin may {deed}, and the certificate of {name:?} is not an admin's"
        ))),
        _ => Ok(()),
    }
}

impl Ledger {
    pub(crate) fn operate(
        &mut self,
        lease: LeaseId,
        caller: &Option<Caller>,
        operation: v1::Operation,
    ) -> Result<outcome::Kind> {
        let now_ms = self.clock.now_ms();
        // A member with an older binary cannot even decode it, and all must answer alike.
        let kind = operation.kind.filter(|kind| kind.least_rules() <= self.rules());
        let kind = kind.ok_or_else(unknown_kind)?;
        self.check_may_operate(self.policy.rights(caller), &kind)?;
        match kind {
            operation::Kind::CloseLease(_) => self.end_lease(lease, Exit::Farewell),
            operation::Kind::EndLease(v1::EndLease { lease }) => {
                check_admin(caller, "end a lease")?;
                self.leases.check_live(LeaseId(lease)).map_err(|_| {
                    ErrorCode::NotFound
                        .because(format!("there is no lease {lease}: it has ended, or never was"))
                })?;
                self.end_lease(LeaseId(lease), Exit::Death);
            }
            operation::Kind::StartScan(start) => {
                return self.start_scan(start, Vec::new(), caller).map(outcome::Kind::Started);
            }
            operation::Kind::StartScanWith(v1::StartScanWith { start, options }) => {
                let started = self.start_scan(start.unwrap_or_default(), options, caller);
                return started.map(outcome::Kind::Started);
            }
            operation::Kind::ResumeScan(resume) => {
                return self.resume_scan(resume, caller).map(outcome::Kind::Started);
            }
            operation::Kind::Excuse(excuse) => {
                self.in_open_scan(excuse.scan, |scan, context| scan.excuse(excuse, context))?;
            }
            operation::Kind::CancelScan(cancel) => {
                self.in_open_scan(cancel.scan, |scan, context| scan.cancel(context))?;
            }
            operation::Kind::CloseScan(close) => {
                self.scans.close(ScanNumber(close.scan), &self.limits)?;
            }
            operation::Kind::Announce(page) => {
                return self.announce(lease, page, Extra::None).map(outcome::Kind::Announced);
            }
            operation::Kind::AnnounceOnTerms(v1::AnnounceOnTerms { page, terms }) => {
                let announced = self.announce(lease, page.unwrap_or_default(), Extra::Terms(terms));
                return announced.map(outcome::Kind::Announced);
            }
            operation::Kind::AnnounceKnown(known) => {
                return self.announce_known(lease, known).map(outcome::Kind::Announced);
            }
            operation::Kind::Leave(leave) => {
                self.in_scan(ScanNumber(leave.scan), |scan, context| {
                    scan.leave(lease, Some(&leave.replica), Exit::Farewell, context)
                });
            }
            operation::Kind::Claim(claim) => {
                return self.claim(lease, &claim).map(outcome::Kind::Claimed);
            }
            operation::Kind::Pin(pin) => {
                self.in_open_scan(pin.scan, |scan, _| scan.pin(lease, Token(pin.token)))?;
            }
            operation::Kind::Commit(commit) => {
                self.in_open_scan(commit.scan, |scan, context| {
                    scan.commit(lease, &commit, context)
                })?;
            }
            operation::Kind::GiveBack(back) => {
                self.in_open_scan(back.scan, |scan, context| {
                    scan.give_back(lease, Token(back.token), context)
                })?;
            }
            operation::Kind::Fail(fail) => {
                self.in_open_scan(fail.scan, |scan, context| {
                    scan.fail_task(lease, Token(fail.token), &fail.error, context)
                })?;
            }
            operation::Kind::ReleaseScanRef(release) => {
                if let Some(hold) = self.in_open_scan(release.scan, |scan, _| scan.give_up_ref())? {
                    self.unshare_ref(hold, ScanNumber(release.scan));
                }
            }
            operation::Kind::RequestHold(request) => {
                return self.request_hold(lease, request, caller).map(outcome::Kind::Hold);
            }
            operation::Kind::BeginMove(begin) => self.holds.begin(lease, begin, &self.limits)?,
            operation::Kind::ReleaseHold(release) => {
                self.holds.release(HoldId(release.hold), lease, now_ms, &self.limits)?
            }
            operation::Kind::AbandonHold(abandon) => {
                self.holds.abandon(HoldId(abandon.hold), lease, now_ms, &self.limits)?
            }
            operation::Kind::AdoptMove(adopt) => {
                let adopted =
                    self.holds.adopt(lease, adopt, now_ms, &self.limits, &mut self.tokens);
                return adopted.map(outcome::Kind::Hold);
            }
            operation::Kind::ForceRelease(force) => {
                check_admin(caller, "release an abandoned move")?;
                self.holds.force_release(force.hold, now_ms, &self.limits)?
            }
            operation::Kind::SetQuotas(set) => {
                check_admin(caller, "change quotas")?;
                self.holds.set_quotas(set, now_ms, &mut self.limits)?
            }
        }
        Ok(outcome::Kind::Accepted(v1::Accepted {}))
    }

    fn announce(
        &mut self,
        lease: LeaseId,
        page: v1::Announce,
        extra: Extra,
    ) -> Result<v1::Announced> {
        let number = ScanNumber(page.scan);
        let Some(announced) =
            self.in_scan(number, |scan, context| scan.announce(lease, page, extra, context))
        else {
            return self.scans.check_was_done(number).map(|()| v1::Announced::default());
        };
        // A page may join the scan and then fail it.
        let takes_part = |scan: &Scan| scan.leases().any(|other| other == lease);
        if announced.is_ok() || self.scans.get(number).is_ok_and(takes_part) {
            self.scans.link(lease, number);
        }
        announced
    }

    fn announce_known(
        &mut self,
        lease: LeaseId,
        known: v1::AnnounceKnown,
    ) -> Result<v1::Announced> {
        let v1::AnnounceKnown { page, runs, digest } = known;
        let numbers = from_runs(&runs, self.naming_allowance).ok_or_else(|| {
            ErrorCode::WrongState.because(format!(
                "runs must be pairs, and those of a write may name {MOST_NAMED} parts. Send these in full"
            ))
        })?;
        self.naming_allowance -= numbers.len();
        let ids = numbers.into_iter().map(ListedId).collect();
        self.announce(lease, page.unwrap_or_default(), Extra::Known { ids, digest })
    }

    fn claim(&mut self, lease: LeaseId, claim: &v1::Claim) -> Result<v1::Claimed> {
        let number = ScanNumber(claim.scan);
        self.in_scan(number, |scan, context| scan.claim(lease, claim, context)).unwrap_or_else(
            || {
                self.scans.check_was_done(number)?;
                Ok(v1::Claimed { done: true, ..v1::Claimed::default() })
            },
        )
    }

    /// A request that is granted at once needs no second round trip to hear so.
    fn request_hold(
        &mut self,
        lease: LeaseId,
        request: v1::RequestHold,
        caller: &Option<Caller>,
    ) -> Result<v1::Hold> {
        let owner = self.name_to_keep(caller);
        let (keeper, allowance) = (Keeper::Lease(lease), self.allowance(owner, 0));
        let id = self.holds.request(
            request,
            keeper,
            owner,
            allowance,
            self.clock.now_ms(),
            &self.limits,
        )?;
        self.settle();
        self.holds.standing(id, lease)
    }

    /// The owner of what this caller makes. Rules 1 kept none.
    pub(crate) fn name_to_keep<'a>(&self, caller: &'a Option<Caller>) -> &'a str {
        caller.as_ref().filter(|_| self.rules() >= 2).map_or("", |caller| &caller.name)
    }

    fn in_open_scan<T>(
        &mut self,
        number: u64,
        change: impl FnOnce(&mut Scan, &mut Context) -> Result<T>,
    ) -> Result<T> {
        let number = ScanNumber(number);
        self.in_scan(number, change).unwrap_or_else(|| Err(not_open(number)))
    }
}
