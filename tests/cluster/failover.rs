//! Replicas that are slow, frozen, failing or dead, and those that take over from them.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use allot_client::{
    Client, ClientOptions, ErrorKind, Names, Part, Replica, ReplicaOptions, Scan, ScanOptions,
};
use futures::future::join_all;
use rustix::process::Signal;

use crate::support::*;

const LONG_LEASE: Duration = Duration::from_secs(3600);

fn eager(name: &str) -> ReplicaOptions {
    one_at_a_time(name).backups(true).backup_delay(Duration::ZERO)
}

/// With a client of its own, so that it has its own lease.
async fn join_alone(cluster: &Cluster, options: ReplicaOptions, marks: u64) -> (Client, Replica) {
    let client = cluster.client_with(ClientOptions::default().lease(LONG_LEASE)).await;
    let replica = join(&client.scan("q").await.unwrap(), options, marks).await;
    (client, replica)
}

async fn readers(scan: &Scan) -> Vec<String> {
    collect(scan).await.unwrap().into_iter().map(|commit| commit.replica).collect()
}

#[tokio::test]
async fn a_latecomer_backs_up_a_stuck_replica_which_is_told_of_each_loss() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    let (_, stuck) = join_alone(&cluster, ReplicaOptions::new("a", Names::Files), 3).await;
    let (first, second) = (next_task(&stuck).await, next_task(&stuck).await);
    let (_, helper) = join_alone(&cluster, eager("b"), 3).await;

    next_task(&helper).await.commit("").await.unwrap();
    let backup = next_task(&helper).await;
    assert_eq!(backup.marks(), second.marks());
    backup.commit("").await.unwrap();
    soon("the loser to hear", second.unwanted()).await;
    assert!(first.is_wanted());

    drain(&helper).await;
    assert!(soon("the end", stuck.next()).await.unwrap().is_none());
    assert_eq!(readers(&scan).await, ["b"; 3]);
    assert_eq!((helper.stats().backups, stuck.stats().races_lost), (3, 2));
}

#[tokio::test]
async fn of_two_commits_at_once_one_wins() {
    const TASKS: u64 = 20;
    let cluster = Cluster::start().await;
    let scan = cluster.scan(2).await;
    let (_, a) = join_alone(&cluster, one_at_a_time("a"), TASKS).await;
    let (_, b) = join_alone(&cluster, eager("b"), TASKS).await;
    let mut firsts = BTreeMap::new();
    for _ in 0..TASKS {
        let task = next_task(&a).await;
        firsts.insert(task.marks().start, task);
    }
    let mut winners = Vec::new();
    for _ in 0..TASKS {
        let backup = next_task(&b).await;
        let first = firsts.remove(&backup.marks().start).unwrap();
        let (winner, refusal) = match tokio::join!(first.commit("a"), backup.commit("b")) {
            (Ok(()), Err(refusal)) => ("a", refusal),
            (Err(refusal), Ok(())) => ("b", refusal),
            both => panic!("{both:?}"),
        };
        assert_eq!(refusal.kind(), ErrorKind::StaleToken);
        winners.push(winner.as_bytes());
    }
    assert!(collect(&scan).await.unwrap().iter().map(|commit| &commit.output).eq(winners));
}

#[tokio::test]
async fn a_replica_frozen_past_its_lease_commits_in_vain() {
    let cluster = Cluster::start().await;
    fs::write(cluster.path("parts"), r#"{"name": "p", "marks": 2, "bytes": 200}"#).unwrap();
    let scan = cluster.scan(1).await;
    // Its COMMAND ends while it is frozen, so it wakes with a result in hand.
    let script = r#"
        [ "$ALLOT_TOKEN" = 1 ] || exec sleep 600
        echo $$ > pid; until [ -e go ]; do sleep 0.02; done; printf stale"#;
    let mut frozen = cluster.work("q --replica a --parts parts --lease 1s", script);
    let command = take_pid(&cluster.path("pid")).await;
    frozen.signal(Signal::STOP);
    fs::write(cluster.path("go"), "").unwrap();
    dies(command).await;

    let (_, heir) = join_alone(&cluster, one_at_a_time("b"), 2).await;
    let tasks = [next_task(&heir).await, next_task(&heir).await];
    frozen.signal(Signal::CONT);
    report_when(&scan, |report| report.replicas[0].live).await;
    for task in tasks {
        task.commit("fresh").await.unwrap();
    }
    frozen.succeeds().await;
    assert_has(&frozen.stderr(), "tasks 0,");
    assert!(collect(&scan).await.unwrap().iter().map(|commit| &commit.output).eq([b"fresh"; 2]));
}

#[tokio::test]
async fn a_death_is_silent_before_the_pin_and_fails_the_scan_after_it() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(3).await;
    let (of_a, a) = join_alone(&cluster, one_at_a_time("a"), 2).await;
    let (of_b, b) = join_alone(&cluster, one_at_a_time("b"), 2).await;
    let (_, c) = join_alone(&cluster, eager("c"), 2).await;
    let _unpinned = [next_task(&a).await, next_task(&a).await];
    of_a.close().await;

    let (streamed, cut_short) = (next_task(&b).await, next_task(&b).await);
    streamed.pin().await.unwrap();
    let rival = next_task(&c).await;
    assert_eq!(rival.marks(), cut_short.marks());
    streamed.commit("").await.unwrap();
    cut_short.pin().await.unwrap();
    assert_eq!(rival.pin().await.unwrap_err().kind(), ErrorKind::StaleToken);
    assert_has(&cluster.run("scan show q").succeeds().await, "(pinned)");

    of_b.close().await;
    let failed = collect(&scan).await.unwrap_err();
    assert_eq!(failed.kind(), ErrorKind::ScanFailed);
    assert_has(&failed.to_string(), "replica \"b\" pinned marks");
}

#[tokio::test]
async fn a_task_that_fails_everywhere_tries_each_holder_and_ends_the_scan() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(3).await;
    let attempts = std::sync::Mutex::new(Vec::new());
    let keep_failing = async |name: &'static str| {
        let (_, replica) = join_alone(&cluster, one_at_a_time(name), 1).await;
        while let Ok(task) = soon("a task", replica.next()).await {
            attempts.lock().unwrap().push(name);
            let attempt = attempts.lock().unwrap().len();
            _ = task.unwrap().fail(format!("attempt {attempt}")).await;
        }
    };
    join_all(["a", "b", "c"].map(keep_failing)).await;
    assert_has(&collect(&scan).await.unwrap_err().to_string(), ": attempt 5");
    let mut attempts = attempts.into_inner().unwrap();
    attempts[..3].sort_unstable();
    assert_eq!((&attempts[..3], attempts.len()), (&["a", "b", "c"][..], 5));
}

#[tokio::test]
async fn a_scan_waits_for_the_only_holder_of_a_part_to_return() {
    let cluster = Cluster::start().await;
    let line = |name| format!("{{\"name\": \"{name}\", \"marks\": 3, \"bytes\": 300}}\n");
    fs::write(cluster.path("a"), line("common") + &line("rare")).unwrap();
    fs::write(cluster.path("b"), line("common")).unwrap();
    let scan = cluster.scan(2).await;
    let mut a = cluster.work("q --replica a --parts a --lease 1s", "echo $$ > pid; sleep 600");
    let mut b = cluster.work("q --replica b --parts b --backups", "true");
    let command = take_pid(&cluster.path("pid")).await;
    a.kill();
    dies(command).await;

    report_when(&scan, |report| {
        report.summary.progress.committed_tasks == 3 && report.replicas.iter().any(|r| !r.live)
    })
    .await;
    let shown = cluster.run("scan show q").succeeds().await;
    assert_has(&shown, "a live holder of \"rare\"");
    assert_has(&shown, "last held by \"a\"");

    cluster.work("q --replica a --parts a", "true").succeeds().await;
    b.succeeds().await;
    assert_eq!(readers(&scan).await, ["b", "b", "b", "a", "a", "a"]);
}

#[tokio::test]
async fn a_repeated_scan_offers_each_replica_the_same_ranges_whoever_asks_first() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let mut shares = Vec::new();
    for names in [["a", "b", "c"], ["c", "a", "b"]] {
        let scan = client.start_scan(names[0], ScanOptions::new(3).task_marks(1)).await.unwrap();
        let mut replicas = Vec::new();
        for name in names {
            let parts = (0..9).map(|file| Part::new(format!("{file}"), 10, 1000)).collect();
            replicas.push(join_with(&scan, one_at_a_time(name), parts).await.unwrap());
        }
        let mut share = BTreeMap::new();
        for (name, replica) in names.iter().zip(&replicas).cycle().take(45) {
            let task = next_task(replica).await;
            share.insert((task.part().to_owned(), task.marks().start), *name);
            task.commit("").await.unwrap();
        }
        shares.push(share);
    }
    assert_eq!(shares[0], shares[1]);
}
