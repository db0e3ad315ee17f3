//! `allot work`.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use allot_client::{ErrorKind, Part, Scan, ScanOptions};
use rustix::process::Signal;

use crate::support::*;

async fn outputs(scan: &Scan) -> Vec<String> {
    let commits = collect(scan).await.unwrap();
    let mut outputs: Vec<_> =
        commits.into_iter().map(|commit| String::from_utf8(commit.output).unwrap()).collect();
    outputs.sort();
    outputs
}

async fn cluster_with_parts(marks: u64) -> (Cluster, Scan) {
    let cluster = Cluster::start().await;
    fs::write(cluster.path("parts"), format!(r#"{{"name": "p", "marks": {marks}, "bytes": 100}}"#))
        .unwrap();
    let scan = cluster.scan(1).await;
    (cluster, scan)
}

#[tokio::test]
async fn lagging_and_merged_parquet_files_count_once() {
    let cluster = Cluster::start().await;
    for (path, values) in [
        ("a/all_1_1_0", 0..35),
        ("a/all_2_2_0", 35..70),
        ("b/all_1_3_1", 0..100),
        ("a/all_4_4_0", 100..150),
    ] {
        write_parquet(&cluster.path(&format!("{path}.parquet")), values);
    }
    let work = |name| {
        cluster.run(&format!("work q --replica {name} --dir {name} --sum x --names merge-tree"))
    };
    let mut workers = ["a", "b"].map(work);
    workers[0].says("waiting for scan \"q\" to start").await;
    let scan = cluster.scan(2).await;

    assert_eq!(totals(&scan).await.unwrap(), (150, (0..150).sum()));
    scan.close().await.unwrap();
    for worker in &mut workers {
        worker.succeeds().await;
    }
}

#[tokio::test]
async fn a_reader_that_would_sum_something_else_is_refused() {
    let cluster = Cluster::start().await;
    write_parquet(&cluster.path("a/t.parquet"), 0..10);
    let scan = cluster.scan(2).await;
    let _first = cluster.run("work q --replica a --dir a --sum x");
    report_when(&scan, |report| report.replicas.len() == 1).await;
    let refusal = cluster.run("work q --replica b --dir a").fails().await;
    assert_has(
        &refusal,
        r#""rows, with no --sum", and the others of scan "q" commit "rows, and --sum x""#,
    );
    cluster.run("work q --replica b --dir a --sum x").succeeds().await;
    assert_has(&outputs(&scan).await.concat(), "45");
}

#[tokio::test]
async fn a_worker_under_a_new_name_does_not_stand_in_for_a_named_one() {
    let cluster = Cluster::start().await;
    write_parquet(&cluster.path("a/1.parquet"), 0..10);
    write_parquet(&cluster.path("b/2.parquet"), 10..20);
    cluster.run("scan start q --replica-names a,b").succeeds().await;
    let scan = cluster.client().await.scan("q").await.unwrap();
    let _workers = ["a", "a2"].map(|name| cluster.run(&format!("work q --replica {name} --dir a")));
    let report = report_when(&scan, |report| report.replicas.len() == 2).await;
    assert_has(&report.waiting_for.unwrap(), "\"b\" to announce");
    cluster.run("work q --replica b --dir b").succeeds().await;
    assert_eq!(outputs(&scan).await.len(), 2);
}

#[tokio::test]
async fn different_files_of_one_name_fail_the_scan() {
    let cluster = Cluster::start().await;
    write_parquet(&cluster.path("a/t.parquet"), 0..10);
    write_parquet(&cluster.path("b/t.parquet"), 1..11);
    cluster.scan(2).await;
    let workers =
        ["a", "b"].map(|name| cluster.run(&format!("work q --replica {name} --dir {name}")));
    for mut process in workers.into_iter().chain([cluster.run("scan wait q")]) {
        assert_has(&process.fails().await, "file \"t.parquet\" has 1 marks and checksum");
    }
}

#[tokio::test]
async fn a_worker_that_cannot_list_its_parts_says_why_and_does_not_join() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    write_parquet(&cluster.path("merge/all_1_1_0.parquet"), 0..10);
    write_parquet(&cluster.path("broken/good.parquet"), 0..10);
    fs::write(cluster.path("broken/bad.parquet"), "PAR1 and no more").unwrap();
    write_parquet(&cluster.path("nested/detached/all_1_1_0.parquet"), 0..10);
    write_parquet(&cluster.path("linked/2024/t.parquet"), 0..10);
    std::os::unix::fs::symlink("2024", cluster.path("linked/latest")).unwrap();
    fs::create_dir(cluster.path("empty")).unwrap();
    fs::write(
        cluster.path("reversed"),
        r#"{"name": "p", "marks": 9, "bytes": 9, "ranges": [[5, 2]]}"#,
    )
    .unwrap();
    for (arguments, cause) in [
        ("--dir missing", "cannot read missing"),
        ("--dir empty", "pass --allow-empty"),
        ("--dir broken", "bad.parquet: it has no Parquet footer"),
        ("--dir linked", "which would count twice"),
        ("--dir nested --names merge-tree", "is in a subfolder"),
        ("--dir merge", "Pass --names merge-tree or --names files"),
        ("--dir merge --names files --sum y", "no numeric column \"y\", only [\"x\"]"),
        ("--dir merge --names files --byte-budget 2EiB", "the byte budget must be"),
        ("--parts reversed --backup-delay 1s -- true", "it needs --backups"),
        ("--parts reversed -- true", "part \"p\": the range 5..2 is reversed"),
        ("--parts broken/bad.parquet -- true", "line 1, column 1: expected value"),
        ("--parts-command false -- true", "--parts-command ended with exit status: 1"),
    ] {
        assert_has(&cluster.run(&format!("work q --replica a {arguments}")).fails().await, cause);
    }
    let mut no_budget = cluster.run("work later --replica a --dir merge --byte-budget 0");
    assert_eq!(no_budget.exits().await.code(), Some(2));
    assert!(scan.report().await.unwrap().replicas.is_empty());
    cluster.run("work q --replica a --dir empty --allow-empty").succeeds().await;
    assert_eq!(collect(&scan).await.unwrap(), []);
}

#[tokio::test]
async fn a_worker_warns_of_all_that_may_make_its_answer_other_than_meant() {
    let cluster = Cluster::start().await;
    cluster.run("scan start q --replicas 1 --spec x>5").succeeds().await;
    for name in ["all_1_1_0.parquet", "b.parquet", ".hidden", "_temporary/c", "_metadata"] {
        write_parquet(&cluster.path("t").join(name), 0..10);
    }
    fs::write(cluster.path("t/_SUCCESS"), "").unwrap();
    let mut worker = cluster.run("work q --replica a --dir t");
    worker.succeeds().await;
    let warnings = worker.stderr();
    for warning in ["has a spec", "taken for files", ".hidden", "_temporary"] {
        assert_has(&warnings, warning);
    }
    assert!(!warnings.contains("_metadata") && !warnings.contains("_SUCCESS"), "{warnings}");
}

#[tokio::test]
async fn a_file_that_changes_under_a_command_fails_its_task() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(1).await;
    write_parquet(&cluster.path("t/a.parquet"), 0..10);
    let _worker = cluster.work("q --replica a --dir t", r#"touch -d yesterday "$ALLOT_PATH""#);
    assert_has(&collect(&scan).await.unwrap_err().to_string(), "a.parquet: it has changed");
}

#[tokio::test]
async fn a_command_gets_its_task_and_the_spec_as_text() {
    const SPEC: &str = "$(exit 1) 'x'";
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let echo = r#"printf '%s|' "$ALLOT_PART" "$ALLOT_BEGIN" "$ALLOT_END" "$ALLOT_SPEC" "$ALLOT_TOKEN" "${ALLOT_PATH-none}""#;

    let scan = client.start_scan("q", ScanOptions::new(1).task_marks(4).spec(SPEC)).await.unwrap();
    let list =
        r#"printf '{"name": "%s", "marks": "9", "bytes": "90", "ranges": [[3, 6]]}' "$ALLOT_SPEC""#;
    let mut work = cluster.command("work q --replica a --parts-command");
    Process::spawn(work.args([list, "--", "sh", "-c", echo])).succeeds().await;
    assert_eq!(
        outputs(&scan).await,
        [format!("{SPEC}|3|4|{SPEC}|1|none|"), format!("{SPEC}|4|6|{SPEC}|2|none|")]
    );

    let scan = client.start_scan("r", ScanOptions::new(1)).await.unwrap();
    write_parquet(&cluster.path("data/k=1/t.parquet"), 0..20);
    cluster.work("r --replica a --dir data", echo).succeeds().await;
    let path = cluster.path("data/k=1/t.parquet").canonicalize().unwrap();
    assert_eq!(outputs(&scan).await, [format!("k=1/t.parquet|0|2||3|{}|", path.display())]);
}

#[tokio::test]
async fn exactly_jobs_commands_run_at_a_time() {
    let (cluster, scan) = cluster_with_parts(9).await;
    fs::create_dir(cluster.path("running")).unwrap();
    // None ends before three have run at once. Each prints how many it saw running.
    let script = r#"
        touch running/$ALLOT_TOKEN
        until [ -e three ]; do [ $(ls running | wc -l) -ge 3 ] && touch three; sleep 0.02; done
        ls running | wc -l; rm running/$ALLOT_TOKEN"#;
    cluster.work("q --replica a --parts parts --jobs 3", script).succeeds().await;
    assert_eq!(outputs(&scan).await.last().unwrap().trim(), "3");
}

#[tokio::test]
async fn a_daemon_that_keeps_standard_error_does_not_hold_up_its_task() {
    let (cluster, scan) = cluster_with_parts(1).await;
    fs::write(cluster.path("alive"), "").unwrap();
    let script = "while [ -e alive ]; do sleep 0.1; done >/dev/null & printf ok";
    cluster.work("q --replica a --parts parts", script).succeeds().await;
    assert_eq!(outputs(&scan).await, ["ok"]);
}

#[tokio::test]
async fn a_command_that_always_fails_ends_the_scan_with_its_error() {
    let (cluster, scan) = cluster_with_parts(1).await;
    let mut worker =
        cluster.work("q --replica a --parts parts", "echo partial; echo disk on fire >&2; exit 3");
    assert_has(
        &worker.fails().await,
        "failed 5 times, last on \"a\": \"sh\" ended with exit status: 3: disk on fire",
    );
    assert_eq!(scan.commits().next().await.unwrap_err().kind(), ErrorKind::ScanFailed);

    cluster.run("scan start endless --replicas 1").succeeds().await;
    assert_has(
        &cluster.run("work endless --replica a --parts parts -- yes").fails().await,
        "output is too large",
    );
}

#[tokio::test]
async fn a_stopped_worker_gives_its_tasks_back_and_a_cancelled_one_fails() {
    let (cluster, scan) = cluster_with_parts(2).await;
    for cancel in [false, true] {
        let script = "sleep 600 & echo $! > pid; wait";
        let mut worker = cluster.work("q --replica a --parts parts --lease 1h", script);
        let grandchild = take_pid(&cluster.path("pid")).await;
        if cancel {
            scan.cancel().await.unwrap();
            assert_has(&worker.fails().await, "was cancelled");
        } else {
            worker.signal(Signal::TERM);
            assert_eq!(worker.exits().await.code(), Some(143));
            assert_has(
                &scan.report().await.unwrap().waiting_for.unwrap(),
                "a live holder of \"p\"",
            );
        }
        dies(grandchild).await;
    }
}

#[tokio::test]
async fn the_loser_of_a_race_is_killed_with_its_children_and_both_say_what_they_did() {
    let (cluster, scan) = cluster_with_parts(2).await;
    let script = r#"
        [ "$ALLOT_TOKEN" = 1 ] || exit 0
        timeout 600 sh -c 'echo $$ > pid; exec sleep 600' & wait"#;
    let mut slow = cluster.work("q --replica a --parts parts --short-scan 0 --lease 1h", script);
    let in_a_group_of_its_own = take_pid(&cluster.path("pid")).await;
    let mut fast = cluster.work("q --replica b --parts parts --backups", "printf b");
    fast.succeeds().await;
    slow.succeeds().await;
    dies(in_a_group_of_its_own).await;
    assert_eq!(outputs(&scan).await, ["b", "b"]);
    assert_has(&fast.stderr(), "replica \"b\": tasks 2, bytes 100 (100 B), claims ");
    assert_has(&slow.stderr(), "replica \"a\": tasks 0, bytes 0 (0 B), claims ");
    assert_has(&slow.stderr(), "backups 0, races lost 1, failures 0");
}

#[tokio::test]
async fn a_command_is_backed_up_only_on_request() {
    let (cluster, scan) = cluster_with_parts(1).await;
    let holder = join_with(&scan, one_at_a_time("a"), vec![Part::new("p", 1, 100)]).await.unwrap();
    let task = next_task(&holder).await;
    let mut idle = cluster.work("q --replica b --parts parts", "printf b");
    report_when(&scan, |report| report.replicas.len() == 2).await;
    // It starts later and waits longer.
    let flags = "q --replica c --parts parts --backups --backup-delay 600ms";
    cluster.work(flags, "printf c").succeeds().await;
    idle.succeeds().await;
    soon("the loser to hear", task.unwanted()).await;
    assert_eq!(outputs(&scan).await, ["c"]);
}

#[tokio::test]
async fn a_command_that_runs_past_its_timeout_is_killed_and_tried_again() {
    let (cluster, scan) = cluster_with_parts(1).await;
    let script = r#"[ "$ALLOT_TOKEN" = 1 ] && { sleep 600 & echo $! > pid; wait; }; printf ok"#;
    let mut worker = cluster.work("q --replica a --parts parts --task-timeout 2s", script);
    dies(take_pid(&cluster.path("pid")).await).await;
    worker.succeeds().await;
    assert_has(&worker.stderr(), "it ran for longer than 2s");
    assert_eq!(outputs(&scan).await, ["ok"]);
}

#[tokio::test]
async fn a_command_that_fails_takes_its_children_with_it_whatever_they_keep_open() {
    for redirect in ["", ">/dev/null 2>&1"] {
        let (cluster, scan) = cluster_with_parts(1).await;
        let script = format!(
            r#"[ "$ALLOT_TOKEN" = 1 ] || exit 0; sleep 600 {redirect} & echo $! > pid; exit 1"#
        );
        cluster.work("q --replica a --parts parts", &script).succeeds().await;
        dies(take_pid(&cluster.path("pid")).await).await;
        assert_eq!(outputs(&scan).await, [""]);
    }
}

#[tokio::test]
async fn a_killed_worker_leaves_no_descendant_even_in_another_group() {
    let (cluster, scan) = cluster_with_parts(1).await;
    scan.resume(ScanOptions::unchanged().attempts(20), &[]).await.unwrap();
    let script = "timeout 600 sh -c 'echo $$ > pid; exec sleep 600' & wait";
    // The clean-up races with the kernel, which hangs up on an orphaned group that is stopped.
    for _ in 0..15 {
        let mut worker = cluster.work("q --replica a --parts parts", script);
        let descendant = take_pid(&cluster.path("pid")).await;
        worker.kill();
        dies(descendant).await;
    }
}

#[tokio::test]
async fn a_command_dies_also_if_its_worker_did_before_it_could_name_it() {
    let mark = std::process::id();
    let sleep = |mark| {
        Process::spawn(
            std::process::Command::new("sleep").arg("600").env("ALLOT_REAPER_MARK", mark),
        )
    };
    let (mut expected, mut other) = (sleep(format!("{mark}")), sleep(format!("{mark}0")));
    let mut reaper = std::process::Command::new("sh");
    reaper
        .args(["-c", &format!("echo expect {mark} | allot reaper")])
        .env("PATH", path_with_allot());
    Process::spawn(&mut reaper).succeeds().await;
    assert_eq!(expected.exits().await.signal(), Some(Signal::KILL.as_raw()));
    other.signal(Signal::TERM);
    assert_eq!(other.exits().await.signal(), Some(Signal::TERM.as_raw()));
}

#[tokio::test]
async fn a_waiting_worker_outlives_an_upgrade_of_its_binary() {
    let cluster = Cluster::start().await;
    fs::write(cluster.path("parts"), r#"{"name": "p", "marks": 1, "bytes": 1}"#).unwrap();
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let binary = dir.path().join("allot");
    fs::hard_link(env!("CARGO_BIN_EXE_allot"), &binary).unwrap();
    let mut work = std::process::Command::new(&binary);
    work.args("work q --replica a --parts parts -- true".split(' ')).current_dir(&cluster.dir);
    let mut worker = Process::spawn(work.env("ALLOT_ENDPOINTS", &cluster.addresses[0]));
    worker.says("waiting for scan").await;
    fs::remove_file(binary).unwrap();
    cluster.scan(1).await;
    worker.succeeds().await;
}

#[tokio::test]
async fn the_reader_refuses_files_that_would_count_twice_from_a_glob_as_from_a_folder() {
    let cluster = Cluster::start().await;
    cluster.scan(1).await;
    for name in ["linked/v1/a", "merged/all_1_1_0", "merged/all_1_2_1"] {
        write_parquet(&cluster.path(&format!("{name}.parquet")), 0..10);
    }
    std::os::unix::fs::symlink("v1", cluster.path("linked/latest")).unwrap();
    for (dir, error) in [("linked", "would count twice"), ("merged", "--names merge-tree")] {
        for source in [format!("--dir {dir}"), format!("--files {dir}/**")] {
            assert_has(&cluster.run(&format!("work q --replica a {source}")).fails().await, error);
        }
    }
}
