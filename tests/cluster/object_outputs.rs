//! Outputs in an object store, whoever dies when.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use allot_client::ScanOptions;
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::store::Fate;
use crate::support::*;

const JOB: &str = "run q --files in/* --output-dir s3://lake/out --lease 1s";
const WORK: &str = "work q --replica a --files in/* --output-dir s3://lake/out";

/// Lets so many of the requests that `counts` pass, and gives the next this fate. Returns its first line.
fn stop_at(
    lake: &Lake,
    counts: fn(&str) -> bool,
    passing: usize,
    fate: fn() -> Fate,
) -> Arc<Mutex<Option<String>>> {
    let (stopped, mut seen) = (Arc::new(Mutex::new(None)), 0);
    let noted = stopped.clone();
    lake.store.front.set_rule(move |line| {
        seen += usize::from(counts(line));
        match counts(line) && seen == passing + 1 {
            true => noted.lock().replace(line.to_owned()).map_or_else(fate, |_| Fate::Pass),
            false => Fate::Pass,
        }
    });
    stopped
}

fn is_completion(line: &str) -> bool {
    line.starts_with("POST") && line.contains("uploadId")
}

#[tokio::test]
async fn a_run_that_is_killed_after_any_write_of_a_large_upload_leaves_one_whole_object_and_no_orphan()
 {
    let lake = Lake::start().await;
    let script = r#"yes "$(cat)" | head -c 17000000"#;
    let whole = |version: usize| format!("{version:04}\n").repeat(3_400_000);
    let is_write = |line: &str| {
        line.contains("/lake/out/") && !line.contains("probe") && !line.starts_with(['G', 'H'])
    };
    // A note, the start, the note, three pieces, the note, the completion, and the note's removal.
    for version in 0..9 {
        lake.home.write("in/a", &format!("{version:04}"));
        let stopped = stop_at(&lake, is_write, version, || Fate::HoldAnswer);
        let mut run = lake.run(JOB, script);
        let step = until("the request", async || stopped.lock().clone()).await;
        if step.contains("?uploads") {
            until("the upload", async || (lake.store.unfinished_uploads() == 1).then_some(()))
                .await;
        }
        run.kill();
        let shown = lake.outputs().await.remove("a");
        let is_whole = |shown| [version.saturating_sub(1), version].map(whole).contains(&shown);
        assert!(shown.is_none_or(is_whole), "{step}");

        lake.run(JOB, script).succeeds().await;
        assert!(lake.outputs().await == [("a".into(), whole(version))].into(), "{step}");
        assert_eq!((lake.store.unfinished_uploads(), lake.temporary_files()), (0, 0), "{step}");
    }
}

#[tokio::test]
async fn a_publisher_that_wakes_late_cannot_put_its_output_over_a_newer_one() {
    let (lake, cluster) = Lake::with_cluster().await;
    lake.home.write("in/a", "old");
    let scan = cluster.scan(1).await;
    let stopped = stop_at(&lake, is_completion, 0, || Fate::Hold);
    let mut frozen = lake.run(WORK, "cat");
    let completion = until("the completion", async || stopped.lock().clone()).await;
    frozen.kill();
    let upload = completion.split(' ').nth(1).unwrap();
    assert!(lake.store.request("GET", upload, "").await.is_some());
    lake.home.write("in/a", "new");
    scan.resume(ScanOptions::unchanged(), &[]).await.unwrap();
    lake.run(WORK, "cat").succeeds().await;
    assert_eq!(lake.store.request("GET", upload, "").await, None, "the upload is still there");
    assert_eq!(lake.outputs().await, [("a".into(), "new".into())].into());
}

#[tokio::test]
async fn outputs_that_are_deleted_changed_or_aborted_are_made_again() {
    let lake = Lake::start().await;
    ["a", "b", "c"].iter().for_each(|name| lake.home.write(&format!("in/{name}"), name));
    let script = "echo $ALLOT_PART >> ran; cat";
    let stopped =
        stop_at(&lake, |line| is_completion(line) && line.contains("out/c"), 0, || Fate::Hold);
    let mut run = lake.run(JOB, script);
    let completion = until("the completion", async || stopped.lock().clone()).await;
    until("the others", async || {
        Some(lake.outputs().await)
            .filter(|all| all.len() == 3 && all.contains_key("a") && all.contains_key("b"))
    })
    .await;
    run.kill();
    lake.store.request("DELETE", completion.split(' ').nth(1).unwrap(), "").await.unwrap();
    lake.store.delete("out/a").await;
    lake.store.put("out/b", "longer").await;
    lake.home.take_runs();
    let planned = lake.run(&format!("{JOB} --dry-run"), script).succeeds().await;
    assert_has(&planned, "a\toutput missing\nb\toutput missing\n");
    lake.run(JOB, script).succeeds().await;
    assert_eq!(lake.home.take_runs(), ["a", "b", "c"]);
    assert_eq!(lake.outputs().await, ["a", "b", "c"].map(|it| (it.into(), it.into())).into());
}

#[tokio::test]
async fn a_worker_fails_if_a_committed_upload_has_been_aborted() {
    let (lake, cluster) = Lake::with_cluster().await;
    lake.home.write("in/a", "text");
    cluster.scan(1).await;
    let work = || lake.run(WORK, "cat");
    let (stopped, mut first) = (stop_at(&lake, is_completion, 0, || Fate::Hold), work());
    let completion = until("the completion", async || stopped.lock().clone()).await;
    first.kill();
    lake.store.request("DELETE", completion.split(' ').nth(1).unwrap(), "").await.unwrap();
    assert_has(&work().fails().await, r#"lost after their commits, such as that of "a""#);
}

#[tokio::test]
async fn racing_workers_leave_the_winners_outputs_and_nothing_else() {
    let (lake, cluster) = Lake::with_cluster().await;
    (0..24).for_each(|at| lake.home.write(&format!("in/{at}"), ""));
    let scan = cluster.client().await.start_scan("q", ScanOptions::new(3)).await.unwrap();
    let mut workers = ["a", "b", "c"].map(|name| {
        let flags = "--backups --backup-delay 1ms --jobs 6 --lease 2s";
        lake.run(
            &format!("work q --replica {name} --files in/* --output-dir s3://lake/out {flags}"),
            "printf $ALLOT_TOKEN",
        )
    });
    report_when(&scan, |report| report.summary.progress.committed_tasks > 0).await;
    workers[0].signal(Signal::STOP);
    let commits = collect(&scan).await.unwrap();
    workers[0].signal(Signal::CONT);
    for worker in &mut workers {
        worker.succeeds().await;
    }
    let tasks = commits.into_iter().flat_map(|commit| commit.tasks);
    assert_eq!(
        lake.outputs().await,
        tasks.map(|task| (task.part, task.token.to_string())).collect()
    );
    assert_eq!(lake.store.unfinished_uploads(), 0);
}

#[tokio::test]
async fn a_note_that_a_late_request_has_set_back_publishes_nothing_and_is_made_again() {
    let lake = Lake::start().await;
    lake.home.write("in/a", "text");
    let (stopped, mut run) =
        (stop_at(&lake, is_completion, 0, || Fate::Hold), lake.run(JOB, "cat"));
    until("the completion", async || stopped.lock().clone()).await;
    run.kill();
    let (name, note) = lake.outputs().await.pop_first().unwrap();
    let mut note: serde_json::Value = serde_json::from_str(&note).unwrap();
    note["pieces"] = serde_json::json!([]);
    lake.store.put(&format!("out/{name}"), note.to_string()).await;
    let completions = stop_at(&lake, is_completion, 1, || Fate::Pass);
    lake.run(JOB, "cat").succeeds().await;
    assert_eq!(*completions.lock(), None, "the upload was completed with no pieces");
    assert_eq!(lake.outputs().await, [("a".into(), "text".into())].into());
    assert_eq!(lake.store.unfinished_uploads(), 0);
}

#[tokio::test]
async fn a_worker_that_could_not_publish_says_so_also_if_the_scan_has_been_closed() {
    let (lake, cluster) = Lake::with_cluster().await;
    lake.home.write("in/a", "text");
    let (scan, is_closed) = (cluster.scan(1).await, Arc::new(AtomicBool::new(false)));
    let may_answer = is_closed.clone();
    lake.store.front.set_rule(move |line| match is_completion(line) {
        true if may_answer.load(SeqCst) => Fate::Refuse(400, "ExpiredToken"),
        true => Fate::Refuse(503, "SlowDown"),
        false => Fate::Pass,
    });
    let mut worker = lake.run(WORK, "cat");
    collect(&scan).await.unwrap();
    scan.close().await.unwrap();
    is_closed.store(true, SeqCst);
    assert_has(&worker.fails().await, "cannot publish s3://lake/out/a");
}
