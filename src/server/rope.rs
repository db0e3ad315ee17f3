//! Bytes that lie in many pieces, as a snapshot or a backup does.
//!
//! In one piece, each would be a second copy of the whole ledger. The pieces of a [`Rope`] can share
//! their memory with the ledger, and are freed one by one as they are sent or decoded.

use std::io::{self, Cursor};

use allot_proto::internal::Digest;
use bytes::{Buf, Bytes};
use bytes_utils::SegmentedBuf;
use prost::Message;
use xxhash_rust::xxh3::Xxh3;

/// Of the pieces that are stored and sent. It is part of the format on disk.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Rope(pub Vec<Bytes>);

impl Rope {
    pub fn len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    pub fn digest(&self) -> Digest {
        let mut digester = Digester::default();
        self.0.iter().for_each(|piece| digester.add(piece));
        digester.digest()
    }

    /// All but the last have [`CHUNK_BYTES`].
    pub fn chunks(self) -> impl Iterator<Item = Bytes> {
        let mut rest = SegmentedBuf::from(self.0);
        std::iter::from_fn(move || {
            rest.has_remaining().then(|| rest.copy_to_bytes(rest.remaining().min(CHUNK_BYTES)))
        })
    }

    pub fn decode<M: Message + Default>(self) -> io::Result<M> {
        // A cursor copies what is taken from it, so no small field keeps a whole piece in memory.
        Ok(M::decode(SegmentedBuf::from_iter(self.0.into_iter().map(Cursor::new)))?)
    }
}

impl From<Vec<u8>> for Rope {
    fn from(bytes: Vec<u8>) -> Self {
        Self(vec![bytes.into()])
    }
}

/// Works out a [`Digest`] as the bytes go by.
#[derive(Default)]
pub(crate) struct Digester {
    bytes: u64,
    hash: Xxh3,
}

impl Digester {
    pub fn add(&mut self, piece: &[u8]) {
        self.bytes += piece.len() as u64;
        self.hash.update(piece);
    }

    pub fn digest(&self) -> Digest {
        Digest { bytes: self.bytes, xxh3: self.hash.digest() }
    }
}
