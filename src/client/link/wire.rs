//! A *wire* is one gRPC stream to one coordinator, which many calls share.
//!
//! Each request carries an id, by which its response finds the caller. A wire never reconnects:
//! when it breaks, every call on it fails, and the link opens another.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_proto::RESERVED_HEADER;
use allot_proto::v1::{self, coordinator_client::CoordinatorClient};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use crate::dialer::{CONNECT_TIMEOUT, Dialer, failure, no_answer};
use crate::{Error, ErrorKind, Result};

const RESPONSE_BYTES: usize = 16 << 20;
/// Other nodes are asked after twice this. By default they elect a new leader after 500 ms of silence,
/// and the question is then waiting there.
const LEAST_PATIENCE: Duration = Duration::from_millis(225);
const MOST_PATIENCE: Duration = Duration::from_secs(4);

pub(crate) struct Wire {
    pub address: String,
    requests: mpsc::UnboundedSender<v1::Request>,
    calls: Arc<Calls>,
    task: AbortOnDropHandle<()>,
    /// Held by the one call that looks into a silence.
    pub inquiry: tokio::sync::Mutex<()>,
    patience: Mutex<Duration>,
    opened_at: Instant,
    /// Whether it was silent while another wire answered.
    pub was_outrun: AtomicBool,
}

struct Calls {
    waiting: Mutex<Waiting>,
    broken: OnceLock<Error>,
    /// When the last response came, to any call.
    heard_at: watch::Sender<Instant>,
    /// No silence before this time is a cause for doubt.
    grace_end: Mutex<Instant>,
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
        let (opened_at, (waiting, broken)) = (Instant::now(), Default::default());
        let (heard_at, grace_end) = (watch::Sender::new(opened_at), Mutex::new(opened_at));
        let calls = Arc::new(Calls { waiting, broken, heard_at, grace_end });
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
        let (inquiry, was_outrun) = Default::default();
        Self { address, requests, calls, task, inquiry, patience, opened_at, was_outrun }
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

    /// Whether it had the time to connect, and has never answered.
    pub fn was_mute(&self) -> bool {
        *self.calls.heard_at.borrow() == self.opened_at
            && self.opened_at.elapsed() >= CONNECT_TIMEOUT
    }

    pub fn grace_end(&self) -> Instant {
        *self.calls.grace_end.lock()
    }

    pub fn spare_until(&self, time: Instant) {
        let mut end = self.calls.grace_end.lock();
        *end = time.max(*end);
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
    let too_long = async {
        sleep(CONNECT_TIMEOUT).await;
        let grace_end = *calls.grace_end.lock();
        sleep_until(grace_end).await;
    };
    let mut responses = tokio::select! {
        biased;
        opened = client.stream(requests) => opened.map_err(failure)?.into_inner(),
        () = too_long => return Err(no_answer()),
    };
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
