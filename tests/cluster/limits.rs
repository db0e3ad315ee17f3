//! At a limit, and under abuse, new work is refused, memory stays bounded and running scans finish.

use std::net::TcpStream;

use allot_client::{Client, ErrorKind, HoldOptions, HoldState, ScanOptions};
use allot_proto::v1::coordinator_client::CoordinatorClient;
use allot_proto::v1::{self, ErrorCode, read, request};
use futures::{StreamExt, stream};

use crate::support::raw::{self, Lease};
use crate::support::*;

/// With `buffer_bytes` at 8 MiB. If nothing were refused, a test would take more.
const MOST_GROWTH_BYTES: u64 = 64 << 20;

#[tokio::test]
async fn at_each_limit_new_work_is_refused_and_a_running_scan_finishes() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let options = ScanOptions::new(1).task_marks(1).hold_ref(["s"]);
    let scan = client.start_scan(&"long".repeat(70), options).await.unwrap();
    let replica = join(&scan, one_at_a_time("a"), 20).await;
    let _waiter = cluster.wrap("move s", "true");
    holds_become(&client, "s", &[HoldState::Held, HoldState::Waiting]).await;
    cluster.run("scan start spare --replicas 1 --task-marks 1").succeeds().await;
    std::fs::write(cluster.path("parts"), r#"{"name": "p", "marks": 9, "bytes": 9}"#).unwrap();

    let (start, long) = ("scan start new --replicas 2 --spec 12345", "x".repeat(257));
    for (limit, value, command, cause) in [
        ("leases", 2, start, "limit of 2 leases"),
        ("scans", 2, start, "limit of 2 scans"),
        ("spec_bytes", 4, start, "the limit is 4"),
        ("name_bytes", 256, &format!("scan start {long} --replicas 1"), "the limit is 256"),
        ("replicas_per_scan", 1, start, "from 1 to 1"),
        ("admission_memory_bytes", 4096, start, "4096 bytes"),
        ("tasks_per_scan", 8, "work spare --replica a --parts parts -- true", "limit of 8 tasks"),
        ("waiters", 1, "move s -- true", "limit of 1 refs and moves that wait"),
        ("storages", 1, "ref t -- true", "limit of 1 storages"),
        ("storages_per_hold", 1, "ref t u -- true", "storages must be from 1 to 1, not 2"),
        ("hold_memory_bytes", 4096, "move t -- true", "limit of 4096 bytes in refs and moves"),
        ("note_bytes", 256, &format!("move t --note {long} -- true"), "the limit is 256"),
    ] {
        let limits = cluster.admin().limits().await.unwrap();
        let before = limits.iter().find(|one| one.name == limit).unwrap().value;
        cluster.run(&format!("limit set {limit}={value}")).succeeds().await;
        let refusal = cluster.run(command).fails().await;
        assert_has(&refusal, cause);
        assert_has(&refusal, &format!("`allot limit set {limit}=N`"));
        next_task(&replica).await.commit("").await.unwrap();
        cluster.admin().set_limits([(limit, before)]).await.unwrap();
    }
    drain(&replica).await;
    assert_eq!(collect(&scan).await.unwrap().len(), 20);

    cluster.run("limit set waiters=0 name_bytes=256 note_bytes=256").succeeds().await;
    cluster.run(&format!("move t -- true {}", "é".repeat(200))).succeeds().await;
}

#[tokio::test]
async fn limits_change_all_or_none_and_outlast_the_nodes() {
    let mut cluster = Cluster::start().await;
    for (values, cause) in [("lease=1", "there is no limit lease"), ("leases=0", "from 1 to")] {
        assert_has(&cluster.run(&format!("limit set scans=0 {values}")).fails().await, cause);
    }
    cluster.run("limit set spec_bytes=128KiB").succeeds().await;
    cluster.nodes.iter_mut().for_each(Process::kill);
    for node in 0..3 {
        cluster.restart(node).await;
    }
    let options = ScanOptions::new(1).spec(vec![0; 128 << 10]);
    cluster.client().await.start_scan("q", options).await.unwrap();

    let manual = include_str!("../../docs/limits.md");
    for limit in cluster.admin().limits().await.unwrap() {
        assert_has(manual, &format!("| `{}` |", limit.name));
    }
}

#[tokio::test]
async fn at_the_limit_of_connections_an_admin_still_gets_in() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    cluster.admin().set_limits([("connections", 1)]).await.unwrap();
    let _seated = cluster.use_up_connections().await;
    let refused = Client::connect(&cluster.addresses).await.err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::LimitReached);
    assert_has(&refused.to_string(), "limit of 1 connections");
    client.hold_ref(["s"], HoldOptions::default()).await.unwrap().release().await.unwrap();
    cluster.run("limit set connections=100").succeeds().await;
    cluster.client().await;
}

#[tokio::test]
async fn a_flood_is_refused_at_once() {
    const REQUESTS: usize = 2000;
    let cluster = Cluster::start().await;
    cluster.run("limit set buffer_bytes=8MiB").succeeds().await;
    let mut load = Load::start(cluster.client().await).await;
    let leader = cluster.leader().await;
    let before = cluster.nodes[leader].peak_memory_bytes();

    // Each would wait for a minute.
    let request = raw::find_scan(&"x".repeat(1000), 60_000);
    let flood = async |_| {
        let requests = stream::repeat(request.clone()).take(REQUESTS);
        let mut client = CoordinatorClient::new(cluster.channel(leader));
        let mut responses = client.stream(requests).await.unwrap().into_inner();
        for _ in 0..REQUESTS / 2 {
            let response = responses.message().await.unwrap().unwrap();
            assert_eq!(raw::code(&response), Some(ErrorCode::Unavailable));
        }
        responses
    };
    let _floods = futures::future::join_all((0..16).map(flood)).await;
    load.goes_on().await;
    assert!(cluster.metric(leader, "allot_limit_used{name=\"buffer_bytes\"}").await < 10e6);
    assert!(cluster.nodes[leader].peak_memory_bytes() - before < MOST_GROWTH_BYTES);
}

#[tokio::test]
async fn a_client_that_never_reads_holds_little() {
    const REQUESTS: usize = 500;
    let cluster = Cluster::start().await;
    cluster.run("limit set buffer_bytes=8MiB").succeeds().await;
    let scan = cluster.scan(1).await;
    let replica = join(&scan, one_at_a_time("a"), 10).await;
    while let Some(task) = replica.next().await.unwrap() {
        task.commit(vec![0; 60_000]).await.unwrap();
    }
    let mut load = Load::start(cluster.client().await).await;
    let leader = cluster.leader().await;
    let before = cluster.nodes[leader].peak_memory_bytes();

    let kind = Some(read::Kind::Collect(v1::Collect { scan: scan.number(), cursor: 0 }));
    let lease = Lease::open(&cluster.channel(leader)).await;
    let request = lease.request(request::Kind::Read(v1::Read { wait_ms: 0, kind }));
    // One stream with many requests, and many streams on one connection.
    let mut unread = Vec::new();
    for (streams, requests) in [(1, REQUESTS), (REQUESTS, 1)] {
        let mut client = CoordinatorClient::new(cluster.channel(leader));
        for _ in 0..streams {
            unread.push(client.stream(stream::repeat(request.clone()).take(requests)).await);
        }
    }
    load.goes_on().await;
    let refusal = unread.pop().unwrap().unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::ResourceExhausted);
    let growth = cluster.nodes[leader].peak_memory_bytes() - before;
    assert!(growth < MOST_GROWTH_BYTES, "{growth}");
    assert_eq!(unread.remove(0).unwrap().into_inner().count().await, REQUESTS);
}

#[tokio::test]
async fn idle_connections_do_not_use_up_a_nodes_files() {
    let mut cluster = Cluster::with_config("snapshot_entries = 20").await;
    cluster.nodes[1].kill();
    cluster.restart_with_open_files(0, 128).await;

    let connect = |_| TcpStream::connect(&cluster.addresses[0]).unwrap();
    let mut idle: Vec<_> = (0..160).map(connect).collect();
    idle[130].set_read_timeout(Some(PATIENCE)).unwrap();
    std::io::copy(&mut idle[130], &mut std::io::sink()).unwrap();
    // The quorum needs this node.
    Load::start(cluster.client().await).await;
    cluster.nodes[0].says("saved a snapshot").await;
}
