//! Allot's replicated state machine. Every coordinator applies the same log to a [`Ledger`] of its
//! own.
//!
//! The ledger keeps three things. A *lease* is a client's proof of life: what the client holds ends
//! when it stops renewing the lease. A *scan* is one read of a data set, cut into *tasks* that
//! *replicas* (the processes that have the data) share, so that each task counts once. A *hold* is
//! a lock on named storages: a *ref* for reading them, or a *move* for changing where their data
//! is.
//!
//! [`Ledger::apply`] takes one log entry and returns a reply to each request in it. It does no I/O
//! and reads no clock or random source, so equal logs give equal states and equal replies. No
//! request can make it panic: a refusal is a reply. The ledger decides who may have a task. What to
//! ask for, and when, is the client's business.
//!
//! A scan moves through these modules: `announcement` checks the list of parts that a replica has,
//! `catalog` keeps it, `cover` picks the parts to read, `plan` cuts them into tasks, and `board`
//! hands the tasks out. Refs and moves are kept in `holds`, and granted by `scheduler`. Before any of
//! that, `access` decides whether the caller may ask.

mod access;
mod announcement;
mod board;
mod capture;
mod catalog;
mod clock;
mod consistency;
mod cover;
mod holds;
mod ids;
mod lease;
mod ledger;
mod limits;
mod memory;
mod operations;
mod overview;
mod page;
mod plan;
mod read;
mod refound;
mod rules;
mod scan;
mod scans;
mod scheduler;
mod starting;
mod wakeups;

pub use access::Revocations;
pub use capture::Capture;
pub use ledger::{Effects, Ledger, Reply, RestoreError};
pub use limits::{default_limits, way_to_raise};
pub use operations::check_admin;
pub use read::Answer;
pub use rules::{RULES, UnknownRules, unknown_kind};
pub use scan::{Cell, ScanMap};
pub use wakeups::Topic;

/// The error is a refusal: every node computes the same one, and it goes to the client.
type Result<T> = std::result::Result<T, allot_proto::v1::Error>;
