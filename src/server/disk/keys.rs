//! The keys of the database, and the stamp with which each write ends.

use std::io;

use prost::Message;

use super::drive::{Database, Edit, Family, STAMP};
use crate::types::{LogId, log_id};

pub const IDENTITY: &str = "identity";
pub const VOTE: &str = "vote";
pub const COMMITTED: &str = "committed";
pub const PURGED: &str = "purged";
pub const SNAPSHOT: &str = "snapshot";

pub fn get<M: Message + Default>(db: &dyn Database, name: &str) -> io::Result<Option<M>> {
    let bytes = db.get(Family::Default, name.as_bytes())?;
    Ok(bytes.map(|bytes| M::decode(&*bytes)).transpose()?)
}

pub fn put(name: &str, value: Vec<u8>) -> Edit {
    Edit::Put(Family::Default, name.into(), value)
}

pub fn entry(index: u64) -> Vec<u8> {
    index.to_be_bytes().into()
}

pub fn chunk(generation: u64, number: u64) -> Vec<u8> {
    [generation.to_be_bytes(), number.to_be_bytes()].concat()
}

/// The count of writes and the end of the log, as one write left them.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub writes: u64,
    pub last_log: Option<LogId>,
}

impl Stamp {
    /// It must be a write's last edit.
    pub fn put(self) -> Edit {
        let (term, next) = self.last_log.map_or((0, 0), |id| (id.leader_id.term, id.index + 1));
        put(STAMP, [self.writes, term, next].map(u64::to_be_bytes).concat())
    }

    pub fn decode(value: &[u8]) -> Option<Self> {
        let (&[writes, term, next], []) = value.as_chunks() else { return None };
        let [writes, term, next] = [writes, term, next].map(u64::from_be_bytes);
        Some(Self { writes, last_log: next.checked_sub(1).map(|index| log_id(term, index)) })
    }
}
