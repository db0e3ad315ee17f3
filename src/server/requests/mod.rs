//! Writes and reads, as the leader serves them.
//!
//! A write waits in the `queue`, shares a log entry with others (`writes`), and is answered by the ledger
//! once a majority has that entry. A read never touches the log (`reads`). A change of `members` and a
//! rise of the `rules` are each a few of both.
//!
//! Each request is tried once. If it fails for want of a quorum it may still act, and its client sends
//! it again; the ledger knows a repeat by its lease and number. Nothing here forwards a request.

mod access;
mod members;
mod queue;
mod reads;
mod refusals;
pub(crate) mod rules;
mod writes;

pub(crate) use access::Access;
pub(crate) use members::Members;
pub(crate) use queue::SMALL_BYTES;
pub(crate) use reads::{Reads, wait_of};
pub(crate) use refusals::{overload, status};
pub(crate) use writes::Writes;
