//! One stream to one coordinator, with many calls on it. Once broken it stays broken.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_proto::v1::{self, coordinator_client::CoordinatorClient};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Uri};

use crate::{Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The kernel accepts connections for a frozen node. This leaves it soon, whatever a call's deadline.
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);
/// Pings are what ends a long wait on a coordinator that is frozen or cut off.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const RESPONSE_BYTES: usize = 16 << 20;
const NO_ANSWER: &str = "no answer in time";

pub(crate) struct Wire {
    pub address: String,
    requests: mpsc::UnboundedSender<v1::Request>,
    calls: Arc<Calls>,
    task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Calls {
    waiting: Mutex<Waiting>,
    broken: OnceLock<String>,
}

#[derive(Default)]
struct Waiting {
    last_id: u64,
    callers: HashMap<u64, oneshot::Sender<v1::Response>>,
}

impl Wire {
    /// Connects in the background. Calls made meanwhile wait for that.
    pub fn open(address: String) -> Self {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let calls = Arc::<Calls>::default();
        let task = tokio::spawn({
            let (address, calls) = (address.clone(), calls.clone());
            async move {
                let why = match exchange(&address, outgoing, &calls).await {
                    Ok(()) => "it closed the connection".to_owned(),
                    Err(error) => root_cause(&*error),
                };
                calls.fail(why);
            }
        });
        Self { address, requests, calls, task: AbortOnDropHandle::new(task) }
    }

    /// A call that misses its deadline breaks the wire. The error says why the wire broke.
    pub async fn call(
        &self,
        mut request: v1::Request,
        limit: Duration,
    ) -> std::result::Result<v1::Response, String> {
        let (caller, response) = oneshot::channel();
        {
            let mut waiting = self.calls.waiting.lock();
            if let Some(why) = self.calls.broken.get() {
                return Err(why.clone());
            }
            waiting.last_id += 1;
            request.call_id = waiting.last_id;
            waiting.callers.insert(request.call_id, caller);
        }
        _ = self.requests.send(request);
        let Ok(Ok(response)) = tokio::time::timeout(limit, response).await else {
            self.task.abort();
            return Err(self.calls.fail(NO_ANSWER.into()));
        };
        Ok(response)
    }

    pub fn is_broken(&self) -> bool {
        self.calls.broken.get().is_some()
    }
}

impl Calls {
    /// Returns the first reason given.
    fn fail(&self, why: String) -> String {
        let mut waiting = self.waiting.lock();
        let first = self.broken.get_or_init(|| why).clone();
        waiting.callers.clear();
        first
    }
}

async fn exchange(
    address: &str,
    outgoing: mpsc::UnboundedReceiver<v1::Request>,
    calls: &Calls,
) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let endpoint = Channel::builder(uri(address)?)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true);
    let mut client =
        CoordinatorClient::new(endpoint.connect().await?).max_decoding_message_size(RESPONSE_BYTES);
    let opened = tokio::time::timeout(
        GREETING_TIMEOUT,
        client.stream(UnboundedReceiverStream::new(outgoing)),
    );
    let mut responses = opened.await.or(Err(NO_ANSWER))??.into_inner();
    while let Some(response) = responses.message().await? {
        if let Some(caller) = calls.waiting.lock().callers.remove(&response.call_id) {
            _ = caller.send(response);
        }
    }
    Ok(())
}

/// Checks the addresses that a user gave, and drops blanks and repeats.
pub(crate) fn addresses(
    endpoints: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Vec<String>> {
    let mut addresses = Vec::new();
    for endpoint in endpoints {
        let address = endpoint.as_ref().trim().to_owned();
        if !address.is_empty() && !addresses.contains(&address) {
            uri(&address)?;
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        return Err(Error::new(ErrorKind::InvalidArgument, "no endpoints were given"));
    }
    Ok(addresses)
}

fn uri(address: &str) -> Result<Uri> {
    let uri = Uri::builder().scheme("http").authority(address).path_and_query("/").build();
    uri.ok().filter(|uri| uri.port().is_some()).ok_or_else(|| {
        Error::new(ErrorKind::InvalidArgument, format!("the endpoint {address:?} is not host:port"))
    })
}

/// The layers above it say only "transport error".
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_node_that_accepts_and_then_says_nothing_is_left_before_pings_would_tell() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Wire::open(silent.local_addr().unwrap().to_string());
        let broken = wire.call(v1::Request::default(), Duration::MAX).await;
        assert_eq!(broken.unwrap_err(), NO_ANSWER);
    }
}
