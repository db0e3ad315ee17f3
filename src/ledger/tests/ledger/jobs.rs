//! A job over files that change, on workers that fail, die and restart, and that is resumed again and again.
//!
//! An output names the version of the file that it was made from, so a commit that should not have
//! been inherited shows.

use std::collections::{BTreeMap, BTreeSet};

use allot_proto::v1::scan_option::Kind;
use allot_proto::v1::{self, Names, ScanState, operation::Kind as Op, outcome, read, read_reply};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::driver::{self, Driver, extract};
use crate::wakeups;

const FILES: usize = 6;
const MARKS: u64 = 2;
/// The first is sound, and the others fail whatever they are given.
const WORKERS: usize = 7;
const SLOTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Content {
    Good,
    Bad,
    /// It kills the sound worker.
    Deadly,
    Missing,
}

#[derive(Clone, Debug)]
enum Step {
    Claim(usize),
    /// The worker reports on its oldest task.
    Finish(usize),
    /// The sound worker stops cleanly, and is back after a while in which the others go on.
    Restart,
    Pass(u64),
    /// Cancels the scan, rewrites a file, and resumes with another to redo.
    Resume {
        rewrite: Option<(usize, Content)>,
        redo: Option<usize>,
        twice: bool,
    },
}

fn content() -> impl Strategy<Value = Content> {
    use Content::*;
    prop_oneof![8 => Just(Good), 1 => Just(Bad), 1 => Just(Deadly), 1 => Just(Missing)]
}

fn step() -> impl Strategy<Value = Step> {
    let worker = || prop_oneof![Just(0), 0..WORKERS];
    let resume =
        (prop::option::of((0..FILES, content())), prop::option::of(0..FILES), any::<bool>());
    prop_oneof![
        20 => worker().prop_map(Step::Claim),
        40 => worker().prop_map(Step::Finish),
        2 => Just(Step::Restart),
        3 => (0..1500u64).prop_map(Step::Pass),
        2 => resume.prop_map(|(rewrite, redo, twice)| Step::Resume { rewrite, redo, twice }),
    ]
}

struct Job {
    driver: Driver,
    scan: u64,
    files: [(Content, u32); FILES],
    leases: [u64; WORKERS],
    /// Token by task, for all that must count in the present scan.
    committed: BTreeMap<(String, u64), u64>,
}

impl Job {
    fn new(contents: [Content; FILES]) -> Self {
        let mut driver = Driver::default();
        driver.witness = Some(twin_that_restarts());
        let lease = driver.open(None).unwrap();
        let options = vec![v1::ScanOption { kind: Some(Kind::KeepGoing(true)) }];
        let start = v1::StartScanWith { start: Some(driver::scan(WORKERS, 1)), options };
        driver.operate(lease, Op::StartScanWith(start)).unwrap();
        let files = contents.map(|content| (content, 0));
        let mut job =
            Self { driver, scan: 1, files, leases: [0; WORKERS], committed: BTreeMap::new() };
        (0..WORKERS).for_each(|worker| job.join(worker));
        job
    }

    fn join(&mut self, worker: usize) {
        let present = self.files.iter().enumerate().filter(|(_, file)| file.0 != Content::Missing);
        let part = |(name, (_, version)): (usize, &(Content, u32))| v1::Part {
            checksum: version.to_string(),
            ..driver::part(&name.to_string(), MARKS)
        };
        let parts = present.map(part).collect();
        self.leases[worker] = self.driver.open(Some(3_600_000)).unwrap();
        _ = self.driver.announce(
            self.leases[worker],
            self.scan,
            &worker.to_string(),
            Names::Files,
            parts,
        );
    }

    fn state(&self) -> ScanState {
        self.driver.describe(self.scan).unwrap().summary.unwrap().state()
    }

    fn claim(&mut self, worker: usize) {
        let (scan, replica, lease) = (self.scan, worker.to_string(), self.leases[worker]);
        let Some(most_tasks @ 1..) = SLOTS.checked_sub(self.held_by(worker).len() as u32) else {
            return;
        };
        let wait = v1::AwaitWork { scan, replica: replica.clone(), lease, backup: None };
        let work = extract!(read_reply::Kind::Work, self.driver.read(read::Kind::AwaitWork(wait)));
        let claim = v1::Claim {
            scan,
            replica,
            byte_budget: 1 << 30,
            most_tasks,
            slots: SLOTS,
            ..Default::default()
        };
        let claimed =
            extract!(outcome::Kind::Claimed, self.driver.operate(lease, Op::Claim(claim)));
        let is_granted = claimed.is_ok_and(|claimed| !claimed.grants.is_empty());
        assert_eq!(work.is_ok_and(|work| work.claimable), is_granted);
    }

    fn held_by(&self, worker: usize) -> Vec<v1::GrantedTask> {
        let grants = self.driver.describe(self.scan).unwrap().grants.into_iter();
        grants.filter(|grant| grant.replica == worker.to_string()).collect()
    }

    fn finish(&mut self, worker: usize) {
        let held = self.held_by(worker);
        let file = |task: &v1::GrantedTask| self.files[task.part.parse::<usize>().unwrap()];
        if worker == 0 && held.iter().any(|task| file(task).0 == Content::Deadly) {
            return self.join(worker);
        }
        let Some(task) = held.first() else { return };
        let (scan, token, key) = (self.scan, task.token, (task.part.clone(), task.begin));
        assert!(!self.committed.contains_key(&key), "{key:?} was granted again");
        let operation = match file(task) {
            (Content::Good, version) if worker == 0 => {
                self.committed.insert(key, token);
                Op::Commit(v1::Commit { scan, token, output: version.to_string().into() })
            }
            _ => Op::Fail(v1::Fail { scan, token, error: "no".into() }),
        };
        self.driver.operate(self.leases[worker], operation).unwrap();
    }

    /// Each of these workers does all that it can without waiting.
    fn work(&mut self, workers: std::ops::Range<usize>) {
        for worker in workers {
            self.claim(worker);
            (0..SLOTS).for_each(|_| self.finish(worker));
        }
    }

    fn resume(&mut self, rewrite: Option<(usize, Content)>, redo: Option<usize>, twice: bool) {
        let lease = self.driver.open(None).unwrap();
        let redo = redo.filter(|&file| self.files[file].0 != Content::Missing);
        if let Some((file, content)) = rewrite {
            self.files[file] = (content, self.files[file].1 + 1);
        }
        let outdated = BTreeSet::from_iter(rewrite.map(|it| it.0).into_iter().chain(redo));
        self.committed.retain(|(part, _), _| !outdated.contains(&part.parse().unwrap()));
        let mut redo = Vec::from_iter(redo.map(|file| file.to_string()));
        for _ in 0..=u8::from(twice) {
            _ = self.driver.operate(lease, Op::CancelScan(v1::CancelScan { scan: self.scan }));
            let changes = Some(v1::StartScan { id: "q".into(), ..Default::default() });
            let redo = std::mem::take(&mut redo);
            let resume = v1::ResumeScan { scan: self.scan, changes, redo, ..Default::default() };
            self.scan = self.driver.resume(lease, resume.clone()).unwrap();
            assert_eq!(self.driver.resume(lease, resume), Ok(self.scan));
        }
        (0..WORKERS).for_each(|worker| self.join(worker));
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Claim(worker) => self.claim(worker),
            Step::Finish(worker) => self.finish(worker),
            Step::Restart => {
                self.driver.operate(self.leases[0], Op::CloseLease(v1::CloseLease {})).unwrap();
                for _ in 0..5 {
                    self.work(1..WORKERS);
                    self.driver.pass_ms(2000);
                }
                self.join(0);
            }
            Step::Pass(ms) => self.driver.pass_ms(ms),
            Step::Resume { rewrite, redo, twice } => self.resume(rewrite, redo, twice),
        }
    }

    fn check_commits(&self) {
        let commits =
            self.driver.collect(self.scan, 0).map(|page| page.commits).unwrap_or_default();
        let mut found = BTreeMap::new();
        for v1::CommitRecord { tasks, output, .. } in &commits {
            let v1::GrantedTask { part, begin, token, replica, .. } = &tasks[0];
            assert_eq!(*output, self.files[part.parse::<usize>().unwrap()].1.to_string());
            assert_eq!((&**replica, found.insert((part.clone(), *begin), *token)), ("0", None));
        }
        assert_eq!(found, self.committed);
        assert!(commits.is_sorted_by_key(|commit| !commit.inherited));
    }

    fn tasks_that_are(&self, contents: &[Content]) -> BTreeSet<(String, u64)> {
        let files = (0..FILES).filter(|&file| contents.contains(&self.files[file].0));
        files.flat_map(|file| (0..MARKS).map(move |mark| (file.to_string(), mark))).collect()
    }
}

/// Applies each entry to a second ledger too, which is restored from its snapshot before each. Its
/// waiting reads must be woken.
fn twin_that_restarts() -> driver::Witness {
    let mut twin = allot_ledger::Ledger::default();
    Box::new(move |term, batch, effects, ledger| {
        if !batch.commands.is_empty() {
            twin = allot_ledger::Ledger::restore(twin.save()).unwrap();
        }
        assert_eq!(wakeups::apply_watched(&mut twin, term, batch.clone()), *effects);
        assert_eq!(twin.next_tick_ms(), ledger.next_tick_ms());
    })
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn only_what_is_unchanged_is_inherited_and_only_what_is_bad_is_set_aside(
        contents in prop::array::uniform6(content()),
        steps in vec(step(), 0..150),
    ) {
        let mut job = Job::new(contents);
        for step in steps {
            job.step(step);
            job.check_commits();
        }
        for _ in 0..500 {
            if !job.state().has_ended() {
                job.work(0..WORKERS);
                job.driver.pass_ms(1000);
            }
        }
        job.check_commits();
        let good = BTreeSet::from_iter(job.committed.keys().cloned());
        prop_assert_eq!(good, job.tasks_that_are(&[Content::Good]));
        let failed = job.driver.failed_tasks(job.scan).unwrap().into_iter();
        let failed = BTreeSet::from_iter(failed.map(|task| (task.part, task.begin)));
        prop_assert_eq!(job.state(), if failed.is_empty() { ScanState::Done } else { ScanState::Failed });
        prop_assert_eq!(failed, job.tasks_that_are(&[Content::Bad, Content::Deadly]));
    }
}
