//! The cover against brute force over every subset of the announced parts.

use std::collections::{BTreeMap, BTreeSet};

use allot_proto::v1::{ErrorCode, Names, Verdict};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use crate::driver::{self, Driver};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    partition: u8,
    first: i64,
    last: i64,
    level: u64,
    mutation: u64,
}

impl Part {
    fn name(&self) -> String {
        format!("{}_{}_{}_{}_{}", self.partition, self.first, self.last, self.level, self.mutation)
    }

    fn blocks(self) -> impl Iterator<Item = (u8, i64)> {
        (self.first..=self.last).map(move |block| (self.partition, block))
    }
}

fn part() -> impl Strategy<Value = Part> {
    (0..2u8, -2..4i64, 0..3i64, 0..2u64, 0..2u64).prop_map(
        |(partition, first, more, level, mutation)| Part {
            partition,
            first,
            last: first + more,
            level,
            mutation,
        },
    )
}

/// None if two of the parts overlap.
fn weight(choice: &[Part], holders: &BTreeMap<Part, u64>) -> Option<[u64; 4]> {
    let mut seen = BTreeSet::new();
    let mut weight = [0; 4];
    for part in choice {
        for block in part.blocks() {
            seen.insert(block).then_some(())?;
            let more = [1, holders[part], part.mutation, part.level];
            weight = std::array::from_fn(|i| weight[i] + more[i]);
        }
    }
    Some(weight)
}

fn best_weight(holders: &BTreeMap<Part, u64>) -> [u64; 4] {
    let subset = |bits: u32| -> Vec<Part> {
        holders
            .keys()
            .enumerate()
            .filter(|(i, _)| bits >> i & 1 == 1)
            .map(|(_, part)| *part)
            .collect()
    };
    (0..1 << holders.len()).filter_map(|bits| weight(&subset(bits), holders)).max().unwrap()
}

/// The parts that the ledger tells the replicas to read, or None if it fails the scan.
fn ledger_cover(replicas: &[BTreeSet<Part>]) -> Option<Vec<Part>> {
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let scan = driver.start(lease, driver::scan(replicas.len(), 1)).unwrap();
    for (name, parts) in replicas.iter().enumerate() {
        let parts = parts.iter().map(|part| driver::part(&part.name(), 1)).collect();
        if let Err(error) = driver.announce(lease, scan, &name.to_string(), Names::MergeTree, parts)
        {
            assert_eq!(error.code(), ErrorCode::ScanFailed);
            return None;
        }
    }
    let mut cover = BTreeSet::new();
    for (name, parts) in replicas.iter().enumerate() {
        let page = driver.plan_pages(lease, scan, &name.to_string()).unwrap().remove(0);
        let read = parts.iter().zip(page.parts).filter(|(_, plan)| plan.verdict() == Verdict::Read);
        cover.extend(read.map(|(part, _)| *part));
    }
    Some(cover.into_iter().collect())
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn is_the_best_subset_and_fails_only_if_none_is_whole(replicas in vec(btree_set(part(), 0..4), 1..4)) {
        let mut holders = BTreeMap::new();
        for part in replicas.iter().flatten() {
            *holders.entry(*part).or_default() += 1;
        }
        let announced: BTreeSet<_> = holders.keys().flat_map(|part| part.blocks()).collect();
        let best = best_weight(&holders);
        let expected = (best[0] == announced.len() as u64).then_some(Some(best));
        prop_assert_eq!(ledger_cover(&replicas).map(|cover| weight(&cover, &holders)), expected);
    }
}

#[test]
fn blocks_may_span_all_of_i64() {
    let span =
        |first, last| Part { partition: 0, first, last, level: 1, mutation: u32::MAX.into() };
    let (whole, low, high) = (span(i64::MIN, i64::MAX), span(i64::MIN, 0), span(0, i64::MAX));
    assert_eq!(ledger_cover(&[[whole].into(), [low, high].into()]), Some(vec![whole]));
    assert_eq!(ledger_cover(&[[low].into(), [high].into()]), None);
}
