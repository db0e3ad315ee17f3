//! The [`Scan`] handle, through which an initiator follows, resumes and ends a scan, and a replica
//! joins it.
//!
//! The scan itself lives in the ledger, and the handle only names it. So any process can get one
//! and take over, and dropping one changes nothing.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::up_to_bytes;
use allot_proto::v1::{self, operation, outcome, read, read_reply};

use crate::error::{extract, shortened};
use crate::{
    Client, Commit, Error, ErrorKind, Part, Progress, Replica, ReplicaOptions, Result, ScanOptions,
    ScanReport,
};

/// Leaves room in a request for the largest spec.
const REDO_PAGE_BYTES: usize = 256 << 10;
/// How often a replica that is still listing its parts asks whether they are still wanted.
const LISTING_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// One scan. It never comes to mean a later scan with the same id. Dropping it does nothing.
#[derive(Clone)]
pub struct Scan {
    pub(crate) client: Client,
    summary: Arc<v1::ScanSummary>,
}

impl Scan {
    pub(crate) fn new(client: &Client, summary: v1::ScanSummary) -> Self {
        Self { client: client.clone(), summary: Arc::new(summary) }
    }

    /// The id that it was started with.
    pub fn id(&self) -> &str {
        &self.summary.id
    }

    /// A number that the cluster gives to no other scan.
    pub fn number(&self) -> u64 {
        self.summary.scan
    }

    /// The query.
    pub fn spec(&self) -> &[u8] {
        &self.summary.spec
    }

    /// Whether it was started with a ref, its own or shared.
    pub fn has_ref(&self) -> bool {
        self.summary.has_ref
    }

    /// Joins as a replica that holds the parts that `list` returns, and returns once they are
    /// announced. `list` is called only when the scan holds its ref, so it must look at the storage
    /// then, and not return an earlier listing. The parts must stay readable until the scan ends.
    /// If the scan fails or is cancelled meanwhile, the future of `list` is dropped.
    pub async fn join<E: From<Error>>(
        &self,
        options: ReplicaOptions,
        list: impl AsyncFnOnce() -> std::result::Result<Vec<Part>, E>,
    ) -> std::result::Result<Replica, E> {
        options.check()?;
        self.await_ref().await?;
        let parts = tokio::select! {
            biased;
            parts = list() => parts?,
            error = self.breakdown() => return Err(error.into()),
        };
        Ok(Replica::join(self.clone(), options, parts).await?)
    }

    /// Says why a replica cannot join. The scan goes on waiting, and gives the reason in its
    /// [report](Self::report), and in its error if it stalls.
    pub async fn excuse(&self, replica: &str, reason: &str) -> Result<()> {
        let reason = shortened(reason.into());
        let excuse = v1::Excuse { scan: self.number(), replica: replica.into(), reason };
        let write = || self.client.write(operation::Kind::Excuse(excuse.clone()));
        self.client.with_rules(2, "telling a scan why a replica is missing", write).await.map(drop)
    }

    /// Replaces this scan by a new one of the same id, which takes its ref and gathers again. That
    /// one inherits each commit whose part has not changed and is not in `redo`, and reads the rest.
    /// With another spec it inherits nothing.
    ///
    /// A scan that is under way and can go on is returned as it is, and so is the one with which another
    /// caller has just replaced it. If that would lose a change or a part to redo, the error is
    /// [`WrongState`](ErrorKind::WrongState).
    ///
    /// ```no_run
    /// # use allot_client::{Client, ScanOptions};
    /// # async fn resume(client: Client) -> Result<(), allot_client::Error> {
    /// let failed = client.scan("nightly").await?;
    /// let resumed = failed.resume(ScanOptions::unchanged().keep_going(true), &[]).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn resume(&self, changes: ScanOptions, mut redo: &[String]) -> Result<Scan> {
        let request = changes.into_resume(self);
        let number = loop {
            let page = up_to_bytes(redo.iter().cloned(), REDO_PAGE_BYTES, |name| name.len() + 3);
            let page = Vec::from_iter(page);
            redo = &redo[page.len()..];
            let page = v1::ResumeScan { redo: page, more: !redo.is_empty(), ..request.clone() };
            let write = || self.client.write(operation::Kind::ResumeScan(page.clone()));
            let started = self.client.with_rules(2, "resuming a scan", write).await?;
            if redo.is_empty() {
                break extract!(outcome::Kind::Started, started)?.scan;
            }
        };
        // That one may have been resumed in its turn.
        let present = self.client.scan(self.id()).await?;
        if present.number() == number || present.resumes(number) {
            return Ok(present);
        }
        let why = format!("scan {:?} was resumed, and has been closed since", self.id());
        Err(Error::new(ErrorKind::NotFound, why))
    }

    /// The scan that now stands in this one's place, if it has been [resumed](Self::resume).
    pub async fn successor(&self) -> Result<Option<Scan>> {
        match self.client.scan(self.id()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            present => Ok(Some(present?).filter(|present| present.resumes(self.number()))),
        }
    }

    /// Follows the commits from the first.
    pub fn commits(&self) -> Commits {
        self.commits_after(0)
    }

    /// Follows the commits, skipping the first `seen`. They are in the same order for everyone.
    pub fn commits_after(&self, seen: u32) -> Commits {
        Commits { scan: self.clone(), fetched: seen, unseen: VecDeque::new(), last_page: None }
    }

    /// Who holds what, and what the scan is waiting for.
    pub async fn report(&self) -> Result<ScanReport> {
        let page = async |after_token| {
            let describe = v1::DescribeScan { scan: self.number(), after_token };
            extract!(
                read_reply::Kind::Description,
                self.client.read(read::Kind::DescribeScan(describe)).await?
            )
        };
        let mut whole = page(0).await?;
        while whole.more_grants {
            let next = page(whole.grants.last().map_or(0, |grant| grant.token)).await?;
            whole.grants.extend(next.grants);
            whole.more_grants = next.more_grants;
        }
        let count =
            whole.summary.iter().flat_map(|it| it.progress).map(|it| it.set_aside_tasks).sum();
        Ok(ScanReport::new(whole, self.failed_tasks(count).await?))
    }

    /// Gives up the scan's ref before its end, once it is planned. That is for engines that keep
    /// the parts that they announced readable, whatever moves.
    pub async fn release_ref(&self) -> Result<()> {
        let release = v1::ReleaseScanRef { scan: self.number() };
        self.client.write(operation::Kind::ReleaseScanRef(release)).await.map(drop)
    }

    /// Stops the scan, and every replica's work on it.
    pub async fn cancel(&self) -> Result<()> {
        let cancel = v1::CancelScan { scan: self.number() };
        self.client.write(operation::Kind::CancelScan(cancel)).await.map(drop)
    }

    /// Drops an ended scan with its commits, and frees its id.
    pub async fn close(&self) -> Result<()> {
        let close = v1::CloseScan { scan: self.number() };
        self.client.write(operation::Kind::CloseScan(close)).await.map(drop)
    }

    fn resumes(&self, earlier: u64) -> bool {
        self.summary.first_scan > 0 && (self.summary.first_scan..self.number()).contains(&earlier)
    }

    async fn failed_tasks(&self, count: u32) -> Result<Vec<v1::FailedTask>> {
        let mut tasks = Vec::new();
        while tasks.len() < count as usize {
            let list = v1::ListFailedTasks { scan: self.number(), cursor: tasks.len() as u32 };
            let page = self.client.read(read::Kind::ListFailedTasks(list)).await?;
            tasks.extend(extract!(read_reply::Kind::FailedTasks, page)?.tasks);
        }
        tasks.truncate(count as usize);
        Ok(tasks)
    }

    /// Returns once the scan has failed or was cancelled. No read waits for that alone.
    async fn breakdown(&self) -> Error {
        loop {
            tokio::time::sleep(LISTING_CHECK_INTERVAL).await;
            let ask = read::Kind::AwaitScanRef(v1::AwaitScanRef { scan: self.number() });
            if let Err(error) = self.client.link.wait(ask).await {
                return error;
            }
        }
    }

    async fn await_ref(&self) -> Result<()> {
        let mut queued = self.has_ref();
        while queued {
            let wait = read::Kind::AwaitScanRef(v1::AwaitScanRef { scan: self.number() });
            queued =
                extract!(read_reply::Kind::ScanRef, self.client.link.wait(wait).await?)?.queued;
        }
        Ok(())
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("id", &self.id()).field("number", &self.number()).finish()
    }
}

/// A scan's commits, in commit order.
#[derive(Debug)]
pub struct Commits {
    scan: Scan,
    fetched: u32,
    unseen: VecDeque<v1::CommitRecord>,
    last_page: Option<v1::CommitPage>,
}

impl Commits {
    /// Waits for the next commit. Only `None` means that the commits are the whole answer: a scan
    /// that failed or was cancelled ends with an error. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Commit>> {
        while self.unseen.is_empty() && !self.last_page.as_ref().is_some_and(|page| page.done) {
            let collect = v1::Collect { scan: self.scan.number(), cursor: self.fetched };
            let page = self.scan.client.link.wait(read::Kind::Collect(collect)).await?;
            let mut page = extract!(read_reply::Kind::Commits, page)?;
            self.fetched += page.commits.len() as u32;
            self.unseen = std::mem::take(&mut page.commits).into();
            self.last_page = Some(page);
        }
        Ok(self.unseen.pop_front().map(Commit::new))
    }

    /// How far the scan had come when commits were last fetched.
    pub fn progress(&self) -> Progress {
        Progress::new(self.last_page.as_ref().and_then(|page| page.progress))
    }
}
