//! Long lists come in pages that lose and repeat nothing.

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
