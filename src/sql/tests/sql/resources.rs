//! Memory, errors and Ctrl-C: what a query takes, and what it leaves.

use std::process::Command;

use allot_client::HoldState;
use rustix::process::Signal;

use crate::fleet::{Fleet, LARGE, SMALL, rows_of, totals};
use crate::support::{Process, assert_has, holds_become, until};

fn temporary_files(fleet: &Fleet) -> usize {
    let entries = walkdir::WalkDir::new(fleet.cluster.path("tmp")).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).count()
}

/// The initiator prints to a pipe that nobody reads, and so the replica's results pile up.
async fn pile_up(fleet: &Fleet, arguments: &str) -> (Process, std::io::PipeReader) {
    let (unread, pipe) = std::io::pipe().unwrap();
    let mut command = fleet.command(&format!("query --format csv --task-bytes 1 {arguments}"));
    let query = Process::spawn_with(command.arg("select * from t"), |it| it.stdout(pipe));
    until("results on the replica's disk", async || (temporary_files(fleet) > 10).then_some(()))
        .await;
    (query, unread)
}

#[tokio::test]
async fn ctrl_c_stops_every_replica_and_leaves_nothing() {
    let mut fleet = Fleet::start().await;
    fleet.give("ab", 0, 300);
    for replica in ["a", "b"] {
        fleet.serve(replica, "--pace 30ms --memory 1MiB").await;
    }
    for arguments in ["", "--id q"] {
        let (mut query, _unread) = pile_up(&fleet, arguments).await;
        query.signal(Signal::INT);
        assert!(!query.exits().await.success());
        // The initiator has done this much itself.
        assert_eq!(fleet.client.scans().await.unwrap().len(), 2, "{}", query.stderr());
        fleet.is_left_clean().await;
        assert_eq!(temporary_files(&fleet), 0);
    }

    let moving = fleet.cluster.wrap("move t", "echo begun; exec sleep 1000");
    moving.says("begun").await;
    let mut query = fleet.query("", SMALL);
    holds_become(&fleet.client, "t", &[HoldState::Begun, HoldState::Waiting]).await;
    query.signal(Signal::INT);
    query.exits().await;
    assert_eq!(fleet.client.storage("t").await.unwrap().holds.len(), 1);
}

#[tokio::test]
async fn the_replicas_clear_up_after_a_dead_initiator_whose_query_has_no_id() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 300);
    fleet.serve("a", "--pace 30ms --memory 1MiB").await;
    let (mut query, _unread) = pile_up(&fleet, "--lease 1s").await;
    query.kill();
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn forgetting_a_query_under_way_fails_it() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 100);
    fleet.serve("a", "--pace 200ms").await;
    let mut query = fleet.query("--id q --task-bytes 1", LARGE);
    fleet.read_is_under_way().await;
    fleet.run("forget --id q").succeeds().await;
    assert_has(&query.fails().await, "cancelled");
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn an_error_in_the_query_ends_it_at_once_and_is_not_retried() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 200);
    // All tasks would take longer than the test waits.
    fleet.serve("a", "--pace 1s").await;
    let mut query = fleet.query("--id q --task-bytes 1", "select sum(1 / (x % 1000)) from t");
    assert_eq!(query.fails().await, "error: Divide by zero error\n");
    assert_eq!(query.stdout(), "");
    let report =
        fleet.client.scan(&fleet.reads().await[0].id).await.unwrap().report().await.unwrap();
    assert_eq!(report.summary.state, allot_client::ScanState::Cancelled);
    assert!(report.failed_tasks.is_empty() && report.summary.progress.committed_tasks > 0);
    assert!(fleet.client.storage("t").await.unwrap().holds.is_empty());
}

#[tokio::test]
async fn groups_and_sorts_that_outgrow_the_memory_spill_and_a_join_says_so() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 300);
    fleet.serve("a", "--memory 4MiB").await;
    let tight = "--memory 24MiB --jobs 2";
    assert_eq!(fleet.answer(tight, LARGE).await, totals([(0, 300)]));
    let sorted = "select count(*) filter (where n + x = 300000) from (select x, row_number() over (order by text desc) n from t)";
    assert_eq!(rows_of(&mut fleet.query(tight, sorted)).await, "300000");
    for sql in [LARGE, sorted] {
        let plan = fleet.run_explained(tight, sql).await;
        assert!(plan.split("spill_count=").skip(1).any(|rest| !rest.starts_with('0')), "{plan}");
    }

    let join = "select count(*) from t join t o using (text)";
    assert_has(
        &fleet.query(tight, join).fails().await,
        "the query needs more memory than --memory allows",
    );
    let error = fleet.query("--memory 4GiB", join).fails().await;
    assert_has(
        &error,
        "replica \"a\" cannot take part: the query needs more memory than --memory allows",
    );
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn a_result_far_larger_than_the_memory_passes_through_both_sides() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 100);
    fleet.serve("a", "--memory 16MiB").await;
    // Each row grows to 6,000 bytes, and they all to 600 MB.
    let (mut output, pipe) = std::io::pipe().unwrap();
    let mut command = fleet.command("query --format csv --memory 16MiB --task-bytes 1");
    let sql = "select max(length(long)) from (select repeat(text, 100) long from t limit 1000000)";
    let mut query = Process::spawn_with(command.arg(sql), |it| it.stdout(pipe));
    let mut peak_bytes = 0;
    until("the answer", async || {
        peak_bytes = query.peak_memory_bytes_so_far().unwrap_or(peak_bytes);
        query.peak_memory_bytes_so_far().is_none().then_some(())
    })
    .await;
    query.succeeds().await;
    assert_has(&std::io::read_to_string(&mut output).unwrap(), "\n6000\n");
    for peak_bytes in [peak_bytes, fleet.replicas["a"].peak_memory_bytes()] {
        assert!((1..300 << 20).contains(&peak_bytes), "{peak_bytes}");
    }
}

#[tokio::test]
async fn results_that_nobody_fetches_leave_half_of_a_replicas_disk_free() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 300);
    let serve = fleet.serve_command("a", "--memory 1MiB");
    let mut confined = Command::new("unshare");
    confined.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let script = r#"mount -t tmpfs -o size=4m none "$TMPDIR" && exec "$@""#;
    confined.current_dir(&fleet.cluster.dir).args(["-rm", "sh", "-c", script, "sh"]);
    fleet.serve_as("a", confined.arg(serve.get_program()).args(serve.get_args())).await;
    // With an id they are kept, also once they are fetched.
    let error = fleet.query("--id q --task-bytes 1", LARGE).fails().await;
    assert_has(&error, "such results have taken half of the room there");
}
