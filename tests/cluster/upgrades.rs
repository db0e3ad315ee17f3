//! What older versions wrote opens, and what newer ones wrote does not.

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
