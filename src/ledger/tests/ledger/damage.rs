//! Real snapshots and entries, changed at random before they are decoded.
//!
//! A damaged snapshot must be refused, or give a ledger that works: it applies the rest of the log,
//! answers reads, and saves a state that is accepted in its turn.

use allot_ledger::{Ledger, RULES, RestoreError};
use allot_proto::internal::{Batch, LedgerState};
use allot_proto::v1::{self, Names, operation::Kind as Op};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use prost::Message;

use crate::driver::{self, Driver};
use crate::histories::{self, History};
use crate::mutation::{Mutation, mutation};
use crate::{fuzz, wakeups};

/// Replaying a history costs more than trying a change, so each case tries this many.
const TRIALS: usize = 16;
const LATER_ENTRIES: usize = 60;

/// A history, and the point in it at which the damage is done.
#[derive(Clone, Debug)]
enum Moment {
    Story(Index, Index),
    Random(Vec<fuzz::Step>, Index),
}

impl Moment {
    /// The ledger by then, and the entries that come next, of which the first has a request.
    fn reach(self) -> (Ledger, History) {
        let (history, at) = match self {
            Self::Story(story, at) => (story.get(histories::of_stories()), at),
            Self::Random(steps, at) => (&histories::of_steps(steps), at),
        };
        let requests =
            Vec::from_iter((0..history.len()).filter(|&at| !history[at].1.commands.is_empty()));
        let (earlier, later) = history.split_at(*at.get(&requests));
        let mut ledger = Ledger::default();
        for (term, batch) in earlier {
            ledger.apply(*term, batch.clone()).unwrap();
        }
        (ledger, later.iter().take(LATER_ENTRIES).cloned().collect())
    }
}

fn moment() -> impl Strategy<Value = Moment> {
    prop_oneof![
        6 => any::<(Index, Index)>().prop_map(|(story, at)| Moment::Story(story, at)),
        1 => (fuzz::steps(), any::<Index>()).prop_map(|(steps, at)| Moment::Random(steps, at)),
    ]
}

fn trials() -> impl Strategy<Value = Vec<Vec<Mutation>>> {
    vec(vec(mutation(), 1..3), TRIALS)
}

fn damaged<M: Message + Default>(message: &M, mutations: &[Mutation]) -> Option<M> {
    let bytes =
        mutations.iter().fold(message.encode_to_vec(), |bytes, mutation| mutation.apply(bytes));
    M::decode(&bytes[..]).ok()
}

fn check_usable(ledger: &Ledger) {
    for read in fuzz::all_reads().into_iter().chain(wakeups::reads_of_clients(ledger)) {
        assert!(ledger.read(&read).reply.err().is_none_or(|error| !error.message.is_empty()));
    }
    assert_eq!(ledger.scan_maps(&None, usize::MAX, 10).len(), ledger.scan_states(&None).count());
    assert!(ledger.queues(&None, 10, 10).len() <= 10);
    Ledger::restore(ledger.save()).unwrap();
}

/// Applies the entries, and then lets every timer of the next hours run out.
fn check_goes_on(mut ledger: Ledger, entries: &[(u64, Batch)]) {
    check_usable(&ledger);
    for (term, batch) in entries {
        assert_eq!(ledger.apply(*term, batch.clone()).unwrap().replies.len(), batch.commands.len());
    }
    check_usable(&ledger);
    // With the usual step of the clock, that would take thousands of entries.
    let mut state = ledger.save();
    state
        .limits
        .iter_mut()
        .filter(|limits| limits.clock_step_ms > 0)
        .for_each(|limits| limits.clock_step_ms = 1 << 30);
    let mut ledger = Ledger::restore(state).unwrap();
    for doublings in 8..26 {
        ledger.apply(0, Batch { rules: 1, stamp_ms: 1 << doublings, ..Batch::default() }).unwrap();
    }
    Ledger::restore(ledger.save()).unwrap();
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn a_damaged_snapshot_is_refused_or_works(moment in moment(), trials in trials()) {
        let (ledger, later) = moment.reach();
        let saved = ledger.save();
        for state in trials.iter().filter_map(|mutations| damaged(&saved, mutations)) {
            let Ok(mut founder) = Ledger::restore(state.clone()) else { continue };
            founder.refound(1000);
            prop_assert!(founder.scan_states(&None).all(v1::ScanState::has_ended));
            check_goes_on(founder, &later);
            check_goes_on(Ledger::restore(state)?, &later);
        }
    }

    #[test]
    fn a_damaged_entry_is_answered_unless_its_rules_are_unknown(moment in moment(), trials in trials()) {
        let (mut ledger, later) = moment.reach();
        let (term, batch) = &later[0];
        // Limits come from the leader's own binary, so only sound ones are ever taken.
        ledger.apply(*term, Batch { commands: vec![], ..batch.clone() })?;
        let (saved, batch) = (ledger.save(), Batch { first_limits: None, ..batch.clone() });
        for batch in trials.iter().filter_map(|mutations| damaged(&batch, mutations)) {
            let mut ledger = Ledger::restore(saved.clone())?;
            let expected = (1..=RULES).contains(&batch.rules).then_some(batch.commands.len());
            prop_assert_eq!(ledger.apply(*term, batch).ok().map(|it| it.replies.len()), expected);
            check_goes_on(ledger, &later[1..]);
        }
    }
}

/// With one of its two tasks committed.
fn half_done_scan() -> LedgerState {
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let scan = driver.start(lease, driver::scan(1, 1)).unwrap();
    driver.announce(lease, scan, "a", Names::Files, vec![driver::part("f", 2)]).unwrap();
    driver.claim(lease, scan, "a", 1, vec![]).unwrap();
    driver.operate(lease, Op::Commit(v1::Commit { scan, token: 1, ..Default::default() })).unwrap();
    driver.ledger.save()
}

fn fault_of(state: LedgerState) -> String {
    match Ledger::restore(state) {
        Err(RestoreError::Inconsistent(fault)) => fault,
        other => panic!("{:?}", other.err()),
    }
}

#[test]
fn a_scan_that_is_done_too_soon_is_refused() {
    let mut state = half_done_scan();
    let scan = &mut state.scans[0];
    scan.set_state(v1::ScanState::Done);
    (scan.catalog, scan.replicas[0].announced, scan.replicas[0].lease) = Default::default();
    assert_eq!(fault_of(state), "in scan number 1, it is done, but tasks are not committed");
}

#[test]
fn a_few_bytes_that_describe_a_huge_plan_are_refused() {
    for (marks, fault) in [
        (1 << 40, "in scan number 1, there are too many tasks"),
        (100_000_000, "in scan number 1, more is kept than its memory accounts for"),
    ] {
        let mut state = half_done_scan();
        state.scans[0].board.as_mut().unwrap().cover = vec![driver::part("f", marks)];
        assert_eq!(fault_of(state), fault);
    }
}

/// Random changes seldom lead from these to a failure, so they are spelled out.
#[test]
fn a_repeated_part_an_ownerless_hold_and_a_forgettable_storage_in_use_are_refused() {
    let mut state = half_done_scan();
    let scan = &mut state.scans[0];
    scan.catalog.push(scan.catalog[0].clone());
    scan.replicas[0].announced.push(1);
    assert_eq!(fault_of(state), "in scan number 1, the catalog has a part twice");

    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let (kind, storages) = (v1::HoldKind::Ref.into(), vec!["s".into()]);
    driver
        .operate(lease, Op::RequestHold(v1::RequestHold { kind, storages, ..Default::default() }))
        .unwrap();
    let mut state = driver.ledger.save();
    let ownerless = LedgerState { leases: vec![], ..state.clone() };
    assert_eq!(fault_of(ownerless), "in hold 1, the kind, state and owner do not go together");
    state.storages[0].forget_ms = Some(1);
    assert_eq!(fault_of(state), "in hold 1, a storage in use is taken for idle");
}
