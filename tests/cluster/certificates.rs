//! Certificates that are renewed or revoked, and a CA that changes, while the cluster runs.

use std::fs;
use std::time::Duration;

use allot_client::{ClientOptions, ScanOptions};
use allot_proto::internal::peer_client::PeerClient;
use allot_proto::internal::{Caller, ForwardRequest, VoteRequest};
use allot_proto::v1::admin_client::AdminClient;
use allot_proto::v1::coordinator_client::CoordinatorClient;
use allot_proto::v1::{self, response};
use allot_transport::Holder;
use futures::StreamExt;
use tonic::transport::Channel;

use crate::support::*;

/// Waits until each node shows the certificate that is in its folder now.
async fn nodes_take_up_files(cluster: &Cluster) {
    let file = cluster.path("certs").join(cluster.host()).join("tls.crt");
    let serial = Holder::read(&file).unwrap().serial;
    for node in &cluster.nodes {
        node.says(&serial).await;
    }
}

/// Returns once a stream has been answered. The inner future ends with that stream.
async fn open_stream(channel: &Channel) -> impl Future<Output = ()> + use<> {
    let requests =
        futures::stream::iter([raw::find_scan("q", 0)]).chain(futures::stream::pending());
    let mut client = CoordinatorClient::new(channel.clone());
    let mut responses = client.stream(requests).await.unwrap().into_inner();
    responses.message().await.unwrap();
    async move { assert!(soon("the stream's end", responses.message()).await.is_err()) }
}

#[tokio::test]
async fn certificates_are_renewed_under_load_with_no_restart() {
    let cluster = Cluster::with_tls().await;
    let mut load = Load::start(cluster.client().await).await;
    let expiry = async || cluster.metric(0, "allot_certificate_expiry_timestamp_seconds").await;
    let (first, host) = (expiry().await, cluster.host());
    let renew = async |life| {
        cluster
            .run(&format!("certs --coordinator {host} --client app --valid-for {life}"))
            .succeeds()
            .await;
        nodes_take_up_files(&cluster).await;
    };
    let warnings = async || {
        let mut status = cluster.run("status --wait 1m");
        status.succeeds().await;
        status.stderr()
    };

    renew("5m").await;
    assert_has(&warnings().await, "Renew it with `allot certs`");
    fs::write(cluster.path("certs").join(host).join("tls.key"), "").unwrap();
    cluster.nodes[0].says("keeps its old certificate").await;
    assert_has(&warnings().await, "could not start with the files in `tls_dir`: cannot read");
    load.goes_on().await;

    renew("2years").await;
    assert!(!warnings().await.contains("certificate"));
    assert!(expiry().await > first + 300.0 * 24.0 * 3600.0);
    load.goes_on().await;
}

#[tokio::test]
async fn the_ca_changes_in_three_steps_with_no_restart() {
    let cluster = Cluster::with_tls().await;
    cluster.run("certs --dir new --admin ops").succeeds().await;
    copy_folder(&cluster.path("certs/app"), &cluster.path("old")).await;
    let old = raw::channel(&cluster.addresses[0], Some(&cluster.path("old")));
    let end_of_old_stream = open_stream(&old).await;
    let mut load = Load::start(cluster.client().await).await;

    let renew = format!("certs --coordinator {} --admin ops --client app", cluster.host());
    let read = |file| fs::read(cluster.path(file)).unwrap();
    let both = [read("certs/ca.crt"), read("new/ca.crt")].concat();
    let steps = [("ca.crt", both), ("ca.key", read("new/ca.key")), ("ca.crt", read("new/ca.crt"))];
    for (file, contents) in steps {
        fs::write(cluster.path("certs").join(file), contents).unwrap();
        cluster.run(&renew).succeeds().await;
        nodes_take_up_files(&cluster).await;
        load.goes_on().await;
    }
    end_of_old_stream.await;
    cluster.healthy().await;
    assert_has(&cluster.run("status --tls-dir old").fails().await, "another CA");

    assert_has(&cluster.run("certs --client ops").fails().await, "has the role \"admin\"");
    fs::copy(cluster.path("old/ca.crt"), cluster.path("certs/ca.crt")).unwrap();
    assert_has(&cluster.run(&renew).fails().await, "no certificate in ca.crt goes with ca.key");
}

#[tokio::test]
async fn a_revoked_certificate_loses_its_open_connections_and_its_successor_goes_on() {
    let cluster = Cluster::with_tls().await;
    let mut load = Load::start(cluster.client().await).await;
    copy_folder(&cluster.path("certs/app"), &cluster.path("stolen")).await;
    let mut stream_ends = Vec::new();
    for address in &cluster.addresses {
        let channel = raw::channel(address, Some(&cluster.path("stolen")));
        stream_ends.push(open_stream(&channel).await);
    }

    cluster.run("certs --client app").succeeds().await;
    cluster.run("access revoke stolen").succeeds().await;
    futures::future::join_all(stream_ends).await;
    assert_has(&cluster.run("scan list --tls-dir stolen").fails().await, "\"app\" is revoked");
    // It had connected with the old one, and keeps its lease.
    load.goes_on().await;

    cluster.run("access reinstate stolen/tls.crt").succeeds().await;
    cluster.run("scan list --tls-dir stolen").succeeds().await;

    // What `openssl x509 -serial` prints for that file.
    let serial = "serial=366F155614A03558349F65779FC05526783009B5";
    fs::copy("tests/certificates/sound.pem", cluster.path("sound.pem")).unwrap();
    cluster.run(&format!("access revoke --name sound --serial {serial}")).succeeds().await;
    cluster.run("access reinstate sound.pem").succeeds().await;
}

#[tokio::test]
async fn a_follower_that_has_not_heard_of_a_revocation_gets_nothing_done() {
    let cluster = Cluster::with_tls().await;
    cluster.run("access revoke --name app").succeeds().await;
    let leader = cluster.leader().await;
    let channel = cluster.channel_as(leader, cluster.host());
    let mut admin = AdminClient::new(channel.clone());
    let status = admin.get_node_status(v1::GetNodeStatusRequest {}).await.unwrap().into_inner();
    for name in ["app", "other"] {
        for request in [raw::Lease::opening(), raw::find_scan("q", 0)] {
            let caller = Caller { name: name.into(), ..Default::default() };
            let forwarded = ForwardRequest { request: Some(request), caller: Some(caller) };
            let mut call = tonic::Request::new(forwarded);
            let directory_id = &status.node.as_ref().unwrap().directory_id;
            call.metadata_mut().insert("allot-cluster", status.cluster_id.parse().unwrap());
            call.metadata_mut().insert("allot-directory", directory_id.parse().unwrap());
            let mut peer = PeerClient::new(channel.clone());
            let answer = peer.forward(call).await.unwrap().into_inner().kind.unwrap();
            let is_shut_out =
                matches!(&answer, response::Kind::Error(it) if it.message.contains("revoked"));
            assert_eq!(is_shut_out, name == "app", "{answer:?}");
        }
    }
}

#[tokio::test]
async fn the_tasks_of_a_revoked_name_go_to_others() {
    let cluster = Cluster::with_tls().await;
    let scan = cluster.client_as("ops").await.start_scan("q", ScanOptions::new(1)).await.unwrap();
    let app = cluster.client_with(ClientOptions::default().lease(Duration::from_secs(2))).await;
    let revoked = join(&app.scan("q").await.unwrap(), one_at_a_time("revoked"), 1).await;
    let task = next_task(&revoked).await;
    cluster.run("access revoke --name app").succeeds().await;
    cluster.run("certs --client app").succeeds().await;

    let _late = tokio::spawn(task.commit("late"));
    drain(&join(&scan, one_at_a_time("sound"), 1).await).await;
    let commits = collect(&scan).await.unwrap();
    assert_eq!(Vec::from_iter(commits.iter().map(|commit| &commit.replica)), ["sound"]);
}

#[tokio::test]
async fn a_coordinators_certificate_is_revoked_only_once_no_member_shows_it() {
    let cluster = Cluster::with_tls().await;
    let (mut load, host) = (Load::start(cluster.client().await).await, cluster.host());
    copy_folder(&cluster.path("certs").join(host), &cluster.path("old")).await;
    for command in ["access revoke old", &format!("access revoke --name {host}")] {
        assert_has(&cluster.run(command).fails().await, "uses that certificate");
    }

    cluster.run(&format!("certs --coordinator {host}")).succeeds().await;
    nodes_take_up_files(&cluster).await;
    cluster.run("access revoke old").succeeds().await;
    // The members had connected to each other with the old one.
    cluster.healthy().await;
    load.goes_on().await;
    copy_folder(&cluster.path("old/."), &cluster.path("certs").join(host)).await;
    for (node, address) in cluster.nodes.iter().zip(&cluster.addresses) {
        node.says("keeps its old certificate").await;
        let channel = raw::channel(address, Some(&cluster.path("old")));
        let mut peer = PeerClient::new(channel);
        let refusal = peer.request_vote(VoteRequest::default()).await;
        assert_has(refusal.unwrap_err().message(), "is revoked");
    }
}
