//! An Allot coordinator: the ledger on Raft, with RocksDB below it and gRPC in front.
//!
//! A write goes from `service` through `proposer` into the log, is synced by a majority
//! (`storage`, `peer`), and is answered by `state_machine`. A read goes from `service` to `reads`,
//! and never touches the log. A refusal is a reply; a disk error stops the node.

mod compaction;
mod config;
mod identity;
mod node;
mod peer;
mod proposer;
mod raft;
mod reads;
mod route;
mod service;
mod state_machine;
mod storage;

pub use config::Config;
pub use node::{Error, Node};
