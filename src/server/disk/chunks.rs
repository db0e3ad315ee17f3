//! A snapshot's bytes, in the pieces in which they are stored and sent, and the digest that guards them.

use std::io;

use allot_proto::internal::{Digest, StoredSnapshot};
use bytes::Bytes;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::drive::{Database, Family, damage};
use super::keys;
use crate::types::{Proto, SnapshotMeta};

pub(super) const CHUNK_BYTES: usize = 1 << 20;

/// In pieces that fit a message.
pub(crate) fn chunks(data: Bytes) -> impl Iterator<Item = Bytes> {
    let starts = (0..data.len()).step_by(CHUNK_BYTES);
    starts.map(move |start| data.slice(start..data.len().min(start + CHUNK_BYTES)))
}

pub(crate) fn digest(data: &[u8]) -> Digest {
    Digest { bytes: data.len() as u64, xxh3: xxh3_64(data) }
}

pub(super) fn meta_of(stored: &StoredSnapshot) -> SnapshotMeta {
    SnapshotMeta::from_proto(stored.meta.clone().unwrap_or_default())
}

/// Fails after the last chunk if any was wrong.
pub(super) fn read_chunks(
    db: &dyn Database,
    stored: &StoredSnapshot,
    mut take: impl FnMut(&[u8]),
) -> io::Result<()> {
    let (expected, mut bytes, mut hash) = (stored.digest.unwrap_or_default(), 0, Xxh3::new());
    for number in 0..expected.bytes.div_ceil(CHUNK_BYTES as u64) {
        let chunk = db.get(Family::Snapshot, &keys::chunk(stored.generation, number))?;
        let chunk = chunk.unwrap_or_default();
        bytes += chunk.len() as u64;
        hash.update(&chunk);
        take(&chunk);
    }
    if (Digest { bytes, xxh3: hash.digest() }) != expected {
        return Err(damage("the stored snapshot is damaged: its checksum is wrong"));
    }
    Ok(())
}
