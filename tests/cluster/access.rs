//! Owners, quotas of memory, and what each viewer is shown.

use std::fs;

use allot_client::{Client, ErrorKind, HoldOptions, HoldState, ScanOptions, ScanState};
use serde_json::{Value, json};

use crate::support::*;

/// "ann" and "ben" own "team/", "cat" works there, and "app" has no permit.
async fn shared_cluster() -> Cluster {
    let cluster = Cluster::with_tls().await;
    cluster.run("certs --client ann,ben,cat").succeeds().await;
    for permit in ["ann owner", "ben owner", "cat worker"] {
        let mut allow = cluster.run(&format!("access allow {permit} --prefix team/"));
        allow.succeeds().await;
        assert_has(&allow.stderr(), "no effect until `allot access enable`");
    }
    cluster
}

async fn enabled_cluster() -> Cluster {
    let cluster = shared_cluster().await;
    cluster.run("access enable").succeeds().await;
    cluster
}

async fn json_of(cluster: &Cluster, command: &str) -> Value {
    serde_json::from_str(&cluster.run(&format!("{command} --json")).succeeds().await).unwrap()
}

#[tokio::test]
async fn a_scan_is_guarded_from_the_moment_that_access_control_is_enabled() {
    let cluster = shared_cluster().await;
    for id in ["team/first", "team/second", "team/third"] {
        cluster.run(&format!("scan start {id} --replicas 1 --tls-dir certs/ann")).succeeds().await;
    }
    cluster.run("scan cancel team/first --tls-dir certs/app").succeeds().await;

    cluster.run("access enable").succeeds().await;
    let typo = "scan cancel team/second --tls-dir certs/ben";
    assert_has(&cluster.run(typo).fails().await, "which belongs to \"ann\"");
    let shown = json_of(&cluster, "scan show team/second --tls-dir certs/ben").await;
    assert_eq!((&shown["state"], &shown["owner"]), (&json!("gathering"), &json!("ann")));
    assert_has(&cluster.run("scan list").succeeds().await, "OWNER");
    assert_eq!(json_of(&cluster, "scan list --tls-dir certs/app").await, json!({"scans": []}));

    // An admin's help does not take the scan from its owner.
    cluster.run("scan resume team/first").succeeds().await;
    cluster.run("scan cancel team/first --tls-dir certs/ann").succeeds().await;

    cluster.run("access disable").succeeds().await;
    cluster.run(typo).succeeds().await;
}

#[tokio::test]
async fn a_worker_helps_with_a_job_but_cannot_start_or_drop_it() {
    let cluster = enabled_cluster().await;
    fs::create_dir(cluster.path("in")).unwrap();
    for name in ["a", "b"] {
        fs::write(cluster.path("in").join(name), name).unwrap();
    }
    // Each task waits for the other to begin, so the job needs both runs.
    let script = "touch $ALLOT_PART.began; until [ -e a.began -a -e b.began ]; do sleep 0.02; done; echo $WHO";
    let run = |who: &str, more| {
        let arguments = format!(
            "run team/job --files in/* --jobs 1 --output-dir out --tls-dir certs/{who} {more} -- sh -c"
        );
        Process::spawn(cluster.command(&arguments).arg(script).env("WHO", who))
    };
    assert_has(&run("cat", "").fails().await, "lacks the role owner for the scan id \"team/job\"");

    let mut owner = run("ann", "");
    let has_begun = |name| cluster.path(&format!("{name}.began")).exists();
    until("a task", async || ["a", "b"].into_iter().any(has_begun).then_some(())).await;
    run("cat", "").succeeds().await;
    owner.succeeds().await;
    let mut outputs =
        ["a", "b"].map(|name| fs::read_to_string(cluster.path("out").join(name)).unwrap());
    outputs.sort();
    assert_eq!(outputs, ["ann\n", "cat\n"]);

    for (who, more) in [("cat", ""), ("ben", ""), ("ben", "--fresh")] {
        assert_has(&run(who, more).fails().await, "which belongs to \"ann\"");
    }
    run("ann", "").succeeds().await;
}

#[tokio::test]
async fn a_worker_finishes_a_deserted_job_only_if_its_inputs_are_the_same() {
    let cluster = enabled_cluster().await;
    let input = |name| cluster.path("in").join(name);
    fs::create_dir(cluster.path("in")).unwrap();
    ["a", "b"].into_iter().for_each(|name| fs::write(input(name), name).unwrap());
    let run = |who: &str| {
        let arguments = format!("run team/job --files in/* --tls-dir certs/{who} -- sh -c");
        let script = "if [ $WHO = ann ]; then echo began >&2; sleep 600; fi; cat";
        Process::spawn(cluster.command(&arguments).arg(script).env("WHO", who))
    };
    let mut owner = run("ann");
    owner.says("began").await;
    owner.signal(rustix::process::Signal::TERM);
    owner.exits().await;

    fs::write(input("b"), "B").unwrap();
    assert_has(&run("cat").fails().await, "has other inputs than this run");
    fs::remove_file(input("b")).unwrap();
    assert_has(&run("cat").fails().await, "has other inputs than this run");
    fs::write(input("b"), "b").unwrap();
    assert_eq!(run("cat").succeeds().await, "ab");
}

#[tokio::test]
async fn a_read_that_waits_ends_when_its_permit_goes() {
    let cluster = enabled_cluster().await;
    let scan =
        cluster.client_as("ann").await.start_scan("team/q", ScanOptions::new(1)).await.unwrap();
    let replica = join(&scan, one_at_a_time("r"), 1).await;
    let channel = cluster.channel_as(cluster.leader().await, "cat");
    let waiting = raw::answer(&channel, raw::find_scan("team/never", 3_600_000));
    let removal = async {
        // The calls of a connection arrive in order.
        raw::answer(&channel, raw::find_scan("team/q", 0)).await;
        cluster.run("access remove cat --prefix team/").succeeds().await;
    };
    let (answer, ()) = tokio::join!(biased; waiting, removal);
    assert_eq!(raw::code(&answer), Some(allot_proto::v1::ErrorCode::Denied));
    drain(&replica).await;
}

#[tokio::test]
async fn a_quota_stops_only_its_own_client_and_a_raised_one_lets_the_scan_resume() {
    let cluster = enabled_cluster().await;
    cluster.run("access quota * 48KiB").succeeds().await;
    cluster.run("access quota ben 1MiB").succeeds().await;
    let [ann, ben] = [cluster.client_as("ann").await, cluster.client_as("ben").await];
    let fill = async |scan: &allot_client::Scan| {
        let replica = join(scan, one_at_a_time("r"), 3).await;
        while let Ok(Some(task)) = replica.next().await {
            _ = task.commit(vec![0; 20_000]).await;
        }
        scan.report().await.unwrap().summary
    };
    let start =
        async |client: &Client, id| client.start_scan(id, ScanOptions::new(1).task_marks(1)).await;

    let scan = start(&ann, "team/ann").await.unwrap();
    assert_has(
        &fill(&scan).await.error.unwrap(),
        "\"ann\" need more than its quota of 49152 bytes",
    );
    assert_eq!(fill(&start(&ben, "team/ben").await.unwrap()).await.state, ScanState::Done);
    cluster.run("access quota ann 40KB").succeeds().await;
    assert_eq!(start(&ann, "team/more").await.unwrap_err().kind(), ErrorKind::LimitReached);
    let resumed = scan.resume(ScanOptions::unchanged(), &[]).await;
    assert_eq!(resumed.unwrap_err().kind(), ErrorKind::LimitReached);
    let held = ann.hold_ref(["team/s"], HoldOptions::default()).await;
    assert_eq!(held.unwrap_err().kind(), ErrorKind::LimitReached);

    let own = json_of(&cluster, "access list --tls-dir certs/ann").await;
    let used_bytes = scan.report().await.unwrap().summary.memory_bytes;
    assert_eq!(own["quotas"][1], json!({"name": "ann", "bytes": 40_000, "used_bytes": used_bytes}));
    assert!(!own.to_string().contains("ben"), "{own}");

    cluster.run("access quota ann 100KiB").succeeds().await;
    let summary = fill(&scan.resume(ScanOptions::unchanged(), &[]).await.unwrap()).await;
    assert_eq!(summary.state, ScanState::Done);
    assert!(summary.progress.inherited_tasks >= 2);
}

#[tokio::test]
async fn the_page_and_the_metrics_show_only_what_their_viewer_may_see() {
    let cluster = shared_cluster().await;
    let (app, ann) = (cluster.client().await, cluster.client_as("ann").await);
    app.start_scan("secret-scan", ScanOptions::new(1)).await.unwrap();
    ann.start_scan("team/scan", ScanOptions::new(1)).await.unwrap();
    let granted = app.hold_move(["secret-storage", "team/disk"], HoldOptions::default()).await;
    drop(granted.unwrap().begin("secret-note").await.unwrap());
    holds_become(&app, "team/disk", &[HoldState::Abandoned]).await;
    let follower = (cluster.leader().await + 1) % 3;
    cluster.healthy().await;
    assert_has(&raw::get(&cluster.url(follower, "")).await, "secret-scan");

    cluster.run("access enable").succeeds().await;
    cluster.run("access allow cat reader --prefix=").succeeds().await;
    cluster.healthy().await;
    let fetch = async |viewer: Option<&str>, path| {
        let Some(viewer) = viewer else { return raw::get(&cluster.url(follower, path)).await };
        let mut curl = raw::curl(&format!("https://{}/{path}", cluster.addresses[follower]));
        curl.current_dir(cluster.path("certs").join(viewer));
        curl.args(["--cacert", "ca.crt", "--cert", "tls.crt", "--key", "tls.key"]);
        Process::spawn(&mut curl).succeeds().await
    };
    for (viewer, scans) in
        [(None, 0), (Some("app"), 0), (Some("ann"), 1), (Some("cat"), 2), (Some("ops"), 2)]
    {
        let (page, metrics) = (fetch(viewer, "").await, fetch(viewer, "metrics").await);
        assert_has(&page, &cluster.addresses[0]);
        let shown = ["team/scan", "team/disk", "secret"].map(|name| page.contains(name));
        assert_eq!(shown, [scans > 0, scans > 0, scans > 1], "{viewer:?}\n{page}");
        assert_has(&metrics, &format!("allot_scans{{state=\"gathering\"}} {scans}\n"));
        assert_eq!(metrics.contains("allot_abandoned_moves"), scans > 1, "{viewer:?}");
        assert!(!metrics.contains("secret") && !metrics.contains("team/"));
    }

    for listing in ["storage list", "storage show team/disk", "lease list"] {
        let shown = json_of(&cluster, &format!("{listing} --tls-dir certs/ann")).await.to_string();
        assert!(!shown.contains("secret"), "{shown}");
        assert_eq!(shown.contains("\"app\""), listing.contains("show"), "{shown}");
    }
}

#[tokio::test]
async fn the_policy_and_the_owners_outlast_restarts_and_a_restore() {
    let mut cluster = enabled_cluster().await;
    cluster.run("scan start team/q --replicas 1 --tls-dir certs/ann").succeeds().await;
    cluster.run("access quota ann 1MiB").succeeds().await;
    cluster.run("access revoke certs/cat").succeeds().await;
    let policy = json_of(&cluster, "access list").await;
    cluster.run("backup save b").succeeds().await;
    for restores in [false, true] {
        cluster.nodes.iter_mut().for_each(Process::kill);
        for node in 0..3 {
            if restores {
                fs::remove_dir_all(cluster.data_dir(node)).unwrap();
            }
            cluster.restart(node).await;
        }
        if restores {
            cluster.run("backup restore b").succeeds().await;
        }
        cluster.healthy().await;
        assert_eq!(json_of(&cluster, "access list").await, policy);
        assert_has(
            &cluster.run("scan close team/q --tls-dir certs/ben").fails().await,
            "belongs to",
        );
        assert_has(&cluster.run("scan list --tls-dir certs/cat").fails().await, "is revoked");
    }
}

#[tokio::test]
async fn a_change_that_would_not_do_what_it_seems_to_is_refused() {
    let (plain, cluster) = tokio::join!(Cluster::start(), shared_cluster());
    for command in ["access enable", "access revoke --name app"] {
        assert_has(&plain.run(command).fails().await, "has no TLS");
    }
    let before = json_of(&cluster, "access list").await;
    let too_long = format!("allow ann reader --prefix {}", "p".repeat(257));
    for (command, cause) in [
        ("enable --tls-dir certs/ann", "only an admin"),
        ("allow ann owner --prefix= --tls-dir certs/ann", "only an admin"),
        ("remove ann --prefix team/ --tls-dir certs/ben", "only an admin"),
        ("quota ann none --tls-dir certs/ann", "only an admin"),
        ("revoke --name ops --tls-dir certs/ann", "only an admin"),
        ("reinstate --name ann --tls-dir certs/ann", "only an admin"),
        ("allow ann owner --prefix team/*", "no pattern"),
        (&too_long, "the limit is 256"),
        ("remove ann --prefix team", "has no permit"),
        ("quota ann lots", "invalid value"),
        ("revoke certs/ops", "the certificate that asks for it"),
        ("revoke --name ops", "the certificate that asks for it"),
        ("revoke --name *", "one name at a time"),
        ("revoke --name ann --serial xyz", "not hexadecimal"),
        ("revoke ann", "or --name"),
        ("revoke certs/ann/tls.key", "not the PEM file"),
        ("revoke certs/ca.crt", "a CA's"),
        ("reinstate --name ann", "no revocation"),
    ] {
        let mut refused = cluster.run(&format!("access {command}"));
        assert!(!refused.exits().await.success(), "{command}");
        assert_has(&refused.stderr(), cause);
    }
    assert_eq!(json_of(&cluster, "access list").await, before);
}
