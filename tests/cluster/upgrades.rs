//! What older versions wrote opens, what newer ones wrote does not, and the rules rise when all can follow.

use std::path::{Path, PathBuf};

use allot_client::{Client, HoldState, ScanState};
use allot_proto::internal::{self as wire, entry::Payload, peer_client::PeerClient};
use allot_proto::v1::{self, admin_client::AdminClient};
use prost::Message;

use crate::support::*;

/// scripts/make-fixture.sh made it, and says what is in it.
fn format_1() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1")
}

async fn assert_is_whole(client: &Client, unfinished: ScanState) {
    let done = client.scan("done").await.unwrap();
    let mut outputs = Vec::from_iter(collect(&done).await.unwrap().into_iter().map(|it| it.output));
    outputs.sort();
    assert_eq!((done.spec(), outputs.concat()), (&b"a spec"[..], b"012345".into()));
    let report = client.scan("unfinished").await.unwrap().report().await.unwrap();
    assert_eq!((report.summary.state, report.summary.progress.committed_tasks), (unfinished, 2));
    let storage = client.storage("cold").await.unwrap();
    assert_eq!(storage.summary.refs.quota, 7);
    let hold = &storage.holds[0];
    assert_eq!((hold.state, hold.note.as_deref()), (HoldState::Abandoned, Some("a note")));
}

#[tokio::test]
async fn data_directories_of_format_1_serve() {
    let dir = tempfile::tempdir().unwrap();
    let address = |id| format!("127.255.0.1:1740{id}");
    let mut nodes = Vec::new();
    for id in [1, 2] {
        let data = dir.path().join(format!("data{id}"));
        copy_folder(&format_1().join(format!("data{id}")), &data).await;
        let mut serve = allot(&format!("serve --id {id} --listen {} --data-dir", address(id)));
        nodes.push(Process::spawn(serve.arg(data)));
    }
    let options = allot_client::ClientOptions::default().connect_timeout(PATIENCE);
    let client = Client::connect_with([address(1)], options).await.unwrap();
    assert_is_whole(&client, ScanState::Running).await;

    let unfinished = client.scan("unfinished").await.unwrap();
    drain(&join(&unfinished, one_at_a_time("a"), 6).await).await;
    assert_eq!(collect(&unfinished).await.unwrap().len(), 6);
}

/// The release's `backup save --from-data-dir data1` wrote `data1.backup`.
#[tokio::test]
async fn a_snapshot_and_a_log_of_the_release_replay_to_the_same_bytes() {
    let dir = tempfile::tempdir().unwrap();
    copy_folder(&format_1().join("data1"), &dir.path().join("data")).await;
    Process::spawn(allot("backup save new --from-data-dir data").current_dir(&dir))
        .succeeds()
        .await;
    let [old, new] = [format_1().join("data1.backup"), dir.path().join("new")].map(|path| {
        let file = std::fs::read(path).unwrap();
        let record = &file["allot backup 1\n".len()..file.len() - 16];
        wire::BackupRecord { saved_ms: 0, ..wire::BackupRecord::decode(record).unwrap() }
    });
    assert!(old.log_index > 25 && old.state.as_ref().unwrap().scans.len() == 2);
    assert_eq!(new, old);
    assert!(new.encode_to_vec() == old.encode_to_vec());
}

#[tokio::test]
async fn the_rules_rise_once_every_member_is_up_and_none_holds_them() {
    const NAMED: &str = "scan start q --replica-names a,b";
    let mut cluster = Cluster::uninitialized("").await;
    cluster.configure(2, "hold_rules = 1");
    cluster.restart(2).await;
    let mut cluster = cluster.founded().await;
    let mut load = Load::start(cluster.client().await).await;
    assert_has(&cluster.run("access quota app 1MiB").fails().await, "needs version 2 of the rules");
    let holder = format!("node 3 ({})", cluster.addresses[2]);
    assert_has(&cluster.run(NAMED).fails().await, &format!("Remove `hold_rules` from {holder}"));
    assert_has(&cluster.run("status --wait 50s").succeeds().await, "1, knows 2, holds at 1");

    cluster.nodes[2].kill();
    load.goes_on().await;
    assert_has(&cluster.run(NAMED).fails().await, &format!("Start or remove {holder}"));
    assert_eq!(cluster.admin().status().await.rules, Some(1));

    cluster.configure(2, "");
    cluster.restart(2).await;
    cluster.run(NAMED).succeeds().await;
    load.goes_on().await;

    // They never fall.
    cluster.configure(2, "hold_rules = 1");
    cluster.restart(2).await;
    cluster.healthy().await;
    assert_eq!(cluster.metric(2, "allot_rules").await, 2.0);
}

#[tokio::test]
async fn a_backup_of_format_1_restores() {
    let cluster = Cluster::uninitialized("").await;
    Process::spawn(cluster.command("backup restore").arg(format_1().join("backup")))
        .succeeds()
        .await;
    assert_is_whole(&cluster.client().await, ScanState::Failed).await;
}

#[tokio::test]
async fn a_node_halts_on_rules_that_it_does_not_know() {
    let mut cluster = Cluster::uninitialized("").await;
    assert_has(&cluster.run("status").stdout_at_exit().await, env!("CARGO_PKG_VERSION"));
    let status =
        AdminClient::new(cluster.channel(0)).get_node_status(v1::GetNodeStatusRequest {}).await;
    let v1::NodeStatus { node, rules, .. } = status.unwrap().into_inner();

    // The test plays a leader of a later version.
    let batch = wire::Batch { rules: rules + 1, ..Default::default() }.encode_to_vec();
    let id = Some(wire::LogId { term: 1, index: 0 });
    let append = wire::AppendRequest {
        vote: Some(wire::Vote { term: 1, node: 2, committed: true }),
        previous: None,
        entries: vec![wire::Entry {
            id,
            payload: Some(Payload::Batch(batch.into())),
            previous_term: None,
        }],
        committed: id,
    };
    let mut request = tonic::Request::new(futures::stream::iter([append]));
    request.metadata_mut().insert("allot-cluster", "newer".parse().unwrap());
    request.metadata_mut().insert("allot-directory", node.unwrap().directory_id.parse().unwrap());
    let _responses = PeerClient::new(cluster.channel(0)).append(request).await;
    let error = cluster.nodes[0].fails().await;
    assert_has(&error, &format!("version {} of the ledger's rules", rules + 1));
    assert_has(&error, "Upgrade it");
}
