//! Queries on a cluster whose clients are confined, with the permits that the manual gives.

use allot_sql::internal::{Describe, Link, Run, Transport};

use crate::fleet::{Fleet, LARGE, numbers, totals, write};
use crate::support::{Cluster, assert_has};

#[tokio::test]
async fn a_replica_reads_a_table_only_for_a_client_that_may_hold_it() {
    let mut fleet = Fleet::on(Cluster::with_tls().await).await;
    fleet.cluster.run("certs --client replicas,analyst").succeeds().await;
    for change in [
        "allow replicas worker --prefix sql/",
        "allow replicas owner --prefix sql/replica/",
        "allow analyst owner --prefix sql/",
        "allow analyst worker --prefix t",
        "enable",
    ] {
        fleet.cluster.run(&format!("access {change}")).succeeds().await;
    }
    fleet.give("a", 0, 3);
    write(&fleet.cluster.path("a/salaries/0.parquet"), &numbers(0..5));
    fleet.serve("a", "--tls-dir certs/replicas").await;
    let as_analyst = "--tls-dir certs/analyst";
    assert_eq!(fleet.answer(as_analyst, LARGE).await, totals([(0, 3)]));
    let refusal = fleet.query(as_analyst, "select * from salaries").fails().await;
    assert_has(&refusal, "lacks the role worker for storage \"salaries\"");
    let close = format!("scan close sql/replica/a {as_analyst}");
    assert_has(&fleet.cluster.run(&close).fails().await, "belongs to \"replicas\"");

    // The replica's own port is no way round the cluster.
    let address = fleet.roster().await[0]["address"].as_str().unwrap().to_owned();
    let transport =
        Transport { tls_dir: Some(fleet.cluster.path("certs/analyst")), insecure: false };
    let link = Link::new("a", &address, &transport).unwrap();
    let describe = async |table: &str| {
        let run = Run { query: "q".into(), number: 1000 };
        link.describe(&Describe { run, tables: vec![table.into()], is_takeover: false }).await
    };
    assert_eq!(describe("t").await.unwrap().listings.len(), 1);
    assert_has(
        describe("salaries").await.unwrap_err().message(),
        "lacks the role worker for storage",
    );
    fleet.cluster.run("access revoke certs/analyst").succeeds().await;
    assert_has(describe("t").await.unwrap_err().message(), "is revoked");
}

#[tokio::test]
async fn a_query_that_may_see_only_some_replicas_fails() {
    let mut fleet = Fleet::on(Cluster::with_tls().await).await;
    for (replica, file) in [("a", 0), ("b", 1)] {
        fleet.give(replica, file, 1);
        fleet.serve(replica, "--tls-dir certs/ops").await;
    }
    for prefix in ["sql/query/", "sql/read/", "sql/replica/a", "t"] {
        fleet.cluster.run(&format!("access allow app owner --prefix {prefix}")).succeeds().await;
    }
    fleet.cluster.run("access enable").succeeds().await;
    let refusal = fleet.query("--tls-dir certs/app", LARGE).fails().await;
    assert_has(&refusal, "lacks the role reader for all scans that begin with \"sql/replica/\"");
}
