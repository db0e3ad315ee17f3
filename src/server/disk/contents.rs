//! Reads all of a database, and checks that its parts fit together.
//!
//! RocksDB's checksums find changed bytes. They do not find a file that is missing or cut short,
//! which leaves each column family at a point in time of its own.

use std::io;

use allot_proto::internal::{self, Identity};
use openraft::LogIdOptionExt;
use prost::Message;

use super::chunks::{check_chunks, meta_of};
use super::drive::{Database, Family, STAMP, damage, is_damage};
use super::keys::{COMMITTED, IDENTITY, PURGED, SNAPSHOT, Stamp, VOTE, get};
use crate::types::{LogId, Proto, Vote};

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
    pub fn read(db: &dyn Database) -> io::Result<Self> {
        let stamp = db.get(Family::Default, STAMP.as_bytes())?;
        let stamp = stamp.and_then(|value| Stamp::decode(&value)).unwrap_or_default();
        let snapshot = get(db, SNAPSHOT)?;
        snapshot.iter().try_for_each(|stored| check_chunks(db, stored))?;
        let mut contents = Self {
            identity: get(db, IDENTITY)?,
            vote: get(db, VOTE)?.map(Vote::from_proto),
            writes: stamp.writes,
            last_log: snapshot.and_then(|stored| meta_of(&stored).last_log_id),
            flaw: None,
        };
        // Damage among deleted keys would otherwise stop the node at its next compaction, after every start.
        match contents.follow_log(db, stamp).and_then(|()| db.verify()) {
            Err(error) if is_damage(&error) => contents.flaw = Some(error.to_string()),
            checked => checked?,
        }
        Ok(contents)
    }

    fn follow_log(&mut self, db: &dyn Database, stamp: Stamp) -> io::Result<()> {
        let mut previous = get(db, PURGED)?.map(LogId::from_proto);
        if previous > self.last_log {
            return Err(damage("the log begins after the snapshot ends"));
        }
        for value in db.values_from(Family::Log, &[]) {
            let entry = internal::Entry::decode(&*value?)?;
            let id = LogId::from_proto(entry.id.unwrap_or_default());
            let term = previous.map(|id| id.leader_id.term);
            let follows = entry.previous_term.is_none() || entry.previous_term == term;
            if id.index != previous.next_index() || Some(id) < previous || !follows {
                return Err(damage(format!("the log has a gap before entry {}", id.index)));
            }
            (previous, self.last_log) = (Some(id), self.last_log.max(Some(id)));
        }
        let committed = get(db, COMMITTED)?.map(LogId::from_proto);
        if committed.max(stamp.last_log) > self.last_log {
            return Err(damage("the end of the log is missing"));
        }
        Ok(())
    }
}
