//! Chooses among MergeTree parts, which may hold the same blocks.
//!
//! This is weighted interval scheduling: per partition, the parts that do not overlap and have the
//! most blocks. Block numbers have gaps, so `1_1` and `3_3` may or may not be all of `1_3`. Counting
//! by names lets the merged part win, which is right in both cases.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{Candidate, parse};
use crate::MergeTreeName;

/// Compared in order: blocks; then, summed over the blocks, holders, mutation and level; then
/// marks, so that a copy which has lost rows does not win a tie with a whole one.
type Weight = [u128; 5];

const GAPS_NAMED: usize = 5;

/// Returns the chosen parts, in order of partition and block.
pub(super) fn choose(candidates: Vec<Candidate>) -> Result<(Vec<Candidate>, DropRanges), String> {
    let (drops, mut parts): (Vec<_>, Vec<_>) = candidates
        .into_iter()
        .map(|candidate| (parse(&candidate.part.name), candidate))
        .filter(|(name, _)| !name.is_patch())
        .partition(|(name, _)| name.is_drop_range());
    let drop_ranges: DropRanges = drops.into_iter().map(|(name, _)| name).collect();
    parts.retain(|(name, _)| !drop_ranges.contain(name));
    parts.sort_by(|(a, _), (b, _)| (&a.partition, a.max_block).cmp(&(&b.partition, b.max_block)));

    let chosen: Vec<bool> =
        parts.chunk_by(|(a, _), (b, _)| a.partition == b.partition).flat_map(heaviest).collect();
    let picked = parts.iter().zip(&chosen).filter(|(_, chosen)| **chosen);
    let cover: Vec<MergeTreeName> = picked.map(|((name, _), _)| name.clone()).collect();
    check_complete(&cover, &parts)?;

    let picked = parts.into_iter().zip(chosen).filter(|(_, chosen)| *chosen);
    Ok((picked.map(|((_, candidate), _)| candidate).collect(), drop_ranges))
}

/// Says which to take of one partition's parts, sorted by last block.
fn heaviest(parts: &[(MergeTreeName, Candidate)]) -> Vec<bool> {
    let ending_before =
        |name: &MergeTreeName| parts.partition_point(|(other, _)| other.max_block < name.min_block);
    // best[n] is the heaviest choice among the first n parts.
    let mut best: Vec<Weight> = vec![[0; 5]];
    for (index, (name, candidate)) in parts.iter().enumerate() {
        let blocks = name.blocks();
        let [holders, mutation, level] = [candidate.holders, name.mutation, name.level]
            .map(|per_block| blocks * u128::from(per_block));
        let own = [blocks, holders, mutation, level, candidate.part.marks.into()];
        let before = best[ending_before(name)];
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
            count = ending_before(&parts[count - 1].0);
        }
    }
    chosen
}

fn check_complete(
    cover: &[MergeTreeName],
    parts: &[(MergeTreeName, Candidate)],
) -> Result<(), String> {
    let mut gaps = parts.iter().filter_map(|(name, candidate)| {
        let (first, last) = first_gap(cover, name)?.into_inner();
        let (part, holder) = (&candidate.part.name, candidate.seen_on);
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
pub(super) fn first_overlap(cover: &[MergeTreeName], name: &MergeTreeName) -> Option<usize> {
    let index = first_reaching(cover, name);
    let part = cover.get(index)?;
    (part.partition == name.partition && part.min_block <= name.max_block).then_some(index)
}

/// The first run of `name`'s blocks that a cover lacks.
pub(super) fn first_gap(
    cover: &[MergeTreeName],
    name: &MergeTreeName,
) -> Option<RangeInclusive<i64>> {
    let mut next = name.min_block;
    let from_there = &cover[first_reaching(cover, name)..];
    for part in from_there.iter().take_while(|part| part.partition == name.partition) {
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

fn first_reaching(cover: &[MergeTreeName], name: &MergeTreeName) -> usize {
    cover.partition_point(|part| {
        (&part.partition, part.max_block) < (&name.partition, name.min_block)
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
