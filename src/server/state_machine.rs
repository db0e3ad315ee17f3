//! Feeds committed entries to the ledger, wakes the reads that wait on them, and makes snapshots.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use allot_ledger::{Ledger, Reply, Topic, default_limits};
use allot_proto::internal::{Batch, LedgerState, Limits};
use allot_proto::v1;
use bytes::Bytes;
use futures::{FutureExt, Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, RwLock};
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;
use crate::raft::{
    EncodedBatch, LogId, Snapshot, SnapshotData, SnapshotMeta, StoredMembership, Types,
    entry_bytes, members,
};
use crate::storage::{Snapshots, blocking, digest};

const ENTRIES_PER_DIGEST: u64 = 32;
/// Past this one entry can take long, as in planning a scan, and must not hold up the heartbeats.
const LARGE_LEDGER_BYTES: u64 = 64 << 20;

/// What the rest of the node sees of the state machine.
#[derive(Default)]
pub(crate) struct Applied {
    pub ledger: Arc<RwLock<Ledger>>,
    /// Fires when the ledger comes to have a timer after having none.
    pub timers_started: Notify,
    /// Of the last entry that the ledger has. It changes only under the ledger's lock.
    pub log_index: AtomicU64,
    pub entries_since_snapshot: AtomicU64,
    pub bytes_since_snapshot: AtomicU64,
    pub voters: parking_lot::RwLock<v1::Members>,
    /// A copy, so that a request is admitted or refused without the ledger's lock.
    limits: parking_lot::RwLock<Option<Limits>>,
    /// An entry goes when its topic next changes, which for a scan is at its end at the latest.
    watched: Mutex<HashMap<Topic, CancellationToken>>,
}

impl Applied {
    /// Fires at the topic's next change. Call it with the ledger locked, so that none is missed.
    pub fn watch(&self, topic: Topic) -> CancellationToken {
        self.watched.lock().entry(topic).or_default().clone()
    }

    /// For work that takes long on a large ledger, and so must not hold up the heartbeats.
    pub async fn with_ledger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> T {
        let ledger = self.ledger.clone().read_owned().await;
        let done = tokio::task::spawn_blocking(move || work(&ledger)).await;
        done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    pub fn limits(&self) -> Limits {
        self.limits.read().unwrap_or_else(default_limits)
    }

    pub fn voters_after(&self, version: u64) -> Option<v1::Members> {
        let voters = self.voters.read();
        (voters.version > version).then(|| voters.clone())
    }

    fn apply(
        &self,
        ledger: &mut Ledger,
        id: LogId,
        batch: &EncodedBatch,
        metrics: &Metrics,
    ) -> io::Result<Vec<Reply>> {
        let (batch, had_timers) =
            (Batch::decode(batch.0.clone())?, ledger.next_tick_ms().is_some());
        let effects = ledger.apply(id.leader_id.term, batch).map_err(io::Error::other)?;
        self.log_index.store(id.index, Ordering::Relaxed);
        *self.limits.write() = Some(ledger.limits());
        metrics.expired_leases.inc_by(effects.expired_leases);
        if !had_timers && ledger.next_tick_ms().is_some() {
            self.timers_started.notify_one();
        }
        let mut watched = self.watched.lock();
        let woken = effects.changed.iter().filter_map(|topic| watched.remove(topic));
        woken.for_each(|topic| topic.cancel());
        Ok(effects.replies)
    }

    fn restart_counts(&self) {
        self.entries_since_snapshot.store(0, Ordering::Relaxed);
        self.bytes_since_snapshot.store(0, Ordering::Relaxed);
    }
}

pub(crate) struct StateMachine {
    pub applied: Arc<Applied>,
    snapshots: Arc<Snapshots>,
    pub logs_digests: bool,
    metrics: Arc<Metrics>,
    last_log_id: Option<LogId>,
    membership: StoredMembership,
}

impl StateMachine {
    /// It starts empty. openraft installs the stored snapshot, and replays the log after it.
    pub fn new(snapshots: Arc<Snapshots>, metrics: Arc<Metrics>) -> Self {
        let (applied, membership) = Default::default();
        Self { applied, snapshots, logs_digests: false, metrics, last_log_id: None, membership }
    }

    fn set_membership(&mut self, membership: StoredMembership) {
        let mut members = members(membership.membership());
        members.retain(|member| membership.voter_ids().any(|id| id == member.id));
        let version = membership.log_id().map_or(0, |id| id.index + 1);
        *self.applied.voters.write() = v1::Members { members, version };
        self.membership = membership;
    }

    async fn apply_batch(&self, id: LogId, batch: EncodedBatch) -> io::Result<Vec<Reply>> {
        let mut ledger = self.applied.ledger.clone().write_owned().await;
        let is_large = ledger.scan_memory_bytes() > LARGE_LEDGER_BYTES;
        let (applied, metrics) = (self.applied.clone(), self.metrics.clone());
        let mut apply = move || applied.apply(&mut ledger, id, &batch, &metrics);
        if is_large { blocking(apply).await } else { apply() }
    }

    /// Lets nodes be compared. It encodes the whole ledger, so it is only for tests.
    async fn log_digest(&self, index: u64) {
        if self.logs_digests && index.is_multiple_of(ENTRIES_PER_DIGEST) {
            let digest = digest(&self.applied.ledger.read().await.save().encode_to_vec()).xxh3;
            tracing::debug!(index, digest, "the ledger's state");
        }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.last_log_id, self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.entries_since_snapshot.fetch_add(1, Ordering::Relaxed);
            self.applied
                .bytes_since_snapshot
                .fetch_add(entry_bytes(&entry) as u64, Ordering::Relaxed);
            self.last_log_id = Some(entry.log_id);
            let replies = match entry.payload {
                EntryPayload::Blank => Vec::new(),
                EntryPayload::Normal(batch) => self.apply_batch(entry.log_id, batch).await?,
                EntryPayload::Membership(membership) => {
                    self.set_membership(StoredMembership::new(self.last_log_id, membership));
                    Vec::new()
                }
            };
            if let Some(responder) = responder {
                responder.send(replies);
            }
            self.log_digest(entry.log_id.index).await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.applied.restart_counts();
        SnapshotBuilder {
            state: self.applied.with_ledger(|ledger| ledger.save()).await,
            meta: SnapshotMeta {
                last_log_id: self.last_log_id,
                last_membership: self.membership.clone(),
            },
            snapshots: self.snapshots.clone(),
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        data: SnapshotData,
    ) -> io::Result<()> {
        let (data, snapshots, stored_meta) = (data.await?, self.snapshots.clone(), meta.clone());
        let ledger = blocking(move || {
            // Decoding a slice copies, so that no output keeps the whole snapshot in memory.
            let ledger =
                Ledger::restore(LedgerState::decode(&data[..])?).map_err(io::Error::other)?;
            snapshots.save(&stored_meta, &data)?;
            Ok(ledger)
        });
        let ledger = ledger.await?;
        *self.applied.limits.write() = Some(ledger.limits());
        let mut current = self.applied.ledger.write().await;
        *current = ledger;
        self.applied.log_index.store(meta.last_log_id.map_or(0, |id| id.index), Ordering::Relaxed);
        drop(current);
        self.applied.watched.lock().drain().for_each(|(_, topic)| topic.cancel());
        self.applied.timers_started.notify_one();
        self.applied.restart_counts();
        self.last_log_id = meta.last_log_id;
        self.set_membership(meta.last_membership.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshots.current())
    }
}

/// A copy of the state, which is encoded and written while the ledger moves on.
pub(crate) struct SnapshotBuilder {
    state: LedgerState,
    meta: SnapshotMeta,
    snapshots: Arc<Snapshots>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let state = std::mem::take(&mut self.state);
        let (meta, snapshots) = (self.meta.clone(), self.snapshots.clone());
        let data = blocking(move || {
            let data = Bytes::from(state.encode_to_vec());
            snapshots.save(&meta, &data)?;
            let index = meta.last_log_id.map(|id| id.index);
            tracing::info!(index, bytes = data.len(), "saved a snapshot");
            Ok(data)
        });
        Ok(Snapshot {
            meta: self.meta.clone(),
            snapshot: std::future::ready(Ok(data.await?)).boxed(),
        })
    }
}
