//! Random histories of two clients, while an admin changes what they may do.

use std::collections::BTreeMap;

use allot_ledger::{Ledger, Reply, Topic};
use allot_proto::internal::{Caller, Command, command};
use allot_proto::v1::change_access_request::Kind as Change;
use allot_proto::v1::{self, ErrorCode, ScanState, operation::Kind as Op};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::driver::{self, Driver};
use crate::fuzz::{self, Step};

const NAMES: [&str; 2] = ["even", "odd"];

fn caller(name: &str) -> Option<Caller> {
    Some(Caller { name: name.into(), admin: name == "admin", serial: "1".into() })
}

fn command(change: Change) -> Command {
    let kind = command::Kind::ChangeAccess(v1::ChangeAccessRequest { kind: Some(change) });
    Command { kind: Some(kind), caller: caller("admin") }
}

fn permit(name: &str, prefix: &str, role: i32) -> Change {
    Change::Permit(v1::Permit { name: name.into(), prefix: prefix.into(), role })
}

fn change() -> impl Strategy<Value = Change> {
    let name = || select(&["even", "odd", "*", ""][..]);
    let certificate = || {
        (name(), select(&["2", "", "0X"][..]))
            .prop_map(|(name, serial)| v1::Certificate { name: name.into(), serial: serial.into() })
    };
    prop_oneof![
        4 => (name(), select(&["q", "s", "qq"][..]), 0..5).prop_map(|(name, prefix, role)| permit(name, prefix, role)),
        4 => (name(), option::of(0..12_000u64))
            .prop_map(|(name, bytes)| Change::Quota(v1::MemoryQuota { name: name.into(), bytes, used_bytes: 7 })),
        1 => certificate().prop_map(Change::Revoke),
        2 => certificate().prop_map(Change::Reinstate),
    ]
}

/// Each change comes before the step at its position.
fn story() -> impl Strategy<Value = (Vec<Step>, BTreeMap<usize, Change>)> {
    (fuzz::steps(), vec((0..200usize, change()), 0..12).prop_map(BTreeMap::from_iter))
}

/// Both clients begin as owners of everything.
fn enabled() -> Driver {
    let mut driver = Driver::default();
    driver.limits = fuzz::driver().limits;
    driver.apply([permit("*", "", 3), Change::Enable(true)].map(command).into());
    driver
}

/// A lease's number decides whose it is.
fn commands(driver: &mut Driver, step: Step) -> Vec<Command> {
    let mut commands = fuzz::commands(driver, step);
    for command in &mut commands {
        let lease = match &command.kind {
            Some(command::Kind::Write(write)) => write.lease,
            _ => driver.ledger.save().last_lease + 1,
        };
        command.caller = caller(NAMES[lease as usize % 2]);
    }
    commands
}

fn memory_by_name(ledger: &Ledger) -> BTreeMap<String, u64> {
    let quotas = ledger.access(&None).quotas.into_iter();
    quotas.filter(|it| it.used_bytes > 0).map(|it| (it.name, it.used_bytes)).collect()
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn no_client_cancels_closes_or_replaces_the_scan_of_another((steps, mut changes) in story()) {
        let mut driver = enabled();
        for (index, step) in steps.into_iter().enumerate() {
            let commands = commands(&mut driver, step);
            driver.apply(Vec::from_iter(changes.remove(&index).map(command)));
            let is_asked_by = |name: &str| commands.iter().any(|it| it.caller == caller(name));
            let mut others = driver.ledger.save().scans;
            others.retain(|scan| !is_asked_by(&scan.owner));
            driver.apply(commands);
            let scans = driver.ledger.save().scans;
            for before in others {
                let after = scans.iter().find(|scan| scan.number == before.number);
                let is_cancelled = |scan: &allot_proto::internal::ScanRecord| scan.state() == ScanState::Cancelled;
                prop_assert_eq!(after.map(is_cancelled), Some(is_cancelled(&before)));
            }
        }
    }

    #[test]
    fn a_restored_ledger_judges_and_counts_alike((steps, mut changes) in story(), period in 1..20usize) {
        let (mut steady, mut restarted, reads) = (enabled(), enabled(), fuzz::all_reads());
        for (index, step) in steps.into_iter().enumerate() {
            if index % period == 0 {
                restarted.restart();
            }
            let change = changes.remove(&index).map(command);
            let [first, second] = [&mut steady, &mut restarted].map(|driver| {
                let commands = change.clone().into_iter().chain(commands(driver, step.clone())).collect();
                driver.apply(commands).replies
            });
            prop_assert_eq!(first, second);
            prop_assert_eq!(memory_by_name(&steady.ledger), memory_by_name(&restarted.ledger));
            let viewer = caller(NAMES[index % 2]);
            for read in &reads {
                prop_assert_eq!(steady.ledger.read_as(read, &viewer), restarted.ledger.read_as(read, &viewer));
            }
        }
        prop_assert_eq!(steady.ledger.save(), restarted.ledger.save());
    }
}

#[test]
fn rules_1_keep_no_owner_and_know_no_policy() {
    let mut driver = Driver::default();
    (driver.rules, driver.caller) = (1, caller("odd"));
    let lease = driver.open(None).unwrap();
    let scan = driver.start(lease, driver::scan(1, 1)).unwrap();
    let refusal = driver.apply(vec![command(Change::Enable(true))]).replies;
    assert_eq!(refusal, [Reply::Error(allot_ledger::unknown_kind())]);
    let state = driver.ledger.save();
    assert_eq!((state.access, &*state.scans[0].owner), (None, ""));
    assert_eq!(state.leases[0].owner.as_ref().unwrap().serial, "");

    // Such a scan is any owner's, until one of them resumes it.
    (driver.rules, driver.caller) = (2, caller("even"));
    let effects = driver.apply([permit("even", "q", 3), Change::Enable(true)].map(command).into());
    assert!(effects.changed.contains(&Topic::Access));
    let lease = driver.open(None).unwrap();
    driver.operate(lease, Op::CancelScan(v1::CancelScan { scan })).unwrap();
    let changes = Some(driver::scan(1, 1));
    driver.resume(lease, v1::ResumeScan { scan, changes, ..Default::default() }).unwrap();
    assert_eq!(driver.ledger.save().scans[0].owner, "even");
}

#[test]
fn the_permit_past_the_limit_is_refused_and_revoking_still_works() {
    let mut driver = enabled();
    let mut change = |change| match driver.apply(vec![command(change)]).replies.remove(0) {
        Reply::Error(error) => Some(error.code()),
        _ => None,
    };
    let refusal =
        (0..5000).find_map(|count| Some((count, change(permit("odd", &count.to_string(), 1))?)));
    assert_eq!(refusal, Some((4999, ErrorCode::LimitReached)));
    assert_eq!(change(permit("odd", "0", 2)), None);
    assert_eq!(
        change(Change::Revoke(v1::Certificate { name: "odd".into(), serial: "".into() })),
        None
    );
    driver.restart();
}
