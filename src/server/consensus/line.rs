//! A gRPC connection to one other coordinator.
//!
//! Each call on it names the cluster, and the data directory that the caller takes to be at the other
//! end. So a node that has taken over the address of another is never mistaken for it.

use std::sync::Arc;
use std::time::Duration;

use allot_proto::internal::peer_client::PeerClient;
use allot_transport::{Network, Security};
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use super::identity::Identity;
use crate::types::Location;

pub(crate) const CLUSTER_HEADER: &str = "allot-cluster";
pub(crate) const DIRECTORY_HEADER: &str = "allot-directory";
pub(crate) const PULSE_HEADER: &str = "allot-pulse";

/// Above a request to a follower, or a forwarded page, with its last and largest item.
pub(crate) const MESSAGE_BYTES: usize = 16 << 20;
/// h2 closes a connection on which more small messages wait than one for each 512 bytes of its window.
/// A follower forwards the requests of all its clients on one.
pub(crate) const WINDOW_BYTES: u32 = 16 << 20;

/// Pings end a connection to a peer that is frozen or cut off, and every call on it.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// For a peer that answers pings but does not move, as with a stalled disk.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Dialer {
    pub identity: Arc<Identity>,
    pub security: Security,
    pub network: Arc<dyn Network>,
}

impl Dialer {
    /// It connects on first use.
    pub fn open(&self, location: Location) -> Line {
        Line { client: self.dial(&location.address).into(), location, dialer: self.clone() }
    }

    fn dial(&self, address: &str) -> Result<PeerClient<Channel>, Status> {
        let client = allot_transport::uri(address).map(|uri| {
            let endpoint = Channel::builder(uri)
                .connect_timeout(CONNECT_TIMEOUT)
                .initial_connection_window_size(WINDOW_BYTES)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT);
            PeerClient::new(self.security.clone().channel_over(self.network.clone(), &endpoint))
                .max_decoding_message_size(MESSAGE_BYTES)
        });
        client.ok_or_else(|| Status::invalid_argument("the address is not host:port"))
    }
}

pub(crate) struct Line {
    pub location: Location,
    dialer: Dialer,
    /// The error is that of a malformed address.
    client: Mutex<Result<PeerClient<Channel>, Status>>,
}

impl Line {
    pub fn client(&self) -> Result<PeerClient<Channel>, Status> {
        self.client.lock().clone()
    }

    /// Hangs up if the wrong node has answered. Its connection is sound, and so would outlast the
    /// stale name that led there.
    pub fn note_failure(&self, why: &Status) {
        if why.code() == Code::FailedPrecondition {
            *self.client.lock() = self.dialer.dial(&self.location.address);
        }
    }

    pub fn request<T>(&self, message: T) -> Result<Request<T>, Status> {
        let mut request = Request::new(message);
        let cluster_id = self.dialer.identity.cluster_id().unwrap_or_default();
        for (header, id) in
            [(CLUSTER_HEADER, cluster_id), (DIRECTORY_HEADER, &self.location.directory_id)]
        {
            let id = id.parse().map_err(|_| Status::invalid_argument("a malformed id"))?;
            request.metadata_mut().insert(header, id);
        }
        Ok(request)
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let response = timeout(limit, call).await;
    response.map_err(|_| no_answer())?.map(Response::into_inner)
}

pub(super) fn no_answer() -> Status {
    Status::deadline_exceeded("no answer in time")
}

/// The failure of a call that may be tried again.
pub(crate) fn unavailable(why: impl ToString) -> Status {
    Status::unavailable(why.to_string())
}
