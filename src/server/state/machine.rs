//! openraft's state machine: feeds committed entries to the ledger, and makes and installs snapshots.

use std::io;
use std::sync::Arc;

use allot_ledger::{Capture, Ledger, Reply};
use allot_proto::internal::{Batch, LedgerState};
use allot_proto::v1;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use prometheus_client::metrics::counter::Counter;
use prost::Message;

use super::applied::Applied;
use super::audit::Audit;
use super::encoding::encode_state;
use crate::config::{Config, Thresholds};
use crate::disk::Snapshots;
use crate::rope::Rope;
use crate::threads::{SystemThreads, Threads};
use crate::types::{
    EncodedBatch, LogId, Snapshot, SnapshotData, SnapshotMeta, StoredMembership, Types,
    entry_bytes, members,
};

pub(crate) struct StateMachine {
    pub applied: Arc<Applied>,
    snapshots: Arc<Snapshots>,
    audit: Option<Audit>,
    large_ledger_bytes: u64,
    expired_leases: Counter,
    last_log_id: Option<LogId>,
    membership: StoredMembership,
}

impl StateMachine {
    /// It starts empty. openraft installs the stored snapshot, and replays the log after it.
    pub fn new(
        snapshots: Arc<Snapshots>,
        config: &Config,
        threads: Arc<dyn Threads>,
        expired_leases: Counter,
    ) -> Self {
        Self {
            applied: Arc::new(Applied::new(threads)),
            snapshots,
            audit: config.log_digests.then(Audit::default),
            large_ledger_bytes: config.thresholds.large_ledger_bytes,
            expired_leases,
            last_log_id: None,
            membership: StoredMembership::default(),
        }
    }

    /// For the data of a node that does not run.
    pub fn offline(snapshots: Arc<Snapshots>) -> Self {
        Self {
            applied: Arc::new(Applied::new(Arc::new(SystemThreads))),
            snapshots,
            audit: None,
            large_ledger_bytes: Thresholds::default().large_ledger_bytes,
            expired_leases: Counter::default(),
            last_log_id: None,
            membership: StoredMembership::default(),
        }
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
        let (is_large, applied) =
            (ledger.scan_memory_bytes() > self.large_ledger_bytes, self.applied.clone());
        let apply = move || applied.apply(&mut ledger, id, Batch::decode(batch.0)?);
        let effects = if is_large { self.applied.threads.blocking(apply).await } else { apply() }?;
        self.expired_leases.inc_by(effects.expired_leases);
        Ok(effects.replies)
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
            self.applied.add_to_backlog(entry_bytes(&entry));
            self.last_log_id = Some(entry.log_id);
            if let (Some(audit), EntryPayload::Normal(batch)) = (&mut self.audit, &entry.payload) {
                audit.before_batch(&Batch::decode(batch.0.clone())?, responder.is_some());
            }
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
            if let Some(audit) = &self.audit {
                audit.after_entry(entry.log_id.index, &*self.applied.ledger().await);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.applied.clear_backlog();
        SnapshotBuilder {
            state: self.applied.with_ledger(Ledger::capture).await,
            meta: SnapshotMeta {
                last_log_id: self.last_log_id,
                last_membership: self.membership.clone(),
            },
            snapshots: self.snapshots.clone(),
            threads: self.applied.threads.clone(),
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        data: SnapshotData,
    ) -> io::Result<()> {
        let (data, snapshots, stored_meta) =
            (data.load().await?, self.snapshots.clone(), meta.clone());
        let is_audited = self.audit.is_some();
        let restore = move |data: Rope| {
            let state: LedgerState = data.decode()?;
            let audit = is_audited.then(|| Audit::of_snapshot(&state));
            let restore = if is_audited { Ledger::restore } else { Ledger::restore_own };
            Ok((restore(state).map_err(io::Error::other)?, audit))
        };
        let save = move || snapshots.save(&stored_meta, data, restore);
        let (ledger, audit) = self.applied.threads.blocking(save).await?;
        self.applied.replace(ledger, meta.last_log_id.map_or(0, |id| id.index)).await;
        self.audit = audit;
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
    state: Capture,
    meta: SnapshotMeta,
    snapshots: Arc<Snapshots>,
    threads: Arc<dyn Threads>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let state = std::mem::take(&mut self.state);
        let (meta, snapshots) = (self.meta.clone(), self.snapshots.clone());
        let data = self.threads.blocking(move || {
            let encoded = encode_state(state.into_state());
            let data = snapshots.save(&meta, encoded, |data| Ok(SnapshotData::in_memory(data)))?;
            let index = meta.last_log_id.map(|id| id.index);
            tracing::info!(index, bytes = data.digest.bytes, "saved a snapshot");
            Ok(data)
        });
        Ok(Snapshot { meta: self.meta.clone(), snapshot: data.await? })
    }
}
