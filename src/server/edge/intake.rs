//! Takes in one decoded request, if the node has room for it, and wraps its reply.

use std::sync::Arc;
use std::time::Duration;

use allot_ledger::{Reply, way_to_raise};
use allot_proto::internal::Caller;
use allot_proto::v1::{self, ErrorCode};
use prost::Message;
use tokio::time::Instant;
use tonic::Response;

use super::budget::{Budget, Charge};
use super::connection::Connection;
use super::footprint::overhead_bytes;
use crate::metrics::Metrics;
use crate::requests::overload;
use crate::routing::{Hop, Router};
use crate::state::Applied;

pub(crate) struct Intake {
    pub router: Router,
    pub budget: Arc<Budget>,
    pub applied: Arc<Applied>,
    pub metrics: Arc<Metrics>,
}

/// A request that the node has room for.
pub(super) struct Admitted {
    request: v1::Request,
    caller: Option<Caller>,
    hop: Hop,
    charge: Charge,
}

impl Intake {
    /// Answers a call with one request.
    pub(super) async fn call(
        &self,
        request: v1::Request,
        caller: Option<Caller>,
        hop: Hop,
        connection: &Connection,
    ) -> Response<v1::Response> {
        let (response, charge) = match self.admit(request, caller, hop, connection) {
            Ok(admitted) => self.handle(admitted).await,
            Err(refusal) => return Response::new(*refusal),
        };
        let mut response = Response::new(response);
        response.extensions_mut().insert(Arc::new(charge));
        response
    }

    pub(super) fn admit(
        &self,
        request: v1::Request,
        caller: Option<Caller>,
        hop: Hop,
        connection: &Connection,
    ) -> Result<Admitted, Box<v1::Response>> {
        let (bytes, limits) = (request.encoded_len() as u64, self.applied.limits());
        let mut charge = connection.charge(&self.budget);
        let refusal = if bytes > limits.request_bytes {
            ErrorCode::TooLarge.because(format!(
                "the request has {bytes} bytes, and the limit is {}. {}",
                limits.request_bytes,
                way_to_raise("request_bytes", limits.request_bytes)
            ))
        } else if charge.raise_to(bytes + overhead_bytes(&request), &limits) {
            return Ok(Admitted { request, caller, hop, charge });
        } else {
            overload()
        };
        let refusal = Reply::Error(refusal);
        if hop == Hop::First {
            self.metrics.count(&refusal, Duration::ZERO);
        }
        Err(Box::new(self.respond(request.call_id, refusal)))
    }

    pub(super) async fn handle(&self, admitted: Admitted) -> (v1::Response, Charge) {
        let Admitted { request, caller, hop, mut charge } = admitted;
        let (call_id, known_members) = (request.call_id, request.members_version);
        let (started, mut leader_address) = (Instant::now(), String::new());
        let reply = self.router.answer(request, caller, hop, &mut leader_address).await;
        let mut reply = reply.unwrap_or_else(Reply::Error);
        // Any request may be sent again, so a reply that there is no room for can be dropped.
        if !charge.raise_to(reply.encoded_len() as u64, &self.applied.limits()) {
            reply = Reply::Error(overload());
        }
        if hop == Hop::First {
            self.metrics.count(&reply, started.elapsed());
        }
        let new_members = known_members.and_then(|known| self.applied.voters_after(known));
        (v1::Response { leader_address, new_members, ..self.respond(call_id, reply) }, charge)
    }

    fn respond(&self, call_id: u64, reply: Reply) -> v1::Response {
        let cluster_id = self.router.identity.cluster_id().unwrap_or_default().to_owned();
        v1::Response { call_id, cluster_id, kind: Some(reply), ..v1::Response::default() }
    }
}
