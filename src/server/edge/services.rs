//! Which services answer on which port.

use std::io;
use std::sync::Arc;

use allot_proto::internal::peer_server::PeerServer;
use allot_proto::v1::admin_server::AdminServer;
use allot_proto::v1::coordinator_server::CoordinatorServer;
use futures::FutureExt;
use futures::future::BoxFuture;
use tonic::service::Routes;

use super::admin::AdminService;
use super::clients::ClientService;
use super::gate::Gate;
use super::health::Health;
use super::intake::Intake;
use super::peers::PeerService;
use super::ports::Ports;
use super::{listener, web};
use crate::consensus::line::MESSAGE_BYTES;

/// Above any `request_bytes`, so that most oversized requests get a typed refusal.
const DECODED_BYTES: usize = 6 << 20;

pub(crate) struct Services {
    pub intake: Arc<Intake>,
    pub peers: PeerService,
    pub admin: AdminService,
    pub health: Arc<Health>,
}

impl Services {
    /// Begins to listen, and returns the loops that serve. Until now connections were refused, which sends
    /// clients on to a node that can serve them.
    pub async fn open(self, ports: Ports) -> io::Result<Vec<BoxFuture<'static, ()>>> {
        let (
            Self { intake, peers, admin, health },
            Ports { mut main, page, probes: probe_port, tls, .. },
        ) = (self, ports);
        let (budget, metrics) = (intake.budget.clone(), intake.metrics.clone());
        let revocations = intake.applied.revocations.subscribe();
        let (reporter, grpc_health) = tonic_health::server::health_reporter();
        web::set_health(&reporter, false).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(allot_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (clients, probes) =
            (CoordinatorServer::new(ClientService(intake)), web::probes(&health, metrics.clone()));
        let routes = Routes::new(clients.max_decoding_message_size(DECODED_BYTES))
            .add_service(PeerServer::new(peers).max_decoding_message_size(MESSAGE_BYTES))
            .add_service(AdminServer::new(admin))
            .add_service(grpc_health)
            .add_service(reflection().build_v1().expect("the descriptors are built in"))
            .add_service(reflection().build_v1alpha().expect("the descriptors are built in"))
            .into_axum_router()
            .merge(probes.clone())
            .merge(if tls.is_some() { web::site(&health, false) } else { axum::Router::new() })
            // Otherwise each call would build the handlers anew.
            .with_state(());

        main.listen()?;
        let mut loops = Vec::from_iter(page.map(|page| {
            let site = web::site(&health, page.address().ip().is_loopback()).merge(probes);
            listener::serve_plain(page, budget.files, site).boxed()
        }));
        loops.extend(probe_port.map(|port| {
            listener::serve_plain(port, budget.files, web::bare_probes(&health)).boxed()
        }));
        let gate = Arc::new(Gate { budget, metrics, revocations, routes });
        loops.push(listener::serve_main(main, tls, gate).boxed());
        loops.push(web::report_health(health, reporter).boxed());
        Ok(loops)
    }
}
