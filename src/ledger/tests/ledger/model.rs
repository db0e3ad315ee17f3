//! Random operations against the ledger and its plain model, which must agree.
//!
//! The model is of rules 1, in which a failure or a death has no further effect. `jobs` checks those.

use allot_proto::v1::{self, ErrorCode, Names, operation::Kind as Op, outcome, read, read_reply};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::driver::{self, Driver, MARK_BYTES, extract};
use crate::plain::*;

#[derive(Clone, Debug)]
enum Step {
    /// A new process joins under the replica's name, with these files.
    Rejoin(usize, [bool; FILES]),
    Claim {
        replica: usize,
        budget_tasks: u64,
        proposals: Vec<usize>,
        backup: Option<v1::Backup>,
    },
    /// Uses any token granted so far, as its owner or not.
    Act {
        replica: Option<usize>,
        token: Index,
        how: Act,
    },
    Leave(usize),
    Pass(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let replica = || 0..REPLICAS;
    let how = prop_oneof![1 => Just(Act::Pin), 8 => Just(Act::Commit), 6 => Just(Act::GiveBack), 8 => Just(Act::Fail)];
    let backup = (0..3u32, any::<bool>()).prop_map(|(spare, again)| v1::Backup { spare, again });
    let backup = proptest::option::weighted(0.8, backup);
    prop_oneof![
        2 => (replica(), any::<[bool; FILES]>()).prop_map(|(replica, files)| Step::Rejoin(replica, files)),
        18 => (replica(), 0..4u64, vec(0..TASKS, 0..4), backup).prop_map(|(replica, budget_tasks, proposals, backup)| {
            Step::Claim { replica, budget_tasks, proposals, backup }
        }),
        14 => (proptest::option::weighted(0.1, replica()), any::<Index>(), how)
            .prop_map(|(replica, token, how)| Step::Act { replica, token, how }),
        1 => replica().prop_map(Step::Leave),
        1 => (0..1500u64).prop_map(Step::Pass),
    ]
}

struct Pair {
    model: Model,
    driver: Driver,
    scan: u64,
}

impl Pair {
    fn new() -> Self {
        let mut driver = Driver::default();
        driver.rules = 1;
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
        let joined =
            self.driver.announce(lease, self.scan, &replica.to_string(), Names::Files, parts);
        self.model.leave(replica);
        assert_eq!(joined.is_err(), self.model.has_failed);
        let expires_ms = self.model.now_ms + LEASE_MS;
        self.model.replicas[replica] =
            Replica { lease, expires_ms, files: Some(files), losses: vec![] };
    }

    fn claim(
        &mut self,
        replica: usize,
        budget_tasks: u64,
        mut proposals: Vec<usize>,
        backup: Option<v1::Backup>,
    ) -> Vec<v1::Grant> {
        proposals.retain(|&task| self.model.holds(replica, task));
        let (scan, lease) = (self.scan, self.model.replicas[replica].lease);
        let wait = v1::AwaitWork { scan, replica: replica.to_string(), lease, backup };
        let work = extract!(read_reply::Kind::Work, self.driver.read(read::Kind::AwaitWork(wait)));
        let claim = v1::Claim {
            scan,
            replica: replica.to_string(),
            byte_budget: budget_tasks * MARK_BYTES + 1,
            proposals: proposals.iter().map(|&task| task as u32).collect(),
            backup,
            ..Default::default()
        };
        let claimed =
            extract!(outcome::Kind::Claimed, self.driver.operate(lease, Op::Claim(claim)));
        let expected = self.model.claim(replica, budget_tasks, &proposals, backup);
        assert_eq!(
            claimed.clone().map(|claimed| claimed.grants).map_err(|error| error.code()),
            expected
        );
        let Ok(claimed) = claimed else { return vec![] };
        assert_eq!(work.unwrap().claimable, !claimed.grants.is_empty());

        let free = self.model.tasks.iter().filter(|task| task.is_free()).count();
        assert_eq!(claimed.free_bytes, free as u64 * MARK_BYTES);
        let taken: Vec<_> =
            claimed.taken.iter().flat_map(|run| run.begin as usize..run.end as usize).collect();
        assert!(taken.iter().all(|&task| !self.model.tasks[task].is_fresh()));
        for task in proposals.into_iter().filter(|&task| !self.model.tasks[task].is_fresh()) {
            assert!(
                taken.contains(&task)
                    || claimed.grants.iter().any(|grant| grant.task == task as u32)
            );
        }
        claimed.grants
    }

    fn act(&mut self, replica: usize, token: u64, how: Act) {
        let scan = self.scan;
        let operation = match how {
            Act::Commit => Op::Commit(v1::Commit { scan, token, output: token.to_string().into() }),
            Act::Pin => Op::Pin(v1::Pin { scan, token }),
            Act::GiveBack => Op::GiveBack(v1::GiveBack { scan, token }),
            Act::Fail => Op::Fail(v1::Fail { scan, token, error: String::new() }),
        };
        let outcome = self.driver.operate(self.model.replicas[replica].lease, operation);
        assert_eq!(
            outcome.map(drop).map_err(|error| error.code()),
            self.model.act(replica, token, how)
        );
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Rejoin(replica, files) => self.rejoin(replica, files),
            Step::Claim { replica, budget_tasks, proposals, backup } => {
                _ = self.claim(replica, budget_tasks, proposals, backup)
            }
            Step::Act { .. } if self.model.owners.is_empty() => {}
            Step::Act { replica, token, how } => {
                // The latest tokens are the likeliest to be live.
                let granted = self.model.owners.len();
                let index = granted - 1 - token.index(granted.min(8));
                self.act(replica.unwrap_or(self.model.owners[index]), index as u64 + 1, how);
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

    fn compare_reports(&self) {
        let held = self.model.tasks.iter().filter(|task| !task.grants.is_empty()).count();
        let summary = self.driver.describe(self.scan).unwrap().summary.unwrap();
        assert_eq!(summary.progress.unwrap().held_tasks as usize, held);
        for (name, Replica { lease, files, losses, .. }) in self.model.replicas.iter().enumerate() {
            let told = self.driver.losses(*lease, self.scan, &name.to_string(), 0);
            assert_eq!(told.ok().map(|page| page.tokens), files.map(|_| losses.clone()));
        }
    }

    fn has_ended(&self) -> bool {
        self.model.has_failed || self.model.commits.len() == TASKS
    }

    /// With every replica back and working, the scan must end.
    fn heal(&mut self) {
        let pinned = self.model.tasks.iter().filter(|task| task.pinned);
        for (replica, token) in pinned.flat_map(|task| task.grants.clone()).collect::<Vec<_>>() {
            self.act(replica, token, Act::Commit);
        }
        (0..REPLICAS).for_each(|replica| self.rejoin(replica, [true; FILES]));
        for replica in 0..REPLICAS {
            if !self.has_ended() {
                for grant in self.claim(replica, TASKS as u64, vec![], None) {
                    self.act(replica, grant.token, Act::Commit);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(600))]

    #[test]
    fn ledger_and_model_agree_and_every_mark_counts_once(steps in vec(step(), 0..200)) {
        let mut pair = Pair::new();
        for step in steps {
            if !pair.has_ended() {
                pair.compare_reports();
                pair.step(step);
            }
        }
        if pair.model.has_failed {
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
