//! The scheduler against a plain twin on random events, and in every state that few requests reach.

mod explore;
mod twin;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use explore::{Fault, explore};
use twin::{Rule, Twin};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// A request as the tests see it. Its storages are bits.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Seen {
    id: u64,
    kind: Kind,
    storages: u8,
    held: bool,
    turn: Option<u64>,
}

impl Seen {
    fn conflicts_with(&self, other: &Self) -> bool {
        self.kind != other.kind && self.storages & other.storages != 0
    }
}

fn positions(storages: u8) -> impl Iterator<Item = usize> {
    (0..NAMES.len()).filter(move |position| storages >> position & 1 == 1)
}

/// What the real scheduler and its twin have in common.
trait Subject: Clone {
    fn request(&mut self, id: u64, kind: Kind, storages: u8);
    fn end(&mut self, id: u64);
    fn grant(&mut self, defaults: Quotas) -> Vec<u64>;
    /// Oldest first.
    fn requests(&self) -> Vec<Seen>;
    fn strikes(&self) -> [ByKind<u64>; 3];
}

impl Subject for Scheduler {
    fn request(&mut self, id: u64, kind: Kind, storages: u8) {
        self.enqueue(
            HoldId(id),
            kind,
            positions(storages).map(|position| NAMES[position].into()).collect(),
        );
    }

    fn end(&mut self, id: u64) {
        self.remove(HoldId(id));
    }

    fn grant(&mut self, defaults: Quotas) -> Vec<u64> {
        self.settle(defaults).into_iter().map(|id| id.0).collect()
    }

    fn requests(&self) -> Vec<Seen> {
        let seen = |(id, request): (&HoldId, &Request)| Seen {
            id: id.0,
            kind: request.kind,
            storages: request.storages.iter().map(|name| 1 << (name.as_bytes()[0] - b'a')).sum(),
            held: self.storages[&request.storages[0]].sides[request.kind].holders.contains(id),
            turn: request.turn.map(|turn| turn.0),
        };
        self.requests.iter().map(seen).collect()
    }

    fn strikes(&self) -> [ByKind<u64>; 3] {
        let strike = |name, kind| {
            self.storages.get(name).map_or(0, |storage: &Storage| storage.sides[kind].strike)
        };
        NAMES.map(|name| ByKind(Kind::BOTH.map(|kind| strike(name, kind))))
    }
}

#[test]
fn on_two_storages_nothing_overlaps_deadlocks_or_starves() {
    for quotas in [[1, 1], [2, 1], [1, 2], [2, 2], [3, 1]] {
        let explored = explore(Scheduler::default(), 2, 5, ByKind(quotas));
        println!("quotas {quotas:?}: {explored:?}");
        explored.unwrap();
    }
}

#[test]
fn on_three_storages_nothing_overlaps_deadlocks_or_starves() {
    for (quotas, most_alive) in [([1, 1], 4), ([2, 1], 3), ([2, 2], 3)] {
        let explored = explore(Scheduler::default(), 3, most_alive, ByKind(quotas));
        println!("quotas {quotas:?}: {explored:?}");
        explored.unwrap();
    }
}

#[test]
fn a_quota_of_zero_waives_only_fairness() {
    for quotas in [[0, 1], [1, 0], [0, 0]] {
        assert_eq!(explore(Scheduler::default(), 2, 4, ByKind(quotas)), Err(Fault::Starvation));
    }
}

#[test]
fn the_test_of_vshard_on_each_storage_deadlocks() {
    assert_eq!(
        explore(Twin::new(Rule::EachStorageAlone), 2, 4, ByKind([2, 1])),
        Err(Fault::Deadlock)
    );
}

#[test]
fn always_zeroing_the_strike_starves_a_waiter_on_two_storages() {
    assert_eq!(explore(Twin::new(Rule::AlwaysZero), 2, 4, ByKind([2, 1])), Err(Fault::Starvation));
    assert!(explore(Twin::new(Rule::Turns), 2, 4, ByKind([2, 1])).is_ok());
}

#[derive(Clone, Debug)]
enum Event {
    Request(Kind, u8),
    End(Index),
    Seal(Index),
    SetQuota(usize, Kind, u32),
}

fn event() -> impl Strategy<Value = Event> {
    let kind = || proptest::sample::select(&Kind::BOTH[..]);
    prop_oneof![
        20 => (kind(), 1..8u8).prop_map(|(kind, storages)| Event::Request(kind, storages)),
        18 => any::<Index>().prop_map(Event::End),
        1 => any::<Index>().prop_map(Event::Seal),
        2 => (0..3usize, kind(), 0..4u32).prop_map(|(storage, kind, quota)| Event::SetQuota(storage, kind, quota)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn it_grants_what_its_twin_does(events in vec(event(), 0..200)) {
        let (mut real, mut twin, defaults) = (Scheduler::default(), Twin::new(Rule::Turns), ByKind([2, 1]));
        for (id, event) in (1..).zip(events) {
            let live = twin.requests();
            match event {
                Event::Request(kind, storages) => {
                    real.request(id, kind, storages);
                    twin.request(id, kind, storages);
                }
                Event::End(index) if !live.is_empty() => {
                    real.end(index.get(&live).id);
                    twin.end(index.get(&live).id);
                }
                Event::Seal(index) if !live.is_empty() && index.get(&live).held => {
                    real.seal(HoldId(index.get(&live).id));
                    twin.sealed.push(index.get(&live).id);
                }
                Event::SetQuota(storage, kind, quota) => {
                    real.storage(&NAMES[storage].into()).sides[kind].quota = Some(quota);
                    real.clear_turns(&NAMES[storage].into());
                    twin.set_quota(storage, kind, quota);
                }
                _ => {}
            }
            prop_assert_eq!(real.grant(defaults), twin.grant(defaults));
            prop_assert_eq!((real.requests(), real.strikes()), (twin.requests(), twin.strikes()));
        }
    }
}
