//! Arithmetic on the mark ranges of one part. Bytes are taken to lie evenly within a range.

use allot_proto::v1::MarkRange;

/// Ascending ranges that neither overlap nor touch. Marks in several ranges count their bytes once.
pub(super) fn union(mut ranges: Vec<MarkRange>) -> Vec<MarkRange> {
    ranges.sort_by_key(|range| range.begin);
    let mut merged: Vec<MarkRange> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.end <= last.end => {}
            Some(last) if range.begin <= last.end => {
                last.bytes = last.bytes.saturating_add(range.share_of_bytes(last.end..range.end));
                last.end = range.end;
            }
            _ => merged.push(range),
        }
    }
    merged
}

/// Whether a result of [`union`] has every mark of `range`.
pub(super) fn include(merged: &[MarkRange], range: &MarkRange) -> bool {
    let index = merged.partition_point(|other| other.end < range.end);
    merged.get(index).is_some_and(|other| other.begin <= range.begin)
}
