use std::collections::BTreeSet;
use std::ops::Range;

use super::*;
use crate::Names;

fn options(name: &str) -> ReplicaOptions {
    ReplicaOptions::new(name, Names::Files).short_scan_bytes(0)
}

/// Each part has tasks of these numbers and 100 bytes, and is held by so many of the replicas.
fn policy(
    options: ReplicaOptions,
    replicas: &[&str],
    parts: &[(Range<u32>, u32)],
) -> Policy<'static> {
    let span = |(part, (numbers, _)): (u32, &(Range<u32>, u32))| {
        let (first_task, tasks) = (numbers.start, numbers.len() as u32);
        let (end, bytes) = (tasks.into(), 100 * u64::from(tasks));
        v1::TaskSpan {
            part,
            holders: part,
            end,
            bytes,
            stride: 1,
            first_task,
            tasks,
            ..Default::default()
        }
    };
    let page = v1::PlanPage {
        spans: (0..).zip(parts).map(span).collect(),
        holder_sets: parts.iter().map(|(_, holders)| vec![(1 << holders) - 1].into()).collect(),
        replicas: replicas.iter().map(|&name| name.into()).collect(),
        bytes: parts.iter().map(|(numbers, _)| 100 * numbers.len() as u64).sum(),
        ..Default::default()
    };
    policy_of(options, page, &Vec::from_iter(0..parts.len() as u32))
}

fn policy_of(options: ReplicaOptions, page: v1::PlanPage, order: &[u32]) -> Policy<'static> {
    let plan: &mut Plan = Box::leak(Box::default());
    plan.add(page, order).unwrap();
    let named = |part| v1::Part { name: format!("p{part}"), ..Default::default() };
    Policy::new(&options, Vec::from_iter((0..order.len()).map(named)).leak(), plan)
}

fn order(mut policy: Policy) -> Vec<u32> {
    std::iter::from_fn(|| policy.next_wanted()).collect()
}

/// Twelve tasks that only replica a holds.
fn alone(options: ReplicaOptions) -> Policy<'static> {
    policy(options, &["a", "b"], &[(0..12, 1)])
}

fn share(name: &str, replicas: &[&str]) -> BTreeSet<u32> {
    let holders = replicas.len() as u32;
    BTreeSet::from_iter(order(policy(
        options(name),
        replicas,
        &[(0..600, holders), (600..1200, holders)],
    )))
}

fn claimed(granted: &[u32], taken: &[(u32, u32)], free_bytes: u64) -> v1::Claimed {
    let grants = granted.iter().map(|&task| v1::Grant { task, token: 1 }).collect();
    let taken = taken.iter().map(|&(begin, end)| v1::TaskRun { begin, end }).collect();
    v1::Claimed { grants, taken, free_bytes, ..Default::default() }
}

#[test]
fn all_rare_tasks_come_first_and_then_only_its_own_share() {
    let parts = [(0..90, 3), (90..120, 2), (120..122, 1)];
    let order = order(policy(options("a"), &["a", "b", "c"], &parts));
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

#[test]
fn a_plan_of_single_tasks_finds_its_parts_through_the_order_of_the_announcement() {
    let marks = v1::MarkRange { begin: 3, end: 7, bytes: 41 };
    let tasks = vec![v1::Task { number: 9, marks: Some(marks) }];
    let parts = vec![v1::PartPlan { part: 0, holders: vec![0], tasks, ..Default::default() }];
    let page = v1::PlanPage { parts, replicas: vec!["a".into()], ..Default::default() };
    let policy = policy_of(options("a"), page, &[2, 0, 1]);
    assert_eq!(policy.task(9).map(|task| (task.part, task.marks)), Some((2, marks)));
    assert_eq!(order(policy), [9]);
}
