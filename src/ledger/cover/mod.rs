//! Chooses the *cover*: the parts that a scan reads, out of all that its replicas announced.
//!
//! Replicas may have the same rows in different parts, as when one has merged two parts and another
//! has not. Reading every part would count those rows twice. No two parts of a cover share data,
//! and together they hold all that was announced and not dropped. Where no such choice exists, the
//! scan fails. The cover is chosen once, so data that only a later replica has is reported and not
//! read.

mod blocks;
mod ranges;

use std::sync::Arc;

use allot_proto::MergeTreeName;
use allot_proto::v1::{Names, Part, Verdict};

use crate::announcement::{Listed, parse};
use crate::ids::PartId;
use blocks::DropRanges;

/// A part that at least one replica announced.
pub(crate) struct Sighting<'a> {
    pub listed: &'a Arc<Listed>,
    /// The first replica that did.
    pub seen_on: &'a str,
    /// How many live replicas have it.
    pub holders: u32,
}

/// What becomes of an announced part.
#[derive(Clone, Copy, Default)]
pub(crate) struct Placement {
    pub verdict: Verdict,
    /// The part itself in the cover, or the reason to skip it.
    pub part: Option<PartId>,
    /// Whether it has data that the scan does not read, as only one that came after gathering can.
    pub is_extra: bool,
}

impl Placement {
    pub fn read(self) -> Option<PartId> {
        self.part.filter(|_| self.verdict == Verdict::Read)
    }
}

/// One distinct part, with what its holders said of it.
struct Candidate<'a> {
    listed: &'a Arc<Listed>,
    /// Copies of it with other ranges.
    variants: Vec<&'a Listed>,
    /// A replica that announced it.
    seen_on: &'a str,
    holders: u32,
}

impl Candidate<'_> {
    fn into_part(self) -> Arc<Listed> {
        let Listed { part, blocks } = &**self.listed;
        if self.variants.is_empty() && part.ranges.len() < 2 {
            return self.listed.clone();
        }
        let others = self.variants.iter().flat_map(|variant| &variant.part.ranges);
        let ranges = ranges::union(part.ranges.iter().chain(others).copied().collect());
        Arc::new(Listed { part: Part { ranges, ..part.clone() }, blocks: blocks.clone() })
    }
}

pub(crate) struct Cover {
    /// Files in order of name; MergeTree parts in order of partition and block.
    pub parts: Vec<Arc<Listed>>,
    drop_ranges: DropRanges,
}

impl Cover {
    /// The sightings must be in the order of their parts. The error says why the scan fails.
    pub fn choose<'a>(
        names: Names,
        sightings: impl Iterator<Item = Sighting<'a>>,
    ) -> Result<Self, String> {
        let mut candidates: Vec<Candidate> =
            Vec::with_capacity(sightings.size_hint().1.unwrap_or(0));
        for Sighting { listed, seen_on, holders } in sightings {
            match candidates.last_mut().filter(|last| last.listed.is_copy_of(listed)) {
                Some(last) => {
                    last.variants.push(listed);
                    last.holders += holders;
                }
                None => candidates.push(Candidate { listed, variants: vec![], seen_on, holders }),
            }
        }
        let (chosen, drop_ranges) = match names {
            Names::MergeTree => blocks::choose(candidates)?,
            _ => (check_files(candidates)?, DropRanges::default()),
        };
        Ok(Self { parts: chosen.into_iter().map(Candidate::into_part).collect(), drop_ranges })
    }

    pub fn restore(names: Names, parts: Vec<Part>, drop_ranges: &[String]) -> Self {
        Self {
            parts: parts.into_iter().map(|part| Listed::restore(part, names).into()).collect(),
            drop_ranges: drop_ranges.iter().map(|name| parse(name)).collect(),
        }
    }

    pub fn drop_ranges(&self) -> Vec<String> {
        self.drop_ranges.iter().map(MergeTreeName::to_string).collect()
    }

    /// If the part is at `likely`, no search is needed.
    pub fn place(&self, listed: &Listed, likely: PartId) -> Placement {
        let placed = |verdict, index: Option<usize>, is_extra| Placement {
            verdict,
            part: index.map(PartId::at),
            is_extra,
        };
        let is_at = |index| self.parts.get(index).is_some_and(|at: &Arc<_>| listed.is_copy_of(at));
        let read =
            |index| placed(Verdict::Read, Some(index), self.omits_marks(index, &listed.part));
        let late = placed(Verdict::Late, None, !listed.part.ranges.is_empty());
        if is_at(likely.index()) {
            return read(likely.index());
        }
        let Some(name) = &listed.blocks else {
            return match self.parts.binary_search_by(|other| other.part.name.cmp(&listed.part.name))
            {
                Err(_) => late,
                Ok(index) if is_at(index) => read(index),
                Ok(index) => placed(Verdict::Differs, Some(index), true),
            };
        };
        if name.is_patch() {
            return placed(Verdict::Patch, None, false);
        }
        if name.is_drop_range() || self.drop_ranges.contain(name) {
            return placed(Verdict::Dropped, None, false);
        }
        let Some(index) = blocks::first_overlap(&self.parts, name) else { return late };
        let chosen = blocks::name_of(&self.parts[index]);
        if is_at(index) {
            read(index)
        } else if chosen == name {
            placed(Verdict::Differs, Some(index), false)
        } else if chosen.spans(name) {
            placed(Verdict::Covered, Some(index), false)
        } else {
            placed(Verdict::Intersects, Some(index), blocks::first_gap(&self.parts, name).is_some())
        }
    }

    fn omits_marks(&self, index: usize, part: &Part) -> bool {
        !part.ranges.iter().all(|range| ranges::include(&self.parts[index].part.ranges, range))
    }
}

/// Nothing tells which of two files of one name is right, so neither is read.
fn check_files(candidates: Vec<Candidate>) -> Result<Vec<Candidate>, String> {
    let version = |candidate: &Candidate| {
        let Part { marks, checksum, .. } = &candidate.listed.part;
        format!("{marks} marks and checksum {checksum:?} on {:?}", candidate.seen_on)
    };
    match candidates.windows(2).find(|pair| pair[0].listed.part.name == pair[1].listed.part.name) {
        None => Ok(candidates),
        Some(pair) => Err(format!(
            "file {:?} has {}, but {}. Make the copies equal, or remove one, and rerun the scan",
            pair[0].listed.part.name,
            version(&pair[0]),
            version(&pair[1]),
        )),
    }
}
