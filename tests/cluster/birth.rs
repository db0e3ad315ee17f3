//! Starting nodes, and founding a cluster once.

use std::fs;
use std::os::unix::fs::MetadataExt;

use allot_client::cluster::Role;
use allot_client::{ErrorKind, ScanOptions};
use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_cluster_is_founded_once_and_only_whole() {
    let mut cluster = Cluster::uninitialized("").await;
    assert_has(&cluster.run("status").fails().await, "Run `allot cluster init`");
    assert_has(&cluster.run("scan list").fails().await, "Run `allot cluster init`");
    let alone = format!("cluster init --endpoints {}", cluster.addresses[0]);
    assert_has(&cluster.run(&alone).fails().await, "needs 3 or more coordinators, not 1");
    cluster.nodes[2].kill();
    assert_has(
        &cluster.run("cluster init").fails().await,
        &format!("{} is not", cluster.addresses[2]),
    );

    cluster.restart(2).await;
    cluster.run("cluster init").succeeds().await;
    assert_has(&cluster.run("cluster init").fails().await, "already belongs to a cluster");
    cluster.healthy().await;
}

#[tokio::test]
async fn a_founding_can_wait_for_its_nodes_and_be_repeated_while_any_has_its_data() {
    let mut cluster = Cluster::uninitialized("").await;
    let init = "cluster init --if-needed --wait 1m";
    cluster.nodes[2].kill();
    let impatient = "cluster init --if-needed --wait 1ms";
    assert_has(&cluster.run(impatient).fails().await, "must be running");
    let mut founding = cluster.run(init);
    founding.says("waiting: every coordinator must be running").await;
    cluster.restart(2).await;
    assert_has(&founding.succeeds().await, "the cluster is ready");
    cluster.healthy().await;

    let founded = cluster.admin().status().await.cluster_id;
    for lost in 0..2 {
        cluster.nodes[lost].kill();
        fs::remove_dir_all(cluster.data_dir(lost)).unwrap();
        cluster.restart(lost).await;
        assert_has(&cluster.run(init).succeeds().await, "the cluster exists already");
        assert_eq!(cluster.admin().status().await.cluster_id, founded);
        assert_eq!(cluster.status().await[lost].role, Role::Uninitialized);
    }
}

#[tokio::test]
async fn a_wiped_node_does_not_vote_as_its_former_self() {
    let mut cluster = Cluster::start().await;
    cluster.healthy().await;
    // Nodes 1 and 2 acknowledge a scan that node 0 never sees. Then 1 is wiped, and 2 is down.
    cluster.nodes[0].kill();
    let scan = cluster.scan(1).await;
    cluster.nodes.iter_mut().for_each(Process::kill);
    fs::remove_dir_all(cluster.path("data1")).unwrap();
    cluster.restart(0).await;
    cluster.restart(1).await;
    assert_has(&cluster.run("scan list").fails().await, "cannot reach the cluster");
    assert_has(&cluster.run("cluster init").fails().await, "already belongs to a cluster");

    cluster.restart(2).await;
    assert_eq!(scan.report().await.unwrap().summary.id, "q");
    assert_has(
        &cluster.run("status").fails().await,
        &format!("{} is no member", cluster.addresses[1]),
    );
}

#[tokio::test]
async fn a_rebuilt_cluster_refuses_the_scans_and_leases_of_the_one_before() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client().await;
    let old = client.start_scan("q", ScanOptions::new(1)).await.unwrap();
    cluster.nodes.iter_mut().for_each(Process::kill);
    for node in 0..3 {
        fs::remove_dir_all(cluster.path(&format!("data{node}"))).unwrap();
        cluster.restart(node).await;
    }
    cluster.run("cluster init").succeeds().await;
    assert_eq!(cluster.scan(1).await.number(), old.number());

    assert_eq!(collect(&old).await.unwrap_err().kind(), ErrorKind::WrongCluster);
    assert_eq!(old.cancel().await.unwrap_err().kind(), ErrorKind::WrongCluster);
}

#[tokio::test]
async fn a_node_refuses_connections_until_it_can_serve_them() {
    let mut cluster = Cluster::uninitialized("").await;
    cluster.nodes[0].kill();
    // Reading a pipe holds the node up in the middle of opening its data directory.
    let format = cluster.path("data0/FORMAT");
    fs::remove_file(&format).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &format, rustix::fs::Mode::RWXU).unwrap();
    let pipe = fs::File::options().read(true).write(true).open(&format).unwrap();
    let _starting = cluster.run("serve --config 0.toml");
    until("the node to take its lock", async || is_locked(&pipe).then_some(())).await;
    assert!(std::net::TcpStream::connect(&cluster.addresses[0]).is_err());
}

/// Trying the lock could take it just when the node wants it.
fn is_locked(file: &fs::File) -> bool {
    let inode = format!(":{} ", file.metadata().unwrap().ino());
    fs::read_to_string("/proc/locks").unwrap().contains(&inode)
}

#[tokio::test]
async fn a_node_that_cannot_start_says_why() {
    let mut cluster = Cluster::uninitialized("").await;
    cluster.nodes[1].signal(Signal::TERM);
    cluster.nodes[1].succeeds().await;
    let [used, free, _] = &cluster.addresses[..] else { panic!() };
    for (config, cause) in [
        (format!("id = 4\nlisten = '{used}'\ndata_dir = 'new'"), "Address already in use"),
        (
            format!("id = 1\nlisten = '{free}'\ndata_dir = 'data0'"),
            "data0: it is locked by another coordinator",
        ),
        (
            format!("id = 4\nlisten = '{free}'\ndata_dir = 'data1'"),
            "it belongs to node 2, and this is node 4",
        ),
        (format!("id = 4\nlisten = '{free}'\ndatadir = 'new'"), "line 3: unknown field `datadir`"),
    ] {
        fs::write(cluster.path("other.toml"), config).unwrap();
        assert_has(&cluster.run("serve --config other.toml").fails().await, cause);
    }
}

#[tokio::test]
async fn a_leader_is_elected_where_connecting_takes_longer_than_a_vote_may() {
    const HANDSHAKE: std::time::Duration = std::time::Duration::from_millis(250);
    let (dir, mut nodes, mut endpoints) = (tempfile::tempdir().unwrap(), Vec::new(), Vec::new());
    for (id, listen) in (1..).zip(Cluster::unused_addresses()) {
        let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let advertise = proxy.local_addr().unwrap().to_string();
        let serve =
            format!("serve --id {id} --listen {listen} --advertise {advertise} --data-dir {id}");
        let node = Process::spawn(allot(&serve).current_dir(&dir));
        node.says("listening on").await;
        nodes.push(node);
        endpoints.push(advertise);
        tokio::spawn(async move {
            while let Ok((mut near, _)) = proxy.accept().await {
                let listen = listen.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(HANDSHAKE).await;
                    let mut far = tokio::net::TcpStream::connect(listen).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut near, &mut far).await
                });
            }
        });
    }
    let init = format!("cluster init --endpoints {}", endpoints.join(","));
    assert_has(&Process::spawn(&mut allot(&init)).succeeds().await, "the cluster is ready");
}
