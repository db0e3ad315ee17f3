//! Gets a request to the cluster, and sends it again until some coordinator gives a definite
//! answer.
//!
//! The *link* uses one connection at a time, called a *wire*. When that fails it tries the next
//! address, and when a follower answers it tries to move to the leader. It accepts answers only
//! from the cluster that it first reached.
//!
//! A request may so arrive more than once. The link only reports that it was resent; `session`
//! numbers the writes so that each acts once.

mod silence;
mod size;
mod wire;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_proto::v1::{self, ErrorCode, read, read_reply, request, response};
use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::dialer::{Dialer, no_answer};
use crate::error::extract;
use crate::{Error, ErrorKind, Result, millis};
use silence::Grace;
pub(crate) use size::{PAYLOAD_BYTES, check_size};
use wire::Wire;

/// For a coordinator that answers other calls, and never this one.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(60);
/// How long a follower's client leaves between its tries to reach the leader itself.
const MOVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long one read waits on the cluster before it is sent again.
pub(crate) const READ_WAIT: Duration = Duration::from_secs(20);
/// Longer than an election, which is not worth a warning.
const QUIET_OUTAGE: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    /// That of the first cluster to answer. No other is ever accepted.
    cluster_id: OnceLock<String>,
    dialer: Dialer,
    state: Mutex<State>,
}

struct State {
    /// The user's. They are kept, since the members' own addresses may be out of reach.
    endpoints: Vec<String>,
    members: v1::Members,
    wire: Arc<Wire>,
    /// What went wrong at each address since the last answer.
    failures: BTreeMap<String, Error>,
    warned: bool,
    /// None while it tries.
    next_move: Option<Instant>,
}

impl State {
    fn addresses(&self) -> Vec<&String> {
        let learned = self.members.members.iter().map(|member| &member.address);
        let learned = learned.filter(|address| !self.endpoints.contains(address));
        self.endpoints.iter().chain(learned).collect()
    }

    /// The kind of error that makes more attempts pointless. One stray node is never enough.
    fn verdict(&self) -> Option<ErrorKind> {
        let kind_at = |address| self.failures.get(address).map(Error::kind);
        let members = &self.members.members;
        if members.is_empty() {
            let refusal = |address| kind_at(address).filter(|&kind| kind != ErrorKind::Unavailable);
            return self.endpoints.iter().map(refusal).collect::<Option<Vec<_>>>()?.pop();
        }
        let foreign = members
            .iter()
            .filter(|member| kind_at(&member.address) == Some(ErrorKind::WrongCluster));
        (2 * foreign.count() > members.len()).then_some(ErrorKind::WrongCluster)
    }

    /// Addresses that failed alike are named together.
    fn describe_outage(&self) -> String {
        let mut failures = self.failures.clone();
        failures.entry(self.wire.address.clone()).or_insert_with(no_answer);
        let failures =
            Vec::from_iter(failures.iter().map(|(address, why)| (&**address, why.to_string())));
        let tried = failures.chunk_by(|one, next| one.1 == next.1).map(|alike| {
            let addresses: Vec<_> = alike.iter().map(|&(address, _)| address).collect();
            format!("{} ({})", addresses.join(", "), alike[0].1)
        });
        format!("cannot reach the cluster. Tried {}", tried.collect::<Vec<_>>().join(", "))
    }
}

pub(crate) struct Answer {
    pub reply: Result<response::Kind>,
    /// Whether an earlier attempt went unanswered, and so may have acted.
    pub resent: bool,
}

/// Why an attempt got no definite answer.
enum Setback {
    /// The cluster is there, and has no room now.
    Shed(Error),
    /// Another coordinator may do better.
    Failed(Error),
}

fn backoff(first: Duration, longest: Duration) -> impl Iterator<Item = Duration> {
    let pauses = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
    pauses.with_jitter().without_max_times().build()
}

impl Link {
    /// Succeeds once a leader with a quorum has answered.
    pub async fn connect(
        endpoints: Vec<String>,
        dialer: Dialer,
        limit: Duration,
    ) -> Result<Arc<Self>> {
        let state = Mutex::new(State {
            wire: Arc::new(Wire::open(&dialer, endpoints[0].clone())),
            endpoints,
            members: v1::Members::default(),
            failures: BTreeMap::new(),
            warned: false,
            next_move: Some(Instant::now()),
        });
        let link = Arc::new(Self { cluster_id: OnceLock::new(), dialer, state });
        let ping = async { link.call(request::Kind::Ping(v1::Ping {})).await.reply };
        let members = extract!(response::Kind::Members, link.within(limit, ping).await?)?;
        link.state.lock().members = members;
        Ok(link)
    }

    /// Gives up only on a cluster that refuses to connect, or has been replaced. Every request is
    /// safe to send again.
    pub async fn call(self: &Arc<Self>, kind: request::Kind) -> Answer {
        let wait = match &kind {
            request::Kind::Read(read) => Duration::from_millis(read.wait_ms),
            _ => Duration::ZERO,
        };
        let mut pauses = backoff(Duration::from_millis(5), Duration::from_millis(200));
        let mut overload_pauses = backoff(Duration::from_millis(25), Duration::from_secs(1));
        let (mut failing_since, mut resent) = (None, false);
        let (mut round_began, mut tried) = (Instant::now(), 0);
        let mut grace = Grace::default();
        loop {
            let wire = self.state.lock().wire.clone();
            grace.extend_to(&wire);
            let why = match self.attempt(&wire, kind.clone(), wait).await {
                Ok(reply) => return Answer { reply, resent },
                Err(Setback::Failed(why)) => why,
                Err(Setback::Shed(why)) => {
                    self.state.lock().failures.insert(wire.address.clone(), why);
                    tokio::time::sleep(overload_pauses.next().unwrap_or_default()).await;
                    resent = true;
                    continue;
                }
            };
            grace.learn_from(&wire);
            resent |= why.kind() != ErrorKind::WrongCluster;
            if let Err(error) =
                self.rotate(&wire, why, *failing_since.get_or_insert_with(Instant::now))
            {
                return Answer { reply: Err(error), resent };
            }
            // Only a whole round that fails fast is paused. In an election the nodes hold requests.
            tried += 1;
            if tried >= self.state.lock().addresses().len() {
                tokio::time::sleep_until(round_began + pauses.next().unwrap_or_default()).await;
                (round_began, tried) = (Instant::now(), 0);
            }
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
        check_size(&read)?;
        let reply = self.call(request::Kind::Read(read)).await.reply?;
        extract!(response::Kind::Read, reply)?.kind.ok_or_else(Error::unexpected_reply)
    }

    /// Puts a limit on calls that change nothing.
    pub async fn within<T>(
        &self,
        limit: Duration,
        calls: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let finished = timeout(limit, calls).await;
        finished.map_err(|_| Error::new(ErrorKind::Unavailable, self.describe_outage()))?
    }

    pub fn describe_outage(&self) -> String {
        self.state.lock().describe_outage()
    }

    /// The addresses that it knows, to ask each node by itself.
    pub fn nodes(&self) -> (&Dialer, Vec<String>) {
        (&self.dialer, self.state.lock().addresses().into_iter().cloned().collect())
    }

    /// `wait` is how long the request asks the cluster to hold it.
    async fn attempt(
        self: &Arc<Self>,
        wire: &Wire,
        kind: request::Kind,
        wait: Duration,
    ) -> std::result::Result<Result<response::Kind>, Setback> {
        let sent_at = Instant::now();
        let response = tokio::select! {
            biased;
            response = timeout(wait + LONGEST_ATTEMPT, wire.call(self.request(kind))) => {
                response.unwrap_or_else(|_| Err(wire.abandon()))
            }
            () = self.outlast(wire, sent_at + wait) => Err(wire.abandon()),
        };
        let response = response.map_err(Setback::Failed)?;
        if wait.is_zero() {
            wire.note_answer_time(sent_at.elapsed());
        }
        let reply = match response.kind {
            Some(response::Kind::Error(error)) => match error.code() {
                _ if error.is_overload => return Err(Setback::Shed(Error::refusal(error))),
                ErrorCode::Unavailable | ErrorCode::WrongCluster => {
                    return Err(Setback::Failed(Error::refusal(error)));
                }
                _ => Err(Error::refusal(error)),
            },
            kind => kind.ok_or_else(Error::unexpected_reply),
        };
        self.cluster_id.get_or_init(|| response.cluster_id);
        let mut state = self.state.lock();
        state.failures.clear();
        if let Some(members) =
            response.new_members.filter(|new| new.version > state.members.version)
        {
            state.members = members;
        }
        if std::mem::take(&mut state.warned) {
            tracing::info!("reached the cluster again");
        }
        if !response.leader_address.is_empty()
            && state.next_move.take_if(|due| *due <= Instant::now()).is_some()
        {
            tokio::spawn(self.clone().move_to(response.leader_address));
        }
        Ok(reply)
    }

    /// The leader may be out of this client's reach, so the follower serves until it has answered.
    async fn move_to(self: Arc<Self>, leader: String) {
        let (began, wire) = (Instant::now(), Wire::open(&self.dialer, leader));
        let pong = timeout(LONGEST_ATTEMPT, self.ping(&wire)).await;
        let mut state = self.state.lock();
        // A leader that is slow to greet may have a crowd at its door.
        state.next_move = Some(Instant::now() + MOVE_INTERVAL + 4 * began.elapsed());
        if matches!(pong, Ok(Ok(())))
            && (state.wire.address != wire.address || state.wire.is_broken())
        {
            state.wire = Arc::new(wire);
        }
    }

    /// Succeeds if a leader with a quorum answers by this way.
    async fn ping(&self, wire: &Wire) -> Result<()> {
        match wire.call(self.request(request::Kind::Ping(v1::Ping {}))).await?.kind {
            Some(response::Kind::Members(_)) => Ok(()),
            Some(response::Kind::Error(error)) => Err(Error::refusal(error)),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Moves on to the next address, unless another call has already left the one that failed.
    fn rotate(&self, failed: &Arc<Wire>, why: Error, failing_since: Instant) -> Result<()> {
        let mut state = self.state.lock();
        state.failures.insert(failed.address.clone(), why);
        if Arc::ptr_eq(&state.wire, failed) {
            let addresses = state.addresses();
            let position = addresses.iter().position(|address| **address == failed.address);
            let next = addresses[position.map_or(0, |position| (position + 1) % addresses.len())];
            state.wire = Arc::new(Wire::open(&self.dialer, next.clone()));
        }
        if let Some(kind) = state.verdict() {
            return Err(Error::new(kind, state.describe_outage()));
        }
        if failing_since.elapsed() > QUIET_OUTAGE && !std::mem::replace(&mut state.warned, true) {
            tracing::warn!("{}. Still trying", state.describe_outage());
        }
        Ok(())
    }

    fn request(&self, kind: request::Kind) -> v1::Request {
        let cluster_id = self.cluster_id.get().cloned().unwrap_or_default();
        let members_version = Some(self.state.lock().members.version);
        v1::Request { call_id: 0, cluster_id, members_version, kind: Some(kind) }
    }
}
