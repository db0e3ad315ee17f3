//! The harness as a user runs it, on the `allot` binary that is built beside it.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

const UNFIT_MACHINE: i32 = 4;

fn chaos(dir: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_allot-chaos"));
    command.current_dir(dir).args(arguments.split(' '));
    command
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

fn is_skipped(output: &Output) -> bool {
    let is_unfit = output.status.code() == Some(UNFIT_MACHINE);
    if is_unfit {
        assert!(std::env::var_os("CI").is_none(), "CI may not skip this: {}", text(output));
        // `eprintln!` would be captured.
        _ = writeln!(std::io::stderr(), "\n*** SKIPPED A CHAOS TEST *** {}", text(output));
    }
    is_unfit
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// All that a run starts inherits its working directory.
fn processes_in(dir: &Path) -> usize {
    let cwds = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path().join("cwd"));
    cwds.filter(|cwd| fs::read_link(cwd).is_ok_and(|cwd| cwd == dir)).count()
}

#[test]
fn a_minute_of_every_fault_breaks_no_promise() {
    // It is kept, for its report.
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let run = chaos(dir, "run --seed 1 --time 1m --out chaos").output().unwrap();
    if is_skipped(&run) {
        return;
    }
    assert!(run.status.success(), "in {}: {}", dir.display(), text(&run));
    let again = chaos(dir, "check chaos/1/history.jsonl").output().unwrap();
    assert_eq!((again.status, again.stdout), (run.status, run.stdout));
}

#[test]
fn jobs_outlast_kills_and_power_cuts() {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let run = chaos(dir, "run --workload jobs --time 40s --out chaos-jobs").output().unwrap();
    assert!(is_skipped(&run) || run.status.success(), "in {}: {}", dir.display(), text(&run));
}

#[test]
fn a_full_disk_stops_a_node_with_its_cause_and_no_abort() {
    let dir = tempfile::tempdir().unwrap();
    let run = chaos(dir.path(), "run --time 15s --faults disk-full").output().unwrap();
    assert!(is_skipped(&run) || run.status.success(), "{}", text(&run));
}

#[test]
fn a_power_cut_in_the_start_after_a_kill_is_no_damage() {
    let dir = tempfile::tempdir().unwrap();
    let run = chaos(dir.path(), "run --time 20s --faults power-starting").output().unwrap();
    assert!(is_skipped(&run) || run.status.success(), "{}", text(&run));
}

#[test]
fn a_killed_run_leaves_no_process_behind_and_is_no_pass() {
    let dir = tempfile::tempdir().unwrap();
    let dir = &dir.path().canonicalize().unwrap();
    let mut command = chaos(dir, "run --faults pause-all,disk-stall --out .");
    let mut run = command.stderr(Stdio::piped()).spawn().unwrap();
    wait_until("a fault", || {
        let history = fs::read_to_string(dir.join("1/history.jsonl")).unwrap_or_default();
        history.contains("disk-stall") || run.try_wait().unwrap().is_some()
    });
    let running = processes_in(dir);
    run.kill().unwrap();
    if is_skipped(&run.wait_with_output().unwrap()) {
        return;
    }
    assert!(running > 10, "{running}");
    wait_until("its processes to end", || processes_in(dir) == 0);
    let checked = chaos(dir, "check 1/history.jsonl").output().unwrap();
    assert_eq!(checked.status.code(), Some(3), "{}", text(&checked));
}

#[test]
fn a_node_that_dies_by_itself_just_before_a_blow_is_a_violation() {
    let dir = tempfile::tempdir().unwrap();
    // The first restart, which is that of a snapshot's receiver, ends at once.
    let script = r#"#!/bin/sh
        mkdir "$3.started" || ! mkdir crashed || exit 7
        exec "$ALLOT" "$@""#;
    let wrapper = dir.path().join("wrapper");
    let mut install = Command::new("sh");
    install.args(["-c", r#"printf %s "$1" > "$2" && chmod +x "$2""#, "sh", script]).arg(&wrapper);
    assert!(install.status().unwrap().success());
    let allot = Path::new(env!("CARGO_BIN_EXE_allot-chaos")).with_file_name("allot");
    let arguments = "run --seed 6 --time 1s --faults kill-transfer --allot wrapper";
    let run = chaos(dir.path(), arguments).env("ALLOT", allot).output().unwrap();
    assert!(is_skipped(&run) || text(&run).contains("crashed: exit status: 7"), "{}", text(&run));
}

#[test]
fn a_run_that_cannot_start_leaves_no_old_report_and_names_its_logs() {
    let dir = tempfile::tempdir().unwrap();
    let report = dir.path().join("out/1/report.html");
    fs::create_dir_all(report.parent().unwrap()).unwrap();
    fs::write(&report, "Passed").unwrap();
    let run = chaos(dir.path(), "run --runs 2 --out out --allot /bin/false").output().unwrap();
    if !is_skipped(&run) {
        assert_eq!((run.status.code(), report.exists()), (Some(2), false));
        assert!(text(&run).contains("see the logs in out/2"), "{}", text(&run));
    }
}

#[test]
fn a_violation_fails_the_check_and_its_words_stay_text() {
    let dir = tempfile::tempdir().unwrap();
    let crash = r#"{"at": 1, "process": "node1", "event": {"crashed": {"how": "<b>\u001b[2J"}}}"#;
    fs::write(dir.path().join("history"), format!("\u{feff}{crash}\r\n\r\n")).unwrap();
    let checked = chaos(dir.path(), "check history").output().unwrap();
    assert_eq!(checked.status.code(), Some(1));
    assert!(text(&checked).contains("node1 crashed: <b> [2J"), "{}", text(&checked));
    let page = fs::read_to_string(dir.path().join("report.html")).unwrap();
    assert!(page.contains("node1 crashed: &lt;b&gt;") && !page.contains("<b>"));
}

#[test]
fn a_fault_that_is_unknown_or_cannot_be_made_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    let unknown = chaos(dir.path(), "run --faults kill,flood").output().unwrap();
    assert_eq!(unknown.status.code(), Some(2));
    assert!(text(&unknown).contains("the faults are partition-leader, "), "{}", text(&unknown));

    let no_tools = chaos(dir.path(), "run").env("PATH", "").output().unwrap();
    assert_eq!(no_tools.status.code(), Some(UNFIT_MACHINE));
    assert!(text(&no_tools).contains("Install the package util-linux"), "{}", text(&no_tools));
}
