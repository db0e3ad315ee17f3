//! The *root* is a scan that reads no data, and stands for a query as a whole.
//!
//! It holds the ref that keeps the tables' files from moving. It also decides who runs the query:
//! its only replica is the initiator, always under the same name, so one that takes over replaces
//! the one before.
//!
//! A query with an id has two tasks in its root. The first commit records the snapshot of its
//! files, and the second ends it. Only an initiator that has not been replaced can make that
//! commit, and so learns that it may clear the query away.

use std::convert::Infallible;
use std::sync::Arc;

use allot_client::{
    Client, Error, ErrorKind, Names, Part, Replica, ReplicaOptions, Scan, ScanOptions, Task,
};
use anyhow::{Context, Result, ensure};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_128;

use super::{Ending, QueryOptions, SILENT_WAIT};
use crate::scans::{QueryName, discard, find, has_ended};
use crate::wire::Snapshot;

const INITIATOR: &str = "initiator";
/// For people who look at the scan.
const SHOWN_TEXT_BYTES: usize = 1024;
/// Each death of an initiator counts against the task that it held.
const MOST_DEATHS: u32 = 1000;
const ENDED: &str = "another initiator has finished the query";

pub struct Root {
    pub scan: Scan,
    pub ending: Arc<Ending>,
    tasks: u64,
    /// Whether an earlier initiator started it.
    is_taken_over: bool,
    /// Whether replicas may have listed their files for it.
    has_begun: bool,
    seat: Option<Replica>,
    /// Only `close` ends the scan. A query that is dropped leaves it to the next initiator.
    closing: CancellationToken,
    attendance: Option<AbortOnDropHandle<Result<(), Error>>>,
}

/// What has been done of a run before.
pub enum Past {
    None,
    /// Some replicas may keep old listings for it, and nothing has been read.
    Unrecorded,
    Recorded(Snapshot),
}

impl Root {
    pub async fn open(client: &Client, name: &QueryName, options: &QueryOptions) -> Result<Self> {
        let QueryOptions { text, tables, extras, .. } = options;
        let spec = serde_json::to_vec(&serde_json::json!({
            "text": &text[..text.floor_char_boundary(SHOWN_TEXT_BYTES)],
            "hash": format!("{:032x}", xxh3_128(&serde_json::to_vec(&(text, tables))?)),
        }))?;
        let start = ScanOptions::new(1).spec(spec.clone()).hold_ref(tables).task_marks(1);
        let start = start.attempts(MOST_DEATHS);
        let (scan, is_taken_over) = loop {
            match client.start_scan(&name.root_id(), start.clone()).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                started => break (started?, false),
            }
            let Some(scan) = find(client, &name.root_id()).await? else { continue };
            match scan.report().await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Ok(report) if has_ended(report.summary.state) || extras.is_alone => {
                    discard(&scan).await?
                }
                running => break (running.map(|_| scan)?, true),
            }
        };
        ensure!(
            scan.spec() == spec,
            "another query is running under the id {:?}. Wait for it, or end it with `allot-sql forget --id`",
            name.to_string()
        );
        let tasks = if name.is_anonymous() { 1 } else { 2 };
        Ok(Self {
            scan,
            ending: Arc::default(),
            tasks,
            is_taken_over,
            has_begun: is_taken_over,
            seat: None,
            closing: CancellationToken::new(),
            attendance: None,
        })
    }

    /// Waits for the ref.
    pub async fn take_seat(&mut self) -> Result<Past> {
        if self.seat.is_none() {
            let options = ReplicaOptions::new(INITIATOR, Names::Files).backups(false);
            let parts = vec![Part::new("query", self.tasks, self.tasks)];
            self.seat = Some(tokio::select! {
                seat = self.scan.join(options, async move || Ok::<_, Error>(parts)) => seat?,
                never = tell_of_wait(&self.scan) => match never {},
            });
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            return Ok(Past::None);
        }
        if self.scan.report().await?.summary.progress.committed_tasks == 0 {
            return Ok(Past::Unrecorded);
        }
        let commit = self.scan.commits().next().await?.context(ENDED)?;
        Ok(Past::Recorded(Snapshot::decode(&*commit.output)?))
    }

    pub async fn record(&self, snapshot: &Snapshot) -> Result<()> {
        let task = self.seat.as_ref().context(ENDED)?.next().await?.context(ENDED)?;
        Ok(task.commit(snapshot.encode_to_vec()).await?)
    }

    /// Holds the last task until the query's end, which also keeps the scan from stalling.
    pub fn attend(&mut self) {
        let Some(seat) = self.seat.take() else { return };
        let (ending, scan, closing) =
            (self.ending.clone(), self.scan.clone(), self.closing.clone());
        let attending = tokio::spawn(async move {
            let attended = attend(&seat, &scan, &closing).await;
            let loss = match &attended {
                Err(error) if error.kind() != ErrorKind::Replaced => error.to_string(),
                _ => "another initiator has taken the query over".into(),
            };
            if !ending.has_begun.is_cancelled() {
                _ = ending.loss.set(loss);
                ending.has_begun.cancel();
            }
            attended
        });
        self.attendance = Some(AbortOnDropHandle::new(attending));
    }

    /// Returns whether the query was this process's to end. A takeover that has failed leaves it to the
    /// next, unless it `insists`.
    pub async fn close(&mut self, name: &QueryName, insists: bool) -> Result<bool> {
        self.ending.has_begun.cancel();
        self.closing.cancel();
        if let Some(attendance) = self.attendance.take() {
            match attendance.await?.map_err(|error| error.kind()) {
                Ok(()) => return Ok(true),
                Err(ErrorKind::ScanCancelled | ErrorKind::ScanFailed) => {}
                Err(_) if name.is_anonymous() => {}
                Err(_) => return Ok(false),
            }
        } else if self.is_taken_over && !insists {
            return Ok(false);
        }
        Ok(discard(&self.scan).await.map(|()| true)?)
    }
}

async fn tell_of_wait(scan: &Scan) -> Infallible {
    tokio::time::sleep(SILENT_WAIT).await;
    if let Some(reason) = scan.report().await.ok().and_then(|report| report.waiting_for) {
        tracing::info!(?reason, "waiting for the tables");
    }
    std::future::pending().await
}

/// A task is lost with a lease, and granted again once the replica has rejoined.
async fn attend(seat: &Replica, scan: &Scan, closing: &CancellationToken) -> Result<(), Error> {
    let mut held: Option<Task> = None;
    loop {
        let is_ending = closing.is_cancelled();
        if let Some(task) = held.take_if(|task| is_ending && task.is_wanted()) {
            // The close is refused unless the commit has ended the scan.
            return tokio::join!(biased; task.commit([]), scan.close()).0;
        }
        tokio::select! {
            next = seat.next() => match next? {
                Some(task) => held = Some(task),
                None => return Ok(()),
            },
            () = closing.cancelled(), if !is_ending => {}
        }
    }
}
