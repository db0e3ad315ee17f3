//! The ledger as this node has applied it, and the reads that wait for it to change.
//!
//! Raft hands the `machine` each committed entry in order. It applies the entry to the ledger, which
//! says which *topics* have changed, and `applied` wakes whoever waits on those. The layers above read
//! the ledger and wait through [`Applied`], and none of them can change it.
//!
//! This layer does not know whether its copy is up to date. A reader must first learn that from
//! consensus.

mod applied;
mod audit;
pub(crate) mod backup;
mod encoding;
mod machine;

pub(crate) use applied::{Applied, Backlog, Outlook};
pub(crate) use machine::StateMachine;
