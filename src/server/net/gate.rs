//! Lets a call through, or refuses it, by its path and its connection alone.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use allot_proto::RESERVED_HEADER;
use allot_proto::internal::{Caller, peer_server};
use allot_proto::v1::{admin_server, coordinator_server};
use axum::Router;
use axum::body::Body;
use axum::http::{Request, Response};
use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tower::ServiceExt;

use super::arrival;
use super::budget::{Budget, Charge, Held, Seat};
use crate::coordinator::Coordinator;
use crate::tls::Holder;
use crate::usage;

/// Each has buffers that the budget does not count.
const CALLS_PER_CONNECTION: usize = 128;

pub(crate) struct Connection {
    /// None without TLS.
    holder: Option<Holder>,
    /// Set once it has shown itself to be a peer's, an admin's or a seated client's.
    pub(super) is_known: Arc<AtomicBool>,
    seat: Mutex<Option<Seat>>,
    calls: Arc<Semaphore>,
    /// Lets one request arrive for which there is no room.
    pub(super) arrival_pass: Arc<Semaphore>,
    held: Arc<Held>,
}

impl Connection {
    pub(super) fn new(holder: Option<Holder>, is_known: Arc<AtomicBool>) -> Self {
        let calls = Arc::new(Semaphore::new(CALLS_PER_CONNECTION));
        let (arrival_pass, seat) = (Arc::new(Semaphore::new(1)), Mutex::new(None));
        Self { holder, is_known, seat, calls, arrival_pass, held: Arc::default() }
    }

    pub fn of<T>(request: &tonic::Request<T>) -> Arc<Self> {
        request.extensions().get::<Arc<Self>>().expect("every call passes the gate").clone()
    }

    pub fn caller(&self) -> Option<Caller> {
        self.holder.as_ref().map(|holder| holder.caller.clone())
    }

    /// It starts at nothing.
    pub fn charge(&self, budget: &Budget) -> Charge {
        Charge::new(&self.held, budget)
    }

    fn admit(
        &self,
        request: &Request<Body>,
        node: &Coordinator,
    ) -> Result<Option<OwnedSemaphorePermit>, Status> {
        let service = request.uri().path().split('/').nth(1).unwrap_or_default();
        if service == peer_server::SERVICE_NAME {
            if let Some(Holder { caller, is_coordinator: false }) = &self.holder {
                return Err(Status::permission_denied(format!(
                    "only a coordinator may speak the peer protocol, and the certificate of {:?} \
                     is not a coordinator's",
                    caller.name
                )));
            }
            self.is_known.store(true, Ordering::Relaxed);
            return Ok(None);
        }
        // An admin needs no seat, and so can still raise the limit.
        let is_admin = self.holder.as_ref().is_none_or(|holder| holder.caller.admin);
        if service == coordinator_server::SERVICE_NAME {
            self.take_seat(node, request.headers().contains_key(RESERVED_HEADER))?;
            self.is_known.store(true, Ordering::Relaxed);
        } else if service == admin_server::SERVICE_NAME && is_admin {
            self.is_known.store(true, Ordering::Relaxed);
        }
        self.calls.clone().try_acquire_owned().map(Some).map_err(|_| {
            Status::resource_exhausted(format!(
                "the connection has its limit of {CALLS_PER_CONNECTION} calls. One Stream carries \
                 any number of requests"
            ))
        })
    }

    fn take_seat(&self, node: &Coordinator, may_use_reserve: bool) -> Result<(), Status> {
        let mut seat = self.seat.lock();
        *seat = seat.take().or_else(|| node.budget.seat(&node.applied.limits(), may_use_reserve));
        seat.as_ref().map(drop).ok_or_else(|| {
            let [connections, _] = node.own_limits();
            let (most, way_out) = (usage::in_force(&connections), usage::way_out(&connections));
            Status::resource_exhausted(format!("it has its limit of {most} connections. {way_out}"))
        })
    }
}

pub(super) async fn pass(
    node: Arc<Coordinator>,
    connection: Arc<Connection>,
    routes: Router,
    mut request: Request<Body>,
) -> Result<Response<Body>, Infallible> {
    let permit = match connection.admit(&request, &node) {
        Ok(permit) => permit,
        Err(refusal) => {
            node.metrics.refused_calls.inc();
            return Ok(refusal.into_http());
        }
    };
    // Only a peer's call has no permit.
    if permit.is_some() {
        request = request.map(|body| arrival::counted(body, connection.clone(), node.clone()));
    }
    request.extensions_mut().insert(connection.clone());
    let mut response = routes.oneshot(request).await?;
    let charge = response.extensions_mut().remove::<Arc<Charge>>();
    let held = Arc::new((permit, charge));
    Ok(response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            frame.map_data(|data| {
                let mut charge = connection.charge(&node.budget);
                charge.set(data.len() as u64);
                Bytes::from_owner(Unsent { data, _charge: charge, _held: held.clone() })
            })
        }))
    }))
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
