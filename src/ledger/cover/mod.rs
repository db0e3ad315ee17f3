//! The cover: the parts that a scan reads, chosen from all that replicas announced.
//!
//! No two parts of a cover share data, and together they hold all that was announced. Where no such
//! choice exists, there is no cover and the scan fails.

mod blocks;
mod ranges;

use std::collections::BTreeMap;

use allot_proto::internal::Placement;
use allot_proto::v1::{MarkRange, Names, Part, Verdict};

use crate::MergeTreeName;
use crate::ids::PartId;
use blocks::DropRanges;
pub(crate) use ranges::share_of_bytes;

/// Parts that one replica announced.
pub(crate) struct Announcement<'a> {
    pub replica: &'a str,
    pub parts: &'a [Part],
    /// False if the replica has left, or has come back without them. Their data must still be read.
    pub held: bool,
}

/// One distinct part, with what its holders said of it.
struct Candidate<'a> {
    part: &'a Part,
    /// The first replica that announced it.
    seen_on: &'a str,
    holders: u32,
    ranges: Vec<MarkRange>,
}

impl Candidate<'_> {
    fn into_part(self) -> Part {
        let Part { name, marks, checksum, .. } = self.part;
        let ranges = ranges::union(self.ranges);
        Part { name: name.clone(), marks: *marks, checksum: checksum.clone(), ranges }
    }
}

pub(crate) struct Cover {
    /// Files in order of name; MergeTree parts in order of partition and block.
    pub parts: Vec<Part>,
    /// For MergeTree parts, the parsed name of each.
    blocks: Option<Vec<MergeTreeName>>,
    drop_ranges: DropRanges,
}

impl Cover {
    /// The error says why the scan fails.
    pub fn choose<'a>(
        names: Names,
        announcements: impl IntoIterator<Item = Announcement<'a>>,
    ) -> Result<Self, String> {
        let mut distinct = BTreeMap::new();
        for Announcement { replica, parts, held } in announcements {
            for part in parts {
                let candidate =
                    distinct.entry((&part.name, part.marks, &part.checksum)).or_insert_with(|| {
                        Candidate { part, seen_on: replica, holders: 0, ranges: vec![] }
                    });
                if candidate.ranges.is_empty() || part.ranges != candidate.part.ranges {
                    candidate.ranges.extend(&part.ranges);
                }
                candidate.holders += u32::from(held);
            }
        }
        let candidates: Vec<_> = distinct.into_values().collect();
        let (chosen, drop_ranges) = match names {
            Names::MergeTree => blocks::choose(candidates)?,
            _ => (check_files(candidates)?, DropRanges::default()),
        };
        Ok(Self::new(names, chosen.into_iter().map(Candidate::into_part).collect(), drop_ranges))
    }

    pub fn restore(names: Names, parts: Vec<Part>, drop_ranges: &[String]) -> Self {
        Self::new(names, parts, drop_ranges.iter().map(|name| parse(name)).collect())
    }

    fn new(names: Names, parts: Vec<Part>, drop_ranges: DropRanges) -> Self {
        let blocks = (names == Names::MergeTree)
            .then(|| parts.iter().map(|part| parse(&part.name)).collect());
        Self { parts, blocks, drop_ranges }
    }

    pub fn drop_ranges(&self) -> Vec<String> {
        self.drop_ranges.iter().map(MergeTreeName::to_string).collect()
    }

    /// What becomes of an announced part, and whether it has data that the scan does not read. The
    /// second can be true only of a part that came after gathering.
    pub fn place(&self, part: &Part) -> (Placement, bool) {
        let placed = |verdict: Verdict, index: Option<usize>| Placement {
            verdict: verdict.into(),
            part: index.map(|index| PartId::at(index).0),
        };
        let Some(blocks) = &self.blocks else {
            return match self.parts.binary_search_by(|other| other.name.cmp(&part.name)) {
                Err(_) => (placed(Verdict::Late, None), !part.ranges.is_empty()),
                Ok(index) if !self.is_at(index, part) => {
                    (placed(Verdict::Differs, Some(index)), true)
                }
                Ok(index) => (placed(Verdict::Read, Some(index)), self.omits_marks(index, part)),
            };
        };
        let name = parse(&part.name);
        if name.is_patch() {
            return (placed(Verdict::Patch, None), false);
        }
        if name.is_drop_range() || self.drop_ranges.contain(&name) {
            return (placed(Verdict::Dropped, None), false);
        }
        let Some(index) = blocks::first_overlap(blocks, &name) else {
            return (placed(Verdict::Late, None), !part.ranges.is_empty());
        };
        let (verdict, extra) = if self.is_at(index, part) {
            (Verdict::Read, self.omits_marks(index, part))
        } else if blocks[index] == name {
            (Verdict::Differs, false)
        } else if blocks[index].spans(&name) {
            (Verdict::Covered, false)
        } else {
            (Verdict::Intersects, blocks::first_gap(blocks, &name).is_some())
        };
        (placed(verdict, Some(index)), extra)
    }

    fn is_at(&self, index: usize, part: &Part) -> bool {
        let chosen = &self.parts[index];
        (&chosen.name, chosen.marks, &chosen.checksum) == (&part.name, part.marks, &part.checksum)
    }

    fn omits_marks(&self, index: usize, part: &Part) -> bool {
        !part.ranges.iter().all(|range| ranges::include(&self.parts[index].ranges, range))
    }
}

/// Nothing tells which of two files of one name is right, so neither is read.
fn check_files(candidates: Vec<Candidate>) -> Result<Vec<Candidate>, String> {
    let version = |candidate: &Candidate| {
        let Part { marks, checksum, .. } = candidate.part;
        format!("{marks} marks and checksum {checksum:?} on {:?}", candidate.seen_on)
    };
    match candidates.windows(2).find(|pair| pair[0].part.name == pair[1].part.name) {
        None => Ok(candidates),
        Some(pair) => Err(format!(
            "file {:?} has {}, but {}. Make the copies equal, or remove one, and rerun the scan",
            pair[0].part.name,
            version(&pair[0]),
            version(&pair[1]),
        )),
    }
}

fn parse(name: &str) -> MergeTreeName {
    name.parse().expect("names are checked when they are announced")
}
