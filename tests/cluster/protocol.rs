//! The gRPC protocol, as a client in another language would use it.

use std::time::Duration;

use allot_proto::v1::coordinator_client::CoordinatorClient;
use allot_proto::v1::{self, ErrorCode, operation, outcome, request, response};
use futures::{StreamExt, stream};

use crate::support::raw::{Lease, answer, call, code, find_scan};
use crate::support::*;

fn outcome(response: v1::Response) -> outcome::Kind {
    let Some(response::Kind::Write(mut reply)) = response.kind else { panic!("{response:?}") };
    reply.outcomes.remove(0).kind.unwrap()
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_acts_once_under_a_new_leader() {
    let mut cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    let (number, replica) = (scan.number(), String::from("a"));
    let lease = Lease::open(&cluster.channel(0)).await;
    let ranges = vec![v1::MarkRange { begin: 0, end: 4, bytes: 4 }];
    let parts = vec![v1::Part { name: "p".into(), marks: 4, checksum: String::new(), ranges }];
    let names = v1::Names::Files.into();
    let announce =
        v1::Announce { scan: number, replica: replica.clone(), names, parts, ..Default::default() };
    answer(&cluster.channel(0), lease.write(1, operation::Kind::Announce(announce))).await;

    let claim = v1::Claim {
        scan: number,
        replica,
        byte_budget: 1,
        proposals: vec![2],
        ..Default::default()
    };
    let commit = v1::Commit { scan: number, token: 1, output: "once".into() };
    let grants = vec![v1::Grant { task: 2, token: 1 }];
    let claimed =
        outcome::Kind::Claimed(v1::Claimed { grants, free_bytes: 3, ..Default::default() });
    for (write, held_and_committed, expected) in [
        (lease.write(2, operation::Kind::Claim(claim)), (1, 0), claimed),
        (
            lease.write(3, operation::Kind::Commit(commit)),
            (0, 1),
            outcome::Kind::Accepted(v1::Accepted {}),
        ),
    ] {
        let has_acted = async || {
            let progress = scan.report().await.unwrap().summary.progress;
            (progress.held_tasks, progress.committed_tasks) == held_and_committed
        };
        let leader = cluster.leader().await;
        let mut client = CoordinatorClient::new(cluster.channel(leader));
        let mut unread = Vec::new();
        until("the write to act", async || {
            unread.push(
                client
                    .stream(stream::iter([write.clone()]).chain(stream::pending()))
                    .await
                    .unwrap(),
            );
            has_acted().await.then_some(())
        })
        .await;
        cluster.nodes[leader].kill();

        assert_eq!(outcome(answer(&cluster.channel((leader + 1) % 3), write).await), expected);
        assert!(has_acted().await);
        cluster.restart(leader).await;
    }
}

#[tokio::test]
async fn a_follower_forwards_and_names_the_leader() {
    let cluster = Cluster::start().await;
    let ping = v1::Request { kind: Some(request::Kind::Ping(v1::Ping {})), ..Default::default() };
    until("two followers to name the one that does not forward", async || {
        let mut named = Vec::new();
        for node in 0..3 {
            let response = answer(&cluster.channel(node), ping.clone()).await;
            assert!(matches!(response.kind, Some(response::Kind::Members(_))), "{response:?}");
            named.push(response.leader_address);
        }
        let leader = &cluster.addresses[named.iter().position(String::is_empty)?];
        (named.iter().filter(|name| *name == leader).count() == 2).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_leader_without_a_quorum_ends_its_waits_and_answers_no_read() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await;
    let read = |wait_ms| find_scan("never", wait_ms);
    let mut client = CoordinatorClient::new(cluster.channel(leader));
    let mut responses =
        client.stream(stream::iter([read(30_000), read(0)])).await.unwrap().into_inner();
    // Once the second read is answered, the first is waiting.
    responses.message().await.unwrap();
    cluster.nodes[(leader + 1) % 3].kill();
    cluster.nodes[(leader + 2) % 3].kill();
    assert_eq!(code(&call(&cluster.channel(leader), read(0)).await), Some(ErrorCode::Unavailable));
    assert_eq!(code(&responses.message().await.unwrap().unwrap()), Some(ErrorCode::Unavailable));
}

#[tokio::test]
async fn malformed_requests_get_typed_errors() {
    let cluster = Cluster::start().await;
    let node = &cluster.channel(0);
    let lease = Lease::open(node).await;
    let start = |spec_bytes| {
        let start = v1::StartScan {
            id: "q".into(),
            replicas: 1,
            spec: vec![0; spec_bytes].into(),
            ..Default::default()
        };
        lease.write(1, operation::Kind::StartScan(start))
    };
    let many = v1::Write {
        lease: lease.id,
        sequence: 1,
        operations: vec![v1::Operation::default(); 1025],
    };
    for (request, expected) in [
        (start(5 << 20), ErrorCode::TooLarge),
        (lease.request(request::Kind::Write(many)), ErrorCode::TooLarge),
        (v1::Request { cluster_id: String::new(), ..start(0) }, ErrorCode::InvalidArgument),
        (v1::Request { cluster_id: "other".into(), ..start(0) }, ErrorCode::WrongCluster),
        (v1::Request::default(), ErrorCode::InvalidArgument),
        (
            Lease { id: 99, cluster_id: lease.cluster_id.clone() }
                .write(1, operation::Kind::CloseLease(v1::CloseLease {})),
            ErrorCode::LeaseExpired,
        ),
    ] {
        assert_eq!(code(&answer(node, request).await), Some(expected));
    }
    assert!(cluster.client().await.scans().await.unwrap().is_empty());
}

#[tokio::test]
async fn waiting_requests_share_log_entries() {
    let cluster = Cluster::start().await;
    let leader = cluster.leader().await;
    let open = |number: u128| {
        let open = v1::OpenLease { nonce: number.to_le_bytes().to_vec().into(), ttl_ms: None };
        v1::Request { kind: Some(request::Kind::OpenLease(open)), ..Default::default() }
    };
    let mut client = CoordinatorClient::new(cluster.channel(leader));
    let responses = client.stream(stream::iter((0..2000).map(open))).await.unwrap().into_inner();
    let opened = responses
        .filter(|response| std::future::ready(code(response.as_ref().unwrap()).is_none()))
        .count()
        .await;
    let entries = cluster.status().await[leader].last_log_index.unwrap();
    assert!(opened as u64 > 2 * entries, "{opened} leases took {entries} entries");
}

#[tokio::test]
async fn idle_coordinators_write_nothing() {
    let cluster = Cluster::start().await;
    for command in ["scan start q --replicas 1", "scan cancel q", "scan close q"] {
        cluster.run(command).succeeds().await;
    }
    let waiting = cluster.run("work never --replica a --dir . --allow-empty");
    waiting.says("waiting for scan").await;
    let observe = async || {
        let settled =
            |nodes: &Vec<allot_client::cluster::Node>| nodes.iter().all(|node| node.lag == Some(0));
        let node =
            until("no lag", async || Some(cluster.status().await).filter(settled)).await.remove(0);
        (node.last_log_index.unwrap(), node.term.unwrap())
    };
    let (index, term) = observe().await;
    // An absence can only be watched for. A running timer would write six times meanwhile.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let (later_index, later_term) = observe().await;
    // A leader begins its term with one entry.
    assert!(later_index - index <= later_term - term, "the log grew from {index} to {later_index}");
}
