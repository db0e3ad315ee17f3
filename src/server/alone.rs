//! A coordinator that is a cluster by itself, inside the process of its only client.
//!
//! It has the same ledger and log as any other. It gives out no address, so that it can take another port
//! at each start, and it waits for no timer, since it has nobody to hear from.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use allot_ledger::{RULES, Reply};
use allot_proto::internal::command;
use allot_proto::v1::{self, operation, read, read_reply};
use bytesize::ByteSize;
use openraft::errors::{InitializeError, RaftError};

use crate::coordinator::Coordinator;
use crate::raft::locations;
use crate::route::Route;
use crate::{Config, Error, Node};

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
        let mut config = Config::new(1, data_dir.clone(), NO_ADDRESS.into());
        (config.advertise, config.is_alone) = (Some(NO_ADDRESS.into()), true);
        let mut node = Self::start(config).await?;
        let (coordinator, address) = (node.coordinator.clone(), node.bound);
        let led = tokio::select! {
            led = coordinator.lead_alone(limits) => led,
            ended = node.parts.join_next() => Err(io::Error::other(format!("{ended:?}"))),
        };
        led.map_err(|error| Error::DataDir(data_dir, error))?;
        Ok((node, address))
    }
}

impl Coordinator {
    async fn lead_alone(&self, limits: &[(&str, u64)]) -> io::Result<()> {
        while let Some(loss) = self.disk.loss() {
            if !loss.is_only_last_write {
                return Err(io::Error::other("it is damaged. No other member has a copy"));
            }
            tokio::time::sleep(REPAIR_CHECK_INTERVAL).await;
        }
        let own = self.identity.member.clone();
        // openraft shows a lone founder as the leader of term 0 for a moment, before it is elected.
        let past_term = self.disk.vote().map_or(0, |vote| vote.leader_id.term);
        self.identity
            .admit(&own.directory_id, &own.directory_id)
            .await
            .map_err(io::Error::other)?;
        match self.raft.initialize(locations(vec![own])).await {
            Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {
                self.raft.trigger().elect(false).await.map_err(io::Error::other)?
            }
            founded => founded.map_err(io::Error::other)?,
        }
        let is_here = |route: &Route| matches!(*route, Route::Here { term } if term > past_term);
        self.route.clone().wait_for(is_here).await.map_err(io::Error::other)?;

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
        let listed = self.applied.ledger.read().await.read(&v1::Read { wait_ms: 0, kind }).reply;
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
        match self.proposer.propose(kind, None).await {
            Ok(Reply::Error(error)) | Err(error) => Err(io::Error::other(error.message)),
            Ok(_) => Ok(()),
        }
    }

    /// Such a node is started once for each run of its job, and has to replay its log each time.
    pub(crate) async fn save_parting_snapshot(&self) {
        if self.applied.bytes_since_snapshot.load(Ordering::Relaxed)
            < PARTING_SNAPSHOT_BYTES.as_u64()
        {
            return;
        }
        let index = self.applied.log_index.load(Ordering::Relaxed);
        if self.raft.trigger().snapshot().await.is_ok() {
            let waiting = self.raft.wait(None);
            _ = waiting.metrics(|now| now.snapshot.is_some_and(|id| id.index >= index), "").await;
        }
    }
}
