//! The roster of replicas, and queries that run again.

use rustix::process::Signal;

use crate::fleet::{Fleet, LARGE, SMALL, figure, files_have_settled, numbers, totals, write};
use crate::support::{Process, assert_has};

#[tokio::test]
async fn a_missing_replica_fails_the_query_by_name_unless_fewer_are_asked_for() {
    let mut fleet = Fleet::start().await;
    fleet.give("ab", 0, 1);
    fleet.give("b", 1, 1);
    write(&fleet.cluster.path("c/other/0.parquet"), &numbers(0..5));
    for replica in ["a", "b", "c"] {
        fleet.serve(replica, "").await;
    }
    assert_has(&fleet.run("forget --replica b").fails().await, "replica \"b\" is running");
    fleet.kill("c");
    assert_eq!(fleet.answer("", SMALL).await, totals([(0, 1), (1, 1)]));

    let mut stopped = fleet.replicas.remove("b").unwrap();
    stopped.signal(Signal::TERM);
    stopped.succeeds().await;
    assert_has(&fleet.query("--wait 0s", SMALL).fails().await, "replica \"b\" does not answer");
    assert_has(&fleet.run("replicas").succeeds().await, "missing: ");
    let error = fleet.query("--wait 0s --replicas 2", SMALL).fails().await;
    assert_has(&error, "only 1 of the 2 replicas that the query needs are there: replica \"b\"");

    let mut partial = fleet.query("--replicas 1", SMALL);
    assert_has(&partial.succeeds().await, &totals([(0, 1)]));
    assert_has(&partial.stderr(), "warning: replica \"b\" is missing");

    let mut waiting = fleet.query("--wait 1m", SMALL);
    waiting.says("waiting up to 1m").await;
    fleet.serve("b", "").await;
    assert_has(&waiting.succeeds().await, &totals([(0, 1), (1, 1)]));

    fleet.kill("b");
    fleet.run("forget --replica b").succeeds().await;
    assert_eq!(fleet.answer("", SMALL).await, totals([(0, 1)]));
    let error = fleet.query("--wait 0s", "select * from tt").fails().await;
    assert_has(&error, "no replica serves a table \"tt\". They serve \"other\", \"t\"");
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn a_replicas_name_and_port_stand_for_no_other() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 1);
    fleet.give("b", 1, 1);
    let listen = format!("--listen {}:17600", fleet.cluster.host());
    fleet.serve("a", &listen).await;
    let error = fleet.run("serve --replica a --table t=b/t").fails().await;
    assert_has(&error, "replica \"a\" is already running");

    fleet.kill("a");
    fleet.serve("b", &listen).await;
    assert_has(&fleet.query("--wait 0s", SMALL).fails().await, "replica \"b\" has its address now");
}

#[tokio::test]
async fn a_replica_cannot_drop_a_table_unless_it_is_forgotten() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 1);
    fleet.serve("a", "--table Sales=a/t").await;
    let error = fleet.query("--wait 0s", "select * from Sales").fails().await;
    assert_has(&error, "Put \"Sales\" in double quotes");
    fleet.kill("a");
    let error = Process::spawn(&mut fleet.serve_command("a", "")).fails().await;
    assert_has(&error, "replica \"a\" has served table \"Sales\"");
    fleet.run("forget --replica a").succeeds().await;
    fleet.serve("a", "").await;
}

#[tokio::test]
async fn a_replica_enters_the_roster_again_if_its_entry_is_lost() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 1);
    fleet.serve("a", "").await;
    let entry = fleet.client.scan("sql/replica/a").await.unwrap();
    let card: serde_json::Value = serde_json::from_slice(entry.spec()).unwrap();
    assert_eq!(
        card,
        serde_json::json!({"address": fleet.roster().await[0]["address"], "tables": ["t"]})
    );
    entry.close().await.unwrap();
    assert_eq!(fleet.answer("--wait 1m", SMALL).await, totals([(0, 1)]));
}

#[tokio::test]
async fn a_repeat_reads_only_new_files_and_drops_those_that_are_gone() {
    let mut fleet = Fleet::start().await;
    fleet.give("ab", 0, 3);
    fleet.give("b", 1, 2);
    fleet.serve("a", "").await;
    fleet.serve("b", "").await;
    for (new, sql) in [(2, SMALL), (3, LARGE)] {
        files_have_settled().await;
        let before = [(0, 3), (1, 2)];
        assert_eq!(fleet.answer("--id q", sql).await, totals(before));
        fleet.give("a", new, 4);
        files_have_settled().await;
        let plan = fleet.run_explained("--id q", sql).await;
        assert_eq!(
            [figure(&plan, "earlier", "rows"), figure(&plan, "\"", "rows")],
            [5000, 4000],
            "{plan}"
        );
        assert_eq!(fleet.answer("--id q", sql).await, totals([(0, 3), (1, 2), (new, 4)]));
        std::fs::remove_file(fleet.cluster.path(&format!("a/t/{new}.parquet"))).unwrap();
        assert_eq!(fleet.answer("--id q", sql).await, totals(before));
    }
    assert!(fleet.client.storage("t").await.unwrap().holds.is_empty());
    assert_eq!(fleet.reads().await.len(), 1, "what the last run did not use is dropped");
    fleet.run("forget --id q").succeeds().await;
    fleet.is_left_clean().await;
    assert_has(&fleet.run("forget --id q").fails().await, "there is no query with the id \"q\"");
}

#[tokio::test]
async fn a_repeat_reads_a_file_again_that_has_changed_and_kept_its_footer() {
    let mut fleet = Fleet::start().await;
    let path = fleet.cluster.path("a/t/0.parquet");
    let footer = || {
        let bytes = std::fs::read(&path).unwrap();
        let length = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap());
        bytes[bytes.len() - 8 - length as usize..].to_vec()
    };
    write(&path, &numbers([1, 2, 9]));
    let before = footer();
    files_have_settled().await;
    fleet.serve("a", "").await;
    assert_eq!(fleet.answer("--id q", SMALL).await, "3,12");

    write(&path, &numbers([1, 7, 9]));
    assert_eq!(footer(), before);
    files_have_settled().await;
    assert_eq!(fleet.answer("--id q", SMALL).await, "3,17");
}

#[tokio::test]
async fn a_repeat_of_a_join_reads_again_only_if_its_small_side_has_changed() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 5);
    let small =
        |file: i64| write(&fleet.cluster.path(&format!("a/u/{file}.parquet")), &numbers([file]));
    (1..4).for_each(small);
    files_have_settled().await;
    fleet.serve("a", "").await;
    let sql = "select count(*), sum(t.x) from t join u using (x)";
    assert_eq!(fleet.answer("--id q", sql).await, "3,6");
    assert_eq!(figure(&fleet.run_explained("--id q", sql).await, "\"", "rows"), 0);

    std::fs::remove_file(fleet.cluster.path("a/u/3.parquet")).unwrap();
    write(&fleet.cluster.path("a/u/4.parquet"), &numbers([4]));
    assert_eq!(fleet.answer("--id q", sql).await, "3,7");
}

/// Leaves the query `q` with no initiator, once some of its tasks are done.
async fn abandon(fleet: &Fleet, arguments: &str) {
    let mut query = fleet.query(&format!("--id q --task-bytes 1 {arguments}"), SMALL);
    fleet.read_is_under_way().await;
    query.kill();
}

#[tokio::test]
async fn a_takeover_after_the_files_have_changed_is_a_repeat() {
    for (holder, restarts) in [("a", false), ("a", true), ("b", true)] {
        let mut fleet = Fleet::start().await;
        fleet.give("a", 0, 30);
        files_have_settled().await;
        fleet.serve("a", "--pace 100ms").await;
        abandon(&fleet, "").await;
        fleet.give(holder, 1, 1);
        if restarts {
            fleet.serve(holder, "").await;
        }
        assert_eq!(fleet.answer("--id q --task-bytes 1", SMALL).await, totals([(0, 30), (1, 1)]));
        assert!(fleet.reads().await[0].progress.inherited_tasks > 0);
    }
}

#[tokio::test]
async fn a_command_that_needs_all_replicas_takes_over_no_partial_answer() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 30);
    fleet.give("b", 1, 1);
    fleet.serve("a", "--pace 100ms").await;
    fleet.serve("b", "").await;
    fleet.kill("b");
    abandon(&fleet, "--replicas 1").await;
    let error = fleet.query("--id q --wait 0s", SMALL).fails().await;
    assert_has(&error, "replica \"b\" does not answer");
}

#[tokio::test]
async fn a_query_that_was_killed_before_it_read_leaves_no_old_listing() {
    let mut fleet = Fleet::start().await;
    fleet.give("ab", 0, 1);
    fleet.serve("a", "").await;
    fleet.serve("b", "").await;
    fleet.kill("b");
    let mut waiting = fleet.query("--id q --wait 1m", SMALL);
    waiting.says("waiting up to").await;
    waiting.kill();
    fleet.give("a", 1, 1);
    fleet.serve("b", "").await;
    assert_eq!(fleet.answer("--id q", SMALL).await, totals([(0, 1), (1, 1)]));
}

#[tokio::test]
async fn a_takeover_sees_new_files_once_a_missing_replica_is_forgotten() {
    let mut fleet = Fleet::start().await;
    fleet.give("ab", 0, 30);
    fleet.serve("a", "--pace 100ms").await;
    fleet.serve("b", "--pace 100ms").await;
    abandon(&fleet, "").await;
    fleet.kill("b");
    fleet.run("forget --replica b").succeeds().await;
    fleet.give("a", 1, 1);
    assert_eq!(fleet.answer("--id q --task-bytes 1", SMALL).await, totals([(0, 30), (1, 1)]));
}

#[tokio::test]
async fn a_takeover_sees_any_change_to_its_own_table_and_one_that_fails_leaves_the_query() {
    let mut fleet = Fleet::start().await;
    fleet.give("ab", 0, 30);
    // Both versions have the same footer.
    let write_own = |fleet: &Fleet, x| write(&fleet.cluster.path("mine"), &numbers([1, x, 9]));
    write_own(&fleet, 2);
    files_have_settled().await;
    fleet.serve("a", "--pace 200ms").await;
    fleet.serve("b", "--pace 200ms").await;
    let arguments = "--id q --task-bytes 1 --table mine=mine --replicas 1";
    let sql = "select sum(x) from t join mine using (x)";
    let mut query = fleet.query(arguments, sql);
    fleet.read_when(|read| read.progress.tasks == 30).await;
    query.kill();

    assert_has(
        &fleet.query("--id q --table t=mine", sql).fails().await,
        "serves a table \"t\" too",
    );
    fleet.client.scan("sql/query/q").await.unwrap();
    fleet.kill("b");
    write_own(&fleet, 7);
    assert_eq!(fleet.answer(arguments, sql).await, "17");
}
