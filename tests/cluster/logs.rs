//! A log that nobody reads stops nothing, and one that is read loses nothing.

use std::fs;
use std::io::{PipeReader, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use allot_client::HoldState::Abandoned;
use allot_client::Scan;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;

use crate::support::*;

const WORK: &str = "work q --replica a --parts parts --lease 1h";
/// They make more text than a worker keeps for its reader.
const MANY_LINES: usize = 400_000;

/// It is full of empty lines.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(&[b'\n'; 4096]).is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

/// Both of its streams are one full pipe.
fn spawn_unread(command: &mut Command) -> (Process, PipeReader) {
    let (reader, writer) = full_pipe();
    let copy = writer.try_clone().unwrap();
    (Process::spawn_with(command, |command| command.stdout(copy).stderr(writer)), reader)
}

fn wrap_unread(cluster: &Cluster, arguments: &str, script: &str) -> (Process, PipeReader) {
    spawn_unread(cluster.command(&format!("{arguments} -- sh -c")).arg(script))
}

async fn read_to_end(log: PipeReader) -> String {
    let (mut log, mut text) = (Receiver::from_owned_fd(log.into()).unwrap(), String::new());
    soon("the log's end", log.read_to_string(&mut text)).await.unwrap();
    text.trim_start().into()
}

fn dropped_count(line: &str) -> Option<usize> {
    line.split_once("dropped ")?.1.split_once(" lines here")?.0.parse().ok()
}

async fn scan_of_one_task() -> (Cluster, Scan) {
    let cluster = Cluster::start().await;
    fs::write(cluster.path("parts"), r#"{"name": "p", "marks": 1, "bytes": 100}"#).unwrap();
    let scan = cluster.scan(1).await;
    (cluster, scan)
}

#[tokio::test]
async fn a_coordinator_leads_and_stops_with_its_log_unread() {
    let mut cluster = Cluster::start().await;
    cluster.nodes[0].kill();
    let (mut node, _log) = spawn_unread(&mut cluster.command("serve --config 0.toml"));
    cluster.healthy().await;
    cluster.run("cluster handover 1").succeeds().await;
    Load::start(cluster.client().await).await;
    node.signal(Signal::TERM);
    node.succeeds().await;
}

#[tokio::test]
async fn a_coordinator_says_how_many_lines_it_dropped_once_its_log_is_read() {
    let mut cluster = Cluster::uninitialized("log_format = 'json'").await;
    cluster.nodes[0].kill();
    let (log, writer) = full_pipe();
    let mut serve = cluster.command("serve --config 0.toml");
    let node = Process::spawn_with(serve.env("ALLOT_LOG", "trace"), |serve| serve.stderr(writer));
    node.says("listening on").await;
    // At this level each connection logs many kilobytes.
    for _ in 0..200 {
        assert!(soon("a status", cluster.status()).await[0].version.is_some());
    }

    let mut lines = BufReader::new(Receiver::from_owned_fd(log.into()).unwrap()).lines();
    let report = loop {
        let line = soon("the report", lines.next_line()).await.unwrap().unwrap();
        if dropped_count(&line).is_some_and(|count| count > 0) {
            break line;
        }
    };
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["level"], "WARN");
    let counted = cluster.metric(0, "allot_dropped_log_lines_total").await;
    assert!(counted >= dropped_count(&report).unwrap() as f64, "{counted}");
}

#[tokio::test]
async fn an_error_ends_a_process_whose_log_is_unread() {
    let (mut node, _log) = spawn_unread(&mut allot("serve --config /no/such/file"));
    node.fails().await;
}

#[tokio::test]
async fn a_worker_with_its_log_unread_gives_its_task_back_on_sigterm() {
    let (cluster, scan) = scan_of_one_task().await;
    let script = "head -c 20000 /dev/zero >&2; echo $$ > child; sleep 600";
    let (mut worker, _log) = wrap_unread(&cluster, WORK, script);
    take_pid(&cluster.path("child")).await;
    let _sound = cluster.work("q --replica b --parts parts", "echo sound");
    report_when(&scan, |report| report.replicas.len() == 2).await;
    worker.signal(Signal::TERM);
    assert_eq!(worker.exits().await.code(), Some(143));
    assert_eq!(collect(&scan).await.unwrap()[0].output, b"sound\n");
}

#[tokio::test]
async fn a_worker_finishes_with_its_log_unread_and_accounts_for_each_line() {
    let (cluster, scan) = scan_of_one_task().await;
    let script =
        format!("seq {MANY_LINES} >&2; echo $$ > child; until [ -e go ]; do sleep 0.05; done");
    let (mut worker, log) = wrap_unread(&cluster, WORK, &script);
    take_pid(&cluster.path("child")).await;
    let log = tokio::spawn(read_to_end(log));
    fs::write(cluster.path("go"), "").unwrap();
    collect(&scan).await.unwrap();
    worker.succeeds().await;

    let log = log.await.unwrap();
    let dropped: usize = log.lines().filter_map(dropped_count).sum();
    let kept = log.lines().filter(|line| line.parse::<usize>().is_ok()).count();
    assert!(dropped > 0);
    // A line that the gap cuts in two is among both.
    assert!((MANY_LINES..=MANY_LINES + 1).contains(&(dropped + kept)), "{dropped} and {kept}");
    assert_has(log.lines().last().unwrap(), "replica \"a\": tasks 1");
}

#[tokio::test]
async fn a_worker_whose_log_is_never_read_lists_its_parts_works_and_exits() {
    let (cluster, scan) = scan_of_one_task().await;
    let talk = format!("seq {MANY_LINES} >&2");
    let mut work = cluster.command("work q --replica a --parts-command");
    work.args([&format!("{talk}; cat parts"), "--", "sh", "-c", &talk]);
    let (mut worker, _log) = spawn_unread(&mut work);
    assert_eq!(collect(&scan).await.unwrap().len(), 1);
    worker.succeeds().await;
}

#[tokio::test]
async fn a_reader_that_lags_gets_every_line_in_order() {
    let (cluster, _scan) = scan_of_one_task().await;
    let script = format!("seq 100000 >&2; echo $$ > child; seq 100001 {MANY_LINES} >&2");
    let (mut worker, log) = wrap_unread(&cluster, WORK, &script);
    take_pid(&cluster.path("child")).await;
    let log = read_to_end(log).await;
    worker.succeeds().await;
    let (numbers, summary) = log.trim_end().rsplit_once('\n').unwrap();
    assert!(numbers.lines().eq((1..=MANY_LINES).map(|number| number.to_string())));
    assert_has(summary, "replica \"a\": tasks 1");
}

#[tokio::test]
async fn notes_and_results_keep_their_order_on_one_stream() {
    let dir = tempfile::TempDir::new().unwrap();
    let (mut certs, log) = spawn_unread(allot("certs --client app").current_dir(&dir));
    let last_file = dir.path().join("certs/app/tls.crt");
    until("the certificate", async || last_file.exists().then_some(())).await;
    let log = read_to_end(log).await;
    certs.succeeds().await;
    assert!(log.starts_with("made a CA") && log.ends_with("\ncerts/app\n"), "{log}");
}

#[tokio::test]
async fn a_wrapper_lets_go_of_its_hold_with_its_log_unread() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    // The watchdog has a word to say about what is left running.
    let (mut reader, _log) = wrap_unread(&cluster, "ref s --lease 1h", "sleep 0.2 &");
    let (mut mover, _log) = wrap_unread(&cluster, "move t --lease 1h", "exit 3");
    holds_become(&client, "t", &[Abandoned]).await;
    assert_eq!(mover.exits().await.code(), Some(3));
    reader.succeeds().await;
    holds_become(&client, "s", &[]).await;
}

#[tokio::test]
async fn a_signal_ends_the_last_wait_for_the_reader() {
    let (cluster, scan) = scan_of_one_task().await;
    let (mut worker, _log) = wrap_unread(&cluster, WORK, "true");
    collect(&scan).await.unwrap();
    // The first may come before that wait.
    let stopped = until("the worker's end", async || {
        worker.signal(Signal::TERM);
        futures::FutureExt::now_or_never(worker.exits())
    });
    assert_eq!(stopped.await.signal(), Some(Signal::TERM.as_raw()));
}
