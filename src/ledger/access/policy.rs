//! What admins have decided: the permits, the quotas of memory and the revoked certificates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_proto::internal::Caller;
use allot_proto::v1::change_access_request::Kind as Change;
use allot_proto::v1::{self, AccessRole, ErrorCode};

use super::Rights;
use crate::Result;
use crate::rules::unknown_kind;

/// In place of a client's name.
const EVERYONE: &str = "*";
/// These keep the whole policy within one reply.
const MOST_OF_A_KIND: usize = 5000;
const TEXT_BYTES: usize = 256;

/// One client's role for each prefix.
pub(super) type Permits = BTreeMap<String, AccessRole>;

#[derive(Default)]
pub(crate) struct Policy {
    pub is_enabled: bool,
    permits: BTreeMap<String, Permits>,
    quotas: BTreeMap<String, u64>,
    pub revoked: Revocations,
    /// Set until the entry's wake-ups are taken.
    pub has_changed: bool,
}

/// The certificates that are shut out. A copy is cheap, and does not change with the ledger.
#[derive(Clone, Default)]
pub struct Revocations(Arc<BTreeMap<String, BTreeSet<String>>>);

impl Revocations {
    /// The error is for the certificate's holder.
    pub fn check(&self, name: &str, serial: &str) -> std::result::Result<(), String> {
        match self.0.get(name) {
            Some(serials) if serials.contains("") || serials.contains(serial) => {
                Err(format!("the certificate of {name:?} is revoked. Ask an admin for a new one"))
            }
            _ => Ok(()),
        }
    }

    fn all(&self) -> impl Iterator<Item = v1::Certificate> {
        self.0.iter().flat_map(|(name, serials)| {
            serials.iter().map(|it| v1::Certificate { name: name.clone(), serial: it.clone() })
        })
    }
}

impl Policy {
    /// A caller with no name is one who has shown no certificate to a cluster that has TLS.
    pub fn rights<'a>(&'a self, caller: &'a Option<Caller>) -> Rights<'a> {
        match caller {
            Some(Caller { name, admin: false, .. }) if self.is_enabled => {
                let of = |whom: &str| self.permits.get(whom).filter(|_| !name.is_empty());
                Rights::Confined { name, permits: [of(name), of(EVERYONE)] }
            }
            _ => Rights::All,
        }
    }

    /// The quota that holds now.
    pub fn quota_bytes(&self, owner: &str) -> Option<u64> {
        (self.is_enabled && !owner.is_empty()).then(|| self.quota_of(owner))?
    }

    pub fn quota_of(&self, owner: &str) -> Option<u64> {
        self.quotas.get(owner).or(self.quotas.get(EVERYONE)).copied()
    }

    /// The caller is an admin.
    pub fn change(&mut self, change: Option<Change>, caller: &Option<Caller>) -> Result<()> {
        let change = change.ok_or_else(unknown_kind)?;
        match (&change, caller) {
            (Change::Enable(true) | Change::Revoke(_), None) => {
                return Err(ErrorCode::WrongState.because(
                    "the cluster has no TLS, so it cannot tell its clients apart. Set `tls_dir`",
                ));
            }
            (Change::Revoke(revoked), Some(own)) if revoked.covers(&own.name, &own.serial) => {
                return Err(ErrorCode::WrongState.because(
                    "that would shut out the certificate that asks for it. Use another admin's",
                ));
            }
            _ => {}
        }
        self.check_room_for(&change)?;
        self.carry_out(change)?;
        self.has_changed = true;
        Ok(())
    }

    fn check_room_for(&self, change: &Change) -> Result<()> {
        let (revoked, permits) = (&self.revoked.0, &self.permits);
        let (count, what) = match change {
            Change::Permit(v1::Permit { name, prefix, role: 1.. })
                if permits.get(name).is_none_or(|own| !own.contains_key(prefix)) =>
            {
                (permits.values().map(Permits::len).sum(), "permits")
            }
            Change::Quota(v1::MemoryQuota { name, bytes: Some(_), .. })
                if !self.quotas.contains_key(name) =>
            {
                (self.quotas.len(), "quotas")
            }
            Change::Revoke(v1::Certificate { name, serial })
                if revoked.get(name).is_none_or(|serials| !serials.contains(serial)) =>
            {
                (revoked.values().map(BTreeSet::len).sum(), "revoked certificates")
            }
            _ => return Ok(()),
        };
        (count < MOST_OF_A_KIND).then_some(()).ok_or_else(|| {
            ErrorCode::LimitReached.because(format!(
                "the cluster has its limit of {MOST_OF_A_KIND} {what}. Remove those that are of no more use"
            ))
        })
    }

    fn carry_out(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Enable(is_enabled) => self.is_enabled = is_enabled,
            Change::Permit(v1::Permit { name, prefix, role }) => {
                check_client_name(&name)?;
                check_length("the prefix", &prefix)?;
                let role = AccessRole::try_from(role).map_err(|_| unknown_kind())?;
                if role != AccessRole::Unspecified {
                    self.permits.entry(name).or_default().insert(prefix, role);
                } else if let Some(permits) = self.permits.get_mut(&name) {
                    permits.remove(&prefix);
                    self.permits.retain(|_, permits| !permits.is_empty());
                }
            }
            Change::Quota(v1::MemoryQuota { name, bytes: Some(bytes), .. }) => {
                check_client_name(&name)?;
                self.quotas.insert(name, bytes);
            }
            Change::Quota(quota) => _ = self.quotas.remove(&quota.name),
            Change::Revoke(certificate) => {
                check_certificate(&certificate)?;
                let v1::Certificate { name, serial } = certificate;
                Arc::make_mut(&mut self.revoked.0).entry(name).or_default().insert(serial);
            }
            Change::Reinstate(v1::Certificate { name, serial }) => {
                let revoked = Arc::make_mut(&mut self.revoked.0);
                revoked.entry(name).and_modify(|serials| _ = serials.remove(&serial));
                revoked.retain(|_, serials| !serials.is_empty());
            }
        }
        Ok(())
    }

    /// What an admin sees is all of it. Another caller sees what applies to itself.
    pub fn shown_to(&self, caller: &Option<Caller>) -> v1::Access {
        let mut access = self.save().unwrap_or_default();
        if let Some(Caller { name: own, admin: false, .. }) = caller {
            access.permits.retain(|it| it.name == *own || it.name == EVERYONE);
            access.quotas.retain(|it| it.name == *own || it.name == EVERYONE);
            access.revoked.retain(|it| it.name == *own);
        }
        access
    }

    /// None until an admin has changed it, as under rules 1.
    pub fn save(&self) -> Option<v1::Access> {
        let permits = self.permits.iter().flat_map(|(name, permits)| {
            permits.iter().map(|(prefix, &role)| v1::Permit {
                name: name.clone(),
                prefix: prefix.clone(),
                role: role.into(),
            })
        });
        let quota = |(name, &bytes): (&String, _)| v1::MemoryQuota {
            name: name.clone(),
            bytes: Some(bytes),
            used_bytes: 0,
        };
        let access = v1::Access {
            enabled: self.is_enabled,
            permits: permits.collect(),
            quotas: self.quotas.iter().map(quota).collect(),
            revoked: self.revoked.all().collect(),
        };
        Some(access).filter(|access| *access != v1::Access::default())
    }

    /// Takes the steps that an admin would have, so it refuses an entry that no admin could have made.
    pub fn restore(v1::Access { enabled, permits, quotas, revoked }: v1::Access) -> Result<Self> {
        let mut changes = (permits.into_iter().map(Change::Permit))
            .chain(quotas.into_iter().map(Change::Quota))
            .chain(revoked.into_iter().map(Change::Revoke));
        let mut policy = Self { is_enabled: enabled, ..Self::default() };
        changes.try_for_each(|change| policy.carry_out(change))?;
        Ok(policy)
    }
}

fn check_client_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(ErrorCode::InvalidArgument.because("the client's name is empty"));
    }
    check_length("the client's name", name)
}

/// One in another form would match no certificate, and so seem to shut out what it does not.
fn check_certificate(v1::Certificate { name, serial }: &v1::Certificate) -> Result<()> {
    check_client_name(name)?;
    check_length("the serial number", serial)?;
    let is_hexadecimal = serial.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    let fault = if name == EVERYONE {
        "certificates are revoked one name at a time"
    } else if !is_hexadecimal || (serial.starts_with('0') && serial != "0") {
        "a serial number must be in lower-case hexadecimal, with no leading 0"
    } else {
        return Ok(());
    };
    Err(ErrorCode::InvalidArgument.because(fault))
}

fn check_length(what: &str, text: &str) -> Result<()> {
    match text.len() {
        ..=TEXT_BYTES => Ok(()),
        bytes => Err(ErrorCode::TooLarge
            .because(format!("{what} has {bytes} bytes, and the limit is {TEXT_BYTES}"))),
    }
}
