//! Links that are long or narrow, or lead to the wrong node.

use std::time::{Duration, Instant};

use allot_client::ScanOptions;

use crate::support::*;

async fn far_apart(round_trip_ms: u64, config: &str) -> Cluster {
    let cluster = Cluster::behind_relays(config).await;
    set_round_trip(&cluster, round_trip_ms);
    cluster.founded().await
}

fn set_round_trip(cluster: &Cluster, ms: u64) {
    cluster.relays.iter().for_each(|relay| relay.set_round_trip(Duration::from_millis(ms)));
}

#[tokio::test]
async fn at_a_round_trip_of_200_ms_one_leader_serves_and_another_follows_it() {
    let mut cluster = far_apart(200, "").await;
    cluster.healthy().await;
    let (term, scan) = (cluster.term().await, cluster.scan(1).await);
    let replica = join(&scan, one_at_a_time("a"), 8).await;
    for _ in 0..6 {
        next_task(&replica).await.commit("").await.unwrap();
    }
    assert_eq!(cluster.term().await, term);

    let leader = cluster.leader().await;
    cluster.nodes[leader].kill();
    drain(&replica).await;
    assert_eq!(collect(&scan).await.unwrap().len(), 8);
}

#[tokio::test]
async fn a_killed_leader_is_replaced_before_its_silence_could_show() {
    let mut cluster = Cluster::with_config("election_timeout = '5s'").await;
    cluster.healthy().await;
    let (client, leader) = (cluster.client().await, cluster.leader().await);
    cluster.nodes[leader].kill();
    let silence = Duration::from_secs(5);
    let started = tokio::time::timeout(silence, client.start_scan("q", ScanOptions::new(1))).await;
    started.expect("the followers waited for the timeout").unwrap();
}

#[tokio::test]
async fn a_leader_pauses_between_its_calls_to_a_dead_follower() {
    const CALLS: u32 = 300;
    /// By design there are fewer than 100, with the heartbeats. A slow machine makes fewer still.
    const MOST_CALLS_A_SECOND: f64 = 200.0;
    let mut cluster = Cluster::start().await;
    cluster.healthy().await;
    let follower = (cluster.leader().await + 1) % 3;
    cluster.nodes[follower].kill();
    let port = tokio::net::TcpListener::bind(cluster.listen_address(follower)).await.unwrap();
    let began = Instant::now();
    cluster.scan(1).await;
    for _ in 0..CALLS {
        soon("a call", port.accept()).await.unwrap();
    }
    let rate = f64::from(CALLS) / began.elapsed().as_secs_f64();
    assert!(rate < MOST_CALLS_A_SECOND, "{rate}");
}

#[tokio::test]
async fn a_link_that_is_too_long_is_reported_with_the_setting_that_mends_it() {
    let mut cluster = far_apart(0, "").await;
    set_round_trip(&cluster, 420);
    cluster.reports("too long for an `election_timeout` of 400 ms").await;
    for node in 0..3 {
        cluster.configure(node, "election_timeout = '1s'");
        cluster.restart(node).await;
    }
    cluster.healthy().await;
}

#[tokio::test]
async fn a_message_that_takes_seconds_on_a_clients_link_arrives_in_each_direction() {
    let cluster = far_apart(0, "").await;
    cluster.healthy().await;
    // The coordinators' own connections are open by now, and stay wide.
    cluster.relays.iter().for_each(|relay| relay.narrow_to(40_000));
    let (client, spec) = (cluster.client().await, vec![7; 60_000]);
    let there_and_back = async {
        client.start_scan("large", ScanOptions::new(1).spec(spec.clone())).await?;
        client.scan("large").await
    };
    assert!(soon("the spec", there_and_back).await.unwrap().spec() == spec);
}

#[tokio::test]
async fn frequent_elections_are_reported_and_handovers_are_not() {
    let cluster = Cluster::start().await;
    for id in [1, 2, 3, 1, 2, 3] {
        cluster.run(&format!("cluster handover {id}")).succeeds().await;
    }
    let status = cluster.admin().status().await;
    assert!(!format!("{status:?}").contains("elections"), "{status:?}");

    for _ in 0..4 {
        let (leader, term) = (cluster.leader().await, cluster.term().await);
        cluster.nodes[leader].signal(rustix::process::Signal::STOP);
        until("an election", async || (cluster.term().await > term).then_some(())).await;
        cluster.nodes[leader].signal(rustix::process::Signal::CONT);
        until("it to follow", async || {
            (cluster.status().await[leader].role == allot_client::cluster::Role::Follower)
                .then_some(())
        })
        .await;
    }
    assert_has(&cluster.reports("elections within").await, "raise `election_timeout`");
}

#[tokio::test]
async fn an_address_that_leads_to_another_node_is_named() {
    let cluster = far_apart(0, "").await;
    for (node, relay) in cluster.relays.iter().enumerate() {
        relay.lead_to(cluster.listen_address((node + 1) % 3));
    }
    let address = &cluster.addresses[0];
    cluster
        .reports(&format!("reaches node 2 at {address}, which is the address of member 1"))
        .await;
    cluster.nodes[2].says("reached the wrong node").await;

    for (node, relay) in cluster.relays.iter().enumerate() {
        relay.lead_to(cluster.listen_address(node));
    }
    cluster.healthy().await;
}

#[tokio::test]
async fn a_connection_to_the_wrong_node_is_given_up() {
    // A new leader would bring new connections.
    let cluster = far_apart(0, "election_timeout = '2s'").await;
    let leader = cluster.leader().await;
    let [first, second] = [1, 2].map(|step| (leader + step) % 3);

    // What the leader sends to a follower.
    cluster.relays[first].lead_to(cluster.listen_address(second));
    cluster.scan(1).await;
    cluster.nodes[leader].says("reached the wrong node").await;
    cluster.nodes[second].says("reached the wrong node").await;
    cluster.relays[first].lead_new_connections_to(cluster.listen_address(first));
    cluster.healthy().await;

    // What a follower passes on to the leader.
    cluster.relays[leader].lead_to(cluster.listen_address(second));
    let follower = cluster.channel(first);
    until("the wrong node's refusal", async || {
        let response = raw::call(&follower, raw::find_scan("q", 0)).await;
        format!("{response:?}").contains("does not have the data directory").then_some(())
    })
    .await;
    cluster.relays[leader].lead_new_connections_to(cluster.listen_address(leader));
    assert_eq!(raw::code(&raw::answer(&follower, raw::find_scan("q", 0)).await), None);
    assert!(!cluster.nodes[second].stderr().contains("an empty data directory"));
}
