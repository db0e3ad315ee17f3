//! Reads all of a database, and checks that its parts fit together.
//!
//! RocksDB's checksums find changed bytes. They do not find a file that is missing or cut short,
//! which leaves each column family at a point in time of its own.

use std::io;
use std::sync::Arc;

use allot_proto::internal::{self as wire, Identity};
use openraft::LogIdOptionExt;
use prost::Message;
use rocksdb::{IteratorMode, ReadOptions};

use super::{
    COMMITTED, Disk, FAMILIES, LOG, PURGED, Snapshots, Stamp, VOTE, damage, db_error, is_damage,
};
use crate::raft::{LogId, Vote, Wire};

pub(super) struct Contents {
    pub identity: Option<Identity>,
    pub vote: Option<Vote>,
    pub writes: u64,
    /// The snapshot and the log are sound up to here.
    pub last_log: Option<LogId>,
    /// What is wrong beyond that.
    pub flaw: Option<String>,
}

impl Contents {
    /// Fails with damage if not even the snapshot is sound.
    pub fn read(disk: &Arc<Disk>) -> io::Result<Self> {
        let stamp = disk.db.get_pinned(Stamp::KEY).map_err(db_error)?;
        let stamp = stamp.and_then(|value| Stamp::decode(&value)).unwrap_or_default();
        let mut contents = Self {
            identity: disk.identity()?,
            vote: disk.get(VOTE)?.map(Vote::from_wire),
            writes: stamp.writes,
            last_log: Snapshots::open(disk.clone())?.verify()?,
            flaw: None,
        };
        match contents.follow_log(disk, stamp).and_then(|()| read_every_block(disk)) {
            Err(error) if is_damage(&error) => contents.flaw = Some(error.to_string()),
            checked => checked?,
        }
        Ok(contents)
    }

    fn follow_log(&mut self, disk: &Disk, stamp: Stamp) -> io::Result<()> {
        let mut previous = disk.get(PURGED)?.map(LogId::from_wire);
        if previous > self.last_log {
            return Err(damage("the log begins after the snapshot ends"));
        }
        for item in disk.db.iterator_cf(disk.family(LOG), IteratorMode::Start) {
            let entry = wire::Entry::decode(&*item.map_err(db_error)?.1)?;
            let id = LogId::from_wire(entry.id.unwrap_or_default());
            let term = previous.map(|id| id.leader_id.term);
            let follows = entry.previous_term.is_none() || entry.previous_term == term;
            if id.index != previous.next_index() || Some(id) < previous || !follows {
                return Err(damage(format!("the log has a gap before entry {}", id.index)));
            }
            (previous, self.last_log) = (Some(id), self.last_log.max(Some(id)));
        }
        let committed = disk.get(COMMITTED)?.map(LogId::from_wire);
        if committed.max(stamp.last_log) > self.last_log {
            return Err(damage("the end of the log is missing"));
        }
        Ok(())
    }
}

/// Damage among deleted keys would otherwise stop the node at its next compaction, after every start.
#[allow(deprecated, reason = "the C API has no other way to read those keys")]
fn read_every_block(disk: &Disk) -> io::Result<()> {
    for name in FAMILIES {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        options.set_ignore_range_deletions(true);
        let mut keys = disk.db.raw_iterator_cf_opt(disk.family(name), options);
        keys.seek_to_first();
        while keys.valid() {
            keys.next();
        }
        keys.status().map_err(db_error)?;
    }
    Ok(())
}
