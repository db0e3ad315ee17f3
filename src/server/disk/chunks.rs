//! Reads a stored snapshot back, a chunk at a time, and checks it against its digest.

use std::io;

use allot_proto::internal::{Digest, StoredSnapshot};
use bytes::Bytes;

use super::drive::{Database, Family, damage};
use super::keys;
use crate::rope::{CHUNK_BYTES, Digester};
use crate::types::{Proto, SnapshotMeta};

pub(super) fn meta_of(stored: &StoredSnapshot) -> SnapshotMeta {
    SnapshotMeta::from_proto(stored.meta.clone().unwrap_or_default())
}

pub(super) struct ChunkReader {
    generation: u64,
    expected: Digest,
    next_number: u64,
    digester: Digester,
}

impl ChunkReader {
    pub fn new(stored: &StoredSnapshot) -> Self {
        let (generation, expected) = (stored.generation, stored.digest.unwrap_or_default());
        Self { generation, expected, next_number: 0, digester: Digester::default() }
    }

    /// Blocks. If any chunk was wrong, an error comes in place of the final None.
    pub fn next(&mut self, db: &dyn Database) -> io::Result<Option<Bytes>> {
        if self.next_number == self.expected.bytes.div_ceil(CHUNK_BYTES as u64) {
            return match self.digester.digest() == self.expected {
                true => Ok(None),
                false => Err(damage("the stored snapshot is damaged: its checksum is wrong")),
            };
        }
        let chunk = db.get(Family::Snapshot, &keys::chunk(self.generation, self.next_number))?;
        let chunk = Bytes::from(chunk.unwrap_or_default());
        self.next_number += 1;
        self.digester.add(&chunk);
        Ok(Some(chunk))
    }
}

pub(super) fn check_chunks(db: &dyn Database, stored: &StoredSnapshot) -> io::Result<()> {
    let mut reader = ChunkReader::new(stored);
    while reader.next(db)?.is_some() {}
    Ok(())
}
