//! What one operation costs inside `apply` as the state grows. There is no disk or network here.

#[allow(dead_code)]
#[path = "../../src/ledger/tests/ledger/driver.rs"]
mod driver;

use std::time::{Duration, Instant};

use allot_proto::v1::{self, HoldKind, Names, operation::Kind as Op, outcome};
use driver::{Driver, extract};

use crate::measure::print_header;

const OPERATIONS: u32 = 100_000;
const REPLICAS: usize = 10;

pub fn run() {
    print_header(&["Tasks", "Announcing", "The entry that plans", "Claim", "Commit"]);
    for parts in [100, 100_000] {
        scan(parts);
    }
    print_header(&["Storages", "Waiters", "Release, grant and new request"]);
    for (storages, waiters) in [(1, 10), (1, 10_000), (1000, 10_000)] {
        holds(storages, waiters);
    }
}

/// Ten tasks to a part, every part on every replica, and one task to a claim.
fn scan(parts: u32) {
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let (rounds, names) = (
        OPERATIONS.div_ceil(10 * parts),
        Vec::from_iter((0..REPLICAS).map(|name| name.to_string())),
    );
    let [mut announcing, mut planning, mut claiming, mut committing] = [Duration::ZERO; 4];
    for round in 0..rounds {
        let scan = driver
            .start(lease, v1::StartScan { id: round.to_string(), ..driver::scan(REPLICAS, 1) })
            .unwrap();
        let part = |part| driver::part(&format!("all_{part}_{part}_0"), 10);
        let mut announce = |name: &str, offset, parts, more| {
            let (replica, names) = (name.into(), Names::MergeTree.into());
            let page = v1::Announce { scan, replica, names, offset, parts, more, rejoin: false };
            let started = Instant::now();
            driver.operate(lease, Op::Announce(page)).unwrap();
            announcing += started.elapsed();
            started.elapsed()
        };
        names.iter().for_each(|name| _ = announce(name, 0, (0..parts).map(part).collect(), true));
        // The last page of the last announcement ends gathering.
        let last_pages =
            Vec::from_iter(names.iter().map(|name| announce(name, parts, vec![], false)));
        planning += last_pages[REPLICAS - 1];
        for task in 0..OPERATIONS / rounds {
            let started = Instant::now();
            let claimed =
                driver.claim(lease, scan, &names[task as usize % REPLICAS], 1, vec![task]).unwrap();
            let claimed_at = Instant::now();
            let commit = v1::Commit { scan, token: claimed.grants[0].token, output: "42".into() };
            driver.operate(lease, Op::Commit(commit)).unwrap();
            (claiming, committing) =
                (claiming + (claimed_at - started), committing + claimed_at.elapsed());
        }
    }
    let [announcing, planning] = [announcing - planning, planning].map(|total| total / rounds);
    let [claim, commit] = [claiming, committing].map(|total| total / OPERATIONS);
    println!("| {} | {announcing:.1?} | {planning:.1?} | {claim:.1?} | {commit:.1?} |", 10 * parts);
}

/// Refs and moves alternate on each storage, so that every release grants one waiter.
fn holds(storages: u64, waiters: u64) {
    let mut driver = Driver::default();
    driver.limits.default_ref_quota = 1;
    let lease = driver.open(None).unwrap();
    let request = |driver: &mut Driver, number: u64| {
        let kind = [HoldKind::Ref, HoldKind::Move][(number / storages % 2) as usize].into();
        let storages = vec![format!("storage-{}", number % storages)];
        let request = v1::RequestHold { kind, storages, ..Default::default() };
        extract!(outcome::Kind::Hold, driver.operate(lease, Op::RequestHold(request))).unwrap();
    };
    let alive = storages + waiters;
    (0..alive).for_each(|number| request(&mut driver, number));
    let started = Instant::now();
    for oldest in 0..u64::from(OPERATIONS) {
        driver.operate(lease, Op::ReleaseHold(v1::ReleaseHold { hold: oldest + 1 })).unwrap();
        request(&mut driver, alive + oldest);
    }
    let elapsed = started.elapsed();
    assert_eq!(driver.ledger.save().last_token, storages + u64::from(OPERATIONS));
    println!("| {storages} | {waiters} | {:.1?} |", elapsed / OPERATIONS);
}
