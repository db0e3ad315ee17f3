//! Workers with a COMMAND: how work spreads over them, and what their own troubles cost a scan.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use allot_client::{Scan, ScanOptions, ScanState};
use rustix::process::Signal;

use crate::support::*;

/// A cluster with the scan "q", and so many inputs.
async fn job(inputs: usize, options: ScanOptions) -> (Cluster, Home, Scan) {
    let cluster = Cluster::start().await;
    let scan = cluster.client().await.start_scan("q", options).await.unwrap();
    let home = Home::with_inputs(inputs).on(&cluster);
    (cluster, home, scan)
}

fn work(home: &Home, name_and_flags: &str, script: &str) -> Process {
    home.run(&format!("work q --files in/* --replica {name_and_flags}"), script)
}

#[tokio::test]
async fn small_files_spread_over_all_workers_also_late_ones() {
    let (_cluster, home, scan) = job(8, ScanOptions::new(1)).await;
    // None ends before four run at once.
    let script =
        r#"echo "$ALLOT_PART" >> ran; until [ $(wc -l < ran) -ge 4 ]; do sleep 0.02; done"#;
    let _workers = ["a", "b", "c", "d"].map(|name| work(&home, name, script));
    assert_eq!((collect(&scan).await.unwrap().len(), home.take_runs().len()), (8, 8));
}

#[tokio::test]
async fn a_worker_that_turns_slow_keeps_only_the_task_that_it_runs() {
    let (_cluster, home, scan) = job(90, ScanOptions::new(1)).await;
    let script = r#"echo "$ALLOT_PART" >> ran; [ "$ALLOT_PART" != 20 ] || until [ -e go ]; do touch stuck; sleep 0.02; done"#;
    let _slow = work(&home, "a", script);
    until("the slow task", async || home.path("stuck").exists().then_some(())).await;
    let _fast = work(&home, "b", script);
    report_when(&scan, |report| report.summary.progress.committed_tasks == 89).await;
    home.write("go", "");
    assert_eq!((collect(&scan).await.unwrap().len(), home.take_runs().len()), (90, 90));
}

#[tokio::test]
async fn a_task_that_kills_its_worker_is_set_aside_alone_under_any_names() {
    let (_cluster, home, scan) = job(20, ScanOptions::new(1).keep_going(true)).await;
    let script = r#"[ "$ALLOT_PART" = 05 ] && kill -9 $PPID; sleep 0.05"#;
    for deaths in 0.. {
        if work(&home, &format!("w{deaths} --jobs 3 --lease 1s"), script)
            .exits()
            .await
            .code()
            .is_some()
        {
            break;
        }
        assert!(deaths < 7);
    }
    let report = scan.report().await.unwrap();
    assert_eq!(Vec::from_iter(report.failed_tasks.iter().map(|task| &task.part)), ["05"]);
    assert_eq!(report.summary.progress.committed_tasks, 19);
}

#[tokio::test]
async fn twenty_stops_charge_no_task_also_if_the_command_gets_the_signal_first() {
    let (_cluster, home, scan) = job(1, ScanOptions::new(1).attempts(1)).await;
    for _ in 0..20 {
        let mut worker = work(&home, "a", "echo $$ > pid; exec sleep 600");
        let command = take_pid(&home.path("pid")).await;
        rustix::process::kill_process(
            rustix::process::Pid::from_raw(command as i32).unwrap(),
            Signal::TERM,
        )
        .unwrap();
        worker.signal(Signal::TERM);
        assert_eq!(worker.exits().await.code(), Some(143));
    }
    work(&home, "a", "true").succeeds().await;
    assert_eq!(scan.report().await.unwrap().summary.state, ScanState::Done);
}

#[tokio::test]
async fn broken_workers_do_not_fail_a_scan_whose_sound_one_restarts() {
    let (cluster, home, scan) = job(20, ScanOptions::new(1).attempts(2)).await;
    let mut sound = work(&home, "sound", "echo $$ > pid; exec sleep 600");
    take_pid(&home.path("pid")).await;
    sound.signal(Signal::TERM);
    sound.exits().await;
    let broken = r#"echo "$ALLOT_PART" >> ran; echo no mount >&2; exit 1"#;
    let _broken = ["a", "b", "c", "d", "e", "f"].map(|name| work(&home, name, broken));
    let failures = || fs::read_to_string(home.path("ran")).unwrap_or_default().lines().count();
    until("each to fail each task", async || (failures() >= 6 * 20).then_some(())).await;
    work(&home, "sound", "true").succeeds().await;
    assert_eq!(collect(&scan).await.unwrap().len(), 20);
    let shown = cluster.run("scan show q").succeeds().await;
    assert_has(&shown, "replica \"f\" is set aside: it failed 3 tasks that others then committed");
    assert_has(&raw::get(&cluster.url(cluster.leader().await, "")).await, "no mount");
}

#[tokio::test]
async fn a_long_task_is_no_stall_and_a_short_outage_leaves_attempts() {
    let (_cluster, home, scan) =
        job(1, ScanOptions::new(1).stall_timeout(std::time::Duration::from_secs(2))).await;
    let script =
        "[ -e began ] || date +%s > began; [ $(($(date +%s) - $(cat began))) -ge 3 ] && sleep 5";
    work(&home, "a", script).succeeds().await;
    assert_eq!(collect(&scan).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_command_that_cannot_be_started_costs_the_scan_nothing() {
    let (cluster, home, scan) = job(30, ScanOptions::new(1).attempts(1)).await;
    let worker = |program| {
        Process::spawn(&mut home.command(&format!("work q --replica a --files in/* -- {program}")))
    };
    assert_has(&worker("./missing.sh").fails().await, "there is no such program");
    assert!(scan.report().await.unwrap().replicas.is_empty());
    home.write("script", "#!/no/such/interpreter\n");
    fs::set_permissions(home.path("script"), PermissionsExt::from_mode(0o755)).unwrap();
    assert_has(&worker("./script").fails().await, "cannot run \"./script\"");

    let mut few_files = Command::new("prlimit");
    few_files
        .arg("--nofile=80")
        .arg(this_version())
        .args("work q --replica a --files in/* --jobs 30 -- sleep 0.2".split(' '));
    let mut last = Process::spawn(
        few_files.current_dir(home.path("")).env("ALLOT_ENDPOINTS", &cluster.addresses[0]),
    );
    last.succeeds().await;
    assert_has(&last.stderr(), "running 4 jobs and not 30");
}

#[tokio::test]
async fn a_worker_that_cannot_list_gives_the_scan_its_reason_and_a_cancel_ends_a_listing() {
    let (cluster, home, scan) = job(1, ScanOptions::new(1)).await;
    home.write("t/cut.parquet", "PAR1");
    let wait = cluster.run("scan wait q");
    Process::spawn(&mut home.command("work q --replica a --dir t")).fails().await;
    wait.says("cut.parquet: it has no Parquet footer").await;
    let lister = |script| {
        Process::spawn(
            home.command("work q --replica a --parts-command").args([script, "--", "true"]),
        )
    };
    assert_has(&lister("ls in").fails().await, "Each line must be JSON, like {\"name\"");

    let mut listing = lister("echo $$ > pid; exec sleep 600");
    let command = take_pid(&home.path("pid")).await;
    scan.cancel().await.unwrap();
    assert_has(&listing.fails().await, "was cancelled");
    dies(command).await;
}

#[tokio::test]
async fn a_spec_that_no_variable_can_hold_is_in_a_file() {
    let cluster = Cluster::start().await;
    cluster.run("limit set spec_bytes=512KiB").succeeds().await;
    let (client, home) = (cluster.client().await, Home::with_inputs(2).on(&cluster));
    for (bytes, first) in [(131_060, "x"), (131_061, "@")] {
        let scan =
            client.start_scan("q", ScanOptions::new(1).spec("x".repeat(bytes))).await.unwrap();
        work(&home, "a", r#"printf %.1s "$ALLOT_SPEC"; wc -c < "$ALLOT_SPEC_FILE""#)
            .succeeds()
            .await;
        assert_eq!(collect(&scan).await.unwrap()[1].output, format!("{first}{bytes}\n").as_bytes());
        scan.close().await.unwrap();
    }
}

#[tokio::test]
async fn no_name_of_a_part_places_an_output_outside_its_folder() {
    let (_cluster, home, scan) = job(0, ScanOptions::new(1)).await;
    for name in ["../escaped", &format!("{}", home.path("escaped").display())] {
        home.write("parts", &format!(r#"{{"name": "{name}", "marks": 1, "bytes": 1}}"#));
        let refusal =
            home.run("work q --replica a --parts parts --output-dir out", "echo").fails().await;
        assert_has(&refusal, &format!("{name:?} cannot name an output"));
    }
    assert!(!home.path("escaped").exists() && scan.report().await.unwrap().replicas.is_empty());
}

#[tokio::test]
async fn a_worker_serves_every_scan_with_its_prefix_in_turns() {
    let cluster = Cluster::start().await;
    let (client, home) = (cluster.client().await, Home::with_inputs(10).on(&cluster));
    let start = async |id| client.start_scan(id, ScanOptions::new(1).attempts(1)).await.unwrap();
    let (early, stranger) = (start("p-early").await, start("other").await);
    let script = r#"[ "$ALLOT_SCAN" != p-bad ] && until [ -e go ]; do sleep 0.02; done && echo "$ALLOT_SCAN" >> turns && sleep 0.3"#;
    let mut worker = home.run("work --prefix p- --replica a --files in/* --output-dir out", script);
    let late = start("p-late").await;
    report_when(&late, |report| report.summary.state == ScanState::Running).await;
    home.write("go", "");
    for scan in [&early, &late] {
        collect(scan).await.unwrap();
    }
    let turns = fs::read_to_string(home.path("turns")).unwrap();
    let first_half = turns.lines().take(10).filter(|&id| id == "p-late").count();
    assert!((4..=6).contains(&first_half), "{turns}");

    collect(&start("p-bad").await).await.unwrap_err();
    collect(&late.resume(ScanOptions::unchanged(), &["03".into()]).await.unwrap()).await.unwrap();
    until("the outputs", async || {
        (home.outputs().keys().filter(|name| !name.contains("/.")).count() == 20).then_some(())
    })
    .await;
    assert!(
        home.outputs().contains_key("p-late/09")
            && stranger.report().await.unwrap().replicas.is_empty()
    );
    worker.signal(Signal::TERM);
    assert_eq!(worker.exits().await.code(), Some(143));
}
