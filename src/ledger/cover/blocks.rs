//! Chooses the cover among MergeTree parts.
//!
//! Each insert into a MergeTree table is a numbered *block*, and a part's name gives the range of
//! blocks that were merged into it: `all_1_3_1` has blocks 1 to 3 of partition `all`. In each
//! partition we want parts that do not overlap and have the most blocks, which is weighted interval
//! scheduling.
//!
//! Block numbers have gaps, so `1_1` and `3_3` may or may not be all of `1_3`. Counting the blocks
//! by the names lets the merged part win, which is right in both cases.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use allot_proto::MergeTreeName;

use super::Candidate;
use crate::announcement::Listed;

/// Compared in order: blocks; then, summed over the blocks, holders, mutation and level; then
/// marks, so that a copy which has lost rows does not win a tie with a whole one.
type Weight = [u128; 5];

const GAPS_NAMED: usize = 5;

/// Returns the chosen parts, in order of partition and block.
pub(super) fn choose(mut parts: Vec<Candidate>) -> Result<(Vec<Candidate>, DropRanges), String> {
    if are_all_apart(&parts) {
        return Ok((parts, DropRanges::default()));
    }
    let names = parts.iter().map(Candidate::name);
    let drop_ranges: DropRanges =
        names.filter(|name| name.is_drop_range() && !name.is_patch()).cloned().collect();
    parts.retain(|part| {
        !(part.name().is_patch() || part.name().is_drop_range() || drop_ranges.contain(part.name()))
    });
    parts.sort_by_key(|part| (&part.name().partition, part.name().max_block));

    let partitions = parts.chunk_by(|a, b| a.name().partition == b.name().partition);
    let mut is_chosen = Vec::from_iter(partitions.flat_map(heaviest)).into_iter();
    let others = Vec::from_iter(parts.extract_if(.., |_| is_chosen.next() == Some(false)));
    if !others.is_empty() {
        check_complete(&Vec::from_iter(parts.iter().map(|part| part.listed.clone())), &others)?;
    }
    Ok((parts, drop_ranges))
}

/// Where replicas are in step there is nothing to choose, and one pass over the parts shows that.
fn are_all_apart(parts: &[Candidate]) -> bool {
    let mut last_end = None;
    parts.iter().map(Candidate::name).all(|name| {
        let end_before = last_end.replace((&name.partition, name.max_block));
        end_before < Some((&name.partition, name.min_block))
            && !(name.is_patch() || name.is_drop_range())
    })
}

impl<'a> Candidate<'a> {
    fn name(&self) -> &'a MergeTreeName {
        name_of(self.listed)
    }
}

pub(super) fn name_of(listed: &Listed) -> &MergeTreeName {
    listed.blocks.as_ref().expect("a scan's parts are all of one kind")
}

/// Says which to take of one partition's parts, sorted by last block.
fn heaviest(parts: &[Candidate]) -> Vec<bool> {
    let last_blocks = Vec::from_iter(parts.iter().map(|part| part.name().max_block));
    let ending_before = |index: usize| {
        let is_before = |&last: &i64| last < parts[index].name().min_block;
        // Most parts overlap no other, and need no search.
        let earlier = &last_blocks[..index];
        if earlier.last().is_none_or(is_before) {
            index
        } else {
            earlier.partition_point(is_before)
        }
    };
    // best[n] is the heaviest choice among the first n parts.
    let mut best: Vec<Weight> = Vec::with_capacity(parts.len() + 1);
    best.push([0; 5]);
    for (index, candidate) in parts.iter().enumerate() {
        let name = candidate.name();
        let blocks = name.blocks();
        let [holders, mutation, level] = [candidate.holders, name.mutation, name.level]
            .map(|per_block| blocks * u128::from(per_block));
        let own = [blocks, holders, mutation, level, candidate.listed.part.marks.into()];
        let before = best[ending_before(index)];
        let with = std::array::from_fn(|i| before[i] + own[i]);
        best.push(best[index].max(with));
    }
    let mut chosen = vec![false; parts.len()];
    let mut count = parts.len();
    while count > 0 {
        if best[count] == best[count - 1] {
            count -= 1;
        } else {
            chosen[count - 1] = true;
            count = ending_before(count - 1);
        }
    }
    chosen
}

fn check_complete(cover: &[Arc<Listed>], others: &[Candidate]) -> Result<(), String> {
    let mut gaps = others.iter().filter_map(|candidate| {
        let (first, last) = first_gap(cover, candidate.name())?.into_inner();
        let (part, holder) = (&candidate.listed.part.name, candidate.seen_on);
        Some(format!("blocks {first} to {last} of {part:?} (on {holder:?})"))
    });
    let named: Vec<String> = gaps.by_ref().take(GAPS_NAMED).collect();
    if named.is_empty() {
        return Ok(());
    }
    let more = if gaps.next().is_some() { ", and more," } else { "" };
    Err(format!(
        "{}{more} cannot be read without reading other blocks twice, because the parts intersect. \
         Let the replicas sync, and rerun the scan",
        named.join(", ")
    ))
}

/// The first part of a cover that shares a block with `name`.
pub(super) fn first_overlap(cover: &[Arc<Listed>], name: &MergeTreeName) -> Option<usize> {
    let index = first_reaching(cover, name);
    let part = name_of(cover.get(index)?);
    (part.partition == name.partition && part.min_block <= name.max_block).then_some(index)
}

/// The first run of `name`'s blocks that a cover lacks.
pub(super) fn first_gap(
    cover: &[Arc<Listed>],
    name: &MergeTreeName,
) -> Option<RangeInclusive<i64>> {
    let mut next = name.min_block;
    let from_there = cover[first_reaching(cover, name)..].iter().map(|part| name_of(part));
    for part in from_there.take_while(|part| part.partition == name.partition) {
        if part.min_block > next {
            return Some(next..=name.max_block.min(part.min_block - 1));
        }
        if part.max_block >= name.max_block {
            return None;
        }
        next = part.max_block + 1;
    }
    Some(next..=name.max_block)
}

fn first_reaching(cover: &[Arc<Listed>], name: &MergeTreeName) -> usize {
    cover.partition_point(|part| {
        (&name_of(part).partition, name_of(part).max_block) < (&name.partition, name.min_block)
    })
}

/// Announced drop ranges in order of partition and first block. Each comes with the highest last
/// block so far in its partition, which tells a search when to stop looking back.
#[derive(Default)]
pub(super) struct DropRanges(Vec<(MergeTreeName, i64)>);

impl DropRanges {
    pub fn contain(&self, name: &MergeTreeName) -> bool {
        let start = (&name.partition, name.min_block);
        let count = self.0.partition_point(|(drop, _)| (&drop.partition, drop.min_block) <= start);
        let in_reach = |(drop, reach): &&(MergeTreeName, i64)| {
            drop.partition == name.partition && *reach >= name.max_block
        };
        self.0[..count].iter().rev().take_while(in_reach).any(|(drop, _)| drop.contains(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &MergeTreeName> {
        self.0.iter().map(|(drop, _)| drop)
    }
}

impl FromIterator<MergeTreeName> for DropRanges {
    fn from_iter<I: IntoIterator<Item = MergeTreeName>>(names: I) -> Self {
        let mut drops: Vec<(MergeTreeName, i64)> = Vec::new();
        for name in BTreeSet::from_iter(names) {
            let before = drops.last().filter(|(last, _)| last.partition == name.partition);
            let reach = before.map_or(name.max_block, |&(_, reach)| reach.max(name.max_block));
            drops.push((name, reach));
        }
        Self(drops)
    }
}
