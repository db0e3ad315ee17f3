//! Processes that die or freeze under a query, and files that move.

use std::collections::BTreeSet;
use std::time::Duration;

use allot_client::{HoldState, ScanState};
use fastrand::Rng;
use rustix::process::Signal;

use crate::fleet::{Fleet, LARGE, SMALL, rows_of, totals};
use crate::support::{assert_has, holds_become, until};

/// Each row group is a task.
const FINE: &str = "--task-bytes 1 --wait 50s";
const PACED: &str = "--pace 40ms --lease 2s";
const GROUPS: i64 = 8;

/// Each of six files is on two of three replicas. Returns the answer.
async fn redundant(fleet: &mut Fleet, arguments: &str) -> String {
    for (file, replicas) in (0..).zip(["ab", "bc", "ca", "ab", "bc", "ca"]) {
        fleet.give(replicas, file, GROUPS);
    }
    for replica in ["a", "b", "c"] {
        fleet.serve(replica, arguments).await;
    }
    totals((0..6).map(|file| (file, GROUPS)))
}

#[tokio::test]
async fn kills_of_replicas_the_leader_and_the_initiator_at_random_moments_leave_the_answer_exact() {
    let mut fleet = Fleet::start().await;
    fleet.give("c", 6, GROUPS);
    redundant(&mut fleet, PACED).await;
    let expected = totals((0..7).map(|file| (file, GROUPS)));
    let joined = format!(
        "select a.* from ({LARGE}) a(n, s) join ({SMALL}) b(n, s) on a.n = b.n and a.s = b.s"
    );
    let seeds = std::env::var("ALLOT_SQL_KILLS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (mut rng, sql) = (Rng::with_seed(seed), [LARGE, &joined, SMALL][seed as usize % 3]);
        let arguments = format!("{FINE} --id {seed}");
        let mut query = fleet.query(&arguments, sql);
        let mut victims = ["replica", "replica", "leader", "initiator"];
        rng.shuffle(&mut victims);
        for victim in victims {
            tokio::time::sleep(Duration::from_millis(rng.u64(..500))).await;
            match victim {
                "replica" => fleet.serve(rng.choice(["a", "b", "c"]).unwrap(), PACED).await,
                "leader" => fleet.cluster.restart(fleet.cluster.leader().await).await,
                _ => {
                    query.kill();
                    query = fleet.query(&arguments, sql);
                }
            }
        }
        assert_eq!(rows_of(&mut query).await, expected, "seed {seed}: {victims:?}");
        fleet.run(&format!("forget --id {seed}")).succeeds().await;
    }
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn another_initiator_goes_on_with_the_same_scan_though_a_replica_and_the_leader_are_dead() {
    let mut fleet = Fleet::start().await;
    let expected = redundant(&mut fleet, "--pace 150ms").await;
    let sql = format!("{SMALL} where x < extract(epoch from now()) * 1000");
    let mut first = fleet.query(&format!("{FINE} --id q"), &sql);
    let read = fleet.read_is_under_way().await;
    fleet.kill("c");
    first.kill();
    let leader = fleet.cluster.leader().await;
    fleet.cluster.nodes[leader].kill();

    assert_eq!(fleet.answer(&format!("{FINE} --id q"), &sql).await, expected);
    let [after] = &fleet.reads().await[..] else { panic!("the takeover has another plan") };
    assert_eq!((after.number, after.state), (read.number, ScanState::Done));
}

#[tokio::test]
async fn an_initiator_that_was_taken_over_fails_and_leaves_the_query_alone() {
    let mut fleet = Fleet::start().await;
    let expected = redundant(&mut fleet, "--pace 300ms").await;
    let mut first = fleet.query(&format!("{FINE} --id q"), SMALL);
    let read = fleet.read_is_under_way().await;
    assert_has(
        &fleet.query("--id q", LARGE).fails().await,
        "another query is running under the id \"q\"",
    );
    let mut second = fleet.query(&format!("{FINE} --id q"), SMALL);
    assert_has(&first.fails().await, "another initiator has taken the query over");
    assert_eq!(first.stdout(), "");
    assert_eq!(rows_of(&mut second).await, expected);
    assert_eq!(fleet.reads().await[0].number, read.number);
}

#[tokio::test]
async fn sigterm_leaves_a_query_with_an_id_running() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 100);
    fleet.serve("a", "--pace 1s").await;
    let mut runs = BTreeSet::new();
    for round in 0..12 {
        let mut query = fleet.query(&format!("{FINE} --id q"), SMALL);
        if round > 0 {
            query.says("taking over").await;
        }
        fleet.read_is_under_way().await;
        query.signal(Signal::TERM);
        assert_eq!(query.exits().await.code(), Some(143));
        let root = fleet.client.scan("sql/query/q").await.unwrap();
        assert_eq!(root.report().await.unwrap().summary.state, ScanState::Running);
        runs.insert(root.number());
    }
    assert_eq!(runs.len(), 1);
}

/// Stops the initiator until all large results are committed, and returns once `c` holds some that it has not
/// fetched.
async fn commit_and_do_not_fetch(fleet: &Fleet, query: &crate::support::Process) {
    fleet.read_is_under_way().await;
    query.signal(Signal::STOP);
    fleet.read_when(|read| read.state == ScanState::Done).await;
    assert_ne!(fleet.roster().await[2]["held_bytes"], 0);
}

#[tokio::test]
async fn large_results_that_die_between_their_commit_and_their_fetch_are_read_again() {
    for fault in [Signal::KILL, Signal::STOP] {
        let mut fleet = Fleet::start().await;
        let expected = redundant(&mut fleet, "--pace 100ms").await;
        let mut query = fleet.query(&format!("{FINE} --id q --lease 1m"), LARGE);
        commit_and_do_not_fetch(&fleet, &query).await;
        fleet.replicas["c"].signal(fault);
        query.signal(Signal::CONT);
        assert_eq!(rows_of(&mut query).await, expected);
        let progress = fleet.reads().await[0].progress;
        assert!((1..progress.tasks).contains(&progress.inherited_tasks), "{progress:?}");
    }
}

#[tokio::test]
async fn a_lost_result_of_a_file_that_nobody_else_has_fails_the_query_by_name() {
    let mut fleet = Fleet::start().await;
    fleet.give("c", 6, 3 * GROUPS);
    redundant(&mut fleet, "--pace 100ms").await;
    let mut query = fleet.query("--task-bytes 1 --wait 1s --lease 1m", LARGE);
    commit_and_do_not_fetch(&fleet, &query).await;
    fleet.kill("c");
    query.signal(Signal::CONT);
    let error = query.fails().await;
    assert_has(&error, "replica \"c\" does not answer");
    assert_has(&error, "no other has \"6.parquet\"\n");
    assert_eq!(query.stdout(), "");
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn files_that_lose_their_only_replica_fail_the_query_by_name() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 1);
    fleet.give("b", 1, 100);
    fleet.serve("a", "").await;
    fleet.serve("b", "--pace 200ms --lease 1s").await;
    let mut query = fleet.query("--task-bytes 1 --wait 1s", SMALL);
    fleet.read_is_under_way().await;
    fleet.kill("b");
    let error = query.fails().await;
    assert_has(&error, "cannot read table \"t\": replica \"b\" does not answer");
    assert_has(&error, "no other has \"1.parquet\"");
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn a_replica_that_restarts_with_new_files_adds_none_to_a_query_under_way() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 1);
    fleet.give("b", 1, 1);
    fleet.serve("a", "").await;
    fleet.serve("b", "").await;
    let options = allot_sql::QueryOptions::new(["t"]).wait(Duration::from_millis(500));
    let (query, context) = fleet.session(options, &["t"], Default::default(), true).await;
    let count = async || context.table("t").await.unwrap().count().await;

    fleet.give("ab", 2, 1);
    assert_eq!(count().await.unwrap(), 2000);
    fleet.serve("b", "").await;
    let error = count().await.unwrap_err().to_string();
    assert_has(&error, "replica \"b\" cannot take part: it has restarted with other files");
    query.finish().await;
}

#[tokio::test]
async fn files_that_move_count_once() {
    let mut fleet = Fleet::start().await;
    for file in 0..4 {
        fleet.give(["a", "b"][file as usize % 2], file, 2);
    }
    fleet.serve("a", PACED).await;
    fleet.serve("b", PACED).await;
    let expected = totals((0..4).map(|file| (file, 2)));
    // The second read begins only when the first is over.
    let sql = format!("{SMALL} where x >= (select min(x) from t)");

    // A move that has begun holds up the query, though its file is nowhere.
    let script = "mv a/t/0.parquet gap; echo begun; until [ -e go ]; do sleep 0.02; done; mv gap b/t/0.parquet";
    let mut moving = fleet.cluster.wrap("move t", script);
    moving.says("begun").await;
    let mut query = fleet.query(FINE, &sql);
    holds_become(&fleet.client, "t", &[HoldState::Begun, HoldState::Waiting]).await;
    query.says("waiting for the tables").await;
    std::fs::write(fleet.cluster.path("go"), "").unwrap();
    moving.succeeds().await;
    assert_eq!(rows_of(&mut query).await, expected);

    // A move that comes during the first read waits for the second too.
    fleet.serve("b", "--pace 300ms").await;
    let mut query = fleet.query(FINE, &sql);
    fleet.read_is_under_way().await;
    let mut moving = fleet.cluster.wrap("move t", "mv b/t/1.parquet a/t/");
    until("the move to wait", async || {
        let holds = fleet.client.storage("t").await.unwrap().holds;
        holds.iter().any(|hold| hold.state == HoldState::Waiting).then_some(())
    })
    .await;
    assert_eq!(rows_of(&mut query).await, expected);
    moving.succeeds().await;
    assert_eq!(fleet.answer("", &sql).await, expected);
}
