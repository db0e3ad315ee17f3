//! The TPC-H queries, against DuckDB.

use std::fs;

use crate::fleet::Fleet;
use crate::support::{Process, python};

type Rows = Vec<Vec<String>>;

/// DataFusion cuts a quotient of decimals off after six places, where DuckDB gives a float.
fn agree(ours: &str, theirs: &str) -> bool {
    match (ours.parse::<f64>(), theirs.parse::<f64>()) {
        (Ok(ours), Ok(theirs)) => (ours - theirs).abs() <= 1e-6 + theirs.abs() * 1e-14,
        _ => ours == theirs,
    }
}

#[tokio::test]
async fn all_22_queries_give_duckdbs_answers_on_overlapping_unequal_replicas() {
    let mut fleet = Fleet::start().await;
    let all = fleet.cluster.path("all");
    let answers =
        Process::spawn(python().arg("examples/sql/tpch.py").arg(&all).arg("0.05")).succeeds().await;
    let answers: Vec<(String, Rows)> = serde_json::from_str(&answers).unwrap();
    assert_eq!(answers.len(), 22);

    let holders = ["ab", "a", "abc", "bc", "c", "a"];
    for file in walkdir::WalkDir::new(&all).min_depth(2) {
        let file = file.unwrap().into_path();
        let number: usize = file.to_str().unwrap().rsplit('.').nth(1).unwrap().parse().unwrap();
        for replica in holders[number - 1].chars() {
            let copy =
                fleet.cluster.path(&replica.to_string()).join(file.strip_prefix(&all).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(&file, copy).unwrap();
        }
    }
    for replica in ["a", "b", "c"] {
        fleet.serve(replica, "").await;
    }

    for (number, (sql, theirs)) in (1..).zip(answers) {
        let text = fleet.answer("--task-bytes 1MB", &sql).await;
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
        let ours: Rows = reader.deserialize().map(Result::unwrap).collect();
        assert!(!theirs.concat().concat().is_empty(), "Q{number} has no answer at this scale");
        assert_eq!(ours.len(), theirs.len(), "Q{number}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let is_same =
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agree(a, b));
            assert!(is_same, "Q{number}: {ours:?} should be {theirs:?}");
        }
    }
    fleet.is_left_clean().await;
}
