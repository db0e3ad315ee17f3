//! Visits every state that a scheduler can reach with a bounded number of requests alive at once.
//! Requests come and go without end, so the paths through those states are all possible runs.

use std::collections::{HashMap, VecDeque};

use super::{ByKind, Kind, Quotas, Seen, Subject};

/// Far above what any loop-free path gives with these quotas, so only a loop reaches it.
const WITHOUT_BOUND: usize = 50;

#[derive(Debug, PartialEq)]
pub enum Fault {
    Overlap,
    Deadlock,
    Starvation,
}

#[derive(Debug, PartialEq)]
pub struct Explored {
    states: usize,
    /// The most grants of the other kind that one waiter ever sees on its storages.
    most_overtaken: usize,
}

/// A state without what cannot matter later: the values of ids and turns, the order of holders,
/// and how far a strike is past its quota.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    holders: Vec<(Kind, u8)>,
    waiters: Vec<(Kind, u8, Option<usize>)>,
    strikes: [ByKind<u64>; 3],
}

/// A state, and a position among its waiters.
type Place = (usize, usize);

/// One event, for a waiter that waits through it.
struct Wait {
    from: Place,
    to: Place,
    overtaken: usize,
}

pub fn explore<S: Subject>(
    start: S,
    storages: u32,
    most_alive: usize,
    quotas: Quotas,
) -> Result<Explored, Fault> {
    let mut states = HashMap::from([(key(&start, &[], quotas), 0)]);
    let mut unvisited = VecDeque::from([(0, start)]);
    let mut waits = Vec::new();
    while let Some((state, subject)) = unvisited.pop_front() {
        let before = subject.requests();
        for mut next in successors(&subject, &before, storages, most_alive) {
            let granted = next.grant(quotas);
            let after = next.requests();
            check(&after)?;
            let count = states.len();
            let next_state = *states.entry(key(&next, &after, quotas)).or_insert(count);
            if next_state == count {
                unvisited.push_back((next_state, next));
            }
            for (from, waiter) in waiters(&before).enumerate() {
                if let Some(to) = waiters(&after).position(|other| other.id == waiter.id) {
                    let overtakes =
                        |other: &&Seen| granted.contains(&other.id) && other.conflicts_with(waiter);
                    let overtaken = after.iter().filter(overtakes).count();
                    waits.push(Wait { from: (state, from), to: (next_state, to), overtaken });
                }
            }
        }
    }
    Ok(Explored {
        states: states.len(),
        most_overtaken: most_overtaken(&waits, states.len(), most_alive)?,
    })
}

/// Any holder may finish, any waiter may leave, and any request may come.
fn successors<S: Subject>(subject: &S, alive: &[Seen], storages: u32, most_alive: usize) -> Vec<S> {
    let with = |event: &dyn Fn(&mut S)| {
        let mut next = subject.clone();
        event(&mut next);
        next
    };
    let mut successors: Vec<_> =
        alive.iter().map(|request| with(&|next| next.end(request.id))).collect();
    let id = alive.last().map_or(1, |newest| newest.id + 1);
    for kind in Kind::BOTH.into_iter().filter(|_| alive.len() < most_alive) {
        successors.extend((1..1 << storages).map(|set| with(&|next| next.request(id, kind, set))));
    }
    successors
}

fn check(alive: &[Seen]) -> Result<(), Fault> {
    let holders = || alive.iter().filter(|request| request.held);
    if holders().any(|one| holders().any(|other| one.conflicts_with(other))) {
        Err(Fault::Overlap)
    } else if holders().count() == 0 && !alive.is_empty() {
        Err(Fault::Deadlock)
    } else {
        Ok(())
    }
}

/// The heaviest path along which one waiter waits.
fn most_overtaken(waits: &[Wait], states: usize, most_alive: usize) -> Result<usize, Fault> {
    let mut counts = vec![vec![0; most_alive]; states];
    let (mut most, mut rising) = (0, true);
    while std::mem::take(&mut rising) {
        for Wait { from, to, overtaken } in waits {
            let count = counts[from.0][from.1] + overtaken;
            if count > counts[to.0][to.1] {
                (counts[to.0][to.1], most, rising) = (count, most.max(count), true);
            }
        }
        if most >= WITHOUT_BOUND {
            return Err(Fault::Starvation);
        }
    }
    Ok(most)
}

fn waiters(alive: &[Seen]) -> impl Iterator<Item = &Seen> {
    alive.iter().filter(|request| !request.held)
}

fn key(subject: &impl Subject, alive: &[Seen], quotas: Quotas) -> Key {
    let rank = |turn| {
        alive.iter().filter_map(|request| request.turn).filter(|&other| other < turn).count()
    };
    let mut holders: Vec<_> =
        alive.iter().filter(|one| one.held).map(|one| (one.kind, one.storages)).collect();
    holders.sort();
    Key {
        holders,
        waiters: waiters(alive).map(|one| (one.kind, one.storages, one.turn.map(rank))).collect(),
        strikes: subject
            .strikes()
            .map(|strikes| ByKind(Kind::BOTH.map(|kind| strikes[kind].min(quotas[kind].into())))),
    }
}
