//! What the policy allows one caller, and how a refusal is put.

use std::fmt::Arguments;

use allot_proto::v1::{self, AccessRole, ErrorCode};

use super::policy::Permits;
use crate::Result;

#[derive(Clone, Copy)]
pub(crate) enum Rights<'a> {
    /// An admin's, and everyone's while access control is disabled.
    All,
    /// With its own permits, and those for everyone.
    Confined { name: &'a str, permits: [Option<&'a Permits>; 2] },
}

impl Rights<'_> {
    /// For a scan's id or a storage's name, and so also for all that begin with it.
    pub fn has(self, role: AccessRole, subject: &str) -> bool {
        let Self::Confined { permits, .. } = self else { return true };
        let mut permits = permits.into_iter().flatten().flatten();
        permits.any(|(prefix, &given)| given >= role && subject.starts_with(prefix))
    }

    pub fn sees(self, subject: &str) -> bool {
        self.has(AccessRole::Reader, subject)
    }

    pub fn sees_all(self) -> bool {
        self.sees("")
    }

    /// What was made under rules 1, or without TLS, has no owner, and is anyone's.
    pub fn owns(self, owner: &str) -> bool {
        match self {
            Self::Confined { name, .. } => owner.is_empty() || owner == name,
            Self::All => true,
        }
    }

    /// `what` names the subject, in words that the caller may see.
    pub fn check(self, role: AccessRole, subject: &str, what: Arguments) -> Result<()> {
        if self.has(role, subject) {
            return Ok(());
        }
        let role = format!("{role:?}").to_lowercase();
        Err(self.refusal(format_args!(
            "lacks the role {role} for {what}. `allot access list` shows its roles, and an admin can add one \
             with `allot access allow`"
        )))
    }

    pub fn check_owns(self, owner: &str, what: Arguments) -> Result<()> {
        if self.owns(owner) {
            return Ok(());
        }
        Err(self.refusal(format_args!(
            "does not own {what}, which belongs to {owner:?}. Only that client or an admin may do this"
        )))
    }

    pub fn refusal(self, why: Arguments) -> v1::Error {
        let name = if let Self::Confined { name, .. } = self { name } else { "" };
        ErrorCode::Denied.because(format!("the client {name:?} {why}"))
    }
}
