//! Starts a coordinator's parts, and stops them all when one fails.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::internal::peer_server::PeerServer;
use allot_proto::v1::admin_server::AdminServer;
use allot_proto::v1::coordinator_server::CoordinatorServer;
use allot_transport::Security;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::admin::{self, AdminService};
use crate::coordinator::Coordinator;
use crate::error::REPLACE_IT;
use crate::identity::Identity;
use crate::leadership::{self, Elections};
use crate::metrics::Metrics;
use crate::net::{self, Budget};
use crate::peer::{Followers, MESSAGE_BYTES, Neighbours, Network, PeerService};
use crate::ports::Ports;
use crate::proposer::Proposer;
use crate::raft::Raft;
use crate::route::Route;
use crate::service::ClientService;
use crate::state_machine::StateMachine;
use crate::storage::{Disk, Log, Snapshots, blocking};
use crate::{Config, Error, compaction, raft, repair, route, rules, web};

const CONNECTION_BACKLOG: u32 = 1024;
/// Above any `request_bytes`, so that most oversized requests get a typed refusal.
const DECODED_BYTES: usize = 6 << 20;
/// A stalled disk must not keep the node from stopping.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A running coordinator. It takes no part in Raft until it is made a member of a cluster.
pub struct Node {
    pub(crate) coordinator: Arc<Coordinator>,
    pub(crate) bound: SocketAddr,
    is_alone: bool,
    page: Option<SocketAddr>,
    /// Each ends only on a failure, and says which.
    pub(crate) parts: JoinSet<io::Result<()>>,
    disk_closed: CancellationToken,
}

impl Node {
    /// Opens the data directory, replays the log and starts to serve.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let Ports { main, page, address, tls } = Ports::bind(&config).await?;
        let security = match &tls {
            Some(tls) => tls.security.clone(),
            None if config.insecure => Security::Insecure,
            None => Security::Loopback,
        };
        let dir_error = |error| Error::DataDir(config.data_dir.clone(), advised(error));
        let metrics = Arc::new(Metrics::new(config.dropped_log_lines.clone()));
        let (dir, id, syncs) = (config.data_dir.clone(), config.id, metrics.sync_seconds.clone());
        let opened = blocking(move || {
            let disk = Disk::open(&dir)?;
            let identity = Arc::new(Identity::open(disk.clone(), id, address, security)?);
            let log = Log::open(disk.clone(), Some(syncs))?;
            Ok((identity, log, Snapshots::open(disk.clone())?, disk))
        });
        let (identity, log, snapshots, disk) = opened.await.map_err(dir_error)?;
        let disk_closed = disk.closed.clone();
        let mut machine = StateMachine::new(snapshots.clone(), metrics.clone());
        machine.logs_digests = config.log_digests;
        let (applied, followers) = (machine.applied.clone(), Arc::<Followers>::default());
        let settings = raft::settings(config.election_timeout).validate();
        let settings = settings.map_err(|error| Error::Stopped(error.to_string()))?;
        let neighbours = Arc::new(Neighbours::new(identity.clone(), config.election_timeout));
        let network = Network {
            identity: identity.clone(),
            followers: followers.clone(),
            neighbours: neighbours.clone(),
        };
        let raft = Raft::new(id, Arc::new(settings), network, log, machine).await;
        let raft = raft.map_err(|fatal| dir_error(io::Error::other(fatal)))?;

        let (route_sender, route) = watch::channel(Route::Nowhere);
        let (proposer, proposing) = Proposer::new(raft.clone(), applied.clone(), route.clone());
        let (budget, changing) = (Budget::new(), Default::default());
        let coordinator = Arc::new(Coordinator {
            raft,
            identity,
            tls,
            applied,
            proposer,
            route,
            followers,
            neighbours,
            elections: Elections::new(config.election_timeout),
            disk,
            went_on_without_last_write: Default::default(),
            budget,
            metrics,
            changing,
            held_rules: config.hold_rules,
        });
        let listen_error = |error| Error::Listen(config.listen.clone(), error);
        let mut node = Self {
            coordinator: coordinator.clone(),
            bound: main.local_addr().map_err(listen_error)?,
            is_alone: config.is_alone,
            page: None,
            parts: JoinSet::new(),
            disk_closed,
        };
        node.spawn(proposing);
        node.spawn(route::run(coordinator.clone(), route_sender));
        node.spawn(leadership::send_pulses(coordinator.clone()));
        node.spawn(leadership::stand_for_election(coordinator.clone()));
        node.spawn(coordinator.clone().watch_neighbours());
        node.parts.spawn(repair::run(coordinator.clone()));
        node.spawn(admin::finish_changes(coordinator.clone()));
        node.spawn(rules::raise_when_possible(coordinator.clone()));
        node.parts.spawn(compaction::run(coordinator.clone(), snapshots, config.clone()));

        // Until now connections were refused, which sends clients on to a node that can serve them.
        let routes = node.routes().await;
        let listener = main.listen(CONNECTION_BACKLOG).map_err(listen_error)?;
        node.spawn(net::serve_main(listener, coordinator.clone(), routes));
        if let Some(listener) = page {
            let bound = listener.local_addr().map_err(listen_error)?;
            let site = web::site(&coordinator, bound.ip().is_loopback());
            node.spawn(net::serve_plain(listener, coordinator.budget.files, site));
            node.page = Some(bound);
        }
        let term = coordinator.disk.vote().map_or(0, |vote| vote.leader_id.term);
        let (address, tls) = (node.address(), coordinator.tls.is_some());
        tracing::info!(id, address, tls, term, "started");
        Ok(node)
    }

    /// Fails where [`start`](Self::start) would on the settings alone. It opens no port and no data,
    /// so it can run beside the node.
    pub async fn check(config: &Config) -> Result<(), Error> {
        Ports::check(config).await
    }

    /// The address that the node gives out as its own.
    pub fn address(&self) -> &str {
        &self.coordinator.identity.member.address
    }

    /// Where its status page is. None if the default port was taken.
    pub fn page_address(&self) -> Option<SocketAddr> {
        self.page
    }

    /// Serves until `stop` is ready, or until the node fails. A leader hands over before it stops.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { coordinator, mut parts, disk_closed, is_alone, .. } = self;
        let stopped_part = tokio::select! {
            () = stop => None,
            ended = parts.join_next() => ended,
        };
        coordinator.elections.retire();
        if stopped_part.is_none() && is_alone {
            coordinator.save_parting_snapshot().await;
        } else if stopped_part.is_none()
            && coordinator.status().has_quorum
            && let Err(status) = coordinator.hand_over(None).await
        {
            tracing::warn!(why = status.message(), "stopping without a handover");
        }
        parts.shutdown().await;
        let raft_state = coordinator.raft.metrics().borrow_watched().running_state.clone();
        let closing = async move {
            _ = coordinator.raft.shutdown().await;
            drop(coordinator);
            disk_closed.cancelled().await;
        };
        _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
        let failure = match (raft_state, stopped_part) {
            (Ok(()), None) => return Ok(()),
            (Err(fatal), _) => io::Error::other(fatal),
            (_, Some(Err(panic))) => panic.into(),
            (_, Some(Ok(ended))) => {
                ended.err().unwrap_or(io::Error::other("one of its tasks ended"))
            }
        };
        Err(Error::Stopped(advised(failure).to_string()))
    }

    fn spawn(&mut self, part: impl Future<Output = ()> + Send + 'static) {
        self.parts.spawn(futures::FutureExt::map(part, Ok));
    }

    async fn routes(&mut self) -> axum::Router {
        let node = self.coordinator.clone();
        let (reporter, health) = tonic_health::server::health_reporter();
        web::set_health(&reporter, false).await;
        self.spawn(web::report_health(node.clone(), reporter));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(allot_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let clients = CoordinatorServer::new(ClientService(node.clone()));
        let peers = PeerServer::new(PeerService(node.clone()));
        Routes::new(clients.max_decoding_message_size(DECODED_BYTES))
            .add_service(peers.max_decoding_message_size(MESSAGE_BYTES))
            .add_service(AdminServer::new(AdminService(node.clone())))
            .add_service(health)
            .add_service(reflection().build_v1().expect("the descriptors are built in"))
            .add_service(reflection().build_v1alpha().expect("the descriptors are built in"))
            .into_axum_router()
            .merge(web::probes(&node))
            // Otherwise each call would build the handlers anew.
            .with_state(())
    }
}

/// openraft passes a disk's error on as text alone.
fn advised(error: io::Error) -> io::Error {
    let text = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if says(&["No space left", "quota exceeded"]) {
        io::Error::other(format!("{text}. Free some space, and start it again"))
    } else if says(&["Corruption", "is damaged"]) && !says(&[REPLACE_IT]) {
        io::Error::other(format!("{text}. Start it again, and the other members will repair it"))
    } else {
        error
    }
}
