//! The version of the *rules*, which are all that decides an entry's replies and the state after it.
//!
//! During an upgrade, nodes with different binaries apply the same log. So each entry names the
//! version that it needs, a binary keeps the behaviour of every earlier version, and it stops at a
//! version that it does not know.

use allot_proto::v1::{self, ErrorCode};

/// The newest version of the rules that this crate knows. It knows all earlier ones too.
///
/// Once a version is released, every entry under it must give the same replies and state for ever,
/// down to the text of an error. Any change to those belongs to the next version, behind a test of
/// `Limits::rules`. Reads are no part of the state, and are free to change.
pub const RULES: u32 = 2;

/// An entry or snapshot from a newer version. The node must stop, or its state would diverge.
#[derive(Debug, thiserror::Error)]
#[error(
    "the cluster uses version {0} of the ledger's rules, and this binary knows {RULES}. Upgrade it"
)]
pub struct UnknownRules(pub u32);

pub(crate) fn check_known(rules: u32) -> Result<(), UnknownRules> {
    if (1..=RULES).contains(&rules) { Ok(()) } else { Err(UnknownRules(rules)) }
}

/// The refusal of a request that this version cannot read.
pub fn unknown_kind() -> v1::Error {
    ErrorCode::InvalidArgument.because(allot_proto::UNKNOWN_KIND)
}
