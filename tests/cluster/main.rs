//! Allot as it is deployed: real processes, sockets and RocksDB.

mod birth;
mod client;
mod commands;
mod crashes;
mod demo;
mod executor;
mod failover;
mod holds;
mod protocol;
mod support;
mod work;
mod wrappers;
