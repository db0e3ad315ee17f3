//! A node whose data has gone bad stops, or is found out, and the others serve.

use std::fs;
use std::path::Path;

use crate::support::*;

const MARKER: &str = "a spec that is easy to find on the disk";

/// Changes a byte of the marker in every file of this kind. Returns whether there was one.
fn spoil(data_dir: &Path, extension: &str) -> bool {
    let files = fs::read_dir(data_dir.join("db")).unwrap().map(|entry| entry.unwrap().path());
    let spoil_one = |path| {
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(MARKER.len()).position(|window| window == MARKER.as_bytes())?;
        bytes[at] ^= 1;
        fs::write(&path, bytes).ok()
    };
    files.filter(|path| path.extension() == Some(extension.as_ref())).filter_map(spoil_one).count()
        > 0
}

#[tokio::test]
async fn a_damaged_log_or_snapshot_stops_only_its_node() {
    for (config, extension) in [("", "log"), ("snapshot_entries = 20", "sst")] {
        let mut cluster = Cluster::with_config(config).await;
        let client = cluster.client().await;
        client.start_scan("q", allot_client::ScanOptions::new(1).spec(MARKER)).await.unwrap();
        let mut load = Load::start(client).await;
        let written = cluster.status().await.iter().filter_map(|node| node.applied_index).max();
        until("the node to store it", async || {
            let node = cluster.status().await.remove(0);
            let stored = if config.is_empty() { node.applied_index } else { node.snapshot_index };
            (stored > written).then_some(())
        })
        .await;
        cluster.nodes[0].kill();
        assert!(spoil(&cluster.path("data0"), extension));

        let error = cluster.run("serve --config 0.toml").fails().await;
        assert_has(&error, "Its data is damaged: start it with a new id");
        load.goes_on().await;
    }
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
    let finding = "node 1 has lost entries that it had acknowledged";
    until(finding, async || {
        cluster.admin().status().await.problems.iter().find_map(|problem| problem.find(finding))
    })
    .await;
    load.goes_on().await;
}
