//! Answers an initiator's calls on a replica.

use std::sync::Arc;
use std::time::Duration;

use allot_transport::Holder;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use prost::Message;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status, Streaming};

use super::*;
use crate::replica::Host;
use crate::wire;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// As when the process has run out of open files.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Never returns. Dropping it closes all connections.
pub async fn answer_calls(listener: TcpListener, host: Arc<Host>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = connections.spawn(speak(stream, host.clone())),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn speak(stream: TcpStream, host: Arc<Host>) {
    let (io, caller) =
        match timeout(HANDSHAKE_TIMEOUT, host.settings.transport.accept(stream)).await {
            Ok(Ok(accepted)) => accepted,
            Ok(Err(error)) => {
                return tracing::warn!(error = format!("{error:#}"), "refused a connection");
            }
            Err(_) => return,
        };
    let mut builder = auto::Builder::new(TokioExecutor::new()).http2_only();
    builder
        .http2()
        .timer(TokioTimer::new())
        // An initiator may be busy or stopped for a while, and its calls cost little meanwhile.
        .keep_alive_interval(10 * PING_INTERVAL)
        .keep_alive_timeout(20 * PING_TIMEOUT)
        .max_concurrent_streams(None)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES);
    let most_bytes = host.settings.memory_bytes;
    let service =
        FlightServiceServer::new(Service { host, caller }).max_decoding_message_size(most_bytes);
    _ = builder.serve_connection(TokioIo::new(io), TowerToHyperService::new(service)).await;
}

struct Service {
    host: Arc<Host>,
    /// None without TLS.
    caller: Option<Holder>,
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

impl Service {
    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        let (headers, own) = (request.metadata(), &self.host.settings.name);
        let meant = headers.get_bin(REPLICA_HEADER).and_then(|name| name.to_bytes().ok());
        if meant.is_none_or(|name| name != own.as_bytes()) {
            return Err(Status::unavailable(format!("replica {own:?} has its address now")));
        }
        let version = headers.get(VERSION_HEADER).and_then(|it| it.to_str().ok()).unwrap_or("none");
        if version != wire::version() {
            return Err(Status::invalid_argument(format!(
                "it has {}, and the initiator has {version}. Run the same allot-sql on both",
                wire::version()
            )));
        }
        Ok(request.into_inner())
    }
}

fn decode<T: Message + Default>(bytes: bytes::Bytes) -> Result<T, Status> {
    T::decode(bytes).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn unused<T>() -> Reply<T> {
    Err(Status::unimplemented("a replica answers only `allot-sql query`"))
}

#[tonic::async_trait]
impl FlightService for Service {
    type DoActionStream = Replies<arrow_flight::Result>;
    type DoGetStream = Replies<FlightData>;
    type DoExchangeStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListActionsStream = Replies<ActionType>;
    type ListFlightsStream = Replies<FlightInfo>;

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let Action { r#type: kind, body } = self.admit(request)?;
        let one = |reply: Vec<u8>| stream::iter([Ok(reply)]).boxed();
        let replies = match kind.as_str() {
            HEALTH => one(self.host.health().encode_to_vec()),
            DESCRIBE => one(self.host.describe(decode(body)?, &self.caller).await?.encode_to_vec()),
            JOIN => {
                self.host.join(decode(body)?, self.caller.clone()).map_ok(|()| Vec::new()).boxed()
            }
            _ => return unused(),
        };
        Ok(Response::new(replies.map_ok(arrow_flight::Result::new).boxed()))
    }

    /// A key is random, and is known only from a commit, so it is all the proof that is needed.
    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let spool = self.host.shelves.fetch(&decode(self.admit(request)?.ticket)?);
        let spool = spool.ok_or_else(|| Status::not_found("it no longer holds that result"))?;
        let messages = spool.messages().map_err(|error| Status::not_found(format!("{error:#}")));
        Ok(Response::new(messages.boxed()))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Replies<FlightData>> {
        unused()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        unused()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        unused()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        unused()
    }

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        unused()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        unused()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        unused()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        unused()
    }
}
