//! When a cluster is full or stuck, an operator can see why, and get out.

use std::time::Duration;

use allot_client::{ClientOptions, ErrorKind, HoldOptions, HoldState, Part, ScanOptions};
use serde_json::Value;

use crate::support::*;

async fn warning(cluster: &Cluster, text: &str) -> String {
    until(text, async || {
        cluster.admin().status().await.warnings.into_iter().find(|it| it.contains(text))
    })
    .await
}

#[tokio::test]
async fn memory_that_runs_out_shows_in_the_status_and_the_page_with_the_scan_that_has_it() {
    let cluster = Cluster::start().await;
    cluster.run("limit set admission_memory_bytes=256KiB").succeeds().await;
    cluster.run("scan start small --replicas 1").succeeds().await;
    let scan = cluster.scan(1).await;
    let replica = join(&scan, one_at_a_time("a"), 5).await;
    while let Some(task) = replica.next().await.unwrap() {
        task.commit(vec![0; 64 << 10]).await.unwrap();
    }
    let refusal = cluster.run("scan start more --replicas 1").fails().await;
    assert_has(&refusal, "allot limit set admission_memory_bytes=N");

    let reached = "has reached the limit `admission_memory_bytes`";
    assert_has(&warning(&cluster, reached).await, "allot scan list");
    assert_has(&raw::get(&cluster.url(cluster.leader().await, "")).await, reached);
    let scans = cluster.client().await.scans().await.unwrap();
    assert!(scans[0].memory_bytes < 4 << 10 && scans[1].memory_bytes > 320 << 10, "{scans:?}");
    assert_has(&cluster.run("scan list").succeeds().await, " KiB\n");

    cluster.run("scan close q").succeeds().await;
    assert_eq!(cluster.admin().status().await.warnings, [""; 0]);
}

#[tokio::test]
async fn what_frees_room_works_with_no_lease_and_no_connection_left() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let scan = client.start_scan("q", ScanOptions::new(1)).await.unwrap();
    cluster.run("limit set leases=1").succeeds().await;
    warning(&cluster, "has reached the limit `leases`").await;
    assert_has(&cluster.run("scan start r --replicas 1").fails().await, "limit set leases=N");
    cluster.run("scan cancel q").succeeds().await;
    assert_eq!(collect(&scan).await.unwrap_err().kind(), ErrorKind::ScanCancelled);

    cluster.run("limit set connections=1").succeeds().await;
    let _seated = cluster.use_up_connections().await;
    warning(&cluster, "has reached the limit `connections`").await;
    cluster.run("scan close q").succeeds().await;
    assert_eq!(client.scans().await.unwrap().len(), 0);
}

#[tokio::test]
async fn a_low_limit_on_open_files_shows_as_the_cause() {
    let mut cluster = Cluster::start().await;
    cluster.restart_with_open_files(0, 128).await;

    let mut list = cluster.run("limit list");
    assert_has(&list.succeeds().await, "64 (set to 10000)");
    assert_has(&list.stderr(), "node 1 may open only 128 files");
    assert_eq!(cluster.metric(0, "allot_limit{name=\"connections\"}").await, 64.0);
}

#[tokio::test]
async fn an_admin_ends_the_lease_of_a_dead_holder_after_reading_the_risk() {
    let cluster = Cluster::with_tls().await;
    let options = ClientOptions::default().lease(Duration::from_secs(86_400));
    let holder = cluster.client_with(options).await;
    let held = holder.hold_ref(["s"], HoldOptions::default()).await.unwrap();
    let mut mover = cluster.wrap("move s", "true");
    let report = holds_become(&holder, "s", &[HoldState::Held, HoldState::Waiting]).await;
    let lease = report.holds[0].lease.unwrap();
    assert_has(&cluster.run("storage show s").succeeds().await, &format!("{lease}, ends in 23h"));
    let list: Value =
        serde_json::from_str(&cluster.run("lease list --json").succeeds().await).unwrap();
    assert_eq!(list["leases"][0]["owner"], "app");
    assert_eq!(list["leases"][0]["holds"][0], "ref 1 on \"s\"");

    assert_eq!(holder.end_lease(lease).await.unwrap_err().kind(), ErrorKind::Denied);
    let risk = cluster.run(&format!("lease end {lease}")).fails().await;
    assert_has(&risk, "If its holder is alive, it would not know for up to 6h");
    assert_eq!(holder.storage("s").await.unwrap().holds.len(), 2);

    cluster.run(&format!("lease end {lease} --force")).succeeds().await;
    mover.succeeds().await;
    assert!(held.release().await.is_err());
    assert_has(&cluster.run(&format!("lease end {lease} --force")).fails().await, "no lease");
}

#[tokio::test]
async fn a_part_that_is_too_large_is_named() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    let ranges = (0..200_000).map(|range| 2 * range..2 * range + 1);
    let scattered = Part::new("scattered", 400_000, 1 << 30).ranges(ranges);
    for (part, name) in
        [(scattered, "scattered"), (Part::new("long".repeat(257), 1, 1), "longlong")]
    {
        let refusal = join_with(&scan, one_at_a_time("a"), vec![part]).await.err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::TooLarge);
        assert_has(&refusal.to_string(), name);
    }
}

#[tokio::test]
async fn the_status_waits_for_a_node_that_is_behind() {
    let mut cluster = Cluster::behind_relays("").await.founded().await;
    cluster.healthy().await;
    let lagging = (cluster.leader().await + 1) % 3;
    // The test still reaches it, and the leader does not. So it stays a few entries behind.
    cluster.relays[lagging].lead_to(String::new());
    cluster.addresses[lagging] = cluster.listen_address(lagging);
    cluster.run("scan start q --replicas 1").succeeds().await;
    assert_has(&cluster.run("status").fails().await, "entries behind");
    assert!(raw::get(&cluster.url(lagging, "readyz")).await.ends_with("503"));

    let written = cluster.status().await.iter().filter_map(|node| node.applied_index).max();
    let mut waiting = cluster.run("status --wait 50s");
    cluster.relays[lagging].lead_to(cluster.listen_address(lagging));
    waiting.succeeds().await;
    assert!(cluster.status().await[lagging].applied_index >= written);
}
