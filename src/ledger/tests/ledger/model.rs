//! Random operations against a plain model, which has no indexes and looks at every task each time.

use allot_proto::v1::{self, ErrorCode, Names, operation::Kind as Op};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::driver::{self, Driver, MARK_BYTES};

const REPLICAS: usize = 3;
const FILES: usize = 4;
const TASKS_PER_FILE: usize = 3;
const TASKS: usize = FILES * TASKS_PER_FILE;
const LEASE_MS: u64 = 2000;

#[derive(Clone, Debug)]
enum Step {
    /// A new process joins under the replica's name, with these files.
    Rejoin(usize, [bool; FILES]),
    Claim {
        replica: usize,
        budget_tasks: u64,
        proposals: Vec<usize>,
    },
    /// Uses any token granted so far, as its owner or not.
    Finish {
        replica: Option<usize>,
        token: Index,
        how: Finish,
    },
    Leave(usize),
    Pass(u64),
}

#[derive(Clone, Copy, Debug)]
enum Finish {
    Commit,
    GiveBack,
    Fail,
}

fn step() -> impl Strategy<Value = Step> {
    let replica = || 0..REPLICAS;
    let how = prop_oneof![Just(Finish::Commit), Just(Finish::GiveBack), Just(Finish::Fail)];
    prop_oneof![
        2 => (replica(), any::<[bool; FILES]>()).prop_map(|(replica, files)| Step::Rejoin(replica, files)),
        8 => (replica(), 0..4u64, vec(0..TASKS, 0..4)).prop_map(|(replica, budget_tasks, proposals)| {
            Step::Claim { replica, budget_tasks, proposals }
        }),
        14 => (proptest::option::weighted(0.1, replica()), any::<Index>(), how)
            .prop_map(|(replica, token, how)| Step::Finish { replica, token, how }),
        1 => replica().prop_map(Step::Leave),
        1 => (0..1500u64).prop_map(Step::Pass),
    ]
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Free,
    Granted {
        replica: usize,
        token: u64,
    },
    Committed,
}

#[derive(Clone, Default)]
struct Task {
    state: State,
    failed_on: Vec<usize>,
}

#[derive(Clone, Default)]
struct Replica {
    lease: u64,
    expires_ms: u64,
    /// None while it is away.
    files: Option<[bool; FILES]>,
}

#[derive(Default)]
struct Model {
    now_ms: u64,
    tasks: [Task; TASKS],
    replicas: [Replica; REPLICAS],
    /// Who got each token, from 1.
    owners: Vec<usize>,
    commits: Vec<u64>,
}

impl Model {
    fn holds(&self, replica: usize, task: usize) -> bool {
        self.replicas[replica].files.is_some_and(|files| files[task / TASKS_PER_FILE])
    }

    fn is_fresh(&self, task: usize) -> bool {
        self.tasks[task].state == State::Free && self.tasks[task].failed_on.is_empty()
    }

    fn may_retry(&self, replica: usize, task: usize) -> bool {
        let Task { state, failed_on } = &self.tasks[task];
        let untried = |other| self.holds(other, task) && !failed_on.contains(&other);
        (*state == State::Free && !failed_on.is_empty() && self.holds(replica, task))
            && (untried(replica) || !(0..REPLICAS).any(untried))
    }

    fn has_failed(&self) -> bool {
        self.tasks.iter().any(|task| task.failed_on.len() == 5)
    }

    fn leave(&mut self, replica: usize) {
        self.replicas[replica].files = None;
        for task in &mut self.tasks {
            if matches!(task.state, State::Granted { replica: owner, .. } if owner == replica) {
                task.state = State::Free;
            }
        }
    }

    fn renew(&mut self, replica: usize) -> Result<(), ErrorCode> {
        let expires_ms = &mut self.replicas[replica].expires_ms;
        (*expires_ms > self.now_ms).then_some(()).ok_or(ErrorCode::LeaseExpired)?;
        *expires_ms = self.now_ms + LEASE_MS;
        Ok(())
    }

    fn claim(
        &mut self,
        replica: usize,
        budget_tasks: u64,
        proposals: &[usize],
    ) -> Result<Vec<v1::Grant>, ErrorCode> {
        self.renew(replica)?;
        self.replicas[replica].files.ok_or(ErrorCode::Replaced)?;
        let (wanted, mut refused): (Vec<usize>, Vec<usize>) =
            proposals.iter().partition(|&&task| self.is_fresh(task));
        refused.sort();
        let same_file = |task: usize| {
            let first = task - task % TASKS_PER_FILE;
            (task..first + TASKS_PER_FILE).chain(first..task)
        };
        let fresh = wanted
            .into_iter()
            .chain(refused.into_iter().flat_map(same_file))
            .chain((0..TASKS).rev());
        let order: Vec<usize> = (0..TASKS)
            .filter(|&task| self.may_retry(replica, task))
            .chain(fresh.filter(|&task| self.is_fresh(task) && self.holds(replica, task)))
            .collect();
        let mut grants = Vec::new();
        for task in order {
            if self.tasks[task].state == State::Free && (grants.len() as u64) < budget_tasks.max(1)
            {
                self.owners.push(replica);
                let token = self.owners.len() as u64;
                self.tasks[task].state = State::Granted { replica, token };
                grants.push(v1::Grant { task: task as u32, token });
            }
        }
        Ok(grants)
    }

    fn finish(&mut self, replica: usize, token: u64, how: Finish) -> Result<(), ErrorCode> {
        self.renew(replica)?;
        let held =
            self.tasks.iter_mut().find(|task| task.state == State::Granted { replica, token });
        let task = held.ok_or(ErrorCode::StaleToken)?;
        task.state = State::Free;
        match how {
            Finish::Commit => {
                task.state = State::Committed;
                self.commits.push(token);
            }
            Finish::GiveBack => {}
            Finish::Fail => task.failed_on.push(replica),
        }
        Ok(())
    }
}

struct Pair {
    model: Model,
    driver: Driver,
    scan: u64,
}

impl Pair {
    fn new() -> Self {
        let mut driver = Driver::default();
        let lease = driver.open(None).unwrap();
        let scan = driver.start(lease, driver::scan(REPLICAS, 1)).unwrap();
        let mut pair = Self { model: Model::default(), driver, scan };
        (0..REPLICAS).for_each(|replica| pair.rejoin(replica, [true; FILES]));
        pair
    }

    fn rejoin(&mut self, replica: usize, files: [bool; FILES]) {
        let lease = self.driver.open(Some(LEASE_MS)).unwrap();
        let held = (0..FILES).filter(|&file| files[file]);
        let parts =
            held.map(|file| driver::part(&file.to_string(), TASKS_PER_FILE as u64)).collect();
        self.driver.announce(lease, self.scan, &replica.to_string(), Names::Files, parts).unwrap();
        self.model.leave(replica);
        let expires_ms = self.model.now_ms + LEASE_MS;
        self.model.replicas[replica] = Replica { lease, expires_ms, files: Some(files) };
    }

    fn claim(
        &mut self,
        replica: usize,
        budget_tasks: u64,
        mut proposals: Vec<usize>,
    ) -> Vec<v1::Grant> {
        proposals.retain(|&task| self.model.holds(replica, task));
        let numbers = proposals.iter().map(|&task| task as u32).collect();
        let (lease, budget) = (self.model.replicas[replica].lease, budget_tasks * MARK_BYTES + 1);
        let claimed = self.driver.claim(lease, self.scan, &replica.to_string(), budget, numbers);
        let expected = self.model.claim(replica, budget_tasks, &proposals);
        assert_eq!(
            claimed.clone().map(|claimed| claimed.grants).map_err(|error| error.code()),
            expected
        );
        let Ok(claimed) = claimed else { return vec![] };

        let free = self.model.tasks.iter().filter(|task| task.state == State::Free).count();
        assert_eq!(claimed.free_bytes, free as u64 * MARK_BYTES);
        let taken: Vec<_> =
            claimed.taken.iter().flat_map(|run| run.begin as usize..run.end as usize).collect();
        assert!(taken.iter().all(|&task| !self.model.is_fresh(task)));
        for task in proposals.into_iter().filter(|&task| !self.model.is_fresh(task)) {
            assert!(
                taken.contains(&task)
                    || claimed.grants.iter().any(|grant| grant.task == task as u32)
            );
        }
        claimed.grants
    }

    fn finish(&mut self, replica: usize, token: u64, how: Finish) {
        let scan = self.scan;
        let operation = match how {
            Finish::Commit => {
                Op::Commit(v1::Commit { scan, token, output: token.to_string().into() })
            }
            Finish::GiveBack => Op::GiveBack(v1::GiveBack { scan, token }),
            Finish::Fail => Op::Fail(v1::Fail { scan, token, error: String::new() }),
        };
        let outcome = self.driver.operate(self.model.replicas[replica].lease, operation);
        assert_eq!(
            outcome.map(drop).map_err(|error| error.code()),
            self.model.finish(replica, token, how)
        );
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Rejoin(replica, files) => self.rejoin(replica, files),
            Step::Claim { replica, budget_tasks, proposals } => {
                _ = self.claim(replica, budget_tasks, proposals)
            }
            Step::Finish { .. } if self.model.owners.is_empty() => {}
            Step::Finish { replica, token, how } => {
                // The latest tokens are the likeliest to be live.
                let granted = self.model.owners.len();
                let index = granted - 1 - token.index(granted.min(8));
                self.finish(replica.unwrap_or(self.model.owners[index]), index as u64 + 1, how);
            }
            Step::Leave(replica) => {
                let leave = Op::Leave(v1::Leave { scan: self.scan, replica: replica.to_string() });
                let outcome = self.driver.operate(self.model.replicas[replica].lease, leave);
                assert_eq!(
                    outcome.map(drop).map_err(|error| error.code()),
                    self.model.renew(replica)
                );
                self.model.leave(replica);
            }
            Step::Pass(ms) => {
                self.driver.pass_ms(ms);
                self.model.now_ms += ms;
                for replica in 0..REPLICAS {
                    if self.model.replicas[replica].expires_ms <= self.model.now_ms {
                        self.model.leave(replica);
                    }
                }
            }
        }
    }

    fn has_ended(&self) -> bool {
        self.model.has_failed() || self.model.commits.len() == TASKS
    }

    /// With every replica back and working, the scan must end.
    fn heal(&mut self) {
        (0..REPLICAS).for_each(|replica| self.rejoin(replica, [true; FILES]));
        for replica in 0..REPLICAS {
            if !self.has_ended() {
                for grant in self.claim(replica, TASKS as u64, vec![]) {
                    self.finish(replica, grant.token, Finish::Commit);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn ledger_and_model_agree_and_every_mark_counts_once(steps in vec(step(), 0..200)) {
        let mut pair = Pair::new();
        for step in steps {
            if !pair.has_ended() {
                pair.step(step);
            }
        }
        if pair.model.has_failed() {
            let end = pair.driver.collect(pair.scan, pair.model.commits.len() as u32);
            prop_assert_eq!(end.unwrap_err().code(), ErrorCode::ScanFailed);
            return Ok(());
        }
        pair.heal();
        let page = pair.driver.collect(pair.scan, 0).unwrap();
        prop_assert!(page.done);
        let outputs: Vec<_> = page.commits.iter().map(|commit| commit.output.clone()).collect();
        prop_assert_eq!(outputs, pair.model.commits.iter().map(u64::to_string).collect::<Vec<_>>());
        let mut marks: Vec<_> = page.commits.iter().map(|commit| (&commit.tasks[0].part, commit.tasks[0].begin)).collect();
        marks.sort();
        marks.dedup();
        prop_assert_eq!(marks.len(), TASKS);
    }
}
