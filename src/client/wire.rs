//! One stream to one coordinator, with many calls on it. Once broken it stays broken.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_proto::v1::{self, coordinator_client::CoordinatorClient};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use crate::dialer::{CONNECT_TIMEOUT, Dialer, failure, no_answer, within};
use crate::{Error, ErrorKind, Result};

const RESPONSE_BYTES: usize = 16 << 20;

pub(crate) struct Wire {
    pub address: String,
    requests: mpsc::UnboundedSender<v1::Request>,
    calls: Arc<Calls>,
    task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Calls {
    waiting: Mutex<Waiting>,
    broken: OnceLock<Error>,
}

#[derive(Default)]
struct Waiting {
    last_id: u64,
    callers: HashMap<u64, oneshot::Sender<v1::Response>>,
}

impl Wire {
    /// Connects in the background. Calls made meanwhile wait for that.
    pub fn open(dialer: &Dialer, address: String) -> Self {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let calls = Arc::<Calls>::default();
        let task = tokio::spawn({
            let (dialer, address, calls) = (dialer.clone(), address.clone(), calls.clone());
            async move {
                let ended = exchange(&dialer, &address, outgoing, &calls).await.err();
                calls.fail(
                    ended.unwrap_or(Error::new(ErrorKind::Unavailable, "it closed the connection")),
                );
            }
        });
        Self { address, requests, calls, task: AbortOnDropHandle::new(task) }
    }

    /// A call that misses its deadline breaks the wire. The error says why the wire broke.
    pub async fn call(&self, mut request: v1::Request, limit: Duration) -> Result<v1::Response> {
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
            return Err(self.calls.fail(no_answer()));
        };
        Ok(response)
    }

    pub fn is_broken(&self) -> bool {
        self.calls.broken.get().is_some()
    }
}

impl Calls {
    /// Returns the first reason given.
    fn fail(&self, why: Error) -> Error {
        let mut waiting = self.waiting.lock();
        let first = self.broken.get_or_init(|| why).clone();
        waiting.callers.clear();
        first
    }
}

async fn exchange(
    dialer: &Dialer,
    address: &str,
    outgoing: mpsc::UnboundedReceiver<v1::Request>,
    calls: &Calls,
) -> Result<()> {
    let mut client =
        CoordinatorClient::new(dialer.channel(address)?).max_decoding_message_size(RESPONSE_BYTES);
    // The kernel accepts connections for a frozen node. This leaves it soon, whatever a call's deadline.
    let mut responses =
        within(CONNECT_TIMEOUT, client.stream(UnboundedReceiverStream::new(outgoing))).await?;
    while let Some(response) = responses.message().await.map_err(failure)? {
        if let Some(caller) = calls.waiting.lock().callers.remove(&response.call_id) {
            _ = caller.send(response);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_node_that_accepts_and_then_says_nothing_is_left_before_pings_would_tell() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Wire::open(&Dialer::default(), silent.local_addr().unwrap().to_string());
        let broken = wire.call(v1::Request::default(), Duration::MAX).await;
        assert_eq!(broken.unwrap_err().to_string(), no_answer().to_string());
    }
}
