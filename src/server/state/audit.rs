//! What a node logs only for tests, since finding it out is slow.

use std::collections::BTreeMap;

use allot_ledger::Ledger;
use allot_proto::internal::{Batch, LedgerState, command};
use prost::Message;

use crate::rope::Rope;

/// The name by which `ALLOT_LOG` turns these lines on.
const TARGET: &str = "allot_server::state_machine";
const ENTRIES_PER_DIGEST: u64 = 32;

#[derive(Default)]
pub(super) struct Audit {
    /// By lease, the number of its last write, if the reply to that came with a snapshot.
    restored_replies: BTreeMap<u64, u64>,
}

impl Audit {
    pub fn of_snapshot(state: &LedgerState) -> Self {
        let answered = state.leases.iter().filter(|lease| lease.last_reply.is_some());
        Self { restored_replies: answered.map(|lease| (lease.id, lease.sequence)).collect() }
    }

    /// `is_awaited` says whether a client waits at this node for the replies.
    pub fn before_batch(&mut self, batch: &Batch, is_awaited: bool) {
        for command in &batch.commands {
            let Some(command::Kind::Write(write)) = &command.kind else { continue };
            let Some(&restored) = self.restored_replies.get(&write.lease) else { continue };
            if write.sequence > restored {
                self.restored_replies.remove(&write.lease);
            } else if write.sequence == restored && is_awaited && !write.operations.is_empty() {
                tracing::debug!(target: TARGET, lease = write.lease, "a retry meets a snapshot");
            }
        }
    }

    /// Lets nodes be compared.
    pub fn after_entry(&self, index: u64, ledger: &Ledger) {
        if index.is_multiple_of(ENTRIES_PER_DIGEST) {
            let digest = Rope::from(ledger.save().encode_to_vec()).digest().xxh3;
            tracing::debug!(target: TARGET, index, digest, "the ledger's state");
        }
    }
}
