//! Packs the waiting writes into log entries, and answers each once its entry is applied.
//!
//! The ledger reads no clock. Each entry carries a *stamp* of the leader's, and the ledger's time moves by
//! the difference between two stamps of one term. So while a timer runs in the ledger, the leader also
//! writes empty entries. Otherwise an idle cluster writes nothing.

use std::sync::Arc;
use std::time::Duration;

use allot_ledger::Reply;
use allot_proto::internal::{Batch, Caller, Command, command};
use allot_proto::v1::{self, ErrorCode};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use prost::Message;
use tokio::sync::watch;
use tokio::time::Instant;

use super::queue::{self, Queue, Waiting};
use super::refusals::overload;
use crate::consensus::{Leader, Raft};
use crate::state::{Applied, Outlook};
use crate::types::{EncodedBatch, Types};

/// Requests that come while this many entries are on their way share the next one.
const ENTRIES_IN_FLIGHT: usize = 3;
/// A leader that is cut off never answers the writes that it had accepted.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a refused tick from being tried again in a tight loop.
const LEAST_TICK_GAP_MS: u64 = 5;

pub(crate) struct Writes {
    queue: Queue,
    applied: Arc<Applied>,
}

impl Writes {
    /// Also returns the loop that serves it.
    pub fn new(
        raft: Raft,
        applied: Arc<Applied>,
        leader: watch::Receiver<Leader>,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (queue, waiting) = queue::new();
        (Self { queue, applied: applied.clone() }, run(raft, applied, leader, waiting))
    }

    pub async fn propose(
        &self,
        kind: command::Kind,
        caller: Option<Caller>,
    ) -> Result<Reply, v1::Error> {
        let command = Command { kind: Some(kind), caller };
        let replied = self.queue.push(command, self.applied.limits().buffer_bytes);
        replied.ok_or_else(overload)?.await.map_err(|_| {
            ErrorCode::Unavailable.because("the leader could not get a quorum for the write")
        })
    }

    /// For a command of the node's own, whose reply says only whether it was refused.
    pub async fn record(&self, kind: command::Kind) -> Result<(), v1::Error> {
        match self.propose(kind, None).await? {
            Reply::Error(refusal) => Err(refusal),
            _ => Ok(()),
        }
    }
}

async fn run(
    raft: Raft,
    applied: Arc<Applied>,
    mut leader: watch::Receiver<Leader>,
    mut waiting: Waiting,
) {
    let epoch = Instant::now();
    let mut stamp_ms = 0;
    let mut in_flight = FuturesUnordered::new();
    loop {
        let term = match *leader.borrow_and_update() {
            Leader::Here { term } => Some(term),
            _ => None,
        };
        let Outlook { limits, has_limits, next_tick_ms: tick_ms } = applied.outlook();
        let (first_limits, rules) = ((!has_limits).then_some(limits), limits.rules());
        let tick_at =
            epoch + Duration::from_millis(stamp_ms + tick_ms.unwrap_or(0).max(LEAST_TICK_GAP_MS));
        let ticking = term.is_some() && tick_ms.is_some() && in_flight.is_empty();

        tokio::select! {
            biased;
            changed = leader.changed() => {
                in_flight.clear();
                match changed {
                    Ok(()) => continue,
                    Err(_) => return,
                }
            }
            Some(()) = in_flight.next() => continue,
            // A new leader may learn of timers only as it applies its predecessor's entries.
            () = applied.timers_started.notified(), if tick_ms.is_none() => continue,
            Some(()) = waiting.any(), if in_flight.len() < ENTRIES_IN_FLIGHT => {}
            () = tokio::time::sleep_until(tick_at), if ticking => {}
        }
        let Some(term) = term else {
            // A caller may have heard of this node's election before this loop has.
            if !leader.has_changed().unwrap_or(false) {
                waiting.refuse_all();
            }
            continue;
        };
        // Under load, the requests that have already arrived get to join this entry.
        if !in_flight.is_empty() {
            tokio::task::yield_now().await;
        }

        stamp_ms = epoch.elapsed().as_millis() as u64;
        let mut batch = Batch { rules, stamp_ms, first_limits, commands: Vec::new() };
        let mut callers = Vec::new();
        for proposal in waiting.fill_entry(std::time::Instant::now()) {
            if let Some(command::Kind::AdoptRules(rules)) = proposal.command.kind {
                batch.rules = batch.rules.max(rules);
            }
            batch.commands.push(proposal.command);
            callers.push((proposal.reply, proposal.room));
        }

        let (responder, written) = ProgressResponder::complete_only();
        let write = raft.write(EncodedBatch(batch.encode_to_vec().into())).responder(responder);
        // In a later term the stamp would count time that another leader has already counted.
        if write.with_leader(CommittedLeaderIdOf::<Types>::new(term)).await.is_err() {
            return;
        }
        in_flight.push(async move {
            if let Ok(Ok(Ok(written))) = tokio::time::timeout(WRITE_TIMEOUT, written).await {
                for ((caller, _room), reply) in callers.into_iter().zip(written.data) {
                    _ = caller.send(reply);
                }
            }
        });
    }
}
