//! The [`Task`] that a replica's caller reads, and then commits or fails.
//!
//! It is a guard: if it is dropped before either, it goes back to the ledger for any replica to
//! claim.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_proto::v1::{self, operation};
use tokio_util::sync::CancellationToken;

use super::state::Granted;
use super::{Shared, grouping};
use crate::error::shortened;
use crate::{Error, ErrorKind, Result};

/// A range of marks that this replica may read. Dropping it gives the task back.
///
/// A task may be read twice, here and elsewhere, but only one commit ever counts. An error from
/// one of its methods concerns this task alone: go on with [`Replica::next`](crate::Replica::next),
/// which says when to stop.
pub struct Task {
    shared: Arc<Shared>,
    granted: Granted,
    started_at: Instant,
}

impl Task {
    pub(super) fn new(shared: Arc<Shared>, granted: Granted) -> Self {
        Self { shared, granted, started_at: Instant::now() }
    }

    /// The part's name, as this replica spelt it.
    pub fn part(&self) -> &str {
        &self.shared.parts[self.granted.task.part].name
    }

    /// The marks to read.
    pub fn marks(&self) -> Range<u64> {
        self.granted.task.marks.begin..self.granted.task.marks.end
    }

    /// Whether those are all the marks that the part has.
    pub fn is_whole_part(&self) -> bool {
        self.marks() == (0..self.shared.parts[self.granted.task.part].marks)
    }

    /// About how much data that is.
    pub fn bytes(&self) -> u64 {
        self.granted.task.marks.bytes
    }

    /// Names this attempt. It is higher for every later grant in the cluster.
    pub fn token(&self) -> u64 {
        self.granted.token
    }

    /// False once a commit is known to be pointless: another replica has won the task, the scan has
    /// ended, or the task was taken back.
    pub fn is_wanted(&self) -> bool {
        !self.granted.unwanted.is_cancelled()
    }

    /// Waits until the task is no longer [wanted](Self::is_wanted).
    pub async fn unwanted(&self) {
        self.granted.unwanted.cancelled().await;
    }

    /// Makes this the task's only attempt, for good. An engine that streams rows calls it before it
    /// sends the first, sends none unless it succeeds, and commits after the last.
    ///
    /// From then on the scan fails if the task fails or is dropped, or this replica dies.
    pub async fn pin(&self) -> Result<()> {
        self.shared.state.lock().grouping.forbid();
        let pin = v1::Pin { scan: self.shared.scan.number(), token: self.token() };
        let pinned = self.submit(operation::Kind::Pin(pin)).await;
        if pinned.as_ref().is_err_and(is_beaten) {
            self.shared.state.change(|state| state.lose(self.token()));
        }
        pinned
    }

    /// Makes `output`, of up to 64 KiB, the task's result. A larger one fails the task.
    pub async fn commit(self, output: impl Into<Vec<u8>>) -> Result<()> {
        self.send_commit(output.into(), false).await
    }

    /// Passes the task to a holder that has tried it least. Once it has used up its
    /// [attempts](crate::ScanOptions::attempts), it fails the scan or is set aside.
    pub async fn fail(self, error: impl Into<String>) -> Result<()> {
        self.send_failure(error.into()).await
    }

    /// `goes_on` says that the caller starts its next task without waiting for this.
    pub(crate) async fn send_commit(&self, output: Vec<u8>, goes_on: bool) -> Result<()> {
        let (was_wanted, bytes) = (self.stop_running(), output.len());
        let (scan, token) = (self.shared.scan.number(), self.token());
        let commit = v1::Commit { scan, token, output: output.into() };
        let run_time = self.started_at.elapsed();
        let may_wait = goes_on && grouping::may_wait(&mut self.shared.state.lock(), run_time);
        let due = may_wait.then(|| tokio::time::Instant::now() + grouping::LONGEST_WAIT);
        let (session, lease) = (&self.shared.scan.client.session, Some(self.granted.lease));
        let committed =
            session.submit_by(due, lease, operation::Kind::Commit(commit)).await.map(drop);
        let time = if may_wait { run_time } else { self.started_at.elapsed() };
        self.shared.state.change(|state| match &committed {
            Ok(()) => state.count_commit(self.bytes(), time),
            Err(error) if error.kind() == ErrorKind::OutputTooLarge => {
                state.stats.failed_tasks += 1
            }
            Err(error) => state.stats.races_lost += u64::from(was_wanted && is_beaten(error)),
        });
        match committed {
            // It could not even be sent, so the ledger has yet to hear of it.
            Err(error) if error.kind() == ErrorKind::TooLarge => {
                let why = format!("its output of {bytes} bytes is too large");
                self.send_failure(why.clone()).await?;
                Err(Error::new(ErrorKind::OutputTooLarge, format!("the task failed: {why}")))
            }
            committed => committed,
        }
    }

    pub(crate) async fn send_failure(&self, error: String) -> Result<()> {
        self.stop_running();
        self.shared.state.change(|state| state.stats.failed_tasks += 1);
        let error = shortened(error);
        let fail = v1::Fail { scan: self.shared.scan.number(), token: self.token(), error };
        self.submit(operation::Kind::Fail(fail)).await
    }

    /// How long it was queued in this process.
    pub(crate) fn wait_time(&self) -> Duration {
        self.started_at - self.granted.at
    }

    /// Fires when the task is no longer wanted, and may be fired sooner.
    pub(crate) fn stop_signal(&self) -> CancellationToken {
        self.granted.unwanted.child_token()
    }

    /// Returns whether it was running and wanted until now.
    fn stop_running(&self) -> bool {
        let was_running = self.shared.state.lock().running.remove(&self.token()).is_some();
        was_running && self.is_wanted()
    }

    /// Queues the operation at once, whether or not the result is awaited.
    fn submit(&self, kind: operation::Kind) -> impl Future<Output = Result<()>> + use<> {
        let done = self.shared.scan.client.session.submit(Some(self.granted.lease), kind);
        async { done.await.map(drop) }
    }
}

/// A scan that is not found was closed, most likely because the winner's commit ended it.
fn is_beaten(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::StaleToken | ErrorKind::NotFound)
}

impl Drop for Task {
    fn drop(&mut self) {
        if self.stop_running() {
            let back = v1::GiveBack { scan: self.shared.scan.number(), token: self.token() };
            drop(self.submit(operation::Kind::GiveBack(back)));
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{:?}] token {}", self.part(), self.marks(), self.token())
    }
}
