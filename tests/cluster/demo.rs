//! `allot demo`.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

struct Demo {
    process: Process,
    temporary: TempDir,
}

impl Demo {
    fn start(command: &mut std::process::Command) -> Self {
        let temporary = TempDir::new().unwrap();
        Self { process: Process::spawn(command.env("TMPDIR", temporary.path())), temporary }
    }

    fn assert_nothing_is_left(&self) {
        assert!(self.process.group_is_gone());
        assert_eq!(fs::read_dir(&self.temporary).unwrap().count(), 0);
    }
}

fn last_columns<'a>(table: &'a str, label: &str) -> Vec<&'a str> {
    let row = table.lines().find(|line| line.starts_with(label)).unwrap();
    let cells: Vec<_> = row.split_whitespace().collect();
    cells[cells.len() - 2..].to_vec()
}

#[tokio::test]
async fn it_survives_its_three_kills_with_the_exact_total() {
    let mut demo = Demo::start(&mut allot("demo"));
    let table = demo.process.succeeds().await;
    let sum = (0..96_000i64).map(|id| id * id % 9973).sum::<i64>().to_string();
    assert_eq!(last_columns(&table, "total"), ["96000", &sum]);
    assert_eq!(last_columns(&table, "direct read"), ["96000", &sum]);
    for event in ["kill -9 replica b", "kill -9 the leader", "kill -9 the initiator", "takes over"]
    {
        assert_has(&demo.process.stderr(), event);
    }
    assert_has(&demo.process.stderr(), "the killed replica b held");
    assert_has(&demo.process.stderr(), "the slow replica d held");
    demo.assert_nothing_is_left();
}

#[tokio::test]
async fn it_reads_the_users_files_and_leaves_them_alone() {
    let dir = TempDir::new().unwrap();
    for file in 0..5 {
        write_parquet(
            &dir.path().join(format!("k={file}/all_1_1_0.parquet")),
            file * 25..file * 25 + 25,
        );
    }
    let before = listing(dir.path());
    let mut demo = Demo::start(allot("demo --sum x --dir .").current_dir(&dir));
    assert_eq!(last_columns(&demo.process.succeeds().await, "total"), ["125", "7750"]);
    assert_eq!(listing(dir.path()), before);
    demo.assert_nothing_is_left();
}

#[tokio::test]
async fn it_cleans_up_when_it_is_stopped() {
    for moment in ["coordinators are up", "the plan has"] {
        let mut demo = Demo::start(&mut allot("demo"));
        demo.process.says(moment).await;
        demo.process.signal_group(Signal::INT);
        assert_eq!(demo.process.exits().await.signal(), Some(2), "{}", demo.process.stderr());
        demo.assert_nothing_is_left();
    }
    let mut demo = Demo::start(&mut allot("demo"));
    demo.process.says("kill -9 the leader").await;
    demo.process.signal(Signal::TERM);
    assert_eq!(demo.process.exits().await.code(), Some(143));
    demo.assert_nothing_is_left();
}
