//! Which tasks are a replica's own *share*, and in which order it would like its tasks.
//!
//! A task's owner is found by hashing, which costs more the more holders it has. In a large scan that
//! would take long for all tasks, so it is done for each when it comes up.

use std::collections::BTreeMap;

use allot_proto::v1::{self, TaskSpan};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Plan;

/// A task that the replica may want next. The tasks are gone through for its own share, and some of them
/// again for the shares of others.
pub(super) struct Candidate<'a> {
    pub number: u32,
    span: &'a TaskSpan,
    is_for_own: bool,
}

/// Tasks with few holders come first, since few can help with them later. Of those it also wants the
/// others' shares, as it does with `wants_all`. It takes them from the end, where their owners come last.
pub(super) fn candidates(plan: &Plan, wants_all: bool) -> impl Iterator<Item = Candidate<'_>> {
    let counts = Vec::from_iter(plan.holder_sets.iter().map(|set| set.count_ones(..)));
    let mut by_holders = BTreeMap::<_, Vec<_>>::new();
    for span in &plan.spans {
        by_holders.entry(counts[span.holders as usize]).or_default().push(span);
    }
    let most_holders = by_holders.keys().next_back().copied();
    by_holders.into_iter().flat_map(move |(holders, spans)| {
        let wants_others = wants_all || Some(holders) < most_holders;
        let others = if wants_others { spans.clone() } else { Vec::new() };
        candidates_in(spans, true).chain(candidates_in(others, false).rev())
    })
}

fn candidates_in(
    spans: Vec<&TaskSpan>,
    is_for_own: bool,
) -> impl DoubleEndedIterator<Item = Candidate<'_>> {
    spans.into_iter().flat_map(move |span| {
        span.numbers().map(move |number| Candidate { number, span, is_for_own })
    })
}

pub(super) struct Shares<'a> {
    plan: &'a Plan,
    parts: &'a [v1::Part],
    own_seed: u64,
    /// One for each of the plan's replicas.
    seeds: Vec<u64>,
}

impl<'a> Shares<'a> {
    pub fn new(replica: &str, parts: &'a [v1::Part], plan: &'a Plan) -> Self {
        let seeds = plan.replicas.iter().map(|name| xxh3_64(name.as_bytes())).collect();
        Self { plan, parts, own_seed: xxh3_64(replica.as_bytes()), seeds }
    }

    pub fn allow(&self, candidate: &Candidate) -> bool {
        self.owns(candidate.span, candidate.number) == candidate.is_for_own
    }

    /// Rendezvous hashing: a range belongs to the holder that scores highest on it. Every replica comes to
    /// the same answer, in every scan, and a new replica takes an equal share from each of the others.
    fn owns(&self, span: &TaskSpan, number: u32) -> bool {
        let (part, marks) = (&self.parts[span.part as usize].name, span.marks(number));
        let range = [xxh3_64(part.as_bytes()), marks.start, marks.end].map(u64::to_le_bytes);
        let score = |seed| xxh3_64_with_seed(range.as_flattened(), seed);
        let (own, holders) =
            (score(self.own_seed), self.plan.holder_sets[span.holders as usize].ones());
        holders.filter_map(|holder| self.seeds.get(holder)).all(|&rival| score(rival) <= own)
    }
}
