//! A backup file ends in the XXH3-128 of all that comes before, big-endian. A client checks that as the
//! file arrives, and a coordinator before it restores one.

use xxhash_rust::xxh3::xxh3_128;

/// Adds the checksum.
pub fn seal(mut contents: Vec<u8>) -> Vec<u8> {
    contents.extend(xxh3_128(&contents).to_be_bytes());
    contents
}

/// What comes before the checksum. None if the file is damaged or cut short.
pub fn unseal(file: &[u8]) -> Option<&[u8]> {
    let (contents, sum) = file.split_last_chunk()?;
    (xxh3_128(contents).to_be_bytes() == *sum).then_some(contents)
}
