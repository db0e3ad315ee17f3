//! The examples in Python, with the packages that `make test` installs.

use crate::support::*;

#[tokio::test]
async fn a_client_generated_from_the_proto_files_runs_a_scan_through_an_election() {
    let mut cluster = Cluster::start().await;
    let mut protoc = python();
    protoc.args(["-m", "grpc_tools.protoc", "-I", "proto"]);
    for kind in ["python", "grpc_python"] {
        protoc.arg(format!("--{kind}_out={}", cluster.dir.path().display()));
    }
    protoc.args(["coordinator", "scan", "storage"].map(|name| format!("allot/v1/{name}.proto")));
    Process::spawn(&mut protoc).succeeds().await;

    let leader = cluster.leader().await;
    cluster.nodes[leader].kill();
    let mut scan = python();
    scan.args(["examples/python/scan.py", "q"]).env("PYTHONPATH", cluster.dir.path());
    scan.env("ALLOT_ENDPOINTS", cluster.addresses.join(","));
    let sum: u32 = (0..300).sum();
    assert_eq!(Process::spawn(&mut scan).succeeds().await, format!("30 tasks, sum {sum}\n"));
}

#[tokio::test]
async fn clickhouse_copies_that_differ_give_its_own_answer_and_a_vanished_part_fails() {
    let mut demo = Process::spawn(python().arg("examples/clickhouse/demo.py"));
    for step in ["A calm scan", "A stormy scan", "kill -9 the leader", "merged away"] {
        demo.says(step).await;
    }
    let output = demo.succeeds().await;
    assert_eq!(output.matches("the answer is the same").count(), 2, "{output}");
    assert_has(&output, "has vanished since it was announced");
}

#[tokio::test]
async fn clickhouse_copies_that_were_changed_apart_give_the_right_answer_or_are_refused() {
    let mut cases = python();
    cases.args(["tests/python/clickhouse_cases.py", "-v"]).env("PYTHONPATH", "examples/clickhouse");
    let mut cases = Process::spawn(&mut cases);
    for step in ["test_changes_on_both", "test_changes_on_one", "test_engines", "test_later"] {
        cases.says(step).await;
    }
    cases.succeeds().await;
}
