//! A cluster that is slow or short of room keeps its clients, and they keep their connections.

use std::io::Write;
use std::time::Duration;

use allot_client::{ClientOptions, HoldOptions, ScanOptions};
use allot_proto::v1::coordinator_client::CoordinatorClient;
use allot_proto::v1::{self, ErrorCode};
use bytes::Bytes;
use futures::{StreamExt, stream};
use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::support::*;

const USED: &str = "allot_limit_used{name=\"buffer_bytes\"}";

#[tokio::test]
async fn a_slow_answer_is_waited_for_and_not_asked_for_again() {
    let cluster = Cluster::behind_relays("election_timeout = '5s'").await.founded().await;
    cluster.healthy().await;
    let leader = cluster.leader().await;
    let client = allot_client::Client::connect([&cluster.addresses[leader]]).await.unwrap();
    client.start_scan("first", ScanOptions::new(1)).await.unwrap();
    // Each follower opens its two connections to the leader before the count: to forward, and to ask.
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    for follower in followers {
        raw::answer(&cluster.channel(follower), raw::find_scan("first", 0)).await;
        raw::get(&cluster.url(follower, "readyz")).await;
    }
    let (term, connections) = (cluster.term().await, cluster.relays[leader].connections());

    // Each write now takes over a second and a half to reach a majority.
    for follower in followers {
        cluster.relays[follower].set_round_trip(Duration::from_secs(2));
    }
    for id in ["second", "third"] {
        client.start_scan(id, ScanOptions::new(1)).await.unwrap();
    }
    assert_eq!(cluster.relays[leader].connections(), connections);
    cluster.relays.iter().for_each(|relay| relay.set_round_trip(Duration::ZERO));
    assert_eq!(cluster.term().await, term);
}

#[tokio::test]
async fn a_crowd_of_large_writes_is_slowed_and_loses_no_lease() {
    let cluster = Cluster::start().await;
    cluster.run("limit set buffer_bytes=1MiB").succeeds().await;
    let mut crowd = Vec::new();
    for _ in 0..64 {
        let client = cluster.client_with(ClientOptions::default().request_timeout(PATIENCE)).await;
        crowd.push((client.hold_ref(["s"], HoldOptions::default()).await.unwrap(), client));
    }
    let leader = cluster.leader().await;
    let writes = crowd.iter().enumerate().map(async |(number, (_, client))| {
        for round in 0..4 {
            let options = ScanOptions::new(1).spec(vec![0; 64 << 10]);
            client.start_scan(&format!("{number}.{round}"), options).await.unwrap();
        }
    });
    futures::future::join_all(writes).await;

    assert!(cluster.metric(leader, "allot_shed_requests_total").await > 0.0);
    assert_eq!(crowd[0].1.scans().await.unwrap().len(), 256);
    for (held, _) in crowd {
        held.release().await.unwrap();
    }
}

#[tokio::test]
async fn half_sent_requests_count_and_are_bounded() {
    const SENT_BYTES: usize = 900 << 10;
    let cluster = Cluster::start().await;
    cluster.run("limit set buffer_bytes=8MiB").succeeds().await;
    let mut load = Load::start(cluster.client().await).await;
    let leader = cluster.leader().await;

    let socket = TcpStream::connect(&cluster.addresses[leader]).await.unwrap();
    let (mut calls, connection) = h2::client::handshake(socket).await.unwrap();
    let connection = tokio::spawn(connection);
    let half = Bytes::from([&[0][..], &(1_u32 << 20).to_be_bytes(), &[0; SENT_BYTES]].concat());
    let mut responses = Vec::new();
    for _ in 0..40 {
        let url = format!("http://{}/allot.v1.Coordinator/Call", cluster.addresses[leader]);
        let call =
            tonic::codegen::http::Request::post(url).header("content-type", "application/grpc");
        calls = calls.ready().await.unwrap();
        let (response, mut body) = calls.send_request(call.body(()).unwrap(), false).unwrap();
        body.send_data(half.clone(), false).unwrap();
        responses.push(async move { (response.await, body) });
    }
    // A connection's share has room for one, and one more may arrive without room.
    let mut refusals = stream::FuturesUnordered::from_iter(responses);
    for _ in 0..38 {
        let response = soon("a refusal", refusals.next()).await.unwrap().0.unwrap();
        assert_eq!(
            tonic::Status::from_header_map(response.headers()).unwrap().code(),
            tonic::Code::ResourceExhausted
        );
    }
    let is_counted = async || cluster.metric(leader, USED).await >= SENT_BYTES as f64;
    until("the rest to count", async || is_counted().await.then_some(())).await;
    load.goes_on().await;
    assert!(cluster.metric(leader, USED).await < 2.5 * SENT_BYTES as f64);
    connection.abort();
    until("it to be freed", async || (!is_counted().await).then_some(())).await;
}

#[tokio::test]
async fn a_follower_forwards_thousands_of_requests_that_reach_the_leader_at_once() {
    const REQUESTS: usize = 5000;
    let cluster = Cluster::with_config("election_timeout = '5s'").await;
    cluster.healthy().await;
    let leader = cluster.leader().await;
    let (follower, request) = ((leader + 1) % 3, raw::find_scan("q", 0));
    raw::answer(&cluster.channel(follower), request.clone()).await;

    cluster.nodes[leader].signal(Signal::STOP);
    let mut client = CoordinatorClient::new(cluster.channel(follower));
    // The follower answers the last by itself, once it has passed on the others.
    let last = v1::Request { cluster_id: "another".into(), ..request.clone() };
    let requests = stream::repeat(request).take(REQUESTS).chain(stream::iter([last]));
    let mut responses = client.stream(requests).await.unwrap().into_inner().map(Result::unwrap);
    assert_eq!(raw::code(&responses.next().await.unwrap()), Some(ErrorCode::WrongCluster));
    cluster.nodes[leader].signal(Signal::CONT);
    let responses: Vec<_> = responses.collect().await;
    assert_eq!(responses.len(), REQUESTS);
    for response in responses {
        assert_ne!(raw::code(&response), Some(ErrorCode::Unavailable), "{response:?}");
    }
}

#[tokio::test]
async fn a_crowd_that_connects_at_once_does_not_push_out_its_first() {
    let mut cluster = Cluster::start().await;
    // With so few files, 16 connections may be silent beside those on the 64 seats.
    cluster.restart_with_open_files(0, 128).await;

    let connect = |_| std::net::TcpStream::connect(&cluster.addresses[0]).unwrap();
    let crowd = Vec::from_iter((0..50).map(connect));
    for mut socket in crowd.iter().rev() {
        socket.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
        assert_has(&std::io::read_to_string(socket).unwrap(), "HTTP/1.0 ");
    }
}
