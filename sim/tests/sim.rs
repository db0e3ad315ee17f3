//! The simulation as a user runs it.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

/// Returns where its files are.
fn passes(seed: u64, nodes: u8, flags: &[&str]) -> TempDir {
    let out = TempDir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_allot-sim"));
    let run = command
        .arg(format!("--seed={seed}"))
        .arg("--out")
        .arg(out.path())
        .args(flags)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
    assert!(run.status.success(), "{said}");
    assert!(said.contains(&format!("count of nodes: 1 of {nodes}")), "pick another seed: {said}");
    out
}

#[test]
fn one_seed_gives_the_same_bytes_every_time_whatever_is_logged() {
    let read = |out: TempDir| fs::read(out.path().join("4/history.jsonl")).unwrap();
    let [plain, logged] = [&[][..], &["--log-raft"]].map(|flags| read(passes(4, 3, flags)));
    assert!(plain.len() > 100_000 && plain == logged);
}

#[test]
fn a_lone_node_breaks_no_promise() {
    passes(14, 1, &[]);
}

#[test]
fn three_nodes_break_no_promise() {
    passes(3, 3, &[]);
}

#[test]
fn five_nodes_break_no_promise() {
    passes(11, 5, &[]);
}
