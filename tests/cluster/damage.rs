//! A node whose data has gone bad loses nothing for the cluster, and a torn write is no damage.

use std::fs;
use std::path::{Path, PathBuf};

use allot_client::ScanOptions;
use allot_client::cluster::Role;

use crate::support::*;

const MARKER: &str = "a spec that is easy to find on the disk";
const LOSS: &str = "has lost data to damage";
const WAL_HEADER_BYTES: usize = 7;

fn files(data_dir: &Path, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(data_dir.join("db")).unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(all.filter(|it| it.extension() == Some(extension.as_ref())));
    files.sort();
    files
}

/// Changes every file of this kind that has the marker, given the marker's place.
fn spoil(data_dir: &Path, extension: &str, change: impl Fn(&mut [u8], usize)) {
    let spoil_one = |path: &PathBuf| {
        let mut bytes = fs::read(path).unwrap();
        let at = bytes.windows(MARKER.len()).position(|window| window == MARKER.as_bytes())?;
        change(&mut bytes, at);
        fs::write(path, bytes).ok()
    };
    assert!(files(data_dir, extension).iter().filter_map(spoil_one).count() > 0);
}

/// Where the header is of the record that has this place. It must be in the log's first block.
fn record_at(wal: &[u8], place: usize) -> usize {
    let next = |&at: &usize| {
        let length = u16::from_le_bytes([*wal.get(at + 4)?, wal[at + 5]]);
        Some(at + WAL_HEADER_BYTES + usize::from(length))
    };
    std::iter::successors(Some(0), next).take_while(|&at| at <= place).last().unwrap()
}

/// Appends what a power cut leaves of a write: a record of full length, whose end is zeros.
fn tear(data_dir: &Path) {
    let path = files(data_dir, "log").pop().unwrap();
    let mut wal = fs::read(&path).unwrap();
    let mut record = wal[record_at(&wal, wal.len() - 1)..].to_vec();
    let half = record.len() / 2;
    record[half..].fill(0);
    wal.extend(record);
    fs::write(path, wal).unwrap();
}

async fn start_two_scans(cluster: &Cluster) {
    let client = cluster.client().await;
    client.start_scan("first", ScanOptions::new(1).spec(format!("{MARKER:900}"))).await.unwrap();
    client.start_scan("second", ScanOptions::new(1)).await.unwrap();
}

async fn assert_has_both_scans(cluster: &Cluster) {
    let scans = cluster.client().await.scans().await.unwrap();
    assert_eq!(Vec::from_iter(scans.iter().map(|scan| &*scan.id)), ["first", "second"]);
}

#[tokio::test]
async fn a_node_that_lost_acknowledged_writes_elects_nobody_who_lacks_them() {
    let flip_length: fn(&mut [u8], usize) = |wal, at| wal[record_at(wal, at) + 5] ^= 0x40;
    let zero_sector: fn(&mut [u8], usize) = |wal, at| {
        let header = record_at(wal, at);
        wal[header..][..512].fill(0);
    };
    for change in [flip_length, zero_sector] {
        let mut cluster = Cluster::start().await;
        cluster.healthy().await;
        let leader = cluster.leader().await;
        let (damaged, behind) = ((leader + 1) % 3, (leader + 2) % 3);
        cluster.nodes[behind].kill();
        start_two_scans(&cluster).await;
        cluster.nodes.iter_mut().for_each(Process::kill);
        spoil(&cluster.data_dir(damaged), "log", change);

        cluster.restart(damaged).await;
        cluster.restart(behind).await;
        assert_has(&cluster.reports(LOSS).await, &cluster.addresses[damaged]);
        // It waits for longer than several elections would take.
        assert_has(&cluster.run("scan list").fails().await, "no leader");
        assert!(cluster.status().await.iter().all(|node| node.role != Role::Leader));

        cluster.restart(leader).await;
        cluster.healthy().await;
        // The repaired node is now the only one besides that has them.
        cluster.nodes[leader].kill();
        assert_has_both_scans(&cluster).await;
    }
}

#[tokio::test]
async fn a_damaged_log_or_snapshot_is_repaired_while_the_others_serve() {
    for (config, extension) in [("", "log"), ("snapshot_entries = 20", "sst")] {
        let mut cluster = Cluster::with_config(config).await;
        start_two_scans(&cluster).await;
        let mut load = Load::start(cluster.client().await).await;
        let written = cluster.status().await.iter().filter_map(|node| node.applied_index).max();
        until("the node to store it", async || {
            let node = cluster.status().await.remove(0);
            let stored = if config.is_empty() { node.applied_index } else { node.snapshot_index };
            (stored > written).then_some(())
        })
        .await;
        cluster.nodes[0].kill();
        spoil(&cluster.data_dir(0), extension, |bytes, at| bytes[at] ^= 1);

        cluster.restart(0).await;
        cluster.nodes[0].says("its data is repaired").await;
        load.goes_on().await;
        assert!(!cluster.data_dir(0).join("db.damaged").exists());
        cluster.healthy().await;
        cluster.run("cluster handover 1").succeeds().await;
        let first = cluster.client().await.scan("first").await.unwrap();
        assert!(first.spec().starts_with(MARKER.as_bytes()));
    }
}

#[tokio::test]
async fn a_torn_write_on_every_node_stops_neither_them_nor_a_backup() {
    let mut cluster = Cluster::start().await;
    start_two_scans(&cluster).await;
    cluster.healthy().await;
    cluster.nodes.iter_mut().for_each(Process::kill);
    (0..3).for_each(|node| tear(&cluster.data_dir(node)));

    cluster.run("backup save torn --from-data-dir data0").succeeds().await;
    assert!(!cluster.run("backup check torn").succeeds().await.contains("damaged"));
    for node in 0..3 {
        cluster.restart(node).await;
        assert!(!cluster.nodes[node].stderr().contains("damaged"));
    }
    assert_has_both_scans(&cluster).await;
}

#[tokio::test]
async fn a_node_with_a_torn_write_starts_with_no_other_to_ask() {
    let mut cluster = Cluster::start().await;
    start_two_scans(&cluster).await;
    cluster.healthy().await;
    let before = cluster.status().await[0].last_log_index;
    cluster.nodes.iter_mut().for_each(Process::kill);
    tear(&cluster.data_dir(0));
    cluster.restart(0).await;
    assert!(cluster.status().await[0].last_log_index >= before);
    assert_eq!(cluster.metric(0, "allot_repairing").await, 0.0);
}

#[tokio::test]
async fn a_last_write_that_every_node_lost_is_given_up_with_a_warning() {
    let mut cluster = Cluster::start().await;
    start_two_scans(&cluster).await;
    cluster.healthy().await;
    cluster.run("scan start third --replicas 1").succeeds().await;
    cluster.healthy().await;
    cluster.nodes.iter_mut().for_each(Process::kill);
    for node in 0..3 {
        let wal = files(&cluster.data_dir(node), "log").pop().unwrap();
        let bytes = fs::read(&wal).unwrap();
        fs::write(wal, &bytes[..bytes.len() - 1]).unwrap();
        cluster.restart(node).await;
    }
    cluster.healthy().await;
    let status = format!("{:?}", cluster.admin().status().await);
    assert_has(&status, "A client may have been told that it was done");
    cluster.client().await.scan("second").await.unwrap();
}

#[tokio::test]
async fn with_every_node_damaged_none_leads_and_the_way_out_that_is_named_works() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client().await;
    client.start_scan("earlier", ScanOptions::new(1)).await.unwrap();
    cluster.healthy().await;
    start_two_scans(&cluster).await;
    cluster.run("scan start third --replicas 1").succeeds().await;
    cluster.healthy().await;
    cluster.nodes.iter_mut().for_each(Process::kill);
    for node in 0..3 {
        spoil(&cluster.data_dir(node), "log", |bytes, at| bytes[at] ^= 1);
        cluster.restart(node).await;
    }
    assert_has(&cluster.reports(LOSS).await, "allot backup save --from-data-dir");
    assert_has(&cluster.run("scan list").fails().await, "no leader");

    cluster.nodes.iter_mut().for_each(Process::kill);
    cluster.run("backup save rest --from-data-dir data0").succeeds().await;
    assert_has(&cluster.run("backup check rest").succeeds().await, "had lost later writes");
    let new = Cluster::uninitialized("").await;
    Process::spawn(new.command("backup restore").arg(cluster.path("rest"))).succeeds().await;
    new.client().await.scan("earlier").await.unwrap();
}

#[tokio::test]
async fn a_follower_on_an_old_copy_of_its_data_is_reported() {
    let mut cluster = Cluster::start().await;
    cluster.healthy().await;
    cluster.nodes[0].kill();
    copy_folder(&cluster.path("data0"), &cluster.path("old")).await;
    let mut load = Load::start(cluster.client().await).await;
    cluster.restart(0).await;
    // With the other follower down, every write has this one's acknowledgement.
    let other = 3 - cluster.leader().await;
    cluster.nodes[other].kill();
    load.goes_on().await;
    cluster.restart(other).await;

    cluster.nodes[0].kill();
    let reverted = cluster.run("serve --config 0.toml --data-dir old");
    reverted.says("listening on").await;
    cluster.reports("node 1 has lost entries that it had acknowledged").await;
    load.goes_on().await;
}
