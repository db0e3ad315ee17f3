//! Starts a coordinator's parts, and stops them all when one fails.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use allot_proto::internal::peer_server::PeerServer;
use allot_proto::v1::coordinator_server::CoordinatorServer;
use openraft::async_runtime::WatchReceiver;
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::identity::Identity;
use crate::peer::{MESSAGE_BYTES, Network, PING_INTERVAL, PING_TIMEOUT, PeerService};
use crate::proposer::Proposer;
use crate::raft::Raft;
use crate::route::Route;
use crate::service::{ClientService, Coordinator};
use crate::state_machine::StateMachine;
use crate::storage::{Disk, Log, Snapshots, blocking};
use crate::{Config, compaction, raft, route};

const CONNECTION_BACKLOG: u32 = 1024;

/// Why a node did not start, or has stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Its address is in use, or is not one of this host's.
    #[error("cannot listen on {0}")]
    Listen(String, #[source] io::Error),
    /// It listens on every interface, so it has no one address to give out.
    #[error("others cannot reach the node at {0}. Set `advertise` to an address where they can")]
    NoAddress(String),
    /// Its data directory is locked, damaged, or not its own.
    #[error("cannot open the data directory {0}")]
    DataDir(PathBuf, #[source] io::Error),
    /// It cannot go on safely, as after a disk error.
    #[error("the node has stopped: {0}")]
    Stopped(String),
}

/// A running coordinator. It takes no part in Raft until it is made a member of a cluster.
pub struct Node {
    coordinator: Arc<Coordinator>,
    parts: JoinSet<()>,
}

impl Node {
    /// Opens the data directory, replays the log and starts to serve.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let listen_error = |error| Error::Listen(config.listen.clone(), error);
        let socket = bind(&config.listen).await.map_err(listen_error)?;
        let bound = socket.local_addr().map_err(listen_error)?;
        let address = match config.advertise.clone() {
            Some(address) => address,
            None if bound.ip().is_unspecified() => return Err(Error::NoAddress(bound.to_string())),
            None => bound.to_string(),
        };

        let dir_error = |error| Error::DataDir(config.data_dir.clone(), error);
        let (dir, id) = (config.data_dir.clone(), config.id);
        let opened = blocking(move || {
            let disk = Disk::open(&dir)?;
            let identity = Arc::new(Identity::open(disk.clone(), id, address)?);
            Ok((identity, Log::open(disk.clone())?, Snapshots::open(disk)?))
        });
        let (identity, log, snapshots) = opened.await.map_err(dir_error)?;
        let machine = StateMachine::new(snapshots.clone());
        let applied = machine.applied.clone();
        let settings = Arc::new(raft::settings().validate().expect("the settings are constants"));
        let raft = Raft::new(id, settings, Network(identity.clone()), log, machine).await;
        let raft = raft.map_err(|fatal| dir_error(io::Error::other(fatal)))?;

        // Until now connections were refused, which sends clients on to a node that can serve them.
        let listener = socket.listen(CONNECTION_BACKLOG).map_err(listen_error)?;
        let mut parts = JoinSet::new();
        let (route_sender, route) = watch::channel(Route::Nowhere);
        parts.spawn(route::run(raft.clone(), identity.clone(), route_sender));
        let compacting = compaction::run(raft.clone(), applied.clone(), snapshots, config);
        parts.spawn(async { _ = compacting.await });
        let (proposer, proposing) = Proposer::new(raft.clone(), applied.clone(), route.clone());
        parts.spawn(proposing);
        let coordinator = Arc::new(Coordinator { raft, identity, applied, proposer, route });
        parts.spawn(serve(listener, coordinator.clone()));
        tracing::info!(id, %bound, "started");
        Ok(Self { coordinator, parts })
    }

    /// The address that the node gives out as its own.
    pub fn address(&self) -> &str {
        &self.coordinator.identity.member.address
    }

    /// Serves until `stop` is ready, or until the node fails.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let raft = &self.coordinator.raft;
        let stopped_part = tokio::select! {
            () = stop => None,
            ended = self.parts.join_next() => ended,
        };
        self.parts.shutdown().await;
        let raft_state = raft.metrics().borrow_watched().running_state.clone();
        _ = raft.shutdown().await;
        match (raft_state, stopped_part) {
            (Err(fatal), _) => Err(Error::Stopped(fatal.to_string())),
            (_, Some(Err(panic))) => Err(Error::Stopped(panic.to_string())),
            (_, Some(Ok(()))) => Err(Error::Stopped("one of its tasks ended".into())),
            (Ok(()), None) => Ok(()),
        }
    }
}

async fn bind(address: &str) -> io::Result<TcpSocket> {
    let address = lookup_host(address).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).map(|()| socket)
}

async fn serve(listener: TcpListener, coordinator: Arc<Coordinator>) {
    // The limit is above that on requests, so that most oversized ones get a typed refusal.
    let clients = CoordinatorServer::new(ClientService(coordinator.clone()))
        .max_decoding_message_size(MESSAGE_BYTES);
    let peers = PeerServer::new(PeerService(coordinator)).max_decoding_message_size(MESSAGE_BYTES);
    let served = Server::builder()
        .http2_keepalive_interval(Some(10 * PING_INTERVAL))
        .http2_keepalive_timeout(Some(4 * PING_TIMEOUT))
        // A follower has a call open for each read that it forwards, and cancels them all at once.
        .max_concurrent_streams(65_536)
        .http2_max_pending_accept_reset_streams(Some(65_536))
        .add_service(clients)
        .add_service(peers)
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    if let Err(error) = served.await {
        tracing::error!(%error, "stopped serving");
    }
}
