//! The lowest layer: what a node keeps across a restart.
//!
//! That is its identity, Raft's vote and log, and one snapshot of the ledger. All are in a key-value
//! database:
//!
//! | Column family | Key | Value |
//! |---|---|---|
//! | `default` | `identity`, `vote`, `committed`, `purged`, `snapshot` | a message of raft.proto |
//! | `default` | `stamp` | the count of writes, and the end of the log |
//! | `log` | index, big-endian | `Entry` |
//! | `snapshot` | generation and chunk number, big-endian | a piece of an encoded `LedgerState` |
//!
//! Raft is safe only if a node keeps what it has acknowledged, or knows that it has not. A database
//! cannot tell a write that a power cut tore from writes that damage took. So each write is also noted
//! in a file beside it, the `receipt`, and `recovery` compares the two before the node starts.
//!
//! Everything here reaches the disk through the traits of `drive`, which `rocks` implements with files
//! and RocksDB. This layer never looks inside an entry or a snapshot, and it retries nothing: after an
//! error the node stops.

mod chunks;
mod contents;
#[cfg(test)]
mod damage_tests;
pub(crate) mod drive;
mod keys;
mod log;
mod receipt;
mod recovery;
mod rocks;
mod snapshots;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use log::{Log, Reader};
pub(crate) use recovery::{Salvage, salvage};
pub(crate) use rocks::{Folder, Rocks};
pub(crate) use snapshots::Snapshots;
pub(crate) use store::Disk;
