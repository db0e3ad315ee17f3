//! The guard of one granted task.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use allot_proto::v1::{self, operation};
use tokio_util::sync::CancellationToken;

use super::Member;
use super::policy::PlannedTask;
use crate::session::LeaseId;
use crate::{Error, ErrorKind, Result};

/// The ledger keeps less than this of a task's error.
const ERROR_BYTES: usize = 4096;

pub(super) struct Granted {
    pub task: PlannedTask,
    pub token: u64,
    pub lease: LeaseId,
    pub revoked: CancellationToken,
}

/// A range of marks that this replica may read. Dropping it gives the task back.
///
/// A task may be read twice, here and elsewhere, but only one commit ever counts. An error from
/// [`commit`](Self::commit) or [`fail`](Self::fail) concerns this task alone: go on with
/// [`Replica::next`](crate::Replica::next), which says when to stop.
pub struct Task {
    member: Arc<Member>,
    granted: Granted,
    finished: bool,
}

impl Task {
    pub(super) fn new(member: Arc<Member>, granted: Granted) -> Self {
        Self { member, granted, finished: false }
    }

    /// The part's name, as this replica spelt it.
    pub fn part(&self) -> &str {
        &self.member.parts[self.granted.task.part].name
    }

    /// The marks to read.
    pub fn marks(&self) -> Range<u64> {
        self.granted.task.marks.begin..self.granted.task.marks.end
    }

    /// About how much data that is.
    pub fn bytes(&self) -> u64 {
        self.granted.task.marks.bytes
    }

    /// Names this attempt. It is higher for every later grant in the cluster.
    pub fn token(&self) -> u64 {
        self.granted.token
    }

    /// False once a commit is known to be pointless: the scan has ended, or the task was taken back.
    pub fn is_wanted(&self) -> bool {
        !self.granted.revoked.is_cancelled()
    }

    /// Waits until the task is no longer [wanted](Self::is_wanted).
    pub async fn unwanted(&self) {
        self.granted.revoked.cancelled().await;
    }

    /// Makes `output`, of up to 64 KiB, the task's result. A larger one fails the task.
    pub async fn commit(mut self, output: impl Into<Vec<u8>>) -> Result<()> {
        let output = output.into();
        let bytes = output.len();
        let commit = v1::Commit {
            scan: self.member.scan.number(),
            token: self.token(),
            output: output.into(),
        };
        match self.finish(operation::Kind::Commit(commit)).await {
            // It could not even be sent, so the ledger has yet to hear of it.
            Err(error) if error.kind() == ErrorKind::TooLarge => {
                let why = format!("its output of {bytes} bytes is too large");
                self.fail(&why).await?;
                Err(Error::new(ErrorKind::OutputTooLarge, format!("the task failed: {why}")))
            }
            committed => committed,
        }
    }

    /// Passes the task to a holder that has not tried it. Its fifth failure fails the scan.
    pub async fn fail(mut self, error: impl Into<String>) -> Result<()> {
        let mut error = error.into();
        error.truncate(error.floor_char_boundary(ERROR_BYTES));
        let fail = v1::Fail { scan: self.member.scan.number(), token: self.token(), error };
        self.finish(operation::Kind::Fail(fail)).await
    }

    /// Queues the operation at once, whether or not the result is awaited.
    fn finish(&mut self, kind: operation::Kind) -> impl Future<Output = Result<()>> + use<> {
        self.finished = true;
        let done = self.member.scan.client.session.submit(Some(self.granted.lease), kind);
        async { done.await.map(drop) }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if !self.finished && self.is_wanted() {
            let back = v1::GiveBack { scan: self.member.scan.number(), token: self.token() };
            drop(self.finish(operation::Kind::GiveBack(back)));
        }
        self.member.state.send_modify(|state| state.running -= 1);
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{:?}] token {}", self.part(), self.marks(), self.token())
    }
}
