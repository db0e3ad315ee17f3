//! The clients' gRPC service: single calls, and streams that carry many requests at once.

use std::sync::Arc;

use allot_proto::v1::{self, coordinator_server};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::task::JoinSet;
use tonic::{Request, Response, Status, Streaming};

use super::budget::Charge;
use super::connection::Connection;
use super::intake::Intake;
use crate::routing::Hop;

pub(super) struct ClientService(pub Arc<Intake>);

#[tonic::async_trait]
impl coordinator_server::Coordinator for ClientService {
    type StreamStream = BoxStream<'static, Result<v1::Response, Status>>;

    async fn call(&self, request: Request<v1::Request>) -> Result<Response<v1::Response>, Status> {
        let connection = Connection::of(&request);
        Ok(self.0.call(request.into_inner(), connection.caller(), Hop::First, &connection).await)
    }

    async fn stream(
        &self,
        requests: Request<Streaming<v1::Request>>,
    ) -> Result<Response<Self::StreamStream>, Status> {
        let exchange = Exchange {
            intake: self.0.clone(),
            connection: Connection::of(&requests),
            requests: requests.into_inner().fuse(),
            under_way: JoinSet::new(),
        };
        let responses = stream::try_unfold(exchange, async |mut exchange| {
            Ok(exchange.next_response().await?.map(|response| (response, exchange)))
        });
        Ok(Response::new(responses.boxed()))
    }
}

/// One stream. It is polled only while its client reads, so one that stops is not read from either.
struct Exchange {
    intake: Arc<Intake>,
    connection: Arc<Connection>,
    requests: stream::Fuse<Streaming<v1::Request>>,
    /// Each request has a task of its own. If the stream drove them, a client that stopped reading
    /// could leave one holding its place in the queue for the ledger's lock.
    under_way: JoinSet<(v1::Response, Charge)>,
}

impl Exchange {
    async fn next_response(&mut self) -> Result<Option<v1::Response>, Status> {
        loop {
            let request = tokio::select! {
                biased;
                Some(done) = self.under_way.join_next() => {
                    return Ok(Some(done.map_err(|error| Status::internal(error.to_string()))?.0));
                }
                Some(request) = self.requests.next() => request?,
                else => return Ok(None),
            };
            let (intake, caller) = (self.intake.clone(), self.connection.caller());
            match intake.admit(request, caller, Hop::First, &self.connection) {
                Ok(admitted) => self.under_way.spawn(async move { intake.handle(admitted).await }),
                Err(refusal) => return Ok(Some(*refusal)),
            };
        }
    }
}
