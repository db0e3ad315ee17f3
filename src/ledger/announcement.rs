//! Checks an *announcement*, the list of parts that a replica has for a scan.
//!
//! A *part* is a file or a MergeTree part. It is measured in *marks*, the smallest pieces that can
//! be read alone, and comes with the ranges of marks that the scan should read. After these checks,
//! a part's ranges are ascending, disjoint, not empty and within the part, and a MergeTree name
//! parses. Later stages rely on that. Whether the replica really has the data cannot be checked
//! here.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt::Write;

use allot_proto::MergeTreeName;
use allot_proto::internal::Limits;
use allot_proto::v1::{ErrorCode, MarkRange, Names, Part};

use crate::Result;
use crate::limits::{check_name, check_range, check_size, limit};

/// A part that has passed the checks. Its name is in canonical form, so equal parts have equal names.
#[derive(PartialEq)]
pub(crate) struct Listed {
    pub part: Part,
    /// None for a file.
    pub blocks: Option<MergeTreeName>,
}

impl Listed {
    pub fn restore(part: Part, names: Names) -> Self {
        Self::new((names == Names::MergeTree).then(|| parse(&part.name)), part)
    }

    fn new(blocks: Option<MergeTreeName>, mut part: Part) -> Self {
        // Decoding leaves room for four, and most parts have one. Shrinking in place may free nothing.
        part.ranges = part.ranges.clone();
        Self { part, blocks }
    }

    /// Whether both hold the same data, whatever ranges of it they select.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    /// On some processors `memcmp` of two empty strings is many times slower than that of others.
    fn identity(&self) -> (&str, u64, Option<&str>) {
        let Part { name, marks, checksum, .. } = &self.part;
        (name, *marks, Some(&**checksum).filter(|checksum| !checksum.is_empty()))
    }
}

/// Files go by name, and MergeTree parts by partition and block. Copies are neighbours.
impl Ord for Listed {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |range: &MarkRange| (range.begin, range.end, range.bytes);
        (self.blocks.cmp(&other.blocks))
            .then_with(|| self.identity().cmp(&other.identity()))
            .then_with(|| self.part.ranges.iter().map(key).cmp(other.part.ranges.iter().map(key)))
    }
}

impl PartialOrd for Listed {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Eq for Listed {}

pub(crate) fn parse(name: &str) -> MergeTreeName {
    name.parse().expect("names are checked when they are announced or restored")
}

pub(crate) fn check_page(parts: Vec<Part>, names: Names, limits: &Limits) -> Result<Vec<Listed>> {
    if names == Names::Unspecified {
        return Err(ErrorCode::InvalidArgument
            .because("an announcement must say whether its names are files or MergeTree parts"));
    }
    let check = |mut part: Part| {
        check_name("a part's name", &part.name, limits)?;
        let blocks = check_part(&part, names, limits).map_err(|mut error| {
            error.message = format!("part {:?}: {}", part.name, error.message);
            error
        })?;
        if let Some(canonical) = &blocks {
            part.name.clear();
            _ = write!(part.name, "{canonical}");
        }
        Ok(Listed::new(blocks, part))
    };
    parts.into_iter().map(check).collect()
}

pub(crate) fn check_part(
    part: &Part,
    names: Names,
    limits: &Limits,
) -> Result<Option<MergeTreeName>> {
    let invalid = |message: String| ErrorCode::InvalidArgument.because(message);
    check_size("the checksum", part.checksum.len(), limit!(limits, name_bytes))?;
    check_range("the number of marks", part.marks, 0..=limits.marks_per_part)?;
    if part.marks == 0 && !part.ranges.is_empty() {
        return Err(invalid("it has data to read, but 0 marks".into()));
    }
    let mut previous_end = 0;
    for range in &part.ranges {
        let faulty =
            |fault: &str| Err(invalid(format!("the range {}..{} {fault}", range.begin, range.end)));
        if range.begin >= range.end {
            return faulty(if range.begin == range.end { "is empty" } else { "is reversed" });
        }
        if range.end > part.marks {
            return faulty(&format!("ends past its {} marks", part.marks));
        }
        if range.begin < previous_end {
            return faulty("overlaps or precedes the one before");
        }
        check_range("the number of bytes", range.bytes, 1..=limits.data_bytes)?;
        previous_end = range.end;
    }
    if names != Names::MergeTree {
        return Ok(None);
    }
    part.name.parse().map(Some).map_err(|why| invalid(format!("not a MergeTree name: {why}")))
}

pub(crate) fn check_distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::with_capacity(names.size_hint().0);
    match names.find(|&name| !seen.insert(name)) {
        None => Ok(()),
        Some(name) => {
            Err(ErrorCode::InvalidArgument.because(format!("part {name:?} is announced twice")))
        }
    }
}

/// Roughly what a listed part takes in memory. It is part of the rules, so it uses no `size_of`.
pub(crate) fn memory_bytes(part: &Part) -> u64 {
    (320 + part.name.len() + part.checksum.len() + 24 * part.ranges.len()) as u64
}
