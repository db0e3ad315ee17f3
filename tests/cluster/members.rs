//! Changing the members and the leader, while scans run.

use std::fs;

use allot_client::Client;
use allot_client::cluster::Role;
use rustix::process::Signal;

use crate::support::*;

async fn voters(cluster: &Cluster) -> Vec<u64> {
    let members = cluster.admin().status().await.members;
    members.iter().filter(|member| member.votes).map(|member| member.id).collect()
}

/// With over a megabyte.
async fn fill_ledger(cluster: &Cluster) {
    let scan = cluster.scan(1).await;
    let replica = join(&scan, one_at_a_time("a"), 20).await;
    while let Some(task) = replica.next().await.unwrap() {
        task.commit(vec![0; 60_000]).await.unwrap();
    }
}

#[tokio::test]
async fn a_client_follows_a_cluster_in_which_every_member_is_replaced() {
    let mut cluster = Cluster::with_config("snapshot_entries = 20").await;
    let mut load = Load::start(Client::connect(&cluster.addresses[..1]).await.unwrap()).await;
    until("a purge", async || (cluster.status().await[0].purged_index > Some(0)).then_some(()))
        .await;
    // One that is dead, one that leads, and one in two steps.
    cluster.nodes[0].kill();
    let address = cluster.start_another().await;
    cluster.run(&format!("member replace 1 {address}")).succeeds().await;
    cluster.nodes[3].says("received a snapshot").await;

    assert_eq!(cluster.run("cluster handover 2").succeeds().await, "node 2 leads\n");
    let address = cluster.start_another().await;
    cluster.run(&format!("member replace 2 {address}")).succeeds().await;

    let address = cluster.start_another().await;
    cluster.run(&format!("member add {address}")).succeeds().await;
    assert_eq!(voters(&cluster).await, [3, 4, 5, 6]);
    cluster.run("member remove 3").succeeds().await;
    assert_has(&cluster.run("status").fails().await, "was removed from the cluster. Stop it");

    load.goes_on().await;
    cluster.nodes[..3].iter_mut().for_each(Process::kill);
    load.goes_on().await;
    cluster.addresses.drain(..3);
    cluster.healthy().await;
    assert_has(&cluster.run("member list").succeeds().await, &format!("6   {address}  yes"));
}

#[tokio::test]
async fn a_change_that_would_lose_the_quorum_is_refused() {
    let mut cluster = Cluster::start().await;
    cluster.nodes[2].kill();
    for living in [1, 2] {
        let refusal = cluster.run(&format!("member remove {living}")).fails().await;
        assert_has(&refusal, "that would lose the quorum");
        assert_has(&refusal, "node 3 would be down");
    }
    assert_has(&cluster.run("member remove 9").fails().await, "no member has the id 9");
    let mistyped = format!("member replace 3 {}", cluster.addresses[1]);
    assert_has(&cluster.run(&mistyped).fails().await, "is member 2, which votes already");
    assert_eq!(voters(&cluster).await, [1, 2, 3]);

    cluster.run("member remove 3").succeeds().await;
    assert_has(&cluster.run("member remove 2").fails().await, "one member with the only copy");
    assert_has(&cluster.run("status").fails().await, "only 2 members vote");
    let late = format!("member replace 3 {}", cluster.start_another().await);
    assert_has(&cluster.run(&late).fails().await, "member 3 was removed earlier");
}

#[tokio::test]
async fn a_half_done_replacement_at_the_same_address_is_reported() {
    let mut cluster = Cluster::with_config("snapshot_entries = 5").await;
    fill_ledger(&cluster).await;
    cluster.nodes[2].kill();
    let serve = async |id| {
        let node = cluster.run(&format!("serve --config 2.toml --id {id} --data-dir new{id}"));
        node.says("listening on").await;
        node
    };
    let mut learner = serve(4).await;
    learner.limit_file_size(200_000);
    let replace = format!("member replace 3 {}", cluster.addresses[2]);
    let mut first = cluster.run(&replace);
    learner.exits().await;
    first.kill();

    learner = serve(4).await;
    let is_learner = |node: &allot_client::cluster::Node| node.role == Role::Learner;
    until("a learner", async || cluster.status().await.iter().any(is_learner).then_some(())).await;
    let problems = cluster.run("status").fails().await;
    assert_has(&problems, "member 3 is down");
    assert_has(&problems, "does not vote yet");
    assert_eq!(cluster.metric(0, "allot_learners").await, 1.0);

    learner.kill();
    let _next = serve(5).await;
    assert_has(&cluster.run(&replace).fails().await, "Run `allot member remove 4` first");
    cluster.run("member remove 4").succeeds().await;
    cluster.run(&replace).succeeds().await;
    cluster.healthy().await;
}

#[tokio::test]
async fn a_node_votes_only_once_it_has_caught_up_and_an_interrupted_change_is_run_again() {
    let mut cluster = Cluster::with_config("snapshot_entries = 5").await;
    fill_ledger(&cluster).await;
    let mut load = Load::start(cluster.client().await).await;

    // It can join, and dies of the first file that is large enough for the ledger.
    let address = cluster.start_another().await;
    cluster.nodes[3].limit_file_size(200_000);
    let replace = format!("member replace 3 {address}");
    let mut first = cluster.run(&replace);
    cluster.nodes[3].exits().await;
    first.kill();
    assert_eq!(voters(&cluster).await, [1, 2, 3]);
    assert_has(&cluster.run("member list").succeeds().await, &format!("{address}  not yet"));

    let leader = cluster.leader().await;
    cluster.restart(leader).await;
    cluster.restart(3).await;
    for _ in 0..2 {
        cluster.run(&replace).succeeds().await;
        assert_eq!(voters(&cluster).await, [1, 2, 4]);
    }
    load.goes_on().await;
}

#[tokio::test]
async fn a_wiped_node_comes_back_only_under_a_new_id() {
    let mut cluster = Cluster::start().await;
    let mut load = Load::start(cluster.client().await).await;
    cluster.nodes[2].kill();
    fs::remove_dir_all(cluster.path("data2")).unwrap();
    cluster.restart(2).await;
    cluster.nodes[2].says("`allot member replace`").await;
    assert_has(&cluster.run("status").fails().await, "run `allot member replace 3 HOST:PORT`");
    let address = cluster.addresses[2].clone();
    let (add, replace) = (format!("member add {address}"), format!("member replace 3 {address}"));
    assert_has(&cluster.run(&replace).fails().await, "a cluster uses an id only once");

    cluster.nodes[2].kill();
    let renumbered = cluster.run("serve --config 2.toml --id 4 --data-dir empty");
    renumbered.says("listening on").await;
    assert_has(&cluster.run(&add).fails().await, &replace);
    cluster.run(&replace).succeeds().await;
    cluster.healthy().await;
    cluster.nodes[0].kill();
    load.goes_on().await;
}

#[tokio::test]
async fn a_node_with_no_id_picks_one_for_each_data_directory() {
    let mut cluster = Cluster::start().await;
    let mut load = Load::start(cluster.client().await).await;
    let address = cluster.addresses[2].clone();
    fs::write(cluster.path("2.toml"), format!("listen = '{address}'\ndata_dir = 'data2'")).unwrap();
    let mut id = 3;
    for _ in 0..2 {
        cluster.restart(2).await;
        cluster.healthy().await;
        assert_eq!(voters(&cluster).await, [1, 2, id]);

        cluster.nodes[2].kill();
        fs::remove_dir_all(cluster.data_dir(2)).unwrap();
        cluster.restart(2).await;
        cluster.nodes[2].says("`allot member replace`").await;
        cluster.run(&format!("member replace {id} {address}")).succeeds().await;
        cluster.healthy().await;
        assert!(!cluster.nodes[0].stderr().contains("reached the wrong node"));
        let new = voters(&cluster).await[2];
        assert_ne!(std::mem::replace(&mut id, new), new);
    }
    cluster.nodes[0].kill();
    load.goes_on().await;
}

#[tokio::test]
async fn a_node_of_another_cluster_neither_joins_nor_disturbs() {
    let (mut cluster, mut other) = tokio::join!(Cluster::start(), Cluster::start());
    let mut load = Load::start(cluster.client().await).await;
    let add = format!("member add {}", other.addresses[0]);
    assert_has(&cluster.run(&add).fails().await, "belongs to another cluster");

    // The other's node 3 also answers at the address of ours.
    other.nodes[2].kill();
    cluster.nodes[2].kill();
    let (ours, theirs) = (&cluster.addresses[2], &other.addresses[2]);
    let stray = other.run(&format!("serve --config 2.toml --listen {ours} --advertise {theirs}"));
    stray.says("whose data directory this is not").await;
    assert_has(&cluster.run("status").fails().await, &format!("{ours} belongs to another cluster"));
    load.goes_on().await;
    drop(stray);
    other.restart(2).await;
    other.healthy().await;
    assert!(other.client().await.scans().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_copy_of_a_data_directory_starts_under_no_other_id_or_address() {
    let mut cluster = Cluster::start().await;
    cluster.healthy().await;
    cluster.nodes[1..].iter_mut().for_each(Process::kill);
    copy_folder(&cluster.path("data1"), &cluster.path("copy")).await;
    for (flags, cause) in [("", "it belongs to node 2"), ("--id 2", "it belongs to the member at")]
    {
        let serve = format!("serve --config 2.toml --data-dir copy {flags}");
        let refusal = cluster.run(&serve).fails().await;
        assert_has(&refusal, cause);
        assert_has(&refusal, "`allot member replace`");
    }
}

#[tokio::test]
async fn a_leader_hands_over_on_sigterm() {
    // No election could come of silence within the test's few steps.
    let mut cluster = Cluster::with_config("election_timeout = '5s'").await;
    cluster.healthy().await;
    let leader = cluster.leader().await;
    cluster.nodes[leader].signal(Signal::TERM);
    cluster.nodes[leader].succeeds().await;
    assert!(cluster.status().await.iter().any(|node| node.role == Role::Leader));
}
