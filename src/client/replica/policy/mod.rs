//! What a replica asks for. A poor choice here costs time, but can never make a task count twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use allot_proto::v1;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::ReplicaOptions;
use crate::{Error, Result};

/// The ledger fills what a claim's proposals leave of its budget.
const MOST_PROPOSALS: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) struct PlannedTask {
    /// The part's position in the announcement.
    pub part: usize,
    pub marks: v1::MarkRange,
}

/// All pages of a replica's plan.
pub(super) struct Plan {
    pub parts: Vec<v1::PartPlan>,
    pub replicas: Vec<String>,
    /// Of the whole scan.
    pub bytes: u64,
}

pub(super) struct Policy {
    pub is_short_scan: bool,
    tasks: BTreeMap<u32, PlannedTask>,
    /// The tasks that are not known to be taken.
    open: BTreeSet<u32>,
    /// What to propose. After that the ledger fills each claim.
    order: VecDeque<u32>,
    proposed: Vec<u32>,
    byte_budget: u64,
    /// A claim asks for at most the free bytes divided by this, so that replicas finish together.
    shares: u64,
    free_bytes: u64,
}

impl Policy {
    pub fn new(options: &ReplicaOptions, announced: &[v1::Part], plan: Plan) -> Result<Self> {
        let is_short_scan = plan.bytes <= options.short_scan;
        let own_seed = xxh3_64(options.name.as_bytes());
        let seeds: Vec<_> = plan.replicas.iter().map(|name| xxh3_64(name.as_bytes())).collect();
        let most_holders = plan.parts.iter().map(|part| part.holders.len()).max();
        let (mut tasks, mut ranked) = (BTreeMap::new(), Vec::new());
        for v1::PartPlan { part, holders, tasks: of_part, .. } in plan.parts {
            let part = part as usize;
            let name = &announced.get(part).ok_or_else(Error::unexpected_reply)?.name;
            let is_rare = Some(holders.len()) < most_holders;
            for v1::Task { number, marks } in of_part {
                let marks = marks.unwrap_or_default();
                tasks.insert(number, PlannedTask { part, marks });
                let rivals = holders.iter().filter_map(|&holder| seeds.get(holder as usize));
                let is_own = wins(own_seed, rivals, name, marks);
                if is_own || is_rare || is_short_scan {
                    // Rare tasks come first, since few can help with them later. Those of others'
                    // shares are taken from the end, where their owners will come last.
                    let place = if is_own { i64::from(number) } else { -i64::from(number) };
                    ranked.push((holders.len(), !is_own, place, number));
                }
            }
        }
        ranked.sort_unstable();
        let order: VecDeque<_> = ranked.into_iter().map(|(.., number)| number).collect();
        let shrinks = options.shrink_budget && !is_short_scan;
        Ok(Self {
            is_short_scan,
            tasks,
            open: order.iter().copied().collect(),
            order,
            proposed: Vec::new(),
            byte_budget: if is_short_scan { plan.bytes } else { options.byte_budget },
            shares: if shrinks { 2 * seeds.len().max(1) as u64 } else { 1 },
            free_bytes: plan.bytes,
        })
    }

    /// The next claim's budget and proposals.
    pub fn next_claim(&mut self) -> (u64, Vec<u32>) {
        let budget = self.byte_budget.min(self.free_bytes / self.shares).max(1);
        let mut bytes = 0;
        while self.proposed.len() < MOST_PROPOSALS
            && let Some(&number) = self.order.front()
        {
            if self.open.contains(&number) {
                let more = self.tasks[&number].marks.bytes;
                if bytes + more > budget && !self.proposed.is_empty() {
                    // The ledger would fill the gap with a small task from another's share.
                    return (bytes.min(budget), self.proposed.clone());
                }
                bytes += more;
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

/// Rendezvous hashing: a range belongs to the holder that scores highest on it. Every replica comes to
/// the same answer, in every scan, and a new replica takes an equal share from each of the others.
fn wins<'a>(
    seed: u64,
    mut rivals: impl Iterator<Item = &'a u64>,
    part: &str,
    marks: v1::MarkRange,
) -> bool {
    let range = [xxh3_64(part.as_bytes()), marks.begin, marks.end].map(u64::to_le_bytes);
    let score = |seed| xxh3_64_with_seed(range.as_flattened(), seed);
    let own = score(seed);
    rivals.all(|&rival| score(rival) <= own)
}

#[cfg(test)]
mod tests;
