//! Parts that are announced by number count as if they had come in full, and only if they are the ones meant.

use allot_proto::internal::LedgerState;
use allot_proto::known_parts::{digest, fingerprint, to_runs};
use allot_proto::v1::{self, ErrorCode, Names, operation::Kind as Op, read, read_reply};

use crate::driver::{self, Driver, Result, extract};

struct Gathering {
    driver: Driver,
    lease: u64,
    scan: u64,
}

fn parts(blocks: &[u32]) -> Vec<v1::Part> {
    blocks.iter().map(|block| driver::part(&format!("all_{block}_{block}_0"), 3)).collect()
}

impl Gathering {
    /// Replica a has sent blocks 1 to 4 under these rules, and has more to send.
    fn new(rules: u32) -> Self {
        let mut driver = Driver::default();
        driver.rules = rules;
        let lease = driver.open(None).unwrap();
        let scan = driver.start(lease, driver::scan(1, 1)).unwrap();
        let mut this = Self { driver, lease, scan };
        this.send(Op::Announce(this.page("a", &[1, 2, 3, 4], true))).unwrap();
        this
    }

    fn page(&self, replica: &str, blocks: &[u32], more: bool) -> v1::Announce {
        let (scan, replica, names) = (self.scan, replica.into(), Names::MergeTree.into());
        v1::Announce { scan, replica, names, parts: parts(blocks), more, ..Default::default() }
    }

    fn send(&mut self, operation: Op) -> Result<()> {
        self.driver.operate(self.lease, operation).map(drop)
    }

    fn name(&mut self, page: v1::Announce, numbers: &[u32], meant: &[u32]) -> Result<()> {
        let runs = to_runs(numbers.iter().copied());
        let digest = digest(parts(meant).iter().map(fingerprint)).to_vec().into();
        self.send(Op::AnnounceKnown(v1::AnnounceKnown { page: Some(page), runs, digest }))
    }

    fn hints(&self) -> Vec<u64> {
        let list = read::Kind::ListKnownParts(v1::ListKnownParts { scan: self.scan, cursor: 0 });
        extract!(read_reply::Kind::KnownParts, self.driver.read(list)).unwrap().hints
    }

    fn state(&self) -> LedgerState {
        self.driver.ledger.save()
    }
}

#[test]
fn parts_by_number_leave_the_same_state_as_parts_in_full() {
    let (mut by_number, mut in_full) = (Gathering::new(2), Gathering::new(2));
    by_number.driver.restart();
    let hints = parts(&[1, 2, 3, 4]).into_iter().map(|part| fingerprint(&part) as u64);
    assert!(hints.eq(by_number.hints()));
    by_number.name(by_number.page("b", &[5], false), &[0, 2, 3], &[1, 3, 4]).unwrap();
    in_full.send(Op::Announce(in_full.page("b", &[1, 3, 4, 5], false))).unwrap();
    assert_eq!(by_number.state().scans[0].state(), v1::ScanState::Running);
    assert_eq!(by_number.state(), in_full.state());
}

#[test]
fn numbers_that_have_come_to_stand_for_other_parts_are_refused() {
    let mut scan = Gathering::new(2);
    scan.send(Op::Announce(scan.page("a", &[2, 1, 9], true))).unwrap();
    let files = v1::Announce { names: Names::Files.into(), ..scan.page("b", &[], true) };
    let refusals = [
        scan.name(scan.page("b", &[], true), &[0, 1], &[1, 2]),
        scan.name(scan.page("b", &[], true), &[2], &[3]),
        scan.name(scan.page("b", &[], true), &[3], &[4]),
        scan.name(files, &[0, 1], &[2, 1]),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().code()), [ErrorCode::WrongState; 4]);
    scan.name(scan.page("b", &[], true), &[0, 1], &[2, 1]).unwrap();
}

#[test]
fn a_replica_that_starts_afresh_may_name_what_only_its_own_draft_had() {
    let mut scan = Gathering::new(2);
    scan.name(scan.page("a", &[], false), &[1], &[2]).unwrap();
    assert_eq!(scan.hints(), [0, fingerprint(&parts(&[2])[0]) as u64, 0, 0]);
    assert_eq!(
        scan.driver.describe(scan.scan).unwrap().summary.unwrap().progress.unwrap().tasks,
        3
    );
}

#[test]
fn a_part_that_comes_by_number_and_in_full_is_refused_as_a_repeat() {
    let mut scan = Gathering::new(2);
    let refusal = scan.name(scan.page("b", &[1], false), &[0], &[1]).unwrap_err();
    assert_eq!(refusal.message, "part \"all_1_1_0\" is announced twice");
}

#[test]
fn rules_1_know_no_parts_by_number() {
    let mut scan = Gathering::new(1);
    assert!(scan.hints().is_empty());
    let refusal = scan.name(scan.page("b", &[], false), &[0], &[1]).unwrap_err();
    assert_eq!(refusal.message, allot_proto::UNKNOWN_KIND);
}

#[test]
fn one_write_names_only_so_many_parts() {
    let mut scan = Gathering::new(2);
    let blocks = Vec::from_iter(1..=1 << 10);
    scan.send(Op::Announce(scan.page("a", &blocks, true))).unwrap();
    let digest = digest(parts(&blocks).iter().map(fingerprint)).to_vec().into();
    let known =
        v1::AnnounceKnown { page: Some(scan.page("b", &[], true)), runs: vec![0, 1 << 10], digest };
    for _ in 0..2 {
        let write = scan.driver.next_write(scan.lease, vec![Op::AnnounceKnown(known.clone()); 65]);
        let outcomes = scan.driver.write(write).unwrap();
        assert_eq!(outcomes.iter().position(Result::is_err), Some(64));
    }
}
