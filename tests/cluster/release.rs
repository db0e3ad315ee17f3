//! This version beside the last release, whose binary `make upgrade-test` builds and names in
//! `ALLOT_RELEASE`.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use allot_client::Scan;
use allot_proto::v1::{self, operation, outcome, response};

use crate::support::raw::{self, Lease};
use crate::support::*;

const MARKS: u64 = 1000;
const CONFIG: &str = "snapshot_entries = 150";
const NAMED: &str = "scan start named --replica-names a,b";
/// Slow until the test has done with it, and never over before that.
const TASK: &str = "[ -e finish ] || sleep 0.2
    while [ $ALLOT_BEGIN = 500 ] && [ ! -e finish ]; do sleep 0.1; done
    echo $ALLOT_BEGIN";

fn release() -> PathBuf {
    std::env::var_os("ALLOT_RELEASE").expect("run `make upgrade-test`").into()
}

/// A cluster that the release founded, with its workers and its initiator in one long scan, and this
/// version's client in many short ones.
struct Upgrade {
    cluster: Cluster,
    scan: Scan,
    workers: [Process; 2],
    initiator: Process,
    load: Load,
    /// By log index, from every node that has run.
    digests: HashMap<String, String>,
    comparisons: usize,
}

impl Upgrade {
    async fn begin() -> Self {
        let cluster = Cluster::of_program(release(), CONFIG).await;
        let old = |arguments: &str| cluster.command_of(&release(), arguments);
        Process::spawn(&mut old("cluster init")).succeeds().await;
        let parts = format!(r#"{{"name": "p", "marks": {MARKS}, "bytes": 100000000000}}"#);
        fs::write(cluster.path("parts"), parts).unwrap();
        Process::spawn(&mut old("scan start q --replicas 2 --task-marks 1")).succeeds().await;
        let workers = ["a", "b"].map(|name| {
            let work = format!("work q --replica {name} --parts parts --jobs 2 -- sh -c");
            Process::spawn(old(&work).arg(TASK))
        });
        let initiator = Process::spawn(&mut old("scan wait q --json"));
        let client = cluster.client().await;
        let (scan, load) = (client.scan("q").await.unwrap(), Load::start(client).await);
        Self { cluster, scan, workers, initiator, load, digests: HashMap::new(), comparisons: 0 }
    }

    /// As the manual says to.
    async fn restart(&mut self, node: usize, program: PathBuf, more_config: &str) {
        self.stop(node).await;
        self.cluster.node_program = program;
        self.cluster.configure(node, more_config);
        self.cluster.restart(node).await;
        self.cluster.run("status --wait 50s").succeeds().await;
        let before = self.scan.report().await.unwrap().summary.progress.committed_tasks;
        report_when(&self.scan, |now| now.summary.progress.committed_tasks > before).await;
        self.load.goes_on().await;
    }

    async fn stop(&mut self, node: usize) {
        self.cluster.nodes[node].signal(rustix::process::Signal::TERM);
        self.cluster.nodes[node].exits().await;
        let log = self.cluster.nodes[node].stderr();
        for line in log.lines().filter_map(|line| line.split_once("the ledger's state index=")) {
            let (index, digest) = line.1.split_once(' ').unwrap();
            if let Some(earlier) = self.digests.insert(index.into(), digest.into()) {
                assert_eq!(earlier, digest, "the ledgers differ at entry {index}");
                self.comparisons += 1;
            }
        }
    }

    /// The command line goes on to the leader, so this also sends the request by hand.
    async fn assert_refused_through(&self, node: usize, advice: &str) {
        let refusal = self.cluster.run("access quota app 1MiB").fails().await;
        assert_has(&refusal, "needs version 2 of the rules");
        let through = format!("{NAMED} --endpoints {}", self.cluster.addresses[node]);
        assert_has(&self.cluster.run(&through).fails().await, advice);

        let channel = self.cluster.channel(node);
        let start = Some(v1::StartScan { id: "named".into(), replicas: 1, ..Default::default() });
        let with = operation::Kind::StartScanWith(v1::StartScanWith { start, options: vec![] });
        let answer = raw::answer(&channel, Lease::open(&channel).await.write(1, with)).await;
        let Some(response::Kind::Write(reply)) = answer.kind else { panic!("{answer:?}") };
        assert!(matches!(reply.outcomes[0].kind, Some(outcome::Kind::Error(_))), "{reply:?}");
        assert!(self.cluster.client().await.scan("named").await.is_err());
    }

    async fn finish(mut self) {
        self.cluster.run(NAMED).succeeds().await;
        fs::write(self.cluster.path("finish"), "").unwrap();
        let lines = self.initiator.succeeds().await;
        let output = |line| {
            let commit: serde_json::Value = serde_json::from_str(line).unwrap();
            commit["output"].as_str().unwrap().trim().parse::<u64>().unwrap()
        };
        let mut marks = Vec::from_iter(lines.lines().map(output));
        marks.sort_unstable();
        assert_eq!(marks, Vec::from_iter(0..MARKS));
        for worker in &mut self.workers {
            worker.succeeds().await;
        }
        self.load.goes_on().await;
        Process::spawn(&mut self.cluster.command_of(&release(), "status")).succeeds().await;
        for node in 0..3 {
            self.stop(node).await;
        }
        assert!(self.comparisons > 20, "{}", self.comparisons);
    }
}

#[tokio::test]
#[ignore = "needs the release"]
async fn the_nodes_are_upgraded_in_each_order() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut upgrade = Upgrade::begin().await;
        let leader = upgrade.cluster.leader().await;
        let order = order.map(|place| (leader + place) % 3);
        for (step, node) in order.into_iter().enumerate() {
            for &old in &order[step..] {
                let named = format!("node {} ({})", old + 1, upgrade.cluster.addresses[old]);
                upgrade.assert_refused_through(old, &named).await;
            }
            upgrade.restart(node, this_version(), "").await;
        }
        upgrade.finish().await;
    }
}

#[tokio::test]
#[ignore = "needs the release"]
async fn a_cluster_steps_back_while_the_rules_are_held_and_not_after() {
    let mut upgrade = Upgrade::begin().await;
    for node in 0..3 {
        upgrade.restart(node, this_version(), "hold_rules = 1").await;
    }
    upgrade.assert_refused_through(0, "Remove `hold_rules` from node 1").await;
    for program in [release(), this_version()] {
        for node in 0..3 {
            upgrade.restart(node, program.clone(), "").await;
        }
    }
    let cluster = &mut upgrade.cluster;
    until("rules 2", async || (cluster.admin().status().await.rules == Some(2)).then_some(()))
        .await;
    cluster.healthy().await;

    cluster.nodes[0].kill();
    let mut old = Process::spawn(&mut cluster.command_of(&release(), "serve --config 0.toml"));
    assert_has(&old.fails().await, "version 2 of the ledger's rules");
    cluster.restart(0).await;
    cluster.node_program = release();
    let newcomer = cluster.start_another().await;
    assert_has(&cluster.run(&format!("member add {newcomer}")).fails().await, "Upgrade it first");
    cluster.addresses.pop();
    cluster.healthy().await;
    upgrade.finish().await;
}
