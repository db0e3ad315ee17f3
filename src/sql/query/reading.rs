//! Runs one read of a table as a scan: starts or resumes it, has the replicas join, and follows it
//! to its end.
//!
//! The scan must read exactly the files of the query's snapshot. So it waits for named replicas
//! that have all of those between them, and a replica whose files have changed since may join only
//! once the scan is planned. An initiator that takes over can therefore trust a scan that the one
//! before it started.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_client::{ErrorKind, Scan, ScanOptions, ScanState};
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, pending, select_all};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::xxh3_128;

use super::delivery::{Delivery, QueryFault};
use super::{Table, Tally};
use crate::errors::{some_of, to_datafusion};
use crate::flight::is_refusal;
use crate::scans::{discard, find, stop};
use crate::spool::Spool;
use crate::wire::{self, Join, Rows, Run};

const QUEUED_PARTIALS: usize = 4;
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const RETENTION: Duration = Duration::from_secs(24 * 60 * 60);
/// Errors in the query are not retried at all, and the store's client retries by itself.
const ATTEMPTS: u32 = 3;
/// So many rounds of reading lost results again may bring nothing.
const FRUITLESS_ROUNDS: u32 = 5;

/// Enough for a slow or dead replica to cost little.
const TASKS_PER_JOB: u64 = 32;
/// A task costs the cluster about as much as reading 2 MiB does. So they are smaller than this only if a
/// job would otherwise have fewer than four.
const WORTHWHILE_TASK_BYTES: u64 = 32 << 20;
const LEAST_TASK_BYTES: u64 = 4 << 20;
const MOST_TASK_BYTES: u64 = 128 << 20;
const MOST_INLINE_BYTES: u64 = 32 << 10;
/// What all commits of one scan may take of the coordinators' memory.
const MOST_INLINE_BYTES_OF_SCAN: u64 = 64 << 20;

/// What the replicas are to run.
pub struct Work {
    plan: Bytes,
    broadcasts: Vec<Rows>,
    /// The same for work that gives the same results.
    identity: u128,
    _memory: MemoryReservation,
}

impl Work {
    pub fn new(
        plan: Vec<u8>,
        broadcasts: Vec<Rows>,
        hashes: &[u128],
        memory: MemoryReservation,
    ) -> Self {
        let hashes = Vec::from_iter(hashes.iter().flat_map(|hash| hash.to_le_bytes()));
        let identity = xxh3_128(&[wire::version().as_bytes(), &hashes, &plan].concat());
        Self { plan: plan.into(), broadcasts, identity, _memory: memory }
    }
}

/// A scan's partial results. Dropping it stops the scan.
pub struct Partials {
    queue: Mutex<mpsc::Receiver<Spool>>,
    outcome: Shared<BoxFuture<'static, Result<(), Arc<DataFusionError>>>>,
}

impl Partials {
    /// Only `None` means that all have been taken, by this caller or others.
    pub async fn next(&self) -> Result<Option<Spool>, DataFusionError> {
        let next = self.queue.lock().await.recv().await;
        match next {
            Some(spool) => Ok(Some(spool)),
            None => self.outcome.clone().await.map(|()| None).map_err(DataFusionError::Shared),
        }
    }
}

pub(super) fn start(table: Arc<Table>, work: Work, tally: Arc<Tally>) -> Partials {
    let (sender, queue) = mpsc::channel(QUEUED_PARTIALS);
    let (tell, outcome) = oneshot::channel();
    let query = table.query.clone();
    let id = reserve_id(&query, work.identity);
    let delivery = Delivery::new(table.clone(), tally, sender);
    query.readings.spawn_on(Reading { table, id, work, delivery }.run(tell), &query.runtime);
    let outcome = outcome.map(|outcome| {
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("a scan was cut off")));
        outcome.map_err(|error| to_datafusion(error).into())
    });
    Partials { queue: queue.into(), outcome: outcome.boxed().shared() }
}

/// A query may do the same work twice at once, as in a self-join.
fn reserve_id(query: &super::Shared, identity: u128) -> String {
    let (prefix, mut in_use) = (query.name.reads_prefix(), query.ids_in_use.lock());
    let mut ids = (0..).map(|ordinal| format!("{prefix}{identity:032x}-{ordinal}"));
    ids.find(|id| in_use.insert(id.clone())).unwrap_or_default()
}

struct Reading {
    table: Arc<Table>,
    id: String,
    work: Work,
    delivery: Delivery,
}

impl Reading {
    async fn run(self, tell: oneshot::Sender<Result<()>>) {
        let query = self.table.query.clone();
        // A start that is cut off could leave a scan that nobody knows of.
        let (mut scan, mut is_done) = (self.open().await, false);
        let outcome = match &mut scan {
            Err(error) => Err(anyhow!("{error:#}")),
            Ok(scan) => tokio::select! {
                biased;
                () = query.ending.has_begun.cancelled() => Err(anyhow!("the query has ended")),
                () = self.delivery.queue.closed() => Ok(()),
                read = self.read(scan) => read.map(|()| is_done = true),
            },
        };
        let outcome = outcome.map_err(|error| match query.ending.loss.get() {
            Some(loss) => anyhow!("{loss}"),
            None if error.is::<QueryFault>() => error,
            None => error.context(format!("cannot read table {:?}", self.table.snapshot.name)),
        });
        let is_unwanted = outcome.is_ok() && !is_done;
        *query.went_well.lock().get_or_insert(true) &= outcome.is_ok();
        _ = tell.send(outcome);
        let id = self.id.clone();
        // That closes the queue.
        drop(self);
        match scan {
            Ok(scan) if query.name.is_anonymous() => {
                _ = discard(&scan).await;
                // It may have been cut off while it resumed the scan.
                if !is_done && let Ok(Some(successor)) = scan.successor().await {
                    _ = discard(&successor).await;
                }
            }
            Ok(scan) if is_unwanted => _ = stop(&scan).await,
            // The scan may be another initiator's by now. If not, it ends with the query.
            _ => {}
        }
        query.ids_in_use.lock().remove(&id);
    }

    async fn open(&self) -> Result<Scan> {
        let query = &self.table.query;
        ensure!(!query.ending.has_begun.is_cancelled(), "the query has ended");
        let earlier = match query.name.is_anonymous() {
            true => None,
            false => find(&query.client, &self.id).await?,
        };
        let Some(earlier) = earlier else {
            let spec = format!("a read of table {:?}", self.table.snapshot.name);
            let mut options =
                self.gathering().spec(spec).attempts(ATTEMPTS).task_bytes(self.task_bytes());
            if self.table.keeps_results() {
                options = options.retention(RETENTION);
            }
            return Ok(query.client.start_scan(&self.id, options).await?);
        };
        if earlier.number() > query.root.number() {
            let state = earlier.report().await?.summary.state;
            if !matches!(state, ScanState::Failed | ScanState::Cancelled) {
                return Ok(earlier);
            }
        }
        self.resume(&earlier, &[]).await
    }

    async fn resume(&self, scan: &Scan, redo: &[String]) -> Result<Scan> {
        stop(scan).await?;
        Ok(scan.resume(self.gathering(), redo).await?)
    }

    /// If those that answer are not enough, the scan waits for all.
    fn gathering(&self) -> ScanOptions {
        let holders =
            self.table.sufficient_holders().unwrap_or_else(|| self.table.holders().collect());
        ScanOptions::named(holders).share_ref(&self.table.query.root)
    }

    fn task_bytes(&self) -> u64 {
        let per_job = self.table.snapshot.bytes / self.table.query.jobs.max(1);
        let least = (per_job / 4).clamp(LEAST_TASK_BYTES, WORTHWHILE_TASK_BYTES);
        let even = (per_job / TASKS_PER_JOB).clamp(least, MOST_TASK_BYTES);
        self.table.query.options.task_bytes.unwrap_or(even)
    }

    async fn read(&self, scan: &mut Scan) -> Result<()> {
        let mut fruitless_rounds = 0;
        loop {
            let delivered_before = self.delivery.delivered_tasks();
            let enlist_all =
                select_all(self.table.holders().map(|it| self.enlist(it, scan).boxed()));
            let losses = tokio::select! {
                losses = self.delivery.follow(scan) => Some(losses?),
                watched = self.watch(scan) => watched.map(|()| None)?,
                (Err(refusal), ..) = enlist_all => return Err(refusal),
            };
            let Some(losses) = losses else {
                *scan = self.resume(scan, &[]).await?;
                continue;
            };
            if losses.files.is_empty() {
                return self.delivery.finish(&self.work.plan, self.work.broadcasts.len()).await;
            }
            fruitless_rounds += u32::from(self.delivery.delivered_tasks() == delivered_before);
            let files = some_of(losses.files.iter().map(String::as_str));
            ensure!(
                fruitless_rounds < FRUITLESS_ROUNDS,
                "the results of {files} keep getting lost: {}",
                losses.why
            );
            tracing::debug!(files, why = ?losses.why, "reading again");
            *scan = self.resume(scan, &Vec::from_iter(losses.files)).await?;
        }
    }

    /// Has the replica join the scan, and again after each restart. Returns only if it refuses.
    async fn enlist(&self, holder: &str, scan: &Scan) -> Result<Infallible> {
        let Table { query, snapshot, .. } = &*self.table;
        let tasks =
            snapshot.row_groups.min(snapshot.files + snapshot.bytes / self.task_bytes().max(1));
        let request = Join {
            run: Run { query: query.name.to_string(), number: query.root.number() },
            scan_id: self.id.clone(),
            scan_number: scan.number(),
            plan: self.work.plan.clone(),
            broadcasts: self.work.broadcasts.clone(),
            digest: snapshot.holders[holder],
            inline_bytes: MOST_INLINE_BYTES.min(MOST_INLINE_BYTES_OF_SCAN / tasks.max(1)),
        };
        let peer = &query.peers[holder];
        loop {
            let served = async {
                let serving = peer.link().join(&request).await?;
                peer.note_answer();
                serving.await
            };
            let Err(status) = served.await else { return pending().await };
            ensure!(!is_refusal(&status), peer.describe(&status));
            if peer.note_failure(&status) {
                query.absences.notify_waiters();
            }
            sleep(RETRY_PAUSE).await;
            peer.look_up(&query.client, &query.options.transport).await;
        }
    }

    /// Returns when the scan should gather again, without a replica that it waits for and does not need. Fails
    /// when one that it needs has stayed away for too long.
    async fn watch(&self, scan: &Scan) -> Result<()> {
        let (query, mut stuck_since) = (&self.table.query, None);
        loop {
            _ = timeout(WATCH_INTERVAL, query.absences.notified()).await;
            let report = match scan.report().await {
                Err(error) if error.kind() == ErrorKind::Unavailable => continue,
                report => report?,
            };
            let is_gathering = report.summary.state == ScanState::Gathering;
            let absences =
                || self.table.holders().filter_map(|it| Some((it, query.peers[it].absence()?)));
            let has_announced = |name: &str| report.replicas.iter().any(|it| it.name == name);
            let awaits_absent = is_gathering && absences().any(|(name, _)| !has_announced(name));
            if awaits_absent && let Some(enough) = self.table.sufficient_holders() {
                // Otherwise it may name just those, and be planned when the last has announced.
                if enough.iter().all(|name| has_announced(name)) {
                    return Ok(());
                }
            } else if !awaits_absent && report.stranded_parts == 0 {
                stuck_since = None;
            } else if stuck_since.get_or_insert_with(Instant::now).elapsed() >= query.options.wait {
                let (_, absence) = absences().next().with_context(|| {
                    format!("it has waited in vain for {}", report.waiting_for.unwrap_or_default())
                })?;
                match &self.table.unreachable_files()[..] {
                    [] => bail!("{absence}, and some files are on no other replica"),
                    files => {
                        bail!("{absence}, and no other has {}", some_of(files.iter().copied()))
                    }
                }
            }
        }
    }
}
