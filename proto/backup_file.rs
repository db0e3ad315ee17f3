//! A backup file ends in the XXH3-128 of all that comes before, big-endian. A client checks that as the
//! file arrives, and a coordinator before it restores one.

use prost::bytes::Bytes;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// Adds the checksum, as one more piece of the file.
pub fn seal(mut pieces: Vec<Bytes>) -> Vec<Bytes> {
    let mut hash = Xxh3::new();
    pieces.iter().for_each(|piece| hash.update(piece));
    pieces.push(Bytes::copy_from_slice(&hash.digest128().to_be_bytes()));
    pieces
}

/// What comes before the checksum. None if the file is damaged or cut short.
pub fn unseal(file: &[u8]) -> Option<&[u8]> {
    let (contents, sum) = file.split_last_chunk()?;
    (xxh3_128(contents).to_be_bytes() == *sum).then_some(contents)
}
