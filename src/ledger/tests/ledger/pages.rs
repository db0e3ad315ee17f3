//! Long lists come in pages that lose and repeat nothing.

use allot_ledger::Ledger;
use allot_proto::v1::{self, Names, operation::Kind as Op};
use prost::Message;

use crate::driver::{self, Driver};

const GRPC_MESSAGE_BYTES: usize = 4 << 20;

fn running_scan(parts: Vec<v1::Part>) -> (Driver, u64, u64) {
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let scan = driver.start(lease, driver::scan(1, 1)).unwrap();
    driver.announce(lease, scan, "a", Names::Files, parts).unwrap();
    (driver, lease, scan)
}

#[test]
fn a_plan_may_break_within_a_part() {
    let parts = vec![driver::part("c", 3), driver::part("a", 200_000), driver::part("b", 2)];
    let (driver, lease, scan) = running_scan(parts);
    let pages = driver.plan_pages(lease, scan, "a").unwrap();
    assert!(pages.len() > 1 && pages.iter().all(|page| page.encoded_len() < GRPC_MESSAGE_BYTES));
    let parts = pages.iter().flat_map(|page| &page.parts);
    let tasks =
        parts.flat_map(|part| part.tasks.iter().map(|task| (part.part, task.marks.unwrap().begin)));
    let expected = [3, 200_000, 2]
        .into_iter()
        .zip(0..)
        .flat_map(|(marks, part)| (0..marks).map(move |mark| (part, mark)));
    assert!(tasks.eq(expected));
}

#[test]
fn spans_may_break_within_a_part_and_name_each_holder_of_a_crowd() {
    const REPLICAS: u32 = 70;
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let scan = driver.start(lease, driver::scan(REPLICAS as usize, 2)).unwrap();
    let ranges = (0..3000).map(|at| driver::range(7 * at, 7 * at + 5)).collect();
    let frayed = v1::Part { ranges, ..driver::part("frayed", 21_000) };
    for replica in 0..REPLICAS {
        let held = (1..=REPLICAS).filter(|part| replica % part == 0);
        let parts = held.map(|part| driver::part(&part.to_string(), 3));
        let parts = (replica == 0).then(|| frayed.clone()).into_iter().chain(parts).collect();
        driver.announce(lease, scan, &replica.to_string(), Names::Files, parts).unwrap();
    }
    driver.operate(lease, Op::Leave(v1::Leave { scan, replica: "66".into() })).unwrap();
    assert!(driver.plan_in_form(lease, scan, "0", true).unwrap().len() > 1);
    let pages = driver.plan_pages(lease, scan, "0").unwrap();
    for part in pages.iter().flat_map(|page| &page.parts).filter(|part| part.part > 0) {
        let holders = (0..REPLICAS).filter(|replica| replica % part.part == 0 && *replica != 66);
        assert_eq!(part.holders, Vec::from_iter(holders));
    }
}

#[test]
fn only_the_last_page_of_commits_says_done() {
    let (mut driver, lease, scan) = running_scan(vec![driver::part("a", 80)]);
    for grant in driver.claim(lease, scan, "a", 1 << 30, vec![]).unwrap().grants {
        let commit = v1::Commit { scan, token: grant.token, output: vec![0; 64 << 10].into() };
        driver.operate(lease, Op::Commit(commit)).unwrap();
    }
    let mut tokens = Vec::new();
    loop {
        let page = driver.collect(scan, tokens.len() as u32).unwrap();
        assert!(page.encoded_len() < GRPC_MESSAGE_BYTES);
        tokens.extend(page.commits.iter().map(|commit| commit.tasks[0].token));
        if page.done {
            break;
        }
    }
    assert!(tokens.into_iter().eq(1..=80));
}

#[test]
fn each_output_stays_with_its_commit_from_any_cursor_and_through_a_snapshot() {
    let (mut driver, lease, scan) = running_scan(vec![driver::part("a", 150)]);
    let output = |token: u64| vec![token as u8; token as usize % 7];
    for v1::Grant { token, .. } in driver.claim(lease, scan, "a", 1 << 30, vec![]).unwrap().grants {
        let commit = v1::Commit { scan, token, output: output(token).into() };
        driver.operate(lease, Op::Commit(commit)).unwrap();
        if token % 32 == 0 {
            driver.ledger = Ledger::restore(driver.ledger.save()).unwrap();
        }
    }
    for cursor in 0..=150 {
        let commits = driver.collect(scan, cursor).unwrap().commits;
        let found = commits.iter().map(|it| (it.tasks[0].token, it.output.to_vec()));
        assert!(found.eq((u64::from(cursor) + 1..=150).map(|token| (token, output(token)))));
    }
}

#[test]
fn pages_of_parts_are_kept_once_and_freed_when_their_announcement_is_given_up() {
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let scan = driver.start(lease, driver::scan(3, 1)).unwrap();
    let mut memory_after = |operation| {
        driver.operate(lease, operation).unwrap();
        driver.ledger = Ledger::restore(driver.ledger.save()).unwrap();
        driver.ledger.scan_memory_bytes()
    };
    let page = |replica: &str, prefix: &str| {
        let parts = (0..1000).map(|part| driver::part(&format!("{prefix}{part}"), 1)).collect();
        let (replica, names) = (replica.into(), Names::Files.into());
        Op::Announce(v1::Announce { scan, replica, names, parts, more: true, ..Default::default() })
    };
    let leave = |replica: &str| Op::Leave(v1::Leave { scan, replica: replica.into() });
    let (none, one) = (memory_after(leave("a")), memory_after(page("a", "x")));
    let two = memory_after(page("b", "x"));
    assert!(two - one < (one - none) / 20, "{none}, {one}, {two}");
    assert_eq!(memory_after(page("c", "y")), two + (one - none));
    assert_eq!(memory_after(leave("c")), two);
    assert_eq!(memory_after(leave("a")), one);
    assert_eq!(memory_after(leave("b")), none);
}

#[test]
fn a_reply_full_of_refusals_keeps_every_code_and_little_text() {
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let start = v1::StartScan { id: "q".repeat(1000), ..driver::scan(1, 1) };
    let scan = driver.start(lease, start).unwrap();
    let stale = Op::Commit(v1::Commit { scan, token: 1, ..Default::default() });
    let write = driver.next_write(lease, vec![stale; 1024]);
    let errors = Vec::from_iter(driver.write(write).unwrap().into_iter().map(Result::unwrap_err));
    assert!(errors.iter().all(|error| error.code() == v1::ErrorCode::StaleToken));
    assert!(errors[0].message.contains("qqq"));
    assert!(driver.ledger.save().encoded_len() < 128 << 10);
}

#[test]
fn a_wait_for_a_new_scan_goes_on_from_the_last_one_that_it_has_seen() {
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let start = |driver: &mut Driver, id: &str| {
        driver.start(lease, v1::StartScan { id: id.into(), ..driver::scan(1, 1) }).unwrap()
    };
    let waiting_after = |after| {
        let list = v1::ListScans { id_prefix: "own".into(), after, skip_ended: true };
        v1::Read { kind: Some(v1::read::Kind::ListScans(list)), wait_ms: 9 }
    };
    start(&mut driver, "other-1");
    let last_seen = start(&mut driver, "other-2");
    let rest = driver.ledger.rest_of(&waiting_after(0)).unwrap();
    assert_eq!(rest, waiting_after(last_seen));

    start(&mut driver, "own-1");
    let answer = driver.ledger.read(&rest);
    assert!(answer.waits_on.is_none() && answer == driver.ledger.read(&waiting_after(0)));
}
