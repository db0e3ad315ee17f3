//! Makes the calls to one replica: for its health, to list its files, to join a scan, and to fetch
//! a result.

use std::time::Duration;

use allot_transport::uri;
use anyhow::{Context, Result};
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightData, Ticket};
use prost::Message;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::transport::Channel;
use tonic::{Code, Extensions, Request, Status, Streaming};

use super::*;
use crate::wire::{self, Describe, Description, Fetch, Health, Join};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection to one replica. It is made on first use, and again after a failure.
#[derive(Clone)]
pub struct Link {
    pub(crate) address: String,
    client: FlightServiceClient<Channel>,
    headers: MetadataMap,
}

impl Link {
    pub fn new(replica: &str, address: &str, transport: &Transport) -> Result<Self> {
        let endpoint = Channel::builder(uri(address).context("its address is not host:port")?)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(8 * WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        let client = FlightServiceClient::new(transport.security()?.channel(&endpoint));
        let mut headers = MetadataMap::new();
        headers.insert(VERSION_HEADER, wire::version().parse()?);
        headers.insert_bin(REPLICA_HEADER, MetadataValue::from_bytes(replica.as_bytes()));
        let client = client.max_decoding_message_size(usize::MAX);
        Ok(Self { address: address.into(), client, headers })
    }

    pub async fn health(&self) -> Result<Health, Status> {
        next(&mut self.act(HEALTH, &()).await?).await
    }

    pub async fn describe(&self, request: &Describe) -> Result<Description, Status> {
        next(&mut self.act(DESCRIBE, request).await?).await
    }

    /// Returns once the replica has announced its files. The inner future ends with its part in the scan.
    pub async fn join(
        &self,
        request: &Join,
    ) -> Result<impl Future<Output = Result<(), Status>> + use<>, Status> {
        let mut replies = self.act(JOIN, request).await?;
        next::<()>(&mut replies).await?;
        Ok(async move { next(&mut replies).await })
    }

    pub(crate) async fn fetch(&self, request: &Fetch) -> Result<Streaming<FlightData>, Status> {
        let ticket = self.request(Ticket::new(request.encode_to_vec()));
        Ok(self.client.clone().do_get(ticket).await?.into_inner())
    }

    async fn act(&self, kind: &str, body: &impl Message) -> Result<Replies, Status> {
        let action = self.request(Action::new(kind, body.encode_to_vec()));
        Ok(self.client.clone().do_action(action).await?.into_inner())
    }

    fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.headers.clone(), Extensions::new(), message)
    }
}

type Replies = Streaming<arrow_flight::Result>;

async fn next<T: Message + Default>(replies: &mut Replies) -> Result<T, Status> {
    let reply = replies.message().await?.ok_or_else(|| Status::unavailable("it has hung up"))?;
    T::decode(reply.body).map_err(|error| Status::internal(error.to_string()))
}

/// Whether the replica itself has said no, and would again.
pub fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::OutOfRange | Code::PermissionDenied)
        && std::error::Error::source(status).is_none()
}
