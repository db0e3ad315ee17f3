//! An Allot coordinator: the ledger on Raft, with a disk below it and gRPC in front.
//!
//! A request goes one way, down through six layers, and each layer imports only those below it:
//!
//! | Layer | Its question |
//! |---|---|
//! | `edge` | May this caller come in, and is there room for its request? |
//! | `routing` | Is it served here, or at the leader? |
//! | `requests` | Which log entry does a write join, and when may a read look? |
//! | `consensus` | Who leads, and which entries does a majority have? |
//! | `state` | What does the ledger say now, and who waits for it to change? |
//! | `disk` | What outlasts a crash? |
//!
//! `node` wires them together. `config`, `error`, `metrics`, `threads` and `types` are below them all.
//!
//! A refusal is a reply, which every node would give alike. An error of the disk is this node's alone, and
//! stops it. What a request means is not decided here, but in the crate `allot-ledger`.

mod config;
mod consensus;
mod disk;
mod edge;
mod error;
#[cfg(test)]
mod fuzz_tests;
#[cfg(test)]
mod layer_tests;
mod metrics;
mod node;
mod requests;
mod rope;
mod routing;
mod state;
mod threads;
mod types;

pub use config::{Config, Thresholds};
pub use error::Error;
pub use node::Node;
pub use state::backup::{backup_data_dir, check_backup};

/// What the simulation implements, to run a node with no real disk or threads.
pub mod seams {
    pub use crate::disk::drive::*;
    pub use crate::node::machine::Machine;
    pub use crate::threads::{Threads, Worker};
}
