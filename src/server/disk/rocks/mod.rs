//! The real disk: a folder with the files `FORMAT` and `RECEIPT`, and a RocksDB in `db`.

mod database;
mod directory;
mod listing;
mod manifest;
mod wal;

pub(crate) use directory::{Folder, Rocks};
