//! Which files and columns make up a table.

use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, Int64Array, LargeStringArray, StringArray};

use crate::fleet::{Fleet, LARGE, SMALL, batch, figure, numbers, totals, write};
use crate::support::store::Store;
use crate::support::{Process, assert_has};

#[tokio::test]
async fn folders_give_columns_and_a_filter_on_those_skips_files() {
    let mut fleet = Fleet::start().await;
    for (x, folder) in (1..).zip([
        "a/t/year=2024/city=S%C3%A3o%20Paulo%2FSP",
        "a/t/year=2025/city=100%",
        "b/t/year=2025/city=__HIVE_DEFAULT_PARTITION__",
        "b/t/old",
    ]) {
        write(
            &fleet.cluster.path(&format!("{folder}/k=v.parquet")),
            &numbers([x]).project(&[0]).unwrap(),
        );
    }
    fleet.serve("a", "").await;
    fleet.serve("b", "").await;
    let all = fleet.query("", "select * from t order by x").succeeds().await;
    assert_eq!(all, "x,year,city\n1,2024,São Paulo/SP\n2,2025,100%\n3,2025,\n4,,\n");
    for (filter, sum, files) in
        [("year = '2025'", 5, 2), ("year = 2024", 1, 1), ("city is null", 7, 2)]
    {
        let sql = format!("select sum(x) from t where {filter}");
        assert_eq!(fleet.answer("", &sql).await, sum.to_string());
        assert_eq!(figure(&fleet.run_explained("", &sql).await, "", "tasks"), files, "{filter}");
    }

    // Some writers leave the column in the file, and then its type is that one's.
    let with_year = batch([
        ("x", Arc::new(Int64Array::from(vec![5]))),
        ("year", Arc::new(Int64Array::from(vec![2026]))),
    ]);
    write(&fleet.cluster.path("a/t/year=2026/0.parquet"), &with_year);
    assert_eq!(
        fleet.answer("", "select sum(year), min(year) from t where year < 2026").await,
        "6074,2024"
    );
    write(&fleet.cluster.path("a/t/year=soon/0.parquet"), &numbers([6]));
    let error = fleet.query("--wait 1h", "select sum(year) from t").fails().await;
    assert_has(&error, "year=soon/0.parquet gives no \"year\"");
}

#[tokio::test]
async fn columns_are_merged_by_name_and_a_clash_is_refused_by_file() {
    let mut fleet = Fleet::start().await;
    let x = |x| Arc::new(Int64Array::from(vec![x]));
    write(
        &fleet.cluster.path("a/t/1.parquet"),
        &batch([("x", x(1)), ("s", Arc::new(StringArray::from(vec!["one"])))]),
    );
    let second =
        batch([("y", x(7)), ("s", Arc::new(LargeStringArray::from(vec!["two"]))), ("x", x(2))]);
    write(&fleet.cluster.path("b/t/2.parquet"), &second);
    fleet.serve("a", "").await;
    fleet.serve("b", "").await;
    assert_eq!(
        fleet.query("", "select * from t order by x").succeeds().await,
        "x,s,y\n1,one,\n2,two,7\n"
    );
    assert_eq!(fleet.answer("", "select x from t where y is null").await, "1");

    write(
        &fleet.cluster.path("b/t/3.parquet"),
        &batch([("x", Arc::new(Float64Array::from(vec![0.5])))]),
    );
    let error = fleet.query("", SMALL).fails().await;
    assert_has(&error, "column \"x\" is Int64 in \"1.parquet\", and Float64 in \"3.parquet\"");
}

#[tokio::test]
async fn files_that_cannot_be_trusted_fail_the_query_by_name() {
    let mut fleet = Fleet::start().await;
    fleet.give("ab", 0, 2);
    fleet.serve("a", "").await;
    fleet.serve("b", "").await;

    fleet.give("b", 0, 3);
    let error = fleet.query("", SMALL).fails().await;
    assert_has(
        &error,
        "replicas \"a\" and \"b\" have different files under the name \"0.parquet\"",
    );
    fleet.give("b", 0, 2);

    let path = fleet.cluster.path("b/t/1.parquet");
    fs::write(&path, "PAR1, and no more yet").unwrap();
    assert_has(
        &fleet.query("--wait 1h", SMALL).fails().await,
        "b/t/1.parquet: it has no Parquet footer",
    );
    // It may be a copy that is on its way.
    fleet.give("a", 1, 2);
    assert_eq!(fleet.answer("", SMALL).await, totals([(0, 2), (1, 2)]));
    fs::remove_file(fleet.cluster.path("a/t/1.parquet")).unwrap();

    fleet.give("b", 1, 2);
    let mut bytes = fs::read(&path).unwrap();
    bytes[4..60].fill(0xff);
    fs::write(&path, &bytes).unwrap();
    let error = fleet.query("", SMALL).fails().await;
    assert_has(&error, "failed 3 times");
    assert_has(&error, "b/t/1.parquet");
    // A sound copy is enough.
    fleet.give("a", 1, 2);
    fleet.serve("a", "--pace 100ms").await;
    assert_eq!(fleet.answer("--task-bytes 1", SMALL).await, totals([(0, 2), (1, 2)]));

    // A disk that is not mounted looks like this.
    fs::remove_dir_all(fleet.cluster.path("b/t")).unwrap();
    fs::create_dir(fleet.cluster.path("b/t")).unwrap();
    assert_has(&fleet.query("", SMALL).fails().await, "found no Parquet files in b/t");
    fleet.is_left_clean().await;
}

#[tokio::test]
async fn a_delta_table_is_read_by_its_list_and_lists_of_two_snapshots_are_refused() {
    let mut fleet = Fleet::start().await;
    fleet.give("d", 0, 1);
    fleet.give("d", 1, 2);
    fs::create_dir(fleet.cluster.path("d/t/_delta_log")).unwrap();
    assert_has(&fleet.run("serve --replica a --table t=d/t").fails().await, "--table NAME=@LIST");

    let list = |name: &str, snapshot: u32, file: u32| {
        fs::write(
            fleet.cluster.path(name),
            format!("# snapshot {snapshot}\nd/t/./{file}.parquet\n"),
        )
        .unwrap();
    };
    list("new", 2, 1);
    list("old", 1, 0);
    fleet.serve("a", "--table t=@new").await;
    assert_eq!(fleet.answer("", SMALL).await, totals([(1, 2)]));
    fleet.serve("b", "--table t=@old").await;
    assert_has(
        &fleet.query("", SMALL).fails().await,
        "its replicas have lists of different snapshots",
    );
}

#[tokio::test]
async fn objects_are_read_beside_files_and_by_an_initiator_with_no_credentials() {
    let mut fleet = Fleet::start().await;
    let store = Store::start(fleet.cluster.dir.path()).await;
    for (replicas, file) in [("s", 0), ("sa", 1), ("a", 2)] {
        fleet.give(replicas, file, 3);
    }
    for file in 0..2 {
        let bytes = fs::read(fleet.cluster.path(&format!("s/t/{file}.parquet"))).unwrap();
        store.put(&format!("t/{file}.parquet"), bytes).await;
    }
    let serve_objects = async |fleet: &mut Fleet, arguments: &str| {
        let mut command = fleet.serve_command("b", &format!("--table t=s3://lake/t {arguments}"));
        fleet.serve_as("b", store.admit(&mut command)).await;
    };
    serve_objects(&mut fleet, "").await;
    assert_eq!(fleet.answer("--id q", LARGE).await, totals([(0, 3), (1, 3)]));
    assert_eq!(figure(&fleet.run_explained("--id q", LARGE).await, "earlier", "rows"), 6000);

    fleet.serve("a", "").await;
    assert_has(&fleet.query("", SMALL).fails().await, "start all replicas with --hash-contents");
    fleet.serve("a", "--hash-contents").await;
    serve_objects(&mut fleet, "--hash-contents").await;
    assert_eq!(fleet.answer("--task-bytes 1", SMALL).await, totals([(0, 3), (1, 3), (2, 3)]));

    let mut alone = fleet.command("query --format csv --table t=s3://lake/t");
    let answer = Process::spawn(store.admit(alone.env_remove("ALLOT_ENDPOINTS")).arg(SMALL))
        .succeeds()
        .await;
    assert_has(&answer, &totals([(0, 3), (1, 3)]));
}

#[tokio::test]
async fn an_initiator_can_join_a_table_of_its_own_with_the_replicas() {
    let mut fleet = Fleet::start().await;
    fleet.give("a", 0, 2);
    fleet.serve("a", "").await;
    write(&fleet.cluster.path("mine.parquet"), &numbers([5, 6, -1]));
    let sql = "select sum(x) from t join mine using (x)";
    assert_eq!(fleet.answer("--table mine=mine.parquet", sql).await, "11");
    assert_eq!(fleet.roster().await.len(), 1);
    let error = fleet.query("--table t=mine.parquet", SMALL).fails().await;
    assert_has(&error, "replica \"a\" serves a table \"t\" too");
    fleet.is_left_clean().await;
}
