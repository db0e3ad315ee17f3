//! An Allot coordinator: the ledger on Raft, with RocksDB below it and gRPC in front.
//!
//! A write goes from `service` through `proposer` into the log, is synced by a majority
//! (`storage`, `peer`), and is answered by `state_machine`. A read goes from `service` to `reads`,
//! and never touches the log. A refusal is a reply; a disk error stops the node.
//!
//! `leadership` finds a dead leader and elects the next, and `repair` refills a damaged node.
//!
//! Every call comes in through `net`. Operators are served by `admin` and `web`.

mod admin;
mod alone;
mod backup;
mod compaction;
mod config;
mod coordinator;
mod error;
mod health;
mod identity;
mod leadership;
mod metrics;
mod net;
mod node;
mod peer;
mod ports;
mod proposer;
mod raft;
mod reads;
mod repair;
mod route;
mod rules;
mod service;
mod state_machine;
mod storage;
mod tls;
mod usage;
mod web;

pub use backup::{backup_data_dir, check_backup};
pub use config::Config;
pub use error::Error;
pub use node::Node;
