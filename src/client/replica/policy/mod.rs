//! Chooses which tasks a replica asks for, and how many bytes of them.
//!
//! A claim has a *budget* in bytes, and *proposals*: the tasks that the replica would like best.
//! The ledger grants those that are free, and fills the rest of the budget itself. Each replica
//! proposes its own share, found by hashing, so a repeated scan reads the same ranges on the same
//! machines. Tasks with few holders come first, and the budget shrinks near the end so that all
//! finish together.
//!
//! A poor choice here costs time, but can never make a task count twice.

mod plan;
mod shares;

use allot_proto::v1;
use fixedbitset::FixedBitSet;

use super::ReplicaOptions;
pub(super) use plan::Plan;
use shares::{Candidate, Shares};

/// The ledger fills what a claim's proposals leave of its budget.
const MOST_PROPOSALS: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) struct PlannedTask {
    /// The part's position in the replica's list.
    pub part: usize,
    pub marks: v1::MarkRange,
}

pub(super) struct Policy<'a> {
    pub is_short_scan: bool,
    plan: &'a Plan,
    shares: Shares<'a>,
    /// The numbers of the tasks that are known to be taken.
    taken: FixedBitSet,
    /// What to propose: first `put_back`, from its end, and then `candidates`. After that the ledger fills each claim.
    put_back: Vec<u32>,
    candidates: Box<dyn Iterator<Item = Candidate<'a>> + Send + 'a>,
    proposed: Vec<u32>,
    byte_budget: u64,
    /// A claim asks for at most the free bytes divided by this, so that replicas finish together.
    divisor: u64,
    free_bytes: u64,
}

impl<'a> Policy<'a> {
    pub fn new(options: &ReplicaOptions, parts: &'a [v1::Part], plan: &'a Plan) -> Self {
        let is_short_scan = plan.bytes <= options.short_scan_bytes && !options.just_in_time;
        let shrinks = options.shrink_budget && !is_short_scan && !options.just_in_time;
        let numbers = plan.spans.last().map_or(0, |span| span.numbers().end);
        Self {
            is_short_scan,
            plan,
            shares: Shares::new(&options.name, parts, plan),
            taken: FixedBitSet::with_capacity(numbers as usize),
            put_back: Vec::new(),
            candidates: Box::new(shares::candidates(plan, is_short_scan)),
            proposed: Vec::new(),
            byte_budget: if is_short_scan { plan.bytes } else { options.byte_budget },
            divisor: if shrinks { 2 * plan.replicas.len().max(1) as u64 } else { 1 },
            free_bytes: plan.bytes,
        }
    }

    /// The next claim's budget and proposals.
    pub fn next_claim(&mut self, most_tasks: Option<usize>) -> (u64, Vec<u32>) {
        let budget = self.byte_budget.min(self.free_bytes / self.divisor).max(1);
        let (mut bytes, mut is_full) = (0, false);
        while !is_full
            && self.proposed.len() < MOST_PROPOSALS
            && let Some(number) = self.next_wanted()
        {
            let more = self.task(number).map_or(0, |task| task.marks.bytes);
            is_full = !self.proposed.is_empty()
                && (bytes + more > budget
                    || self.proposed.len() >= most_tasks.unwrap_or(usize::MAX));
            if is_full {
                self.put_back.push(number);
            } else {
                bytes += more;
                self.proposed.push(number);
            }
        }
        // The ledger would fill a gap with a small task from another's share.
        (if is_full { bytes.min(budget) } else { budget }, self.proposed.clone())
    }

    pub fn learn(&mut self, claimed: &v1::Claimed) {
        self.free_bytes = claimed.free_bytes;
        let granted = claimed.grants.iter().map(|grant| (grant.task, grant.task.saturating_add(1)));
        for (begin, end) in granted.chain(claimed.taken.iter().map(|run| (run.begin, run.end))) {
            let end = self.taken.len().min(end as usize);
            self.taken.insert_range(end.min(begin as usize)..end);
        }
        // A proposal that was neither granted nor taken did not fit, and keeps its place.
        self.put_back.extend(self.proposed.drain(..).rev());
    }

    pub fn task(&self, number: u32) -> Option<PlannedTask> {
        let span = self.plan.span_of(number)?;
        Some(PlannedTask { part: span.part as usize, marks: span.task(number) })
    }

    fn next_wanted(&mut self) -> Option<u32> {
        let is_free = |number: &u32| !self.taken.contains(*number as usize);
        std::iter::from_fn(|| self.put_back.pop()).find(is_free).or_else(|| {
            let found = self.candidates.find(|it| is_free(&it.number) && self.shares.allow(it));
            found.map(|candidate| candidate.number)
        })
    }
}

#[cfg(test)]
mod tests;
