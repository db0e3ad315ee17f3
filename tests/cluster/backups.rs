//! Saving the ledger, and founding a new cluster from it.

use std::fs;

use allot_client::{Client, ErrorKind, HoldOptions, HoldState, QuotaChange, ScanOptions};

use crate::support::*;

async fn next_token(client: &Client) -> u64 {
    client.hold_ref(["tokens"], HoldOptions::default()).await.unwrap().token()
}

async fn restored_from(file: &std::path::Path) -> Cluster {
    let cluster = Cluster::uninitialized("").await;
    let mut restore = cluster.run(&format!("backup restore {}", file.display()));
    restore.succeeds().await;
    assert_has(&restore.stderr(), "warning: moves since the backup");
    cluster.healthy().await;
    cluster
}

#[tokio::test]
async fn a_restore_keeps_what_had_ended_and_ends_the_rest() {
    let mut old = Cluster::start().await;
    let client = old.client().await;
    let done = old.scan(1).await;
    let replica = join(&done, one_at_a_time("a"), 40).await;
    while let Some(task) = replica.next().await.unwrap() {
        let output = vec![task.token() as u8; 60_000];
        task.commit(output).await.unwrap();
    }
    let running =
        client.start_scan("running", ScanOptions::new(1).hold_ref(["read"])).await.unwrap();
    let replica = join(&running, one_at_a_time("a"), 2).await;
    let _task = next_task(&replica).await;
    let _ref = client.hold_ref(["read"], HoldOptions::default()).await.unwrap();
    let granted = client.hold_move(["moved"], HoldOptions::default()).await.unwrap();
    let _move = granted.begin("half way").await.unwrap();
    client.set_quotas(QuotaChange::of_storage("read").ref_quota(7)).await.unwrap();
    old.run("limit set scans=77").succeeds().await;
    let commits = collect(&done).await.unwrap();
    old.run("backup save backup").succeeds().await;
    assert_has(&old.run("backup restore backup").fails().await, "already belongs to a cluster");

    // At the same addresses, where the old clients find it.
    old.nodes.iter_mut().for_each(Process::kill);
    for node in 0..3 {
        fs::remove_dir_all(old.path(&format!("data{node}"))).unwrap();
        old.restart(node).await;
    }
    let restored = old.run("backup restore backup").succeeds().await;
    assert_has(&restored, "now failed: 1. Abandoned moves: 1");
    assert_eq!(running.report().await.unwrap_err().kind(), ErrorKind::WrongCluster);

    let client = old.client().await;
    assert_eq!(collect(&client.scan("q").await.unwrap()).await.unwrap(), commits);
    let failed = collect(&client.scan("running").await.unwrap()).await.unwrap_err();
    assert_has(&failed.to_string(), "under way in the backup");
    let read = client.storage("read").await.unwrap();
    assert_eq!((read.holds.len(), read.summary.refs.quota), (0, 7));
    let moved = client.storage("moved").await.unwrap().holds.remove(0);
    assert_eq!((moved.state, moved.note), (HoldState::Abandoned, Some("half way".into())));
    let limits = old.admin().limits().await.unwrap();
    let limit = |name| limits.iter().find(|limit| limit.name == name).unwrap();
    assert_eq!((limit("scans").value, limit("leases").used), (77, Some(0)));
}

#[tokio::test]
async fn tokens_rise_through_each_restore_of_one_backup() {
    let old = Cluster::start().await;
    old.run("backup save backup").succeeds().await;
    let mut last = next_token(&old.client().await).await;
    let mut ids = vec![old.admin().status().await.cluster_id];
    for _ in 0..2 {
        let new = restored_from(&old.path("backup")).await;
        let (client, id) = (new.client().await, new.admin().status().await.cluster_id);
        assert!(next_token(&client).await > last && !ids.contains(&id));
        last = next_token(&client).await;
        ids.push(id);
    }
}

#[tokio::test]
async fn one_surviving_data_directory_is_enough() {
    let mut old = Cluster::with_config("snapshot_entries = 10").await;
    let scan = old.scan(1).await;
    drain(&join(&scan, one_at_a_time("a"), 30).await).await;
    let (commits, leader) = (collect(&scan).await.unwrap(), old.leader().await);
    let save = format!("backup save backup --from-data-dir data{leader}");
    assert_has(&old.run(&save).fails().await, "it is locked");
    for lost in [1, 2] {
        old.nodes[(leader + lost) % 3].kill();
    }
    until("advice", async || old.run("status").fails().await.find("--from-data-dir")).await;
    old.nodes[leader].kill();
    let before = listing(&old.path(&format!("data{leader}")));
    old.run(&save).succeeds().await;
    assert_eq!(listing(&old.path(&format!("data{leader}"))), before);

    let new = restored_from(&old.path("backup")).await;
    assert_eq!(collect(&new.client().await.scan("q").await.unwrap()).await.unwrap(), commits);
    Load::start(new.client().await).await;
}

#[tokio::test]
async fn a_check_tells_that_a_survivor_is_older_than_a_backup() {
    let mut cluster = Cluster::start().await;
    cluster.scan(1).await;
    cluster.healthy().await;
    cluster.nodes[0].kill();
    next_token(&cluster.client().await).await;
    cluster.run("backup save live").succeeds().await;
    cluster.run("backup save survivor --from-data-dir data0").succeeds().await;
    let id = cluster.admin().status().await.cluster_id.unwrap();
    let position = async |file| {
        let line = cluster.run(&format!("backup check {file}")).succeeds().await;
        assert!(line.contains(&id) && line.contains("far older") == (file == "survivor"), "{line}");
        let words: Vec<_> = line.split([' ', ',']).collect();
        [words[5], words[8]].map(|number| number.parse::<u64>().unwrap())
    };
    assert!(position("survivor").await < position("live").await);
}

#[tokio::test]
async fn a_file_that_is_no_whole_backup_founds_nothing() {
    let (old, new) = tokio::join!(Cluster::start(), Cluster::uninitialized(""));
    old.run("backup save backup").succeeds().await;
    let good = fs::read(old.path("backup")).unwrap();
    let newer = [b"allot backup 2", &good[14..]].concat();
    for (file, cause) in [
        (&good[..good.len() - 1], "damaged or cut short"),
        (&newer, "format 2, and this binary reads format 1"),
        (b"id = 1", "not a backup"),
        (b"", "empty"),
    ] {
        fs::write(new.path("backup"), file).unwrap();
        for command in ["backup check backup", "backup restore backup"] {
            assert_has(&new.run(command).fails().await, cause);
        }
        assert_eq!(fs::read(new.path("backup")).unwrap(), file);
    }
    fs::write(new.path("backup"), good).unwrap();
    new.run("backup restore backup").succeeds().await;
}

#[tokio::test]
async fn a_backup_goes_through_a_pipe() {
    let (old, new) = tokio::join!(Cluster::start(), Cluster::uninitialized(""));
    old.scan(1).await;
    let pipe = format!(
        "allot backup save --stdout --endpoints {} | allot backup restore /dev/stdin --endpoints {}",
        old.addresses[0],
        new.addresses.join(",")
    );
    let mut shell = std::process::Command::new("sh");
    Process::spawn(shell.args(["-c", &pipe]).env("PATH", path_with_allot())).succeeds().await;
    assert_eq!(new.client().await.scans().await.unwrap()[0].id, "q");
}
