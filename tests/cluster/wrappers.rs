//! `allot ref`, `allot move` and `allot storage`.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use allot_client::HoldState::{Abandoned, Begun, Held, Waiting};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

/// Its grandchild leaves the process group and the session, and loses its parent.
const LONG_JOB: &str =
    "echo $PPID > watchdog; echo $$ > child; (setsid sleep 600 & echo $! > grandchild); sleep 600";

async fn job_pids(cluster: &Cluster) -> [u32; 2] {
    [take_pid(&cluster.path("child")).await, take_pid(&cluster.path("grandchild")).await]
}

#[tokio::test]
async fn a_wrapper_passes_on_the_status_the_streams_and_a_token() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let mut reader = cluster.wrap("ref a b a", "echo $ALLOT_TOKEN; echo oops >&2; exit 7");
    assert_eq!(reader.exits().await.code(), Some(7));
    assert_eq!((reader.stdout(), reader.stderr()), ("1\n".into(), "oops\n".into()));
    assert_eq!(cluster.wrap("ref a", "kill -9 $$").exits().await.code(), Some(137));

    assert_eq!(cluster.wrap("move a", "echo $ALLOT_TOKEN $ALLOT_MOVE").succeeds().await, "3 3\n");
    assert!(client.storage("a").await.unwrap().holds.is_empty());

    let mut polite = cluster.wrap("ref a", "trap 'exit 5' TERM; echo ready; sleep 600 & wait");
    polite.says("ready").await;
    polite.signal(Signal::TERM);
    assert_eq!(polite.exits().await.code(), Some(5));
}

#[tokio::test]
async fn a_move_is_finished_only_when_all_that_its_command_started_has_succeeded() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    for (status, holds) in [(0, &[][..]), (4, &[Abandoned])] {
        let mut mover = cluster.wrap(
            "move s",
            &format!("(until rm go 2>/dev/null; do sleep 0.05; done; exit {status}) &"),
        );
        mover.says("waiting for the processes that it left").await;
        holds_become(&client, "s", &[Begun]).await;
        std::fs::write(cluster.path("go"), "").unwrap();
        assert_eq!(mover.exits().await.code(), Some(status));
        holds_become(&client, "s", holds).await;
    }
    let mut failing = cluster.wrap("ref t", "sleep 600 & echo $! > left; exit 3");
    assert_eq!(failing.exits().await.code(), Some(3));
    assert!(!is_running(take_pid(&cluster.path("left")).await));
}

#[tokio::test]
async fn a_wrapper_spares_what_its_shell_started_and_keeps_what_nohup_set() {
    let cluster = Cluster::start().await;
    let script = r#"
        trap '' HUP
        while [ -e 0.toml ]; do sleep 0.05; done & echo $! > helper
        exec "$0" ref s -- sh -c 'echo ready; until [ -e go ]; do sleep 0.05; done; kill -9 $PPID; sleep 600'"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, env!("CARGO_BIN_EXE_allot")])
        .env("ALLOT_ENDPOINTS", &cluster.addresses[0]);
    let mut wrapper = Process::spawn(shell.current_dir(&cluster.dir));
    wrapper.says("ready").await;
    wrapper.signal_group(Signal::HUP);
    std::fs::write(cluster.path("go"), "").unwrap();
    assert_eq!(wrapper.exits().await.code(), Some(137));
    assert!(is_running(take_pid(&cluster.path("helper")).await));
}

#[tokio::test]
async fn a_move_runs_when_the_lease_of_a_killed_ref_holder_ends() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let reader = cluster.wrap("ref s --lease 3s", LONG_JOB);
    let pids = job_pids(&cluster).await;
    let mut mover = cluster.run("move s -- true");
    holds_become(&client, "s", &[Held, Waiting]).await;
    reader.signal_group(Signal::KILL);
    mover.succeeds().await;
    assert!(!pids.into_iter().any(is_running));
}

#[tokio::test]
async fn a_killed_mover_takes_its_command_along_and_keeps_everyone_out_until_adopted() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let mut mover = cluster.wrap("move s,t --lease 3s --note part-7", LONG_JOB);
    let pids = job_pids(&cluster).await;
    mover.kill();
    holds_become(&client, "s", &[Abandoned]).await;
    assert!(!pids.into_iter().any(is_running));

    for kind in ["ref", "move"] {
        let refused = cluster.run(&format!("{kind} t --timeout 100ms -- true")).fails().await;
        assert_has(
            &refused,
            "timed out waiting for storage \"t\", held by abandoned move 1 (\"sh, pid ",
        );
    }
    let mut reader = cluster.run("ref s -- true");
    holds_become(&client, "s", &[Abandoned, Waiting]).await;
    assert_eq!(
        cluster.wrap("move --adopt 1", "echo $ALLOT_TOKEN $ALLOT_NOTE").succeeds().await,
        "2 part-7\n"
    );
    reader.succeeds().await;
}

#[tokio::test]
async fn a_killed_watchdog_leaves_no_command_behind() {
    let cluster = Cluster::start().await;
    let mut reader = cluster.wrap("ref s", LONG_JOB);
    let pids = job_pids(&cluster).await;
    let watchdog = take_pid(&cluster.path("watchdog")).await;
    kill_process(Pid::from_raw(watchdog as i32).unwrap(), Signal::KILL).unwrap();
    assert_eq!(reader.exits().await.code(), Some(137));
    assert!(!pids.into_iter().any(is_running));
}

#[tokio::test]
async fn a_frozen_wrapper_loses_its_command_before_its_hold_and_fails_on_waking() {
    let cluster = Cluster::start().await;
    let mut reader = cluster.wrap("ref s --lease 3s", LONG_JOB);
    let pids = job_pids(&cluster).await;
    reader.signal_group(Signal::STOP);
    cluster.run("move s -- true").succeeds().await;
    assert!(!pids.into_iter().any(is_running));
    reader.signal_group(Signal::CONT);
    assert_has(&reader.fails().await, "the hold is in doubt");
}

#[tokio::test]
async fn a_frozen_wrapper_that_leads_a_session_also_says_that_its_hold_is_in_doubt() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    for (kind, holds_left) in [("ref", &[][..]), ("move", &[Abandoned])] {
        let script = "echo $PPID > watchdog; set -- $(cat /proc/$PPID/stat); echo $4 > wrapper; exec sleep 600";
        let mut setsid = Command::new("setsid");
        setsid.args(["--wait", env!("CARGO_BIN_EXE_allot"), "--exit-with-stdin", kind]);
        setsid.args(["s", "--lease", "3s", "--", "sh", "-c", script]);
        setsid.env("ALLOT_ENDPOINTS", &cluster.addresses[0]).current_dir(&cluster.dir);
        let mut session = Process::spawn(&mut setsid);
        let wrapper = Pid::from_raw(take_pid(&cluster.path("wrapper")).await as i32).unwrap();
        kill_process(wrapper, Signal::STOP).unwrap();
        dies(take_pid(&cluster.path("watchdog")).await).await;
        holds_become(&client, "s", holds_left).await;
        _ = kill_process(wrapper, Signal::CONT);
        assert_has(&session.fails().await, "the hold is in doubt");
    }
}

#[tokio::test]
async fn only_commas_separate_storages_within_one_argument() {
    let cluster = Cluster::start().await;
    let mut start = cluster.command("scan start q --replicas 1 --ref");
    Process::spawn(start.arg("a b,c")).succeeds().await;
    let client = cluster.client().await;
    let storages = client.storages().await.unwrap().storages;
    assert_eq!(Vec::from_iter(storages.iter().map(|storage| &storage.name)), ["a b", "c"]);
}

#[tokio::test]
async fn a_wrapper_fails_if_its_release_does() {
    let mut cluster = Cluster::start().await;
    let mut reader =
        cluster.wrap("ref s --lease 1h", "echo ready; until [ -e go ]; do sleep 0.05; done");
    reader.says("ready").await;
    cluster.nodes.iter_mut().for_each(Process::kill);
    for node in 0..3 {
        std::fs::remove_dir_all(cluster.path(&format!("data{node}"))).unwrap();
        cluster.restart(node).await;
    }
    cluster.run("cluster init").succeeds().await;
    std::fs::write(cluster.path("go"), "").unwrap();
    assert_has(&reader.fails().await, "the ref could not be released");
}

#[tokio::test]
async fn a_failed_move_is_shown_and_released_once() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let mut mover = cluster.wrap("move s --label rebalancer", "exit 3");
    assert_eq!(mover.exits().await.code(), Some(3));
    assert_has(&mover.stderr(), "allot move --adopt 1");
    let (mut reader, mut stopped) =
        (cluster.run("ref s --label reader -- true"), cluster.run("ref s --lease 1h -- true"));
    holds_become(&client, "s", &[Abandoned, Waiting, Waiting]).await;
    stopped.signal(Signal::INT);
    assert_eq!(stopped.exits().await.signal(), Some(2));

    let shown: Value =
        serde_json::from_str(&cluster.run("storage show s --json").succeeds().await).unwrap();
    assert_eq!(shown["refs"], json!({"quota": 300, "strike": 0, "held": 0, "waiting": 1}));
    assert_eq!(
        (&shown["holds"][0]["state"], &shown["holds"][0]["note"]),
        (&json!("abandoned"), &json!("sh -c exit 3"))
    );
    let why = "waits for storage \"s\", held by abandoned move 1 (\"rebalancer\")";
    assert_has(&cluster.run("storage show s").succeeds().await, why);
    assert_has(&cluster.run("storage list").succeeds().await, "0 held, 1 waiting");

    cluster.run("storage release 1").succeeds().await;
    reader.succeeds().await;
    assert_has(&cluster.run("storage release 1").fails().await, "there is no move 1");
}

#[tokio::test]
async fn quotas_are_set_and_bad_input_changes_nothing() {
    let cluster = Cluster::start().await;
    for (arguments, printed) in [
        ("s", "ref quota 300, move quota 1\n"),
        ("s --ref-quota 0", "ref quota 0, move quota 1\n"),
        ("--default --ref-quota 9 --move-quota 2", "ref quota 9, move quota 2\n"),
        ("s --json", "{\"move_quota\":2,\"ref_quota\":0}\n"),
        ("s --reset", "ref quota 9, move quota 2\n"),
    ] {
        assert_eq!(cluster.run(&format!("storage quota {arguments}")).succeeds().await, printed);
    }
    for (arguments, cause) in [
        (&["storage", "quota", "t", "--ref-quota", "-1"][..], "-1 is not in 0..="),
        (&["storage", "quota", "", "--ref-quota", "1"], "the storage's name is empty"),
        (&["ref", "--", "true"], "<STORAGE>"),
        (&["move", "t", "", "--", "true"], "a storage's name is empty"),
        (&["move", "t", "--", "no-such-program"], "cannot run \"no-such-program\""),
        (&["move", "--adopt", "9", "--", "true"], "there is no move 9"),
        (&["scan", "start", "q", "--replicas", "1", "--ref", ""], "a storage's name is empty"),
    ] {
        let mut refused = Process::spawn(cluster.command("").args(arguments));
        assert!(!refused.exits().await.success());
        assert_has(&refused.stderr(), cause);
    }
    let client = cluster.client().await;
    assert!(client.storages().await.unwrap().storages.iter().all(|storage| storage.name == "s"));
    assert!(client.scans().await.unwrap().is_empty());
}
