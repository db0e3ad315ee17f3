//! Allot as it is deployed: real processes, sockets and RocksDB.

mod backups;
mod birth;
mod client;
mod commands;
mod crashes;
mod damage;
mod demo;
mod deployment;
mod executor;
mod failover;
mod holds;
mod limits;
mod logs;
mod members;
mod monitoring;
mod protocol;
mod python;
mod security;
mod settings;
mod support;
mod upgrades;
mod work;
mod wrappers;
