//! The way to the cluster: sends a request until some coordinator gives it a definite answer.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_proto::v1::{self, ErrorCode, read, read_reply, request, response};
use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::extract;
use crate::wire::Wire;
use crate::{Error, ErrorKind, Result, millis};

/// An attempt's deadline starts short, to leave a frozen node soon, and doubles for a slow cluster.
const FIRST_ATTEMPT: Duration = Duration::from_secs(1);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(8);
/// How long one read waits on the cluster before it is sent again.
pub(crate) const READ_WAIT: Duration = Duration::from_secs(20);
/// Longer than an election, which is not worth a warning.
const QUIET_OUTAGE: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    /// That of the first cluster to answer. No other is ever accepted.
    cluster_id: OnceLock<String>,
    state: Mutex<State>,
}

struct State {
    addresses: Vec<String>,
    wire: Arc<Wire>,
    /// What went wrong at each address since the last answer.
    failures: BTreeMap<String, String>,
    warned: bool,
    next_leader_probe: Instant,
}

pub(crate) struct Answer {
    pub reply: Result<response::Kind>,
    /// Whether an earlier attempt went unanswered, and so may have acted.
    pub resent: bool,
}

impl Link {
    /// Succeeds once a leader with a quorum has answered.
    pub async fn connect(addresses: Vec<String>, limit: Duration) -> Result<Arc<Self>> {
        let wire = Arc::new(Wire::open(addresses[0].clone()));
        let (failures, next_leader_probe) = (BTreeMap::new(), Instant::now());
        let state =
            Mutex::new(State { addresses, wire, failures, warned: false, next_leader_probe });
        let link = Arc::new(Self { cluster_id: OnceLock::new(), state });
        let ping = async { link.call(request::Kind::Ping(v1::Ping {})).await.reply };
        let members = extract!(response::Kind::Members, link.within(limit, ping).await?)?.members;
        let addresses = &mut link.state.lock().addresses;
        for member in members {
            if !addresses.contains(&member.address) {
                addresses.push(member.address);
            }
        }
        Ok(link.clone())
    }

    /// Never gives up. Every request is safe to send again.
    pub async fn call(self: &Arc<Self>, kind: request::Kind) -> Answer {
        let wait = match &kind {
            request::Kind::Read(read) => Duration::from_millis(read.wait_ms),
            _ => Duration::ZERO,
        };
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_delay(Duration::from_millis(100))
            .with_jitter()
            .without_max_times()
            .build();
        let (mut limit, mut failing_since) = (FIRST_ATTEMPT, None);
        loop {
            let (wire, sent_at) = (self.state.lock().wire.clone(), Instant::now());
            let why = match self.attempt(&wire, kind.clone(), limit + wait).await {
                Ok(reply) => return Answer { reply, resent: failing_since.is_some() },
                Err(why) => why,
            };
            if sent_at.elapsed() >= limit + wait {
                limit = LONGEST_ATTEMPT.min(2 * limit);
            }
            self.rotate(&wire, why, *failing_since.get_or_insert_with(Instant::now));
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    /// A read that is answered at once.
    pub async fn read(self: &Arc<Self>, kind: read::Kind) -> Result<read_reply::Kind> {
        self.read_for(Duration::ZERO, kind).await
    }

    /// A read that waits a while for its condition. The caller checks that, and asks again.
    pub async fn wait(self: &Arc<Self>, kind: read::Kind) -> Result<read_reply::Kind> {
        self.read_for(READ_WAIT, kind).await
    }

    /// Like [`wait`](Self::wait), for this long.
    pub async fn read_for(
        self: &Arc<Self>,
        wait: Duration,
        kind: read::Kind,
    ) -> Result<read_reply::Kind> {
        let read = v1::Read { wait_ms: millis(wait), kind: Some(kind) };
        crate::session::check_size(&read)?;
        let reply = self.call(request::Kind::Read(read)).await.reply?;
        extract!(response::Kind::Read, reply)?.kind.ok_or_else(Error::unexpected_reply)
    }

    /// Puts a limit on calls that change nothing.
    pub async fn within<T>(
        &self,
        limit: Duration,
        calls: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let finished = tokio::time::timeout(limit, calls).await;
        finished.map_err(|_| Error::new(ErrorKind::Unavailable, self.describe_outage()))?
    }

    pub fn describe_outage(&self) -> String {
        let state = self.state.lock();
        let mut failures = state.failures.clone();
        failures.entry(state.wire.address.clone()).or_insert_with(|| "no answer".into());
        let tried: Vec<_> =
            failures.iter().map(|(address, why)| format!("{address} ({why})")).collect();
        format!("cannot reach the cluster. Tried {}", tried.join(", "))
    }

    /// The outer error is a reason to try elsewhere.
    async fn attempt(
        self: &Arc<Self>,
        wire: &Wire,
        kind: request::Kind,
        limit: Duration,
    ) -> std::result::Result<Result<response::Kind>, String> {
        let response = wire.call(self.request(kind), limit).await?;
        let reply = match response.kind {
            Some(response::Kind::Error(error)) if error.code() == ErrorCode::Unavailable => {
                return Err(error.message);
            }
            Some(response::Kind::Error(error)) => Err(Error::refusal(error)),
            kind => kind.ok_or_else(Error::unexpected_reply),
        };
        self.cluster_id.get_or_init(|| response.cluster_id);
        let mut state = self.state.lock();
        state.failures.clear();
        if std::mem::take(&mut state.warned) {
            tracing::info!("reached the cluster again");
        }
        if !response.leader_address.is_empty() && state.next_leader_probe <= Instant::now() {
            state.next_leader_probe = Instant::now() + FIRST_ATTEMPT;
            tokio::spawn(self.clone().move_to(response.leader_address));
        }
        Ok(reply)
    }

    /// The leader may be out of this client's reach, so the follower serves until it has answered.
    async fn move_to(self: Arc<Self>, leader: String) {
        let wire = Wire::open(leader);
        let pong = wire.call(self.request(request::Kind::Ping(v1::Ping {})), FIRST_ATTEMPT).await;
        if let Ok(v1::Response { kind: Some(response::Kind::Members(_)), .. }) = pong {
            let mut state = self.state.lock();
            if state.wire.address != wire.address || state.wire.is_broken() {
                state.wire = Arc::new(wire);
            }
        }
    }

    /// Moves on to the next address, unless another call has already left the one that failed.
    fn rotate(&self, failed: &Arc<Wire>, why: String, failing_since: Instant) {
        let mut state = self.state.lock();
        state.failures.insert(failed.address.clone(), why);
        if Arc::ptr_eq(&state.wire, failed) {
            let position = state.addresses.iter().position(|address| *address == failed.address);
            let next = position.map_or(0, |position| (position + 1) % state.addresses.len());
            state.wire = Arc::new(Wire::open(state.addresses[next].clone()));
        }
        if failing_since.elapsed() > QUIET_OUTAGE && !std::mem::replace(&mut state.warned, true) {
            drop(state);
            tracing::warn!("{}. Still trying", self.describe_outage());
        }
    }

    fn request(&self, kind: request::Kind) -> v1::Request {
        let cluster_id = self.cluster_id.get().cloned().unwrap_or_default();
        v1::Request { call_id: 0, cluster_id, kind: Some(kind) }
    }
}
