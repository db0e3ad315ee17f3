//! A handle on one scan, and the initiator's side of it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::v1::start_scan::{Ref, TaskSize};
use allot_proto::v1::{self, operation, read, read_reply, scan_option};

use crate::error::extract;
use crate::{
    Client, Commit, Error, Part, Progress, Replica, ReplicaOptions, Result, ScanReport, millis,
};

/// How a scan gathers its replicas and cuts its tasks.
#[derive(Clone, Debug)]
pub struct ScanOptions(v1::StartScan, Vec<v1::ScanOption>);

impl ScanOptions {
    /// The scan is planned when this many replicas have announced their parts.
    pub fn new(replicas: u32) -> Self {
        Self(v1::StartScan { replicas, ..Default::default() }, Vec::new())
    }

    /// The scan is planned when a replica of each of these names has announced its parts. Others
    /// may join too, but none stands in for one that is missing, as it would in a count.
    pub fn named(replicas: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = Vec::from_iter(replicas.into_iter().map(Into::into));
        let start = Self::new(names.len().try_into().unwrap_or(u32::MAX)).0;
        let kind = Some(scan_option::Kind::ReplicaNames(v1::ReplicaNames { names }));
        Self(start, vec![v1::ScanOption { kind }])
    }

    /// Also plans the scan a [grace](Self::grace) time after this many have announced. What only
    /// the others hold is then not read.
    pub fn min_replicas(self, replicas: u32) -> Self {
        Self(v1::StartScan { min_replicas: Some(replicas), ..self.0 }, self.1)
    }

    /// See [`min_replicas`](Self::min_replicas). 300 ms by default.
    pub fn grace(self, grace: Duration) -> Self {
        Self(v1::StartScan { grace_ms: Some(millis(grace)), ..self.0 }, self.1)
    }

    /// The query, which every replica is given. At most 64 KiB.
    pub fn spec(self, spec: impl Into<Vec<u8>>) -> Self {
        Self(v1::StartScan { spec: spec.into().into(), ..self.0 }, self.1)
    }

    /// Holds a ref on these storages from before any replica lists its parts until the scan ends,
    /// whatever becomes of this client. The scan is queued until the ref is granted.
    pub fn hold_ref(self, storages: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = storages.into_iter().map(Into::into).collect();
        Self(v1::StartScan { r#ref: Some(Ref::Storages(v1::Storages { names })), ..self.0 }, self.1)
    }

    /// Shares another scan's ref instead. The second read of a join must: a ref of its own could
    /// queue behind a move that is waiting for the first.
    pub fn share_ref(self, scan: &Scan) -> Self {
        Self(v1::StartScan { r#ref: Some(Ref::ShareWith(scan.number())), ..self.0 }, self.1)
    }

    /// Cuts tasks of about this size. By default it is 32 MiB, and more for a huge scan.
    pub fn task_bytes(self, bytes: u64) -> Self {
        Self(v1::StartScan { task_size: Some(TaskSize::TaskBytes(bytes)), ..self.0 }, self.1)
    }

    /// Cuts tasks at every multiple of this many marks instead.
    pub fn task_marks(self, marks: u64) -> Self {
        Self(v1::StartScan { task_size: Some(TaskSize::TaskMarks(marks)), ..self.0 }, self.1)
    }

    /// Fails the scan after this long with no commit and no new replica, or in the queue for its
    /// ref. 10 min by default.
    pub fn stall_timeout(self, stall: Duration) -> Self {
        Self(v1::StartScan { stall_ms: Some(millis(stall)), ..self.0 }, self.1)
    }

    /// How long the scan and its commits stay after its end, unless it is closed. 1 h by default.
    pub fn retention(self, retention: Duration) -> Self {
        Self(v1::StartScan { retention_ms: Some(millis(retention)), ..self.0 }, self.1)
    }

    pub(crate) fn into_request(self, id: &str) -> (v1::StartScan, Vec<v1::ScanOption>) {
        (v1::StartScan { id: id.into(), ..self.0 }, self.1)
    }
}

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
    pub async fn join<E: From<Error>>(
        &self,
        options: ReplicaOptions,
        list: impl AsyncFnOnce() -> std::result::Result<Vec<Part>, E>,
    ) -> std::result::Result<Replica, E> {
        options.check()?;
        self.await_ref().await?;
        Ok(Replica::join(self.clone(), options, list().await?).await?)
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
        Ok(ScanReport::new(whole))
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
