//! One stream to one coordinator, with many calls on it. Once broken it stays broken.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_proto::RESERVED_HEADER;
use allot_proto::v1::{self, coordinator_client::CoordinatorClient};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use crate::dialer::{CONNECT_TIMEOUT, Dialer, failure, no_answer, within};
use crate::{Error, ErrorKind, Result};

const RESPONSE_BYTES: usize = 16 << 20;
const LEAST_PATIENCE: Duration = Duration::from_millis(400);
const MOST_PATIENCE: Duration = Duration::from_secs(4);

pub(crate) struct Wire {
    pub address: String,
    requests: mpsc::UnboundedSender<v1::Request>,
    calls: Arc<Calls>,
    task: AbortOnDropHandle<()>,
    /// Held by the one call that looks into a silence.
    pub inquiry: tokio::sync::Mutex<()>,
    patience: Mutex<Duration>,
    /// No silence before this time is a cause for doubt.
    pub grace_end: Mutex<Instant>,
    /// Whether it was silent while another wire answered.
    pub was_outrun: AtomicBool,
}

struct Calls {
    waiting: Mutex<Waiting>,
    broken: OnceLock<Error>,
    /// When the last response came, to any call.
    heard_at: watch::Sender<Instant>,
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
        let (waiting, broken) = Default::default();
        let calls =
            Arc::new(Calls { waiting, broken, heard_at: watch::Sender::new(Instant::now()) });
        let task = tokio::spawn({
            let (dialer, address, calls) = (dialer.clone(), address.clone(), calls.clone());
            async move {
                let ended = exchange(&dialer, &address, outgoing, &calls).await.err();
                calls.fail(
                    ended.unwrap_or(Error::new(ErrorKind::Unavailable, "it closed the connection")),
                );
            }
        });
        let (task, patience) = (AbortOnDropHandle::new(task), Mutex::new(LEAST_PATIENCE));
        let (grace_end, (inquiry, was_outrun)) = (Mutex::new(Instant::now()), Default::default());
        Self { address, requests, calls, task, inquiry, patience, grace_end, was_outrun }
    }

    /// It has no deadline. The error says why the wire broke.
    pub async fn call(&self, mut request: v1::Request) -> Result<v1::Response> {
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
        response.await.map_err(|_| self.abandon())
    }

    /// Fails every call. Returns why the wire is broken.
    pub fn abandon(&self) -> Error {
        self.task.abort();
        self.calls.fail(no_answer())
    }

    pub fn heard_at(&self) -> watch::Receiver<Instant> {
        self.calls.heard_at.subscribe()
    }

    /// How long a silence is no cause for doubt. It follows the time that answers take, so that the
    /// clients of a busy cluster do not add to its load by asking whether it is there.
    pub fn patience(&self) -> Duration {
        *self.patience.lock()
    }

    pub fn note_answer_time(&self, took: Duration) {
        let mut patience = self.patience.lock();
        *patience = (2 * took).max(*patience / 2).clamp(LEAST_PATIENCE, MOST_PATIENCE);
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
    let mut requests = tonic::Request::new(UnboundedReceiverStream::new(outgoing));
    if dialer.may_use_reserve {
        requests.metadata_mut().insert(RESERVED_HEADER, 1.into());
    }
    // The kernel accepts connections for a frozen node. This leaves it soon, whatever a call's deadline.
    let mut responses = within(CONNECT_TIMEOUT, client.stream(requests)).await?;
    while let Some(response) = responses.message().await.map_err(failure)? {
        calls.heard_at.send_replace(Instant::now());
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
        let broken = wire.call(v1::Request::default()).await;
        assert_eq!(broken.unwrap_err().to_string(), no_answer().to_string());
    }
}
