//! A coordinator that is a cluster by itself, inside the process of its only client.
//!
//! It has the same ledger and log as any other. It gives out no address, so that it can take another port
//! at each start, and it waits for no timer, since it has nobody to hear from.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use allot_ledger::RULES;
use allot_proto::internal::command;
use allot_proto::v1::{self, operation, read, read_reply};
use bytesize::ByteSize;
use openraft::errors::{InitializeError, RaftError};

use super::Node;
use super::failure::{advised, failure_of};
use super::machine::Machine;
use super::wiring::Handles;
use crate::config::Config;
use crate::consensus::{Leader, Statuses};
use crate::error::Error;
use crate::types::locations;

const NO_ADDRESS: &str = "127.0.0.1:0";
const REPAIR_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// With less log than this, the next start replays it sooner than a snapshot is written.
const PARTING_SNAPSHOT_BYTES: ByteSize = ByteSize::kib(256);

impl Node {
    /// Starts a cluster of one on loopback, and returns once it serves at the address. `limits` are those
    /// to change. All leases of earlier processes have ended by then.
    pub async fn start_alone(
        data_dir: PathBuf,
        limits: &[(&str, u64)],
    ) -> Result<(Self, SocketAddr), Error> {
        let config = Config::new(1, data_dir, NO_ADDRESS.into());
        Self::start_alone_on(Machine::default(), config, limits).await
    }

    /// Like [`start_alone`](Self::start_alone), on another network, disk and threads.
    pub async fn start_alone_on(
        machine: Machine,
        mut config: Config,
        limits: &[(&str, u64)],
    ) -> Result<(Self, SocketAddr), Error> {
        let data_dir = config.data_dir.clone();
        (config.advertise, config.is_alone) = (Some(NO_ADDRESS.into()), true);
        let mut node = Self::start_on(machine, config).await?;
        let (handles, address) = (node.handles.clone(), node.bound);
        let led = tokio::select! {
            led = handles.lead_alone(limits) => led,
            ended = node.parts.join_next() => Err(failure_of(ended)),
        };
        let cause = |error| handles.fatal_error().map_or(error, advised);
        led.map_err(|error| Error::DataDir(data_dir, cause(error)))?;
        Ok((node, address))
    }
}

impl Handles {
    async fn lead_alone(&self, limits: &[(&str, u64)]) -> io::Result<()> {
        let Statuses { raft, identity, leader, disk, .. } = &*self.statuses;
        while let Some(loss) = disk.loss() {
            if !loss.is_only_last_write {
                return Err(io::Error::other("it is damaged. No other member has a copy"));
            }
            tokio::time::sleep(REPAIR_CHECK_INTERVAL).await;
        }
        let own = identity.member.clone();
        // openraft shows a lone founder as the leader of term 0 for a moment, before it is elected.
        let past_term = disk.vote().map_or(0, |vote| vote.leader_id.term);
        identity.admit(&own.directory_id, &own.directory_id).await.map_err(io::Error::other)?;
        match raft.initialize(locations(vec![own])).await {
            Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {
                raft.trigger().elect(false).await.map_err(io::Error::other)?
            }
            founded => founded.map_err(io::Error::other)?,
        }
        let is_here =
            |leader: &Leader| matches!(*leader, Leader::Here { term } if term > past_term);
        leader.clone().wait_for(is_here).await.map_err(io::Error::other)?;

        let value = |&(name, value): &(&str, u64)| v1::LimitValue { name: name.into(), value };
        let set = v1::SetLimitsRequest { values: limits.iter().map(value).collect() };
        tokio::try_join!(
            self.order(command::Kind::AdoptRules(RULES)),
            self.order(command::Kind::SetLimits(set))
        )?;
        self.end_leases().await
    }

    async fn end_leases(&self) -> io::Result<()> {
        let kind = Some(read::Kind::ListLeases(v1::ListLeases { after: 0 }));
        let listed =
            self.statuses.applied.ledger().await.read(&v1::Read { wait_ms: 0, kind }).reply;
        let Ok(read_reply::Kind::Leases(page)) = listed else { return Ok(()) };
        for v1::LeaseReport { lease, .. } in page.leases {
            let kind = Some(operation::Kind::EndLease(v1::EndLease { lease }));
            let write =
                v1::Write { lease: 0, sequence: 1, operations: vec![v1::Operation { kind }] };
            self.order(command::Kind::Write(write)).await?;
        }
        Ok(())
    }

    async fn order(&self, kind: command::Kind) -> io::Result<()> {
        self.writes.record(kind).await.map_err(|refusal| io::Error::other(refusal.message))
    }

    /// Such a node is started once for each run of its job, and has to replay its log each time.
    pub(super) async fn save_parting_snapshot(&self) {
        let Statuses { raft, applied, .. } = &*self.statuses;
        if applied.backlog().bytes < PARTING_SNAPSHOT_BYTES.as_u64() {
            return;
        }
        let index = applied.log_index();
        if raft.trigger().snapshot().await.is_ok() {
            let waiting = raft.wait(None);
            _ = waiting.metrics(|now| now.snapshot.is_some_and(|id| id.index >= index), "").await;
        }
    }
}
