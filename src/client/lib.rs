//! Takes part in an Allot scan, in which replicas share one read and every mark counts once.
//!
//! An initiator starts a scan and collects its outputs:
//!
//! ```no_run
//! # use allot_client::{Client, ScanOptions};
//! # async fn initiate() -> Result<(), allot_client::Error> {
//! let client = Client::connect(["127.0.0.1:7400"]).await?;
//! let scan = client.start_scan("nightly", ScanOptions::new(3)).await?;
//! let mut commits = scan.commits();
//! while let Some(commit) = commits.next().await? {
//!     println!("{} sent {} bytes", commit.replica, commit.output.len());
//! }
//! scan.close().await
//! # }
//! ```
//!
//! Each replica says which parts it holds, and reads the tasks that it is given:
//!
//! ```no_run
//! # use allot_client::{Client, Error, Names, Part, ReplicaOptions};
//! # async fn serve(client: Client) -> Result<(), Error> {
//! let scan = client.wait_for_scan("nightly").await?;
//! let list = async || Ok::<_, Error>(vec![Part::new("all_1_3_1", 120, 4_000_000)]);
//! let replica = scan.join(ReplicaOptions::new("a", Names::MergeTree), list).await?;
//! while let Some(task) = replica.next().await? {
//!     let output = format!("{} {:?}", task.part(), task.marks());
//!     if let Err(error) = task.commit(output).await {
//!         eprintln!("the task may be read again: {error}");
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! An [`Executor`] runs that loop for several tasks at once, and reads each on several threads.
//!
//! A mover waits until no scan holds the storages still, and keeps scans out while data moves:
//!
//! ```no_run
//! # use allot_client::{Client, HoldOptions};
//! # async fn copy_and_delete(_token: u64) {}
//! # async fn rebalance(client: Client) -> Result<(), allot_client::Error> {
//! let granted = client.hold_move(["east", "west"], HoldOptions::default()).await?;
//! let moving = granted.begin("2024.parquet from east to west").await?;
//! tokio::select! {
//!     () = copy_and_delete(moving.token()) => {}
//!     () = moving.in_doubt() => return Ok(()), // Dropping the guard abandons the move.
//! }
//! moving.finish().await
//! # }
//! ```
//!
//! The lease, retries and claims all happen behind these calls. A replica, and any call that waits,
//! ride out an outage of any length. Other calls give up after
//! [`request_timeout`](ClientOptions::request_timeout). Everything needs a Tokio runtime.

#![warn(missing_debug_implementations)]

/// As the JSON form has it.
macro_rules! display_in_lowercase {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&format!("{self:?}").to_lowercase())
            }
        }
    )*};
}

mod client;
pub mod cluster;
mod dialer;
mod error;
mod executor;
mod hold;
mod lease;
mod link;
mod part;
mod replica;
mod report;
mod scan;
mod scan_options;
mod session;
mod storage;

pub use client::{Client, ClientOptions, ScanWatch};
pub use error::{Error, ErrorKind};
pub use executor::{Executor, ExecutorOptions, Job, Stop, TaskOutcome, TaskReport};
pub use hold::{GrantedMove, Hold, HoldOptions, Move, Ref};
pub use lease::LeaseReport;
pub use part::{Names, Part};
pub use replica::{Replica, ReplicaOptions, ReplicaStats, Task};
pub use report::{
    Commit, Excuse, FailedTask, Grant, Progress, ReplicaReport, Resumption, ScanReport, ScanState,
    ScanSummary, TaskRange,
};
pub use scan::{Commits, Scan};
pub use scan_options::ScanOptions;
pub use storage::{
    HoldKind, HoldReport, HoldState, Queue, QuotaChange, StorageList, StorageReport, StorageSummary,
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/replicas.md")]
struct Manual;

type Result<T> = std::result::Result<T, Error>;

fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
