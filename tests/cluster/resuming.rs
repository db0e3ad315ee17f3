//! `allot scan resume`, and what the reports then show.

use std::fs;

use allot_client::{ErrorKind, Names, Part, ReplicaOptions, ScanOptions, ScanState};
use serde_json::{Value, json};

use crate::support::*;

const NOTE: &str = r#"echo "$ALLOT_PART" >> ran"#;
/// The worker is killed in its third task.
const DIE: &str = r#"[ "$ALLOT_PART" = 02 ] && kill -9 $PPID; true"#;

async fn show(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.run("scan show q --json").succeeds().await).unwrap()
}

#[tokio::test]
async fn after_a_stall_and_after_a_restore_only_the_rest_is_read() {
    let old = Cluster::start().await;
    let home = Home::with_inputs(5).on(&old);
    old.run("scan start q --replicas 1 --stall-timeout 3s").succeeds().await;
    let worker = "work q --replica a --files in/* --no-prefetch --lease 1h";
    home.run(worker, DIE).exits().await;
    old.run("backup save backup").succeeds().await;
    let lease = show(&old).await["replicas"][0]["lease"].clone();
    old.run(&format!("lease end {lease} --force")).succeeds().await;
    assert_has(&old.run("scan wait q").fails().await, "nothing happened for 3s");
    let restored = Cluster::uninitialized("").await;
    restored.run(&format!("backup restore {}", old.path("backup").display())).succeeds().await;

    for cluster in [&old, &restored] {
        let home = Home::with_inputs(5).on(cluster);
        cluster.run("scan resume q --stall-timeout 10m").succeeds().await;
        home.run("work q --replica b --files in/*", NOTE).succeeds().await;
        assert_eq!(home.take_runs(), ["02", "03", "04"]);
        let commits = cluster.run("scan wait q").succeeds().await;
        assert_eq!(String::from_iter(commits.lines().map(|line| &line[..1])), "aabbb");
    }
}

#[tokio::test]
async fn the_sources_of_a_merged_part_stand_in_when_its_only_holder_dies() {
    let cluster = Cluster::start().await;
    let home = Home::with_inputs(0).on(&cluster);
    let part =
        |name: &str, marks| format!("{}\n", json!({"name": name, "marks": marks, "bytes": 100}));
    home.write("a", &part("all_1_3_1", 6));
    home.write(
        "b",
        &String::from_iter(["all_1_1_0", "all_2_2_0", "all_3_3_0"].map(|name| part(name, 2))),
    );
    cluster.run("scan start q --replica-names a,b --task-marks 2").succeeds().await;
    let work = |name, script| {
        home.run(&format!("work q --replica {name} --parts {name} --names merge-tree --output-dir out --lease 1s --no-prefetch"), script)
    };
    let mut survivor = work("b", "printf 2");
    work("a", r#"[ -e half ] && kill -9 $PPID; touch half; printf 2"#).exits().await;
    let scan = cluster.client().await.scan("q").await.unwrap();
    report_when(&scan, |report| report.waiting_for.as_ref().unwrap().contains("a live holder"))
        .await;

    let mut early = cluster.run("scan wait q");
    early.says("all_1_3_1").await;
    cluster.run("scan resume q --replica-names b").succeeds().await;
    survivor.succeeds().await;
    assert_has(&early.fails().await, "has been resumed");
    assert_eq!(Vec::from_iter(home.outputs().into_keys()), ["all_1_1_0", "all_2_2_0", "all_3_3_0"]);
    let mut wait = cluster.run("scan wait q");
    assert_eq!(wait.succeeds().await.lines().count(), 3);
    assert_has(&wait.stderr(), "parts that are gone: \"all_1_3_1\"");
    assert_eq!(scan.commits().next().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn the_reports_show_what_failed_and_what_was_inherited() {
    let cluster = Cluster::start().await;
    let home = Home::with_inputs(3).on(&cluster);
    let work = |script| home.run("work q --replica a --files in/*", script);
    cluster.run("scan start q --replicas 1 --keep-going --attempts 1").succeeds().await;
    work(r#"[ "$ALLOT_PART" != 01 ] || { echo '<b>torn' >&2; exit 1; }"#).fails().await;
    let error = "\"sh\" ended with exit status: 1: <b>torn";
    assert_eq!(
        show(&cluster).await["failed_tasks"],
        json!([{"part": "01", "begin": 0, "end": 1, "error": error}])
    );
    assert_has(&cluster.run("scan show q").succeeds().await, &format!("01[0..1]     {error}"));
    let page = async || raw::get(&cluster.url(cluster.leader().await, "")).await;
    assert_has(&page().await, "exit status: 1: &lt;b&gt;torn");

    assert_has(&cluster.run("scan resume q --redo 0").fails().await, "has no part \"0\" to redo");
    cluster.run("scan resume q --redo 00").succeeds().await;
    work(NOTE).succeeds().await;
    assert_eq!(home.take_runs(), ["00", "01"]);
    fs::remove_file(home.path("in/00")).unwrap();
    cluster.run("scan resume q").succeeds().await;
    work(NOTE).succeeds().await;
    let shown = cluster.run("scan show q").succeeds().await;
    assert_has(&shown, "inherited    2 tasks\ngone         \"00\"");
    assert_has(&page().await, "2 of the commits are inherited");

    let mut changed = cluster.run("scan resume q --spec other");
    changed.succeeds().await;
    assert_has(&changed.stderr(), "inherits nothing");
    work(NOTE).succeeds().await;
    assert_eq!(home.take_runs(), ["01", "02"]);
}

#[tokio::test]
async fn two_who_resume_at_once_make_one_scan_also_with_more_to_redo_than_a_request_holds() {
    let cluster = Cluster::start().await;
    let names = Vec::from_iter((0..1500).map(|part| format!("{part:01000}")));
    let parts = || Vec::from_iter(names.iter().map(|name| Part::new(name, 1, 1)));
    let (scan, options) = (cluster.scan(1).await, ReplicaOptions::new("a", Names::Files));
    let replica = join_with(&scan, options.clone(), parts()).await.unwrap();
    let mut tasks = Vec::new();
    while tasks.len() < names.len() {
        tasks.push(next_task(&replica).await.commit(""));
    }
    futures::future::try_join_all(tasks).await.unwrap();

    let other = cluster.client().await.scan("q").await.unwrap();
    let [one, other] =
        [&scan, &other].map(|scan| scan.resume(ScanOptions::unchanged(), &names[1..]));
    let (one, other) = tokio::try_join!(one, other).unwrap();
    assert_eq!([one.number(), other.number()], [scan.number() + 1; 2]);
    assert_eq!(scan.successor().await.unwrap().unwrap().number(), one.number());
    let _replica = join_with(&one, options, parts()).await.unwrap();
    let summary = one.report().await.unwrap().summary;
    assert_eq!((summary.state, summary.progress.inherited_tasks), (ScanState::Running, 1));
}
