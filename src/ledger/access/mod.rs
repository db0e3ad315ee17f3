//! Decides who may do what, and how much memory each client's scans and holds may take.
//!
//! A client is known by the name in its certificate, and a scan or hold belongs to the name that made
//! it. An admin gives a client *permits*, each a role for the scan ids and storage names that begin
//! with a prefix. `policy` keeps those, `rights` says what they allow one caller, and `checks` says what
//! each request needs.
//!
//! The policy is part of the ledger and changes through the log. So a request is judged by the policy at
//! its own place in the log, whichever node it came through. Proving a caller's name is the server's job.

mod checks;
mod memory;
mod policy;
mod rights;

pub(crate) use checks::check_manages;
pub(crate) use memory::{Allowance, MemoryByOwner};
pub(crate) use policy::Policy;
pub use policy::Revocations;
pub(crate) use rights::Rights;
