//! kill -9 in mid-scan. Each time the total is exact, and nothing that was acknowledged is lost.

use std::fs;

use allot_client::{Commit, Grant, Names, ReplicaOptions, Scan, ScanReport};
use rustix::process::Signal;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::support::*;

/// Every mark has a value of its own, so one that is missed or doubled changes the total. The first
/// tasks pass, and the rest wait for as long as the file `hold` is there.
const READ_MARK: &str = r#"
    while [ "$ALLOT_TOKEN" -gt 15 ] && [ -e hold ]; do sleep 0.05; done
    echo $(( ${ALLOT_PART#p} * 1000 + ALLOT_BEGIN * ALLOT_BEGIN ))"#;
const MARKS_PER_PART: u64 = 20;

struct MidScan {
    scan: Scan,
    workers: Vec<Process>,
    initiator: Process,
    /// What had been acknowledged when the scan was held up.
    commits: Vec<Commit>,
    grants: Vec<Grant>,
    cluster: Cluster,
}

impl MidScan {
    /// Each of three parts is on two of the three replicas.
    async fn reach(flags_of_a: &str) -> Self {
        let cluster = Cluster::start().await;
        fs::write(cluster.path("hold"), "").unwrap();
        let scan = cluster.scan(3).await;
        let mut workers = Vec::new();
        for (name, parts, flags) in
            [("a", [1, 2], flags_of_a), ("b", [2, 3], ""), ("c", [1, 3], "")]
        {
            let line = |part| {
                format!("{{\"name\": \"p{part}\", \"marks\": {MARKS_PER_PART}, \"bytes\": 2000}}\n")
            };
            fs::write(cluster.path(name), parts.map(line).concat()).unwrap();
            workers.push(worker(&cluster, name, flags));
        }
        let initiator = cluster.run("scan wait q --json");
        let report = report_when(&scan, |report| {
            report.summary.progress.committed_tasks == 15
                && report.replicas.iter().all(|replica| replica.held_tasks > 0)
        });
        let grants = report.await.grants;
        until("the initiator", async || (initiator.stdout().lines().count() == 15).then_some(()))
            .await;
        let (mut following, mut commits) = (scan.commits(), Vec::new());
        while commits.len() < 15 {
            commits.push(following.next().await.unwrap().unwrap());
        }
        Self { scan, workers, initiator, commits, grants, cluster }
    }

    async fn finish(mut self) {
        fs::remove_file(self.cluster.path("hold")).unwrap();
        let output = |line: &str| {
            let line: Value = serde_json::from_str(line).unwrap();
            line["output"].as_str().unwrap().trim().parse::<u64>().unwrap()
        };
        let total: u64 = self.initiator.succeeds().await.lines().map(output).sum();
        let marks =
            (1..=3).flat_map(|part| (0..MARKS_PER_PART).map(move |mark| part * 1000 + mark * mark));
        assert_eq!(total, marks.sum::<u64>());
        for worker in &mut self.workers {
            worker.succeeds().await;
        }

        let commits = collect(&self.scan).await.unwrap();
        assert_eq!(commits.len() as u64, 3 * MARKS_PER_PART);
        assert_eq!(commits[..self.commits.len()], self.commits);
        for Grant { replica, task, .. } in self.grants {
            let kept =
                commits.iter().any(|commit| commit.replica == replica && commit.tasks[0] == task);
            assert!(kept, "{task:?} was granted to {replica}, and not committed under that grant");
        }
    }

    /// Its grants end with its lease.
    fn forget_grants_of_a(&mut self) {
        self.grants.retain(|grant| grant.replica != "a");
    }
}

fn worker(cluster: &Cluster, name: &str, flags: &str) -> Process {
    cluster.work(
        &format!("q --replica {name} --parts {name} --short-scan 0 --byte-budget 200 {flags}"),
        READ_MARK,
    )
}

fn a_is_live(live: bool) -> impl Fn(&ScanReport) -> bool {
    move |report| report.replicas.iter().any(|replica| replica.name == "a" && replica.live == live)
}

#[tokio::test]
async fn the_leader_is_killed() {
    let mut scan = MidScan::reach("").await;
    let leader = scan.cluster.leader().await;
    scan.cluster.nodes[leader].kill();
    scan.finish().await;
}

#[tokio::test]
async fn the_leader_is_frozen() {
    let scan = MidScan::reach("").await;
    scan.cluster.nodes[scan.cluster.leader().await].signal(Signal::STOP);
    scan.finish().await;
}

#[tokio::test]
async fn the_initiator_is_killed() {
    let mut scan = MidScan::reach("").await;
    scan.initiator.kill();
    scan.initiator = scan.cluster.run("scan wait q --json");
    scan.finish().await;
}

#[tokio::test]
async fn a_replica_is_killed() {
    let mut scan = MidScan::reach("--lease 1s").await;
    scan.workers.remove(0).kill();
    scan.forget_grants_of_a();
    scan.finish().await;
}

#[tokio::test]
async fn a_replica_is_killed_and_comes_back_before_its_lease_ends() {
    let mut scan = MidScan::reach("--lease 1h").await;
    scan.workers[0].kill();
    scan.workers[0] = worker(&scan.cluster, "a", "");
    scan.forget_grants_of_a();
    scan.finish().await;
}

#[tokio::test]
async fn a_replica_is_frozen_past_its_lease_and_joins_again() {
    let mut scan = MidScan::reach("--lease 1s").await;
    scan.workers[0].signal(Signal::STOP);
    report_when(&scan.scan, a_is_live(false)).await;
    scan.workers[0].signal(Signal::CONT);
    report_when(&scan.scan, a_is_live(true)).await;
    scan.forget_grants_of_a();
    scan.finish().await;
}

#[tokio::test]
async fn a_frozen_replica_that_wakes_does_not_evict_its_replacement() {
    let mut scan = MidScan::reach("--lease 1s").await;
    scan.workers[0].signal(Signal::STOP);
    report_when(&scan.scan, a_is_live(false)).await;
    let mut frozen = std::mem::replace(&mut scan.workers[0], worker(&scan.cluster, "a", ""));
    report_when(&scan.scan, a_is_live(true)).await;
    frozen.signal(Signal::CONT);
    assert_has(&frozen.fails().await, "another process has joined");
    scan.forget_grants_of_a();
    scan.finish().await;
}

/// The outage is longer than a's lease, which survives because the ledger's clock stands still.
#[tokio::test]
async fn all_three_coordinators_are_killed() {
    let mut scan = MidScan::reach("--lease 3s").await;
    scan.cluster.nodes.iter_mut().for_each(Process::kill);
    scan.workers[0].says("Still trying").await;
    for node in 0..3 {
        scan.cluster.restart(node).await;
    }
    scan.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_was_down_past_a_compaction_catches_up_amid_large_commits() {
    const TASKS: u64 = 800;
    let output_of = |mark: u64| mark.to_le_bytes().repeat(8192);
    let mut cluster = Cluster::with_config("snapshot_bytes = '1MiB'").await;
    cluster.healthy().await;
    let lagging = (cluster.leader().await + 1) % 3;
    let stopped_at = cluster.status().await[lagging].last_log_index;
    cluster.nodes[lagging].kill();

    let scan = cluster.scan(1).await;
    let replica = join(&scan, ReplicaOptions::new("a", Names::Files), TASKS).await;
    let commit_some = async |count| {
        let mut commits = JoinSet::new();
        for _ in 0..count {
            let task = next_task(&replica).await;
            let output = output_of(task.marks().start);
            commits.spawn(task.commit(output));
        }
        commits.join_all().await.into_iter().for_each(Result::unwrap);
    };
    let mut left = TASKS;
    while cluster.status().await.iter().filter(|node| node.purged_index > stopped_at).count() < 2 {
        assert!(left > TASKS / 2, "the log was not compacted");
        commit_some(4).await;
        left -= 4;
    }
    cluster.restart(lagging).await;
    while left > 4 {
        commit_some(4).await;
        left -= 4;
    }
    until("the node to catch up", async || {
        (cluster.status().await[lagging].lag == Some(0)).then_some(())
    })
    .await;
    assert_eq!(cluster.nodes[lagging].stderr().matches("received a snapshot").count(), 1);

    // Only this node will have the last commits, so it must be elected, and serve its own state.
    let (first, second) = ((lagging + 1) % 3, (lagging + 2) % 3);
    cluster.nodes[first].kill();
    commit_some(4).await;
    cluster.nodes[second].kill();
    cluster.restart(lagging).await;
    cluster.restart(first).await;
    assert_eq!(cluster.leader().await, lagging);
    let commits = collect(&scan).await.unwrap();
    assert_eq!(commits.len() as u64, TASKS);
    assert!(commits.iter().all(|commit| commit.output == output_of(commit.tasks[0].begin)));
}
