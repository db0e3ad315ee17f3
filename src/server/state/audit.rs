//! What a node logs only for tests, since finding it out is slow.

use std::collections::BTreeSet;

use allot_ledger::Ledger;
use allot_proto::internal::{Batch, LedgerState, command};
use prost::Message;

use crate::disk::digest;

/// The name by which `ALLOT_LOG` turns these lines on.
const TARGET: &str = "allot_server::state_machine";
const ENTRIES_PER_DIGEST: u64 = 32;

#[derive(Default)]
pub(super) struct Audit {
    /// The lease and the number of each write whose reply came with the last snapshot.
    restored_replies: BTreeSet<(u64, u64)>,
}

impl Audit {
    pub fn of_snapshot(state: &LedgerState) -> Self {
        let answered = state.leases.iter().filter(|lease| lease.last_reply.is_some());
        Self { restored_replies: answered.map(|lease| (lease.id, lease.sequence)).collect() }
    }

    pub fn before_batch(&self, batch: &Batch) {
        for command in &batch.commands {
            if let Some(command::Kind::Write(write)) = &command.kind
                && !write.operations.is_empty()
                && self.restored_replies.contains(&(write.lease, write.sequence))
            {
                tracing::debug!(target: TARGET, lease = write.lease, "a retry meets a snapshot");
            }
        }
    }

    /// Lets nodes be compared.
    pub fn after_entry(&self, index: u64, ledger: &Ledger) {
        if index.is_multiple_of(ENTRIES_PER_DIGEST) {
            let digest = digest(&ledger.save().encode_to_vec()).xxh3;
            tracing::debug!(target: TARGET, index, digest, "the ledger's state");
        }
    }
}
