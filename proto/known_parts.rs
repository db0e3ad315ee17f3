//! How a replica names parts that a scan already knows, as `AnnounceKnown` describes it.
//!
//! A number may come to stand for another part between the replica's read and its write. The digest
//! guards against that, and depends on the order, since the replica later finds its parts by position.
//! All of this is part of the ledger's rules.

use xxhash_rust::xxh3::xxh3_128;

use crate::v1::Part;

/// The most parts that the operations of one write may name.
pub const MOST_NAMED: usize = 1 << 16;

/// Stands for all of a part. Its low half is the part's hint.
pub fn fingerprint(part: &Part) -> u128 {
    let Part { name, marks, checksum, ranges } = part;
    let mut bytes = Vec::with_capacity(name.len() + checksum.len() + 24 * (1 + ranges.len()));
    bytes.extend_from_slice(name.as_bytes());
    bytes.extend_from_slice(checksum.as_bytes());
    let mut add = |numbers: [u64; 3]| bytes.extend(numbers.map(u64::to_le_bytes).as_flattened());
    ranges.iter().for_each(|range| add([range.begin, range.end, range.bytes]));
    // At the end they say where each field stops, so no two parts give the same bytes.
    add([*marks, name.len() as u64, checksum.len() as u64]);
    xxh3_128(&bytes)
}

/// Stands for these parts in this order.
pub fn digest(fingerprints: impl Iterator<Item = u128>) -> [u8; 16] {
    xxh3_128(Vec::from_iter(fingerprints.map(u128::to_le_bytes)).as_flattened()).to_le_bytes()
}

/// The numbers must ascend.
pub fn to_runs(numbers: impl Iterator<Item = u32>) -> Vec<u32> {
    let (mut runs, mut next) = (Vec::new(), 0);
    for number in numbers {
        match runs.last_mut() {
            Some(taken) if number == next => *taken += 1,
            _ => runs.extend([number - next, 1]),
        }
        next = number + 1;
    }
    runs
}

/// None unless they are pairs, and name at most so many numbers.
pub fn from_runs(runs: &[u32], most: usize) -> Option<Vec<u32>> {
    let (pairs, []) = runs.as_chunks() else { return None };
    let (mut numbers, mut end) = (Vec::new(), 0u32);
    for &[passed, taken] in pairs {
        let begin = end.checked_add(passed)?;
        end = begin.checked_add(taken).filter(|_| taken as usize <= most - numbers.len())?;
        numbers.extend(begin..end);
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::MarkRange;

    #[test]
    fn runs_keep_their_numbers_and_malformed_ones_have_none() {
        let numbers = vec![0, 1, 2, 5, 9, 10];
        assert_eq!(to_runs(numbers.iter().copied()), [0, 3, 2, 1, 3, 2]);
        assert_eq!(from_runs(&[0, 3, 2, 1, 3, 2], 6), Some(numbers));
        for runs in [&[1][..], &[u32::MAX, 1], &[0, 6, 0, 1], &[0, u32::MAX]] {
            assert_eq!(from_runs(runs, 6), None);
        }
    }

    #[test]
    fn a_fingerprint_is_made_as_the_protocol_says() {
        let ranges = vec![MarkRange { begin: 1, end: 2, bytes: 30 }];
        let part = Part { name: "ab".into(), marks: 4, checksum: "c".into(), ranges };
        let numbers = [1, 2, 30, 4, 2, 1].map(u64::to_le_bytes);
        assert_eq!(fingerprint(&part), xxh3_128(&[b"abc", numbers.as_flattened()].concat()));
    }
}
