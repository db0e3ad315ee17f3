//! `allot status`, `allot scan` and `allot dev`, and the examples.

use std::fs;

use allot_client::{Client, ScanOptions};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[tokio::test]
async fn status_succeeds_only_if_all_is_well() {
    let mut cluster = Cluster::start().await;
    cluster.healthy().await;
    let through_one = format!("status --json --endpoints {}", cluster.addresses[0]);
    let status = parse(&cluster.run(&through_one).succeeds().await);
    let nodes = status["nodes"].as_array().unwrap();
    assert_eq!(nodes.iter().filter(|node| node["role"] == "leader").count(), 1);
    assert_eq!((&nodes[2]["id"], &nodes[2]["address"]), (&json!(3), &json!(cluster.addresses[2])));

    cluster.nodes[2].kill();
    let mut status = cluster.run(&through_one);
    assert_has(&status.fails().await, &format!("{} does not answer", cluster.addresses[2]));
    let dead = &parse(&status.stdout())["nodes"][2];
    assert_eq!((&dead["id"], &dead["role"]), (&json!(3), &json!("unreachable")));
}

#[tokio::test]
async fn with_no_cluster_a_command_names_the_addresses_that_it_tried() {
    let addresses = Cluster::unused_addresses();
    // One accepts connections and then says nothing, as a frozen node does.
    let _silent = std::net::TcpListener::bind(&addresses[0]).unwrap();
    let run = |command| Process::spawn(allot(command).env("ALLOT_ENDPOINTS", addresses.join(",")));
    for mut command in
        ["status", "scan start q --replicas 1", "scan wait q", "work q --replica a --dir ."]
            .map(run)
    {
        let error = command.fails().await;
        addresses.iter().for_each(|address| assert_has(&error, address));
    }
    assert_has(
        &run("scan list --endpoints localhost").fails().await,
        "\"localhost\" is not host:port",
    );
}

#[tokio::test]
async fn a_scan_is_shown_followed_and_closed() {
    let cluster = Cluster::start().await;
    let start = "scan start q --replicas 2 --task-marks 2 --spec hello";
    cluster.run(start).succeeds().await;
    assert_has(&cluster.run(start).fails().await, "scan \"q\" already exists");
    let scan = cluster.client().await.scan("q").await.unwrap();
    let a = join(&scan, one_at_a_time("a"), 4).await;
    assert_has(
        &cluster.run("scan show q").succeeds().await,
        "1 of 2 replicas to announce (so far: \"a\")",
    );

    let b = join(&scan, one_at_a_time("b"), 4).await;
    let (first, second) = (next_task(&a).await, next_task(&b).await);
    let shown = parse(&cluster.run("scan show q --json").succeeds().await);
    assert_eq!((&shown["state"], &shown["held_tasks"]), (&json!("running"), &json!(2)));
    assert_eq!(
        shown["grants"][1],
        json!({"replica": "b", "part": "p", "begin": 0, "end": 2, "token": 2, "pinned": false})
    );
    assert_has(&cluster.run("scan show q").succeeds().await, "p[0..2]  b        2");
    assert_has(&cluster.run("scan close q").fails().await, "has not ended");

    let mut wait = cluster.run("scan wait q --json");
    second.commit("text\n").await.unwrap();
    wait.says("text").await;
    first.commit([0xff, 0]).await.unwrap();
    assert_eq!(
        wait.succeeds().await.lines().map(parse).collect::<Vec<_>>(),
        [
            json!({"replica": "b", "tasks": [{"part": "p", "begin": 0, "end": 2, "token": 2}], "output": "text\n"}),
            json!({"replica": "a", "tasks": [{"part": "p", "begin": 2, "end": 4, "token": 1}], "output_base64": "/wA="}),
        ]
    );
    assert_eq!(wait.stderr(), "");
    assert_eq!(
        parse(&cluster.run("scan list --json").succeeds().await)["scans"][0]["state"],
        "done"
    );

    cluster.run("scan close q").succeeds().await;
    for command in ["wait", "show", "cancel", "close"] {
        assert_has(
            &cluster.run(&format!("scan {command} q")).fails().await,
            "there is no scan \"q\"",
        );
    }
    cluster.run(start).succeeds().await;
    cluster.run("scan cancel q").succeeds().await;
    assert_has(&cluster.run("scan wait q").fails().await, "was cancelled");
}

#[tokio::test]
async fn waiting_warns_when_a_replica_came_too_late() {
    let cluster = Cluster::start().await;
    cluster.run("scan start q --replicas 2 --min-replicas 1 --grace 10ms").succeeds().await;
    let scan = cluster.client().await.scan("q").await.unwrap();
    drain(&join(&scan, one_at_a_time("a"), 1).await).await;
    drain(&join(&scan, one_at_a_time("b"), 2).await).await;
    let mut wait = cluster.run("scan wait q");
    assert_eq!(wait.succeeds().await, "a\tp[0..1]\t\n");
    assert_has(&wait.stderr(), "covers what 1 of its 2 replicas held");
    assert_has(&wait.stderr(), "1 of the parts of replica \"b\" differ");
    assert_has(&wait.stderr(), "replica \"b\" came too late with data that was not read");
}

#[tokio::test]
async fn users_text_cannot_drive_the_terminal() {
    const EVIL: &str = "\x1b[2J\u{9b}x";
    let cluster = Cluster::start().await;
    let options = ScanOptions::new(1).task_marks(1).spec(EVIL);
    let scan = cluster.client().await.start_scan(EVIL, options).await.unwrap();
    let parts = vec![allot_client::Part::new(EVIL, 2, 2)];
    let replica = join_with(&scan, one_at_a_time(EVIL), parts).await.unwrap();
    next_task(&replica).await.commit(EVIL).await.unwrap();
    for _ in 0..5 {
        next_task(&replica).await.fail(EVIL).await.unwrap();
    }
    for command in ["list".into(), format!("show {EVIL}"), format!("wait {EVIL}")] {
        let mut command = cluster.run(&format!("scan {command}"));
        command.exits().await;
        let printed = command.stdout() + &command.stderr();
        assert_has(&printed, r"\u{1b}[2J\u{9b}x");
        assert!(!printed.contains(['\x1b', '\u{9b}']), "{printed:?}");
    }
}

#[tokio::test]
async fn dev_is_three_processes_outlives_one_and_keeps_its_data() {
    // Its three ports must be free twice over. No other test listens on this address below 32768.
    let free = |first: &u16| {
        (*first..first + 3).all(|port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok())
    };
    let port = (20_000 + std::process::id() as u16 % 1000 * 10..).step_by(3).find(free).unwrap();
    let dir = TempDir::new().unwrap();
    let start = async || {
        let dev =
            Process::spawn(allot(&format!("dev --port {port} --dir")).arg(dir.path().join("new")));
        dev.says(&format!(
            "ALLOT_ENDPOINTS=127.0.0.1:{port},127.0.0.1:{},127.0.0.1:{}",
            port + 1,
            port + 2
        ))
        .await;
        (dev, Client::connect([format!("127.0.0.1:{port}")]).await.unwrap())
    };

    let (mut dev, client) = start().await;
    assert_has(
        &Process::spawn(&mut allot(&format!("dev --port {port}"))).fails().await,
        "Address already in use",
    );
    let pid = dev.stderr().lines().next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    dev.says("coordinator 1 is down").await;
    client.start_scan("kept", ScanOptions::new(1)).await.unwrap();
    dev.signal(Signal::TERM);
    dev.succeeds().await;
    assert!(dev.group_is_gone());

    let (mut dev, client) = start().await;
    client.scan("kept").await.unwrap();
    dev.kill();
    until("the orphans to exit", async || free(&port).then_some(())).await;
}

#[tokio::test]
async fn completions_offer_what_the_help_shows() {
    let script = Process::spawn(&mut allot("completions bash")).succeeds().await;
    let ask = r#"COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _allot allot "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[@]}""#;
    for (line, offer) in [("allot w", "work\n"), ("allot scan start --min", "--min-replicas\n")] {
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", &format!("{script}\n{ask}"), "bash"]).args(line.split(' '));
        assert_eq!(Process::spawn(&mut bash).succeeds().await, offer);
    }
}

#[tokio::test]
async fn the_examples_count_each_line_once() {
    let cluster = Cluster::start().await;
    for (path, text) in [
        ("a/1", "cat\ndog\n"),
        ("a/2", "cat\n"),
        ("b/2", "cat\n"),
        ("b/3", "dog\ncat\n"),
        ("b/4", ""),
    ] {
        fs::create_dir_all(cluster.path(path).parent().unwrap()).unwrap();
        fs::write(cluster.path(path), text).unwrap();
    }
    let _replicas = ["a", "b"].map(|name| cluster.example("replica", &[name, name, "grep-"]));
    assert_eq!(cluster.example("initiator", &["grep-1", "2", "cat"]).succeeds().await, "3\n");
    assert_eq!(cluster.example("initiator", &["grep-2", "2", "dog"]).succeeds().await, "2\n");
}
