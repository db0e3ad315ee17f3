//! Chooses which tasks a replica asks for, and how many bytes of them.
//!
//! A claim has a *budget* in bytes, and *proposals*: the tasks that the replica would like best.
//! The ledger grants those that are free, and fills the rest of the budget itself. Each replica
//! proposes its own share, found by hashing, so a repeated scan reads the same ranges on the same
//! machines. Tasks with few holders come first, and the budget shrinks near the end so that all
//! finish together.
//!
//! A poor choice here costs time, but can never make a task count twice.

mod numbering;

use std::collections::VecDeque;

use allot_proto::v1;
use fixedbitset::FixedBitSet;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::ReplicaOptions;
use crate::{Error, Result};
use numbering::Numbering;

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
    /// The fields below name a task by its position.
    numbers: Numbering,
    tasks: Vec<PlannedTask>,
    /// Those that are known to be taken.
    taken: FixedBitSet,
    /// What to propose. After that the ledger fills each claim.
    order: VecDeque<u32>,
    proposed: Vec<u32>,
    byte_budget: u64,
    /// A claim asks for at most the free bytes divided by this, so that replicas finish together.
    shares: u64,
    free_bytes: u64,
}

impl Policy {
    pub fn new(options: &ReplicaOptions, announced: &[v1::Part], mut plan: Plan) -> Result<Self> {
        let is_short_scan = plan.bytes <= options.short_scan_bytes && !options.just_in_time;
        let own_seed = xxh3_64(options.name.as_bytes());
        let seeds: Vec<_> = plan.replicas.iter().map(|name| xxh3_64(name.as_bytes())).collect();
        let most_holders = plan.parts.iter().map(|part| part.holders.len()).max();
        let (mut numbers, mut tasks, mut ranked) = (Numbering::default(), Vec::new(), Vec::new());
        plan.parts.sort_by_key(|part| part.tasks.first().map(|task| task.number));
        for v1::PartPlan { part, holders, tasks: of_part, .. } in plan.parts {
            let part = part as usize;
            let name = &announced.get(part).ok_or_else(Error::unexpected_reply)?.name;
            let is_rare = Some(holders.len()) < most_holders;
            for v1::Task { number, marks } in of_part {
                let (marks, position) = (marks.unwrap_or_default(), numbers.push(number));
                tasks.push(PlannedTask { part, marks });
                let rivals = holders.iter().filter_map(|&holder| seeds.get(holder as usize));
                let is_own = wins(own_seed, rivals, name, marks);
                if is_own || is_rare || is_short_scan {
                    // Rare tasks come first, since few can help with them later. Those of others'
                    // shares are taken from the end, where their owners will come last.
                    let place = if is_own { position } else { u32::MAX - position };
                    ranked.push((holders.len() as u32, !is_own, place, position));
                }
            }
        }
        ranked.sort_unstable();
        let shrinks = options.shrink_budget && !is_short_scan && !options.just_in_time;
        Ok(Self {
            is_short_scan,
            taken: FixedBitSet::with_capacity(tasks.len()),
            numbers,
            tasks,
            order: ranked.into_iter().map(|(.., position)| position).collect(),
            proposed: Vec::new(),
            byte_budget: if is_short_scan { plan.bytes } else { options.byte_budget },
            shares: if shrinks { 2 * seeds.len().max(1) as u64 } else { 1 },
            free_bytes: plan.bytes,
        })
    }

    /// The next claim's budget and proposals.
    pub fn next_claim(&mut self, most_tasks: Option<usize>) -> (u64, Vec<u32>) {
        let budget = self.byte_budget.min(self.free_bytes / self.shares).max(1);
        let (mut bytes, mut is_full) = (0, false);
        while !is_full
            && self.proposed.len() < MOST_PROPOSALS
            && let Some(&position) = self.order.front()
        {
            let more = self.tasks[position as usize].marks.bytes;
            if self.taken.contains(position as usize) {
                self.order.pop_front();
            } else if self.proposed.is_empty()
                || (bytes + more <= budget
                    && self.proposed.len() < most_tasks.unwrap_or(usize::MAX))
            {
                bytes += more;
                self.proposed.extend(self.order.pop_front());
            } else {
                is_full = true;
            }
        }
        let proposals = self.proposed.iter().map(|&position| self.numbers.number(position));
        // The ledger would fill a gap with a small task from another's share.
        (if is_full { bytes.min(budget) } else { budget }, proposals.collect())
    }

    pub fn learn(&mut self, claimed: &v1::Claimed) {
        self.free_bytes = claimed.free_bytes;
        let granted = claimed.grants.iter().map(|grant| self.numbers.position(grant.task));
        self.taken.extend(granted.flatten());
        for run in &claimed.taken {
            let [begin, end] = [run.begin, run.end].map(|bound| self.numbers.count_below(bound));
            self.taken.insert_range(begin..end.max(begin));
        }
        // A proposal that was neither granted nor taken did not fit, and keeps its place.
        for position in self.proposed.drain(..).rev().filter(|&it| !self.taken[it as usize]) {
            self.order.push_front(position);
        }
    }

    pub fn task(&self, number: u32) -> Option<PlannedTask> {
        self.numbers.position(number).map(|position| self.tasks[position])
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
