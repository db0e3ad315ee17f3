//! A running coordinator: starts its parts, and stops them all when one fails.

mod alone;
mod failure;
pub(crate) mod machine;
mod wiring;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::consensus;
use crate::edge::Ports;
use crate::error::Error;
use failure::{advised, failure_of};
use machine::Machine;
use wiring::{Handles, Wired};

/// A stalled disk must not keep the node from stopping.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A running coordinator. It takes no part in Raft until it is made a member of a cluster.
pub struct Node {
    handles: Handles,
    bound: SocketAddr,
    is_alone: bool,
    page: Option<SocketAddr>,
    /// Each ends only on a failure, and says which.
    parts: JoinSet<io::Result<()>>,
}

impl Node {
    /// Opens the data directory, replays the log and starts to serve.
    pub async fn start(config: Config) -> Result<Self, Error> {
        Self::start_on(Machine::default(), config).await
    }

    /// Like [`start`](Self::start), on another network, disk and threads.
    pub async fn start_on(machine: Machine, config: Config) -> Result<Self, Error> {
        let ports = Ports::bind(&config, &*machine.network).await?;
        let settings = consensus::settings(config.election_timeout).validate();
        let settings = settings.map_err(|error| Error::Stopped(error.to_string()))?;
        let wired = wiring::wire(&config, settings, &ports, machine).await;
        let Wired { handles, loops, services } =
            wired.map_err(|error| Error::DataDir(config.data_dir.clone(), advised(error)))?;
        let (bound, page) = (ports.main.address(), ports.page.as_ref().map(|page| page.address()));
        let (tls, mut parts) = (ports.tls.is_some(), JoinSet::from_iter(loops));
        let serving = services.open(ports).await;
        for part in serving.map_err(|error| Error::Listen(config.listen.clone(), error))? {
            parts.spawn(part.map(Ok));
        }
        let disk = &handles.leadership.disk;
        let (term, is_repairing) =
            (disk.vote().map_or(0, |vote| vote.leader_id.term), disk.loss().is_some());
        let node = Self { handles, bound, is_alone: config.is_alone, page, parts };
        tracing::info!(
            id = node.handles.leadership.own_id,
            address = node.address(),
            tls,
            term,
            is_repairing,
            "started"
        );
        Ok(node)
    }

    /// Fails where [`start`](Self::start) would on the settings alone. It opens no port and no data,
    /// so it can run beside the node.
    pub async fn check(config: &Config) -> Result<(), Error> {
        Ports::check(config).await
    }

    /// The address that the node gives out as its own.
    pub fn address(&self) -> &str {
        &self.handles.statuses.identity.member.address
    }

    /// Where its status page is. None if the default port was taken.
    pub fn page_address(&self) -> Option<SocketAddr> {
        self.page
    }

    /// Serves until `stop` is ready, or until the node fails. A leader hands over before it stops.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { handles, mut parts, is_alone, .. } = self;
        let stopped_part = tokio::select! {
            () = stop => None,
            ended = parts.join_next() => ended,
        };
        handles.leadership.elections.retire();
        if stopped_part.is_none() && is_alone {
            handles.save_parting_snapshot().await;
        } else if stopped_part.is_none()
            && handles.statuses.own().has_quorum
            && let Err(status) = handles.leadership.hand_over(None).await
        {
            tracing::warn!(why = status.message(), "stopping without a handover");
        }
        parts.shutdown().await;
        let failure = handles.fatal_error().or(stopped_part.map(|ended| failure_of(Some(ended))));
        let closing = async move {
            _ = handles.leadership.raft.shutdown().await;
            let disk_closed = handles.leadership.disk.closed.clone();
            drop(handles);
            disk_closed.cancelled().await;
        };
        _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
        failure.map_or(Ok(()), |failure| Err(Error::Stopped(advised(failure).to_string())))
    }
}
