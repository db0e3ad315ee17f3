//! What the tests are made of.

mod cluster;
mod home;
mod lake;
mod load;
mod process;
pub mod raw;
mod relay;
pub mod store;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use allot_client::{
    Client, Commit, Error, HoldState, Names, Part, Replica, ReplicaOptions, Scan, ScanReport,
    StorageReport,
};
use allot_data::parquet::Totals;
use parquet::data_type::Int64Type;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

pub use cluster::Cluster;
pub use home::Home;
pub use lake::Lake;
pub use load::Load;
pub use process::{
    Process, allot, dies, is_running, path_with_allot, python, take_pid, this_version,
};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let finished = tokio::time::timeout(PATIENCE, future).await;
    finished.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match check().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    soon(what, polling).await
}

pub async fn report_when(scan: &Scan, holds: impl Fn(&ScanReport) -> bool) -> ScanReport {
    until("a state of the scan", async || Some(scan.report().await.unwrap()).filter(&holds)).await
}

/// Waits until the holds on a storage, oldest first, are in these states.
pub async fn holds_become(client: &Client, storage: &str, states: &[HoldState]) -> StorageReport {
    let fits = |report: &StorageReport| report.holds.iter().map(|hold| &hold.state).eq(states);
    until(&format!("{states:?}"), async || {
        Some(client.storage(storage).await.unwrap()).filter(fits)
    })
    .await
}

pub async fn collect(scan: &Scan) -> Result<Vec<Commit>, Error> {
    let (mut commits, mut all) = (scan.commits(), Vec::new());
    while let Some(commit) = soon("a commit", commits.next()).await? {
        all.push(commit);
    }
    Ok(all)
}

/// A replica that claims one task at a time, and only when asked for one. It takes no backups.
pub fn one_at_a_time(name: &str) -> ReplicaOptions {
    ReplicaOptions::new(name, Names::Files)
        .byte_budget(1)
        .short_scan_bytes(0)
        .prefetch(false)
        .backups(false)
}

/// Joins with one part, of 100 bytes a mark.
pub async fn join(scan: &Scan, options: ReplicaOptions, marks: u64) -> Replica {
    join_with(scan, options, vec![Part::new("p", marks, 100 * marks)]).await.unwrap()
}

pub async fn join_with(
    scan: &Scan,
    options: ReplicaOptions,
    parts: Vec<Part>,
) -> Result<Replica, Error> {
    soon("joining", scan.join(options, async || Ok(parts))).await
}

pub async fn next_task(replica: &Replica) -> allot_client::Task {
    soon("a task", replica.next()).await.unwrap().unwrap()
}

/// Commits every task with no output, until the scan is done.
pub async fn drain(replica: &Replica) {
    while let Some(task) = soon("a task", replica.next()).await.unwrap() {
        task.commit("").await.unwrap();
    }
}

/// Writes a column `x` with these values, ten to a row group.
pub fn write_parquet(path: &Path, values: std::ops::Range<i64>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, parquet_of(&Vec::from_iter(values), 10, 1)).unwrap();
}

/// Each of the columns `x`, `x1`, `x2` and so on has all the values.
pub fn parquet_of(values: &[i64], group_rows: usize, columns: usize) -> Vec<u8> {
    let others = String::from_iter((1..columns).map(|at| format!("required int64 x{at}; ")));
    let schema = parse_message_type(&format!("message table {{ required int64 x; {others}}}"));
    let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
    let mut writer =
        SerializedFileWriter::new(Vec::new(), Arc::new(schema.unwrap()), Arc::new(properties))
            .unwrap();
    for values in values.chunks(group_rows) {
        let mut group = writer.next_row_group().unwrap();
        while let Some(mut column) = group.next_column().unwrap() {
            column.typed::<Int64Type>().write_batch(values, None, None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

/// The rows and the sum of all the built-in reader's commits.
pub async fn totals(scan: &Scan) -> Result<(u64, i64), Error> {
    let read = |commit: Commit| Totals::from_json(str::from_utf8(&commit.output).unwrap()).unwrap();
    let Totals { rows, sum } = collect(scan).await?.into_iter().map(read).sum();
    Ok((rows, sum.to_string().parse().unwrap()))
}

pub async fn copy_folder(from: &Path, to: &Path) {
    Process::spawn(std::process::Command::new("cp").arg("-r").args([from, to])).succeeds().await;
}

/// Every path in the folder, with the time of its last change.
pub fn listing(dir: &Path) -> Vec<(SystemTime, PathBuf)> {
    let entries = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().map(Result::unwrap);
    entries
        .map(|entry| (entry.metadata().unwrap().modified().unwrap(), entry.into_path()))
        .collect()
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}
