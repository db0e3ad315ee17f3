//! An entry wakes every read whose wait it ends, and the hot path wakes no replica.

use std::collections::BTreeSet;

use allot_ledger::{Effects, Ledger, Topic};
use allot_proto::internal::{Batch, Command, command};
use allot_proto::v1::{self, Names, operation::Kind as Op, read};

use crate::driver::{self, Driver};
use crate::histories;

/// The reads that wait before an entry, each with its topic.
pub struct Waiting(Vec<(v1::Read, Topic)>);

impl Waiting {
    pub fn of(ledger: &Ledger, reads: Vec<v1::Read>) -> Self {
        let with_topic = |read| ledger.read(&read).waits_on.map(|topic| (read, topic));
        Self(reads.into_iter().filter_map(with_topic).collect())
    }

    pub fn check_none_is_missed(&self, after: &Ledger, changed: &BTreeSet<Topic>) {
        for (read, topic) in self.0.iter().filter(|(_, topic)| !changed.contains(topic)) {
            assert_eq!(after.read(read).waits_on, Some(*topic), "{read:?} was not woken");
        }
    }
}

/// What the ledger's present clients would ask, with their cursors at the end.
pub fn reads_of_clients(ledger: &Ledger) -> Vec<v1::Read> {
    let (state, mut kinds) = (ledger.save(), Vec::new());
    kinds.push(read::Kind::ListScans(v1::ListScans {
        after: state.last_scan,
        ..Default::default()
    }));
    for hold in &state.holds {
        kinds.push(read::Kind::AwaitHold(v1::AwaitHold { hold: hold.id, lease: hold.lease() }));
    }
    for record in state.scans {
        let (scan, board) = (record.number, record.board.unwrap_or_default());
        kinds.push(read::Kind::AwaitScanRef(v1::AwaitScanRef { scan }));
        kinds.push(read::Kind::Collect(v1::Collect { scan, cursor: board.commits.len() as u32 }));
        for (index, it) in record.replicas.iter().enumerate() {
            let (replica, lease) = (|| it.name.clone(), it.lease());
            let cursor = board.losses.get(index).map_or(0, |losses| losses.tokens.len() as u32);
            kinds.push(read::Kind::AwaitLosses(v1::AwaitLosses {
                scan,
                replica: replica(),
                lease,
                cursor,
            }));
            kinds.push(read::Kind::GetPlan(v1::GetPlan {
                scan,
                replica: replica(),
                lease,
                cursor: None,
                as_spans: true,
            }));
            for wish in [None, Some((1, false)), Some((0, true))] {
                let backup = wish.map(|(spare, again)| v1::Backup { spare, again });
                kinds.push(read::Kind::AwaitWork(v1::AwaitWork {
                    scan,
                    replica: replica(),
                    lease,
                    backup,
                }));
            }
        }
    }
    kinds.into_iter().map(|kind| v1::Read { wait_ms: 0, kind: Some(kind) }).collect()
}

/// Applies the entry while every client waits for all that it can.
pub fn apply_watched(ledger: &mut Ledger, term: u64, batch: Batch) -> Effects {
    let waiting = Waiting::of(ledger, reads_of_clients(ledger));
    let effects = ledger.apply(term, batch).unwrap();
    waiting.check_none_is_missed(ledger, &effects.changed);
    effects
}

#[test]
fn no_client_in_a_story_misses_its_wake_up() {
    for history in histories::of_stories() {
        let mut ledger = Ledger::default();
        for (term, batch) in history {
            apply_watched(&mut ledger, *term, batch.clone());
        }
    }
}

#[test]
fn only_a_lost_race_or_a_freed_task_wakes_a_replica() {
    let mut driver = Driver::default();
    let lease = driver.open(None).unwrap();
    let scan = driver.start(lease, driver::scan(2, 1)).unwrap();
    for replica in ["a", "b"] {
        driver.announce(lease, scan, replica, Names::Files, vec![driver::part("f", 4)]).unwrap();
    }
    let mut woken_by = |operation| {
        let kind = Some(command::Kind::Write(driver.next_write(lease, vec![operation])));
        Vec::from_iter(driver.apply(vec![Command { kind, caller: None }]).changed)
    };
    let claim = |replica: &str, backup| {
        let (replica, proposals) = (replica.into(), vec![0, 1, 2, 3]);
        Op::Claim(v1::Claim {
            scan,
            replica,
            byte_budget: 1 << 30,
            proposals,
            backup,
            ..Default::default()
        })
    };
    let commit = |token| Op::Commit(v1::Commit { scan, token, ..Default::default() });
    assert_eq!(woken_by(claim("a", None)), []);
    assert_eq!(woken_by(commit(1)), [Topic::Commits(scan)]);
    assert_eq!(woken_by(commit(1)), [], "a stale commit changes nothing");
    assert_eq!(woken_by(Op::Pin(v1::Pin { scan, token: 2 })), []);
    assert_eq!(woken_by(commit(2)), [Topic::Commits(scan)]);
    assert_eq!(woken_by(claim("b", Some(v1::Backup::default()))), []);
    assert_eq!(woken_by(commit(5)), [Topic::Commits(scan), Topic::Losses(scan)]);
    assert_eq!(woken_by(Op::GiveBack(v1::GiveBack { scan, token: 3 })), [Topic::Replicas(scan)]);
}
