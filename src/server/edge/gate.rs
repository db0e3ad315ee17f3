//! Lets a call through, or refuses it, by its path and its connection alone.
//!
//! That happens before its body is read, so a refusal costs the node next to nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use allot_ledger::Revocations;
use allot_proto::RESERVED_HEADER;
use allot_proto::internal::peer_server;
use allot_proto::v1::{admin_server, coordinator_server};
use allot_transport::Holder;
use axum::Router;
use axum::body::Body;
use axum::http::{Request, Response};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tonic::Status;
use tower::ServiceExt;

use super::budget::{Budget, Charge};
use super::connection::{CALLS_PER_CONNECTION, Connection};
use super::{arrival, usage};
use crate::metrics::Metrics;

pub(super) struct Gate {
    pub budget: Arc<Budget>,
    pub metrics: Arc<Metrics>,
    pub revocations: watch::Receiver<Revocations>,
    pub routes: Router,
}

impl Gate {
    pub async fn pass(
        self: Arc<Self>,
        connection: Arc<Connection>,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Infallible> {
        let permit = match self.admit(&request, &connection) {
            Ok(permit) => permit,
            Err(refusal) => {
                self.metrics.refused_calls.inc();
                return Ok(refusal.into_http());
            }
        };
        // Only a peer's call has no permit.
        if permit.is_some() {
            let (budget, shed) = (self.budget.clone(), self.metrics.shed_requests.clone());
            request = request.map(|body| arrival::counted(body, connection.clone(), budget, shed));
        }
        request.extensions_mut().insert(connection.clone());
        let mut response = self.routes.clone().oneshot(request).await?;
        let charge = response.extensions_mut().remove::<Arc<Charge>>();
        let held = Arc::new((permit, charge));
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                frame.map_data(|data| {
                    let mut charge = connection.charge(&self.budget);
                    charge.set(data.len() as u64);
                    Bytes::from_owner(Unsent { data, _charge: charge, _held: held.clone() })
                })
            }))
        }))
    }

    pub fn check_not_revoked(&self, holder: &Holder) -> Result<(), String> {
        self.revocations.borrow().check(&holder.name, &holder.serial)
    }

    pub async fn revokes(&self, holder: &Holder) {
        let has_it = |all: &Revocations| all.check(&holder.name, &holder.serial).is_err();
        _ = self.revocations.clone().wait_for(has_it).await;
    }

    fn admit(
        &self,
        request: &Request<Body>,
        connection: &Connection,
    ) -> Result<Option<OwnedSemaphorePermit>, Status> {
        if let Some(holder) = &connection.holder {
            self.check_not_revoked(holder).map_err(Status::unauthenticated)?;
        }
        let service = request.uri().path().split('/').nth(1).unwrap_or_default();
        if service == peer_server::SERVICE_NAME {
            if let Some(Holder { name, is_coordinator: false, .. }) = &connection.holder {
                return Err(Status::permission_denied(format!(
                    "only a coordinator may speak the peer protocol, and the certificate of {name:?} \
                     is not a coordinator's"
                )));
            }
            connection.is_known.store(true, Ordering::Relaxed);
            return Ok(None);
        }
        // An admin needs no ticket, and so can still raise the limit.
        let is_admin = connection.holder.as_ref().is_none_or(|holder| holder.is_admin);
        if service == coordinator_server::SERVICE_NAME {
            self.give_ticket(connection, request.headers().contains_key(RESERVED_HEADER))?;
            connection.is_known.store(true, Ordering::Relaxed);
        } else if service == admin_server::SERVICE_NAME && is_admin {
            connection.is_known.store(true, Ordering::Relaxed);
        }
        connection.calls.clone().try_acquire_owned().map(Some).map_err(|_| {
            Status::resource_exhausted(format!(
                "the connection has its limit of {CALLS_PER_CONNECTION} calls. One Stream carries \
                 any number of requests"
            ))
        })
    }

    fn give_ticket(&self, connection: &Connection, may_use_reserve: bool) -> Result<(), Status> {
        let mut ticket = connection.ticket.lock();
        *ticket = ticket.take().or_else(|| self.budget.ticket(may_use_reserve));
        ticket.as_ref().map(drop).ok_or_else(|| {
            let [connections, _] = self.budget.usage();
            let (most, way_out) = (usage::in_force(&connections), usage::way_out(&connections));
            Status::resource_exhausted(format!("it has its limit of {most} connections. {way_out}"))
        })
    }
}

/// Keeps a call counted until its reply has left, which a client that does not read can put off.
struct Unsent {
    data: Bytes,
    _charge: Charge,
    _held: Arc<(Option<OwnedSemaphorePermit>, Option<Arc<Charge>>)>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
