//! `allot-sql` as it is deployed: real replicas, coordinators and files. It needs the `allot` binary, which
//! `cargo test --workspace` builds.

mod access;
mod command;
mod failures;
mod fleet;
mod generated;
mod plans;
mod repeats;
mod resources;
#[allow(dead_code, unused_imports, reason = "the cluster's own tests use the rest")]
#[path = "../../../../tests/cluster/support/mod.rs"]
mod support;
mod tables;
mod tpch;
mod types;
