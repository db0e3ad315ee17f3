use std::collections::BTreeSet;
use std::ops::Range;

use super::*;
use crate::Names;

fn options(name: &str) -> ReplicaOptions {
    ReplicaOptions::new(name, Names::Files).short_scan_bytes(0)
}

/// Each part has tasks of these numbers and 100 bytes, and is held by so many of the replicas.
fn policy(options: ReplicaOptions, replicas: &[&str], parts: &[(Range<u32>, u32)]) -> Policy {
    let planned = |(part, (numbers, holders)): (u32, &(Range<u32>, u32))| {
        let task = |number| {
            let begin = u64::from(number - numbers.start);
            v1::Task { number, marks: Some(v1::MarkRange { begin, end: begin + 1, bytes: 100 }) }
        };
        let (holders, tasks) = ((0..*holders).collect(), numbers.clone().map(task).collect());
        v1::PartPlan { part, holders, tasks, ..Default::default() }
    };
    let plan = Plan {
        parts: (0..).zip(parts).map(planned).collect(),
        replicas: replicas.iter().map(|&name| name.into()).collect(),
        bytes: parts.iter().map(|(numbers, _)| 100 * numbers.len() as u64).sum(),
    };
    let named = |part| v1::Part { name: format!("p{part}"), ..Default::default() };
    Policy::new(&options, &(0..parts.len()).map(named).collect::<Vec<_>>(), plan).unwrap()
}

/// Twelve tasks that only replica a holds.
fn alone(options: ReplicaOptions) -> Policy {
    policy(options, &["a", "b"], &[(0..12, 1)])
}

fn share(name: &str, replicas: &[&str]) -> BTreeSet<u32> {
    let holders = replicas.len() as u32;
    policy(options(name), replicas, &[(0..600, holders), (600..1200, holders)])
        .order
        .into_iter()
        .collect()
}

fn claimed(granted: &[u32], taken: &[(u32, u32)], free_bytes: u64) -> v1::Claimed {
    let grants = granted.iter().map(|&task| v1::Grant { task, token: 1 }).collect();
    let taken = taken.iter().map(|&(begin, end)| v1::TaskRun { begin, end }).collect();
    v1::Claimed { grants, taken, free_bytes, ..Default::default() }
}

#[test]
fn all_rare_tasks_come_first_and_then_only_its_own_share() {
    let parts = [(0..90, 3), (90..120, 2), (120..122, 1)];
    let order = Vec::from(policy(options("a"), &["a", "b", "c"], &parts).order);
    assert_eq!(order[..2], [120, 121]);
    assert_eq!(BTreeSet::from_iter(order[2..32].to_vec()), (90..120).collect());
    assert!(order[32..].is_sorted() && (20..40).contains(&order[32..].len()), "{order:?}");
}

#[test]
fn shares_split_the_plan_evenly_whatever_order_replicas_came_in() {
    let shares = ["a", "b", "c"].map(|name| share(name, &["a", "b", "c"]));
    let mut all: Vec<u32> = shares.iter().flatten().copied().collect();
    all.sort();
    assert!(all.into_iter().eq(0..1200));
    assert!(shares.iter().all(|share| (360..440).contains(&share.len())));
    assert_eq!(shares[0], share("a", &["c", "b", "a"]));
}

#[test]
fn a_new_replica_takes_from_each_share_and_nothing_else_moves() {
    for name in ["a", "b", "c"] {
        let (before, after) = (share(name, &["a", "b", "c"]), share(name, &["d", "a", "b", "c"]));
        assert!(after.is_subset(&before) && (260..340).contains(&after.len()));
    }
}

#[test]
fn a_claim_leaves_no_gap_for_the_ledger_to_fill() {
    assert_eq!(alone(options("a").byte_budget(250)).next_claim(None), (200, vec![0, 1]));
}

#[test]
fn the_budget_shrinks_to_one_task() {
    let mut policy = alone(options("a"));
    assert_eq!(policy.next_claim(None), (300, vec![0, 1, 2]));
    policy.learn(&claimed(&[0, 1, 2], &[], 200));
    assert_eq!(policy.next_claim(None), (50, vec![3]));
    assert_eq!(alone(options("a").shrink_budget(false)).next_claim(None).0, 1200);
}

#[test]
fn what_others_took_is_not_proposed_again_and_what_did_not_fit_is() {
    let mut policy = alone(options("a").byte_budget(300));
    policy.next_claim(None);
    policy.learn(&claimed(&[0], &[(2, 4), (5, 9)], 1200));
    assert_eq!(policy.next_claim(None).1, [1, 4, 9]);
}

#[test]
fn tasks_keep_their_numbers_when_parts_come_out_of_order_and_with_gaps() {
    let mut policy = policy(options("a").shrink_budget(false), &["a"], &[(20..23, 1), (5..8, 1)]);
    policy.learn(&claimed(&[5], &[(7, 21)], 600));
    assert_eq!(policy.next_claim(None).1, [6, 21, 22]);
    assert_eq!(
        [6, 8, 21].map(|task| policy.task(task).map(|it| it.part)),
        [Some(1), None, Some(0)]
    );
}

#[test]
fn a_short_scan_is_asked_for_whole() {
    let options = options("a").byte_budget(100).short_scan_bytes(1200);
    let (budget, proposals) = policy(options, &["a", "b"], &[(0..12, 2)]).next_claim(None);
    assert_eq!((budget, proposals.len()), (1200, 12));
}
