//! What a replica asks for. A poor choice here costs time, but can never make a task count twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use allot_proto::v1;

use super::ReplicaOptions;

/// The ledger fills what a claim's proposals leave of its budget.
const MOST_PROPOSALS: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) struct PlannedTask {
    /// The part's position in the announcement.
    pub part: usize,
    pub marks: v1::MarkRange,
}

pub(super) struct Policy {
    tasks: BTreeMap<u32, PlannedTask>,
    /// The tasks that are not known to be taken.
    open: BTreeSet<u32>,
    /// Those that few others hold come first, since nobody can help with them later.
    order: VecDeque<u32>,
    proposed: Vec<u32>,
    byte_budget: u64,
    /// A claim asks for at most the free bytes divided by this, so that replicas finish together.
    shares: u64,
    free_bytes: u64,
}

impl Policy {
    pub fn new(
        options: &ReplicaOptions,
        mut parts: Vec<v1::PartPlan>,
        scan_bytes: u64,
        replicas: usize,
    ) -> Self {
        parts.sort_by_key(|part| part.holders.len());
        let planned = parts.iter().flat_map(|part| {
            let planned = |task: &v1::Task| PlannedTask {
                part: part.part as usize,
                marks: task.marks.unwrap_or_default(),
            };
            part.tasks.iter().map(move |task| (task.number, planned(task)))
        });
        let order: VecDeque<u32> = planned.clone().map(|(number, _)| number).collect();
        let (byte_budget, shares) = match scan_bytes <= options.short_scan {
            true => (scan_bytes, 1),
            false => (options.byte_budget, 2 * replicas.max(1) as u64),
        };
        Self {
            tasks: planned.collect(),
            open: order.iter().copied().collect(),
            order,
            proposed: Vec::new(),
            byte_budget,
            shares,
            free_bytes: scan_bytes,
        }
    }

    /// The next claim's budget and proposals.
    pub fn next_claim(&mut self) -> (u64, Vec<u32>) {
        let budget = self.byte_budget.min(self.free_bytes / self.shares).max(1);
        let mut bytes = 0;
        while self.proposed.len() < MOST_PROPOSALS
            && let Some(&number) = self.order.front()
        {
            if self.open.contains(&number) {
                bytes += self.tasks[&number].marks.bytes;
                if bytes > budget && !self.proposed.is_empty() {
                    break;
                }
                self.proposed.push(number);
            }
            self.order.pop_front();
        }
        (budget, self.proposed.clone())
    }

    pub fn learn(&mut self, claimed: &v1::Claimed) {
        self.free_bytes = claimed.free_bytes;
        for grant in &claimed.grants {
            self.open.remove(&grant.task);
        }
        for run in &claimed.taken {
            self.open.extract_if(run.begin..run.end, |_| true).for_each(drop);
        }
        // A proposal that was neither granted nor taken did not fit, and keeps its place.
        for number in self.proposed.drain(..).rev().filter(|number| self.open.contains(number)) {
            self.order.push_front(number);
        }
    }

    pub fn task(&self, number: u32) -> Option<PlannedTask> {
        self.tasks.get(&number).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Names;

    /// Tasks of 100 bytes. Part 0 has tasks 0 to 9 and two holders; part 1 has 10 and 11, and one.
    fn policy(byte_budget: u64, short_scan: u64) -> Policy {
        let part = |part, numbers: std::ops::Range<u32>, holders| {
            let marks = Some(v1::MarkRange { begin: 0, end: 1, bytes: 100 });
            let tasks = numbers.map(|number| v1::Task { number, marks }).collect();
            v1::PartPlan { part, holders, tasks, ..Default::default() }
        };
        let options =
            ReplicaOptions::new("a", Names::Files).byte_budget(byte_budget).short_scan(short_scan);
        Policy::new(&options, vec![part(0, 0..10, vec![0, 1]), part(1, 10..12, vec![0])], 1200, 2)
    }

    fn claimed(granted: &[u32], taken: &[(u32, u32)], free_bytes: u64) -> v1::Claimed {
        let grants = granted.iter().map(|&task| v1::Grant { task, token: 1 }).collect();
        let taken = taken.iter().map(|&(begin, end)| v1::TaskRange { begin, end }).collect();
        v1::Claimed { done: false, grants, taken, free_bytes }
    }

    #[test]
    fn rare_tasks_come_first_and_the_budget_is_kept() {
        assert_eq!(policy(250, 0).next_claim(), (250, vec![10, 11]));
    }

    #[test]
    fn the_budget_shrinks_to_one_task() {
        let mut policy = policy(1 << 30, 0);
        assert_eq!(policy.next_claim(), (300, vec![10, 11, 0]));
        policy.learn(&claimed(&[10, 11, 0], &[], 200));
        assert_eq!(policy.next_claim(), (50, vec![1]));
    }

    #[test]
    fn what_others_took_is_not_proposed_again_and_what_did_not_fit_is() {
        let mut policy = policy(300, 0);
        policy.next_claim();
        policy.learn(&claimed(&[10], &[(0, 4), (5, 9)], 1200));
        assert_eq!(policy.next_claim().1, [11, 4, 9]);
    }

    #[test]
    fn a_short_scan_is_asked_for_whole() {
        let (budget, proposals) = policy(100, 1200).next_claim();
        assert_eq!((budget, proposals.len()), (1200, 12));
    }
}
