//! The client crate against a real cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use allot_client::{
    Client, ClientOptions, ErrorKind, Names, Part, ReplicaOptions, ScanOptions, ScanState,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

fn defaults(name: &str) -> ReplicaOptions {
    ReplicaOptions::new(name, Names::Files)
}

#[tokio::test]
async fn a_short_scan_over_equal_replicas_is_granted_in_one_claim() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(3).await;
    let mut replicas = Vec::new();
    for name in ["a", "b", "c"] {
        let own = cluster.client().await.scan("q").await.unwrap();
        replicas.push(join(&own, defaults(name).backup_delay(PATIENCE), 50).await);
    }
    futures::future::join_all(replicas.iter().map(drain)).await;
    let report = scan.report().await.unwrap();
    assert_eq!(report.summary.progress.committed_tasks, 50);
    assert_eq!(report.replicas.iter().map(|replica| replica.claims).sum::<u64>(), 1);
}

#[tokio::test]
async fn claims_are_batched_by_the_budget_and_sent_ahead_of_need() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    let replica = join(&scan, defaults("a").short_scan_bytes(0).byte_budget(500), 100).await;
    for _ in 0..4 {
        next_task(&replica).await.commit("").await.unwrap();
    }
    assert_eq!(scan.report().await.unwrap().replicas[0].claims, 1);
    let _last_of_the_first_claim = next_task(&replica).await;
    let report = report_when(&scan, |report| report.replicas[0].claims == 2).await;
    assert_eq!(report.summary.progress.held_tasks, 6);
}

#[tokio::test]
async fn dropping_a_task_or_a_replica_wakes_another_to_take_over() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(2).await;
    let (a, b) =
        (join(&scan, one_at_a_time("a"), 2).await, join(&scan, one_at_a_time("b"), 2).await);
    let (first, second) = (next_task(&a).await, next_task(&a).await);
    let marks = first.marks();
    drop(first);
    let taken_over = next_task(&b).await;
    assert_eq!(taken_over.marks(), marks);
    taken_over.commit("").await.unwrap();

    drop(a);
    assert!(!second.is_wanted());
    assert_eq!(second.commit("").await.unwrap_err().kind(), ErrorKind::StaleToken);
    drain(&b).await;
    assert!(collect(&scan).await.unwrap().iter().all(|commit| commit.replica == "b"));
}

#[tokio::test]
async fn the_lease_renews_itself_while_a_task_is_read() {
    let cluster = Cluster::start().await;
    let client = cluster.client_with(ClientOptions::default().lease(Duration::from_secs(2))).await;
    let scan = client.start_scan("q", ScanOptions::new(1)).await.unwrap();
    let replica = join(&scan, defaults("a"), 1).await;
    let task = next_task(&replica).await;

    // This scan stalls after two leases' worth of the ledger's own time.
    let timer = ScanOptions::new(1).stall_timeout(Duration::from_secs(4));
    let stalled = collect(&cluster.client().await.start_scan("timer", timer).await.unwrap())
        .await
        .unwrap_err();
    assert_has(&stalled.to_string(), "waited for 1 of 1 replicas to announce");
    task.commit("").await.unwrap();
}

#[tokio::test]
async fn cancelling_stops_the_replicas_and_is_no_success() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    let replica = join(&scan, defaults("a"), 5).await;
    next_task(&replica).await.commit("").await.unwrap();
    let task = next_task(&replica).await;
    scan.cancel().await.unwrap();
    soon("the task to hear", task.unwanted()).await;
    assert_eq!(replica.next().await.unwrap_err().kind(), ErrorKind::ScanCancelled);
    assert_eq!(collect(&scan).await.unwrap_err().kind(), ErrorKind::ScanCancelled);
}

#[tokio::test]
async fn a_newer_process_replaces_an_older_one_of_its_name() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    let older = join(&scan, defaults("a"), 1).await;
    let twice = join_with(&scan, defaults("a"), vec![]).await;
    assert_eq!(twice.unwrap_err().kind(), ErrorKind::AlreadyExists);
    join_with(&scan, defaults("a"), vec![Part::new("malformed", 1, 0)]).await.unwrap_err();
    let task = next_task(&older).await;

    let newer = join(&cluster.client().await.scan("q").await.unwrap(), defaults("a"), 1).await;
    assert_eq!(soon("the error", older.next()).await.unwrap_err().kind(), ErrorKind::Replaced);
    assert_eq!(task.commit("older").await.unwrap_err().kind(), ErrorKind::StaleToken);
    drop(older);
    next_task(&newer).await.commit("newer").await.unwrap();
    assert_eq!(collect(&scan).await.unwrap()[0].output, b"newer");
}

#[tokio::test]
async fn an_output_that_is_too_large_fails_its_task() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    let replica = join(&scan, defaults("a"), 2).await;
    next_task(&replica).await.commit(vec![1; 65_536]).await.unwrap();
    for bytes in [65_537, 65_537, 65_537, 65_537, 5 << 20] {
        let refused = next_task(&replica).await.commit(vec![1; bytes]).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::OutputTooLarge);
    }
    let failed = collect(&scan).await.unwrap_err();
    assert_eq!(failed.kind(), ErrorKind::ScanFailed);
    assert_has(
        &failed.to_string(),
        "failed 5 times, last on \"a\": its output of 5242880 bytes is too large",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_longer_than_a_request_travel_in_pages() {
    const PARTS: usize = 3000;
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    let names: Vec<_> = (0..PARTS).map(|part| format!("{part:0800}")).collect();
    let parts = names.iter().rev().map(|name| Part::new(name, 1, 1)).collect();
    let replica = join_with(&scan, defaults("a"), parts).await.unwrap();
    let mut tasks = Vec::new();
    while tasks.len() < PARTS {
        tasks.push(next_task(&replica).await);
    }
    assert_eq!(scan.report().await.unwrap().grants.len(), PARTS);
    let commits = tasks.into_iter().map(|task| {
        let output = task.part().to_owned();
        task.commit(output)
    });
    futures::future::try_join_all(commits).await.unwrap();

    let mut commits = collect(&scan).await.unwrap();
    assert!(commits.iter().all(|commit| commit.output == commit.tasks[0].part.as_bytes()));
    assert_eq!(scan.commits_after(2999).next().await.unwrap().as_ref(), commits.last());
    commits.sort_by(|a, b| a.output.cmp(&b.output));
    assert!(commits.iter().map(|commit| &commit.tasks[0].part).eq(&names));
}

#[tokio::test]
async fn bad_input_gets_a_typed_error_and_changes_nothing() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let scan = client.start_scan("q", ScanOptions::new(1)).await.unwrap();
    for (id, options, kind) in [
        ("q", ScanOptions::new(1), ErrorKind::AlreadyExists),
        ("r", ScanOptions::new(0), ErrorKind::InvalidArgument),
        ("r", ScanOptions::new(1).task_bytes(0), ErrorKind::InvalidArgument),
        ("r", ScanOptions::new(1).task_marks(u64::MAX), ErrorKind::InvalidArgument),
        ("r", ScanOptions::new(1).retention(Duration::MAX), ErrorKind::InvalidArgument),
        ("r", ScanOptions::new(1).spec(vec![0; 100_000]), ErrorKind::TooLarge),
        ("r", ScanOptions::new(1).spec(vec![0; 20 << 20]), ErrorKind::TooLarge),
    ] {
        assert_eq!(client.start_scan(id, options).await.unwrap_err().kind(), kind);
    }
    assert_eq!(client.scan("r").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(scan.close().await.unwrap_err().kind(), ErrorKind::WrongState);

    let part = || Part::new("p", 8, 800);
    for (options, part, cause) in [
        (defaults("a").byte_budget(0), part(), "byte budget"),
        (defaults("a").byte_budget(u64::MAX), part(), "byte budget"),
        (ReplicaOptions::new("a", Names::MergeTree), part(), "not a MergeTree name"),
        (defaults("a"), Part::new("p", 0, 800), "0 marks"),
        (defaults("a"), Part::new("p", u64::MAX, 800), "number of marks"),
        (defaults("a"), Part::new("p", 8, 0), "number of bytes"),
        (defaults("a"), Part::new("p", 8, u64::MAX), "number of bytes"),
        (defaults("a"), part().ranges([0..4, 3..5]), "overlaps"),
        (defaults("a"), part().ranges([0..1, 1..u64::MAX]), "ends past its 8 marks"),
    ] {
        let error = join_with(&scan, options, vec![part]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert_has(&error.to_string(), cause);
    }
    let report = scan.report().await.unwrap();
    assert_eq!((report.summary.state, report.replicas.len()), (ScanState::Gathering, 0));
}

#[tokio::test]
async fn a_watch_yields_each_scan_under_its_prefix_that_has_not_ended() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let start = async |id: &str| client.start_scan(id, ScanOptions::new(1).spec(id)).await.unwrap();
    start("job-ended").await.cancel().await.unwrap();
    start("job-1").await;
    start("other").await;
    let mut watch = client.watch_scans("job-");
    assert_eq!(watch.next().await.unwrap().spec(), b"job-1");
    let (seen, _) = tokio::join!(soon("the scan", watch.next()), start("job-2"));
    assert_eq!(seen.unwrap().spec(), b"job-2");
}

#[tokio::test]
async fn an_outage_tells_a_request_that_was_sent_from_one_that_was_not() {
    let mut cluster = Cluster::start().await;
    let client =
        cluster.client_with(ClientOptions::default().request_timeout(Duration::from_secs(2))).await;
    let scan = client.start_scan("q", ScanOptions::new(1)).await.unwrap();
    cluster.nodes.iter_mut().for_each(Process::kill);
    let sent = client.start_scan("sent", ScanOptions::new(1)).await.unwrap_err();
    let unsent = client.start_scan("unsent", ScanOptions::new(1)).await.unwrap_err();
    assert_eq!(unsent.kind(), ErrorKind::Unavailable);
    assert_has(&unsent.to_string(), &cluster.addresses[2]);

    for node in 0..3 {
        cluster.restart(node).await;
    }
    cluster.healthy().await;
    scan.cancel().await.unwrap();
    let ids: Vec<_> = client.scans().await.unwrap().into_iter().map(|scan| scan.id).collect();
    // The first is held back, like the second, if a renewal happened to be in flight.
    match sent.kind() {
        ErrorKind::OutcomeUnknown => assert_eq!(ids, ["q", "sent"]),
        kind => assert_eq!((kind, ids), (ErrorKind::Unavailable, vec!["q".into()])),
    }
}

/// Passes one connection on, and drops what comes back while `mute` is set.
async fn proxy(
    listener: TcpListener,
    target: String,
    mute: Arc<AtomicBool>,
) -> std::io::Result<()> {
    let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
    let (mut from_node, mut to_node) = TcpStream::connect(target).await?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_node).await });
    let mut buffer = [0; 4096];
    while let count @ 1.. = from_node.read(&mut buffer).await? {
        if !mute.load(Ordering::Relaxed) {
            to_client.write_all(&buffer[..count]).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_client_resends_a_request_whose_reply_was_lost() {
    let mut cluster = Cluster::start().await;
    let (leader, mute) = (cluster.leader().await, Arc::new(AtomicBool::new(false)));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = listener.local_addr().unwrap().to_string();
    tokio::spawn(proxy(listener, cluster.addresses[leader].clone(), mute.clone()));
    let (client, witness) = (Client::connect([endpoint]).await.unwrap(), cluster.client().await);
    client.start_scan("opens the lease", ScanOptions::new(1)).await.unwrap();

    mute.store(true, Ordering::Relaxed);
    let kill_once_it_has_acted = async {
        let scan = soon("the scan", witness.wait_for_scan("q")).await.unwrap();
        cluster.nodes[leader].kill();
        scan
    };
    let (started, seen) =
        tokio::join!(client.start_scan("q", ScanOptions::new(1)), kill_once_it_has_acted);
    assert_eq!(started.unwrap().number(), seen.number());
}
