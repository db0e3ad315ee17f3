//! What runs where, and what a replica refuses to run.

use std::sync::Arc;

use allot_sql::QueryOptions;
use allot_sql::internal::{Join, Link, Run, Transport};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::logical_expr::{Volatility, create_udf};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::bytes::physical_plan_to_bytes;

use crate::fleet::{Fleet, SMALL, figure, numbers, totals, write};
use crate::support::{Cluster, Process, assert_has};

async fn two_tables() -> Fleet {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 10);
    fleet.give("b", 1, 5);
    write(&fleet.cluster.path("a/u/0.parquet"), &numbers(0..5));
    fleet.serve("a", "").await;
    fleet.serve("b", "").await;
    fleet
}

/// The names of the nodes from the first scan down.
async fn on_replicas(fleet: &Fleet, sql: &str) -> String {
    let plan =
        Process::spawn(fleet.command("query").arg(format!("explain {sql}"))).succeeds().await;
    let below = plan.lines().skip_while(|line| !line.contains("OnReplicasExec")).skip(1);
    Vec::from_iter(below.map(|line| line.trim().split_once("Exec").unwrap().0)).join(" ")
}

#[tokio::test]
async fn explain_shows_what_runs_on_the_replicas() {
    let fleet = two_tables().await;
    for (sql, nodes) in [
        ("select x + 1 from t where x > 5", "Projection Filter Read"),
        ("select text, avg(x) from t where text = 'a' group by 1", "Aggregate Filter Read"),
        ("select count(*) from t", "Aggregate Read"),
        ("select x from t limit 3 offset 2", "LocalLimit Read"),
        ("select x from t order by x desc limit 3", "Sort Read"),
        ("select x from t order by x", "Read"),
        (
            "select max(t.text) from t join u using (x)",
            "Aggregate HashJoin Broadcast CoalescePartitions OnReplicas Read Read",
        ),
        // A second try would give other rows than the first, of which some may have counted.
        ("select count(*) from t where random() < x", "Read"),
    ] {
        assert_eq!(on_replicas(&fleet, sql).await, nodes, "{sql}");
    }
}

#[tokio::test]
async fn explain_analyze_shows_what_each_replica_read_and_only_row_groups_that_may_match_are() {
    let fleet = two_tables().await;
    let plan = fleet.run_explained("", SMALL).await;
    assert_has(&plan, "ReadExec: table=t, columns=[x]");
    assert_eq!(["\"a\"", "\"b\""].map(|name| figure(&plan, name, "rows")), [10_000, 5000]);

    let sql = format!("{SMALL} where x between 1500 and 2500 or x = 1000000");
    let plan = fleet.run_explained("", &sql).await;
    assert_eq!(["\"a\"", "\"b\""].map(|name| figure(&plan, name, "row_groups")), [2, 1]);
    assert_eq!(fleet.answer("", &sql).await, "1002,3002000");
    assert_eq!(fleet.answer("", &format!("{SMALL} where x < 0")).await, "0,");
    let rollup = "select text, count(*) from t where x < 0 group by rollup (text)";
    assert_eq!(fleet.answer("", rollup).await, ",0");
}

#[tokio::test]
async fn rows_that_a_join_on_the_initiator_would_drop_stay_on_the_replicas() {
    let fleet = two_tables().await;
    for (sql, answer) in [
        ("select count(t.text) from (select x * 1000 x from u) s left join t using (x)", "5"),
        ("select count(*) from u where not exists (select 1 from t where t.text = u.text)", "0"),
        (
            "select sum(n) from u left join (select x, count(*) n from t group by x) g using (x)",
            "5",
        ),
    ] {
        assert_eq!(fleet.answer("", sql).await, answer);
        let plan = fleet.run_explained("", sql).await;
        let scan = plan.lines().rfind(|line| line.contains("OnReplicasExec")).unwrap();
        let sent_rows = scan.split_once("output_rows=").unwrap().1.split(',').next().unwrap();
        assert!(sent_rows.parse::<u32>().is_ok_and(|rows| rows < 500), "{plan}");
    }

    // Each round has other keys.
    let sql = "with recursive r(x) as (select 0 union all \
               select t.x from (select x + 1000 x from r limit 5) s left join t using (x) where s.x < 5000) \
               select count(x), sum(x) from r";
    assert_eq!(fleet.answer("", sql).await, "5,10000");
    assert_has(&fleet.run_explained("", sql).await, "may_join");
}

#[tokio::test]
async fn a_limit_stops_the_scan() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 200);
    fleet.serve("a", "--pace 1s").await;
    assert_eq!(fleet.answer("--task-bytes 1", "select 7 from t limit 2").await, "7\n7");
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn a_table_can_be_read_again_and_again_in_a_recursive_query() {
    let fleet = two_tables().await;
    let sql = "with recursive r(n) as (select 0::bigint union all select x + 1 from r join u on x = n) select sum(n) from r";
    for arguments in ["", "--id q"] {
        assert_eq!(fleet.answer(arguments, sql).await, "15");
    }
}

#[tokio::test]
async fn a_programs_own_functions_and_time_zone_are_not_replaced_by_a_replicas() {
    let fleet = two_tables().await;
    let config = SessionConfig::new().set_str("datafusion.execution.time_zone", "+05:00");
    for (config, sql, expected) in [
        (SessionConfig::new(), "select sum(abs(x - 5)) from u", "| -15 "),
        (
            config,
            "select max(to_timestamp('2020-01-01T00:00:0' || x)) from u",
            "| 2020-01-01T00:00:04+05:00 ",
        ),
    ] {
        let (query, context) = fleet.session(QueryOptions::new(["u"]), &["u"], config, true).await;
        let unchanged = Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[0])));
        context.register_udf(create_udf(
            "abs",
            vec![DataType::Int64],
            DataType::Int64,
            Volatility::Immutable,
            unchanged,
        ));
        let rows = context.sql(sql).await.unwrap().collect().await.unwrap();
        assert_has(&pretty_format_batches(&rows).unwrap().to_string(), expected);
        query.finish().await;
    }
}

#[tokio::test]
async fn a_replica_refuses_a_plan_that_names_a_path_or_writes() {
    let fleet = two_tables().await;
    let (private, output) =
        (fleet.cluster.path("private/0.parquet"), fleet.cluster.path("output.csv"));
    write(&private, &numbers(0..5));
    let context = SessionContext::new();
    context
        .register_parquet("private", private.to_str().unwrap(), Default::default())
        .await
        .unwrap();
    let address = fleet.roster().await[0]["address"].as_str().unwrap().to_owned();
    let link = Link::new("a", &address, &Transport::default()).unwrap();
    for sql in [
        "select x + 1 from private where x > 1",
        &format!("copy (values (1)) to '{}'", output.display()),
    ] {
        let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let run = Run { query: "q".into(), number: 1 };
        let join = Join { run, plan: physical_plan_to_bytes(plan).unwrap(), ..Join::default() };
        let refusal = link.join(&join).await.err().unwrap();
        assert_has(
            refusal.message(),
            "a replica runs only plans that read the tables that it serves",
        );
    }

    for sql in [
        "copy t to 'output.csv'",
        "explain analyze copy t to 'output.csv'",
        "insert into t select * from t",
        "create external table p stored as parquet location 'private'",
    ] {
        assert_has(
            &fleet.query("", sql).fails().await,
            "only a query, EXPLAIN or DESCRIBE can be run",
        );
    }
    let error = fleet.query("--wait 0s", "select * from 'private/0.parquet'").fails().await;
    assert_has(&error, "no replica serves a table \"private/0.parquet\"");
    assert!(!output.exists());
}

#[tokio::test]
async fn replicas_answer_only_clients_of_the_clusters_ca() {
    let mut fleet = Fleet::on(Cluster::with_tls().await).await;
    fleet.give("a", 0, 3);
    fleet.serve("a", "--tls-dir certs/app").await;
    assert_eq!(fleet.answer("", crate::fleet::LARGE).await, totals([(0, 3)]));

    // It trusts the replica, and has its own certificate from another CA.
    fleet.cluster.run("certs --dir strange --client app").succeeds().await;
    std::fs::copy(fleet.cluster.path("certs/app/ca.crt"), fleet.cluster.path("strange/app/ca.crt"))
        .unwrap();
    let address = fleet.roster().await[0]["address"].as_str().unwrap().to_owned();
    for (dir, is_admitted) in
        [(Some("certs/ops"), true), (Some("strange/app"), false), (None, false)]
    {
        let transport =
            Transport { tls_dir: dir.map(|dir| fleet.cluster.path(dir)), insecure: false };
        let health = Link::new("a", &address, &transport).unwrap().health().await;
        assert_eq!(health.is_ok(), is_admitted, "{dir:?}: {health:?}");
    }
}
