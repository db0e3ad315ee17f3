//! Refs and moves through the client crate.

use std::pin::pin;
use std::time::Duration;

use allot_client::HoldState::{Abandoned, Adopted, Begun, Held, Waiting};
use allot_client::{
    ClientOptions, ErrorKind, HoldOptions, QuotaChange, ScanOptions, ScanState, StorageReport,
};
use futures::FutureExt;

use crate::support::*;

fn patient() -> HoldOptions {
    HoldOptions::default()
}

/// All but how long each has lasted, and how long its lease has left.
fn timeless(mut report: StorageReport) -> String {
    report.holds.iter_mut().for_each(|hold| (hold.for_ms, hold.lease_ends_in_ms) = (0, None));
    format!("{report:?}")
}

#[tokio::test]
async fn holds_order_and_strikes_survive_the_leader_and_then_all_three() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client().await;
    client.set_quotas(QuotaChange::of_storage("a").ref_quota(2)).await.unwrap();
    let reading = client.hold_ref(["a"], patient()).await.unwrap();
    let moving = client.hold_move(["b"], patient()).await.unwrap().begin("note").await.unwrap();
    // Polling a request once puts it in the client's queue, so these reach the ledger in order.
    let mut first_move = pin!(client.hold_move(["a"], patient()));
    let mut both = pin!(client.hold_ref(["a", "b"], patient()));
    assert!((&mut first_move).now_or_never().is_none() && (&mut both).now_or_never().is_none());
    let overtaking = client.hold_ref(["a"], patient()).await.unwrap();
    let mut second_move = pin!(client.hold_move(["a"], patient()));
    assert!((&mut second_move).now_or_never().is_none());

    let observe = async || {
        let a = holds_become(&client, "a", &[Held, Waiting, Waiting, Held, Waiting]).await;
        assert_eq!(a.summary.refs.strike, 2);
        [a, holds_become(&client, "b", &[Begun, Waiting]).await].map(timeless)
    };
    let before = observe().await;
    let leader = cluster.leader().await;
    cluster.nodes[leader].kill();
    assert_eq!(observe().await, before);
    cluster.nodes.iter_mut().for_each(Process::kill);
    for node in 0..3 {
        cluster.restart(node).await;
    }
    assert_eq!(observe().await, before);

    // The ref on both has the turn from b, which is earlier than the move's from a.
    moving.finish().await.unwrap();
    let both = soon("the ref", both).await.unwrap();
    let last_token = both.token();
    for held in [reading, overtaking, both] {
        held.release().await.unwrap();
    }
    let first = soon("a move", first_move).await.unwrap().begin("").await.unwrap();
    let second = soon("a move", second_move).await.unwrap().begin("").await.unwrap();
    assert!(last_token < first.token() && first.token() < second.token());
}

#[tokio::test]
async fn a_dropped_request_leaves_the_queue_and_gives_back_a_grant_that_raced() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let held = client.hold_ref(["s"], patient()).await.unwrap();
    tokio::select! {
        _ = client.hold_move(["s"], patient()) => panic!("a move was granted over a ref"),
        _ = holds_become(&client, "s", &[Held, Waiting]) => {}
    }
    holds_become(&client, "s", &[Held]).await;
    drop(held);
    holds_become(&client, "s", &[]).await;

    // This one is dropped on its way, and granted on arrival.
    assert!(client.hold_move(["s"], patient()).now_or_never().is_none());
    until("the grant", async || {
        (client.storage("s").await.unwrap().summary.moves.strike == 1).then_some(())
    })
    .await;
    holds_become(&client, "s", &[]).await;
}

#[tokio::test]
async fn dropping_a_begun_move_abandons_it_and_one_adopter_wins() {
    let cluster = Cluster::start().await;
    let (client, rival) = (cluster.client().await, cluster.client().await);
    let moving = client.hold_move(["s"], patient()).await.unwrap().begin("half way").await.unwrap();
    let (number, token) = (moving.number(), moving.token());
    assert_eq!(
        rival.adopt_move(number, patient()).await.unwrap_err().kind(),
        ErrorKind::WrongState
    );
    drop(moving);
    holds_become(&client, "s", &[Abandoned]).await;

    let (won, lost) = match tokio::join!(
        client.adopt_move(number, patient()),
        rival.adopt_move(number, patient())
    ) {
        (Ok(won), Err(lost)) | (Err(lost), Ok(won)) => (won, lost),
        both => panic!("{both:?}"),
    };
    assert_eq!(
        (won.note(), won.token() > token, lost.kind()),
        ("half way", true, ErrorKind::WrongState)
    );
    holds_become(&client, "s", &[Adopted]).await;
    let refused = client.hold_ref(["s"], patient().timeout(Duration::ZERO)).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::TimedOut);
    won.finish().await.unwrap();
    soon("the ref", client.hold_ref(["s"], patient())).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_hold_is_in_doubt_while_its_lease_cannot_be_renewed() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client_with(ClientOptions::default().lease(Duration::from_secs(3))).await;
    let held = client.hold_ref(["s"], patient()).await.unwrap();
    let first_limit = held.trusted_until();
    until("a renewal", async || (held.trusted_until() > first_limit).then_some(())).await;
    cluster.nodes.iter_mut().for_each(Process::kill);
    soon("doubt", held.in_doubt()).await;
    assert!(held.is_in_doubt());

    // The ledger's clock stood still, so the ref turns out to have held.
    for node in 0..3 {
        cluster.restart(node).await;
    }
    until("certainty", async || (!held.is_in_doubt()).then_some(())).await;
    held.release().await.unwrap();
}

#[test]
fn a_holder_frozen_past_its_lease_learns_that_it_lost_and_its_release_fails() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    // Nothing runs on the holder's runtime between its two turns.
    let (holder, others) = (runtime(), runtime());
    let cluster = others.block_on(Cluster::start());
    let held = holder.block_on(async {
        let client =
            cluster.client_with(ClientOptions::default().lease(Duration::from_secs(1))).await;
        client.hold_ref(["s"], patient()).await.unwrap()
    });
    let _moving = others.block_on(async {
        soon("the move", cluster.client().await.hold_move(["s"], patient())).await.unwrap()
    });
    assert!(held.is_in_doubt());
    holder.block_on(async {
        held.in_doubt().await;
        let refused = held.release().await.unwrap_err();
        assert!(
            [ErrorKind::LeaseExpired, ErrorKind::OutcomeUnknown].contains(&refused.kind()),
            "{refused:?}"
        );
    });
}

#[tokio::test]
async fn a_worker_lists_its_files_only_after_the_move_that_its_scan_waits_for() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    write_parquet(&cluster.path("a/stays.parquet"), 0..10);
    write_parquet(&cluster.path("in-transit"), 0..10);
    std::fs::write(cluster.path("parts"), "").unwrap();
    let moving = client.hold_move(["a"], patient()).await.unwrap().begin("").await.unwrap();
    cluster.run("scan start q --replicas 1 --ref a,b").succeeds().await;
    let mut worker = cluster.run("work q --replica a --dir a");
    worker.says("waiting for the ref").await;
    assert_has(
        &cluster.run("work q --replica a --parts parts -- true").fails().await,
        "instead of --parts",
    );
    let shown = cluster.run("scan show q").succeeds().await;
    assert_has(&shown, "queued");
    assert_has(&shown, "storage \"a\", held by move 1");

    std::fs::rename(cluster.path("in-transit"), cluster.path("a/arrives.parquet")).unwrap();
    moving.finish().await.unwrap();
    worker.succeeds().await;
    assert_eq!(collect(&client.scan("q").await.unwrap()).await.unwrap().len(), 2);
    holds_become(&client, "a", &[]).await;
}

#[tokio::test]
async fn scans_share_a_ref_and_give_it_up() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    client.set_quotas(QuotaChange::of_defaults().ref_quota(1)).await.unwrap();
    let left = client.start_scan("left", ScanOptions::new(1).hold_ref(["s"])).await.unwrap();
    let mut mover = cluster.run("move s -- true");
    holds_become(&client, "s", &[Held, Waiting]).await;
    cluster.run("scan start right --replicas 1 --share-ref left").succeeds().await;
    let right = client.scan("right").await.unwrap();
    let _replicas =
        [join(&left, one_at_a_time("a"), 1).await, join(&right, one_at_a_time("a"), 1).await];

    left.release_ref().await.unwrap();
    assert_eq!(right.report().await.unwrap().storages, ["s"]);
    holds_become(&client, "s", &[Held, Waiting]).await;
    cluster.run("scan release-ref right").succeeds().await;
    mover.succeeds().await;
    assert_eq!(right.report().await.unwrap().summary.state, ScanState::Running);
}

#[tokio::test]
async fn the_example_is_right_with_refs_and_wrong_without() {
    let cluster = Cluster::start().await;
    let printed = cluster.example("moving_files", &[]).succeeds().await;
    assert_has(&printed, "with refs:    40 right, 0 wrong, 0 failed\nwithout refs: ");
    assert!(!printed.contains("without refs: 40 right"), "{printed}");
}
