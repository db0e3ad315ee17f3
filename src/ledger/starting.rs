//! Starts a scan, either from nothing or as the *heir* of an earlier scan that it resumes.
//!
//! This touches both the scans and the holds, since a scan may need a ref on its storages. Every
//! step that can be refused comes before the first change, so a refused start leaves nothing
//! behind.

use allot_proto::internal::Caller;
use allot_proto::v1::start_scan::Ref;
use allot_proto::v1::{self, ErrorCode, HoldKind};

use crate::access::check_manages;
use crate::holds::Keeper;
use crate::ids::ScanNumber;
use crate::scan::{Scan, Succession};
use crate::scans::not_open;
use crate::{Ledger, Result};

impl Ledger {
    pub(crate) fn start_scan(
        &mut self,
        start: v1::StartScan,
        options: Vec<v1::ScanOption>,
        caller: &Option<Caller>,
    ) -> Result<v1::Started> {
        let wanted_ref = start.r#ref.clone();
        let mut scan = self.scans.prepare(start, options, self.clock.now_ms(), &self.limits)?;
        scan.owner = self.name_to_keep(caller).into();
        self.allowance(&scan.owner, 0).check(&scan.owner, scan.memory_bytes())?;
        let has_its_ref = self.request_ref(&mut scan, wanted_ref)?;
        Ok(self.launch(scan, has_its_ref))
    }

    pub(crate) fn resume_scan(
        &mut self,
        mut resume: v1::ResumeScan,
        caller: &Option<Caller>,
    ) -> Result<v1::Started> {
        let (asked, redo) = (ScanNumber(resume.scan), std::mem::take(&mut resume.redo));
        let id = resume.changes.as_ref().map_or("", |changes| &changes.id);
        let present = self.scans.find(id).filter(|scan| scan.is_or_resumes(asked));
        let present = present.ok_or_else(|| not_open(asked))?;
        let (number, next, now_ms) =
            (present.number, self.scans.next_number(), self.clock.now_ms());
        let rights = self.policy.rights(caller);
        match present.succession(resume, &redo, next, now_ms, &self.limits)? {
            Succession::None { takes_redo } => {
                if takes_redo && !redo.is_empty() {
                    check_manages(rights, present)?;
                    self.in_scan(number, |scan, _| scan.add_redo(redo));
                }
                Ok(v1::Started { scan: number.0 })
            }
            Succession::By(mut heir, wanted_ref) => {
                check_manages(rights, present)?;
                self.check_may_take_ref(rights, wanted_ref.as_ref())?;
                heir.owner = match &*present.owner {
                    "" => self.name_to_keep(caller).into(),
                    owner => owner.into(),
                };
                // The heir would fail, and hide the commits until it is resumed in its turn.
                let bytes = present.memory_bytes();
                self.allowance(&present.owner, bytes).check(&present.owner, bytes)?;
                // This is the last step that may be refused.
                let has_its_ref = self.request_ref(&mut heir, wanted_ref)?;
                let suspects = self.in_scan(number, |scan, context| scan.cut_short(context));
                if let Some((earlier, suspects)) =
                    self.scans.forget(number, &self.limits).zip(suspects)
                {
                    heir.succeed(earlier, suspects, redo);
                }
                Ok(self.launch(*heir, has_its_ref))
            }
        }
    }

    /// Returns whether the ref is held already.
    fn request_ref(&mut self, scan: &mut Scan, wanted: Option<Ref>) -> Result<bool> {
        let (hold, is_held) = match wanted {
            None => return Ok(false),
            Some(Ref::Storages(v1::Storages { names: storages })) => {
                let (kind, label) = (HoldKind::Ref.into(), scan.settings.id.clone());
                let request = v1::RequestHold { kind, storages, timeout_ms: None, label };
                let (keeper, now_ms) = (Keeper::Scans([scan.number].into()), self.clock.now_ms());
                let (owner, allowance) = (&scan.owner, self.allowance(&scan.owner, 0));
                (
                    self.holds.request(request, keeper, owner, allowance, now_ms, &self.limits)?,
                    false,
                )
            }
            Some(Ref::ShareWith(other)) => {
                let other = self.scans.get(ScanNumber(other))?;
                let hold = other.hold.ok_or_else(|| {
                    ErrorCode::WrongState
                        .because(format!("scan {:?} has no ref to share", other.settings.id))
                })?;
                (hold, self.holds.share(hold, scan.number))
            }
        };
        scan.take_ref(hold, &self.holds, &self.limits);
        Ok(is_held)
    }

    fn launch(&mut self, scan: Scan, has_its_ref: bool) -> v1::Started {
        let number = scan.number;
        self.scans.insert(scan);
        if has_its_ref {
            self.in_scan(number, |scan, context| scan.admit(context));
        }
        v1::Started { scan: number.0 }
    }
}
