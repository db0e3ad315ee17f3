//! Reads RocksDB's write-ahead log past the first bad record, where RocksDB itself stops.
//!
//! A file is a run of 32 KiB blocks. A record is cut into fragments that each lie within a block,
//! behind a header of a masked CRC-32C, a length and a kind. Each of our records ends in the stamp.

use std::path::Path;
use std::{fs, io};

use super::listing::files_in;
use crate::disk::drive::Wal;

const BLOCK_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 7;
const CRC_MASK: u32 = 0xa282_ead8;
const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const LAST: u8 = 4;

const STAMP_BYTES: usize = 24;
/// How a batch begins a put of the stamp: its type, the key with its length, and the value's length.
const STAMP_HEAD: &[u8] = b"\x01\x05stamp\x18";

impl Wal {
    pub(super) fn read(db: &Path) -> io::Result<Self> {
        let mut files = files_in(db)?;
        files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        // Their names are numbers, which outgrow their padding.
        files.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        let mut wal = Self::default();
        for path in files {
            wal.add(&fs::read(path)?);
        }
        Ok(wal)
    }

    /// Returns where the file's whole records end, or the first bad one begins.
    fn add(&mut self, file: &[u8]) -> usize {
        let mut sound_bytes = 0;
        let (mut has_bad_bytes, mut has_stamp, mut record_end) = (false, false, Vec::new());
        let stamped_bytes = STAMP_HEAD.len() + STAMP_BYTES;
        for (number, mut rest) in file.chunks(BLOCK_BYTES).enumerate() {
            let block_end = number * BLOCK_BYTES + rest.len();
            // What is left of a whole block when no header fits is padding.
            let padding_bytes = if rest.len() == BLOCK_BYTES { HEADER_BYTES - 1 } else { 0 };
            while rest.len() > padding_bytes {
                let Some((kind, payload)) = fragment(rest) else {
                    (has_bad_bytes, self.has_bad_end, rest) = (true, true, &rest[1..]);
                    record_end.clear();
                    continue;
                };
                rest = &rest[HEADER_BYTES + payload.len()..];
                self.has_gap |= has_bad_bytes && matches!(kind, WHOLE | FIRST);
                self.has_bad_end = !matches!(kind, WHOLE | LAST);
                record_end.extend(&payload[payload.len().saturating_sub(stamped_bytes)..]);
                if self.has_bad_end {
                    continue;
                }
                if !has_bad_bytes {
                    sound_bytes = block_end - rest.len();
                }
                let end = &record_end[record_end.len().saturating_sub(stamped_bytes)..];
                let stamp = end.strip_prefix(STAMP_HEAD).filter(|it| it.len() == STAMP_BYTES);
                has_stamp |= stamp.is_some();
                self.last_stamp = stamp.map(Vec::from).or(self.last_stamp.take());
                self.is_unstamped = !has_stamp;
                record_end.clear();
            }
        }
        sound_bytes
    }
}

/// For any file of such records: all before its last one, if only that is bad.
pub(super) fn before_torn_end(file: &[u8]) -> Option<&[u8]> {
    let mut records = Wal::default();
    let sound_bytes = records.add(file);
    (sound_bytes < file.len() && !records.has_gap).then(|| &file[..sound_bytes])
}

/// The kind and payload of the sound fragment that these bytes begin with.
fn fragment(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let &[a, b, c, d, low, high, kind] = bytes.first_chunk::<HEADER_BYTES>()?;
    let end = HEADER_BYTES + usize::from(u16::from_le_bytes([low, high]));
    let summed = bytes.get(HEADER_BYTES - 1..end).filter(|_| (WHOLE..=LAST).contains(&kind))?;
    let checksum = crc32c::crc32c(summed).rotate_right(15).wrapping_add(CRC_MASK);
    (checksum.to_le_bytes() == [a, b, c, d]).then(|| (kind, &summed[1..]))
}
