//! A standing connection to each other member, and what its use shows of the link.
//!
//! An election cannot wait for handshakes on a long link, so these are opened ahead of need. They
//! carry only small calls: votes, pulses and statuses.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_proto::v1::{Member, NodeStatus};
use parking_lot::Mutex;
use tonic::Status;

use super::line::{Dialer, no_answer};
use super::peer::Peer;
use crate::types::Location;

/// A round trip is the least of this many, so that a busy moment does not pass for a long link.
const SAMPLES: usize = 3;
/// What a call is given on top, if it must first connect.
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
/// How many calls it may take to be refused by a process that has died. The first may use a connection
/// that has just broken, and the second may reach its port just before that closes.
const PROBES: usize = 3;

pub(crate) struct Neighbours {
    dialer: Dialer,
    election_timeout: Duration,
    links: Mutex<HashMap<u64, Link>>,
}

struct Link {
    peer: Arc<Peer>,
    has_answered: bool,
    round_trips: VecDeque<Duration>,
    /// The id of the node that last answered, if that was not this member's.
    stranger: Option<u64>,
}

impl Link {
    fn round_trip(&self) -> Duration {
        self.round_trips.iter().min().copied().unwrap_or_default()
    }
}

impl Neighbours {
    pub fn new(dialer: Dialer, election_timeout: Duration) -> Self {
        Self { dialer, election_timeout, links: Mutex::default() }
    }

    pub(super) fn peer(&self, id: u64, location: &Location) -> Arc<Peer> {
        self.with_link(id, location, |link| link.peer.clone())
    }

    /// After a failure the next call gets a new connection, since the old one may be dead with no
    /// sign of it.
    pub(super) async fn call<T, F>(
        &self,
        member: &Member,
        call: impl FnOnce(Arc<Peer>) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let location = &member.into();
        let (peer, limit) = self.with_link(member.id, location, |link| {
            let connecting = if link.has_answered { Duration::ZERO } else { HANDSHAKE_TIME };
            (link.peer.clone(), self.patience(link.round_trip()) + connecting)
        });
        let called = tokio::time::timeout(limit, call(peer.clone())).await;
        let result = called.unwrap_or_else(|_| Err(no_answer()));
        self.with_link(member.id, location, |link| {
            if Arc::ptr_eq(&link.peer, &peer) {
                link.has_answered = result.is_ok();
                if result.is_err() {
                    link.peer = self.connect(location);
                }
            }
        });
        result
    }

    /// The error is for people.
    pub async fn status(&self, member: &Member) -> Result<NodeStatus, String> {
        let (location, began) = (&member.into(), Instant::now());
        let was_open = self.with_link(member.id, location, |link| link.has_answered);
        let status = self.call(member, async |peer| peer.status().await).await;
        let node = status.as_ref().ok().and_then(|status| status.node.as_ref());
        // One that advertises this very address has come to replace the member, and the address is right.
        let stranger = node.filter(|node| node.address != member.address).map(|node| node.id);
        let stranger = stranger.filter(|&id| id != member.id);
        let is_member = node == Some(member);
        self.with_link(member.id, location, |link| {
            if status.is_ok() && !is_member {
                // The name may lead to the right node by the next call.
                (link.peer, link.has_answered) = (self.connect(location), false);
            }
            // A first call includes the handshake, and still says more than no figure at all.
            if status.is_ok() && (was_open || link.round_trips.is_empty()) {
                link.round_trips.truncate(SAMPLES - 1);
                link.round_trips.push_front(began.elapsed());
            }
            if std::mem::replace(&mut link.stranger, stranger) != stranger && stranger.is_some() {
                let Member { id, address, .. } = member;
                tracing::warn!(member = id, address, answered = stranger, "reached the wrong node");
            }
        });
        let status = status.map_err(|status| allot_transport::describe(&status))?;
        if is_member { Ok(status) } else { Err("another node answers there".into()) }
    }

    /// Whether nothing listens at its address.
    pub(super) async fn refuses(&self, member: &Member) -> bool {
        for _ in 0..PROBES {
            match self.call(member, async |peer| peer.status().await).await {
                Ok(_) => return false,
                Err(why) if allot_transport::is_refused(&why) => return true,
                Err(_) => {}
            }
        }
        false
    }

    /// Zero until it has answered.
    pub fn round_trip(&self, id: u64) -> Duration {
        self.links.lock().get(&id).map(Link::round_trip).unwrap_or_default()
    }

    /// The member that is furthest away, of those that answer.
    pub fn furthest(&self) -> Option<(Duration, u64)> {
        let links = self.links.lock();
        let open = links.iter().filter(|(_, link)| link.has_answered);
        open.map(|(&id, link)| (link.round_trip(), id)).max()
    }

    /// Whether the round trip is from more than one call, and so has no handshake in it.
    pub fn is_measured(&self, id: u64) -> bool {
        self.links.lock().get(&id).is_some_and(|link| link.round_trips.len() > 1)
    }

    /// The id of another node that answers at this member's address.
    pub fn stranger_at(&self, id: u64) -> Option<u64> {
        self.links.lock().get(&id)?.stranger
    }

    pub fn keep_only(&self, members: &[Member]) {
        self.links.lock().retain(|&id, _| members.iter().any(|member| member.id == id));
    }

    /// How long an open connection may take to answer.
    pub fn patience(&self, round_trip: Duration) -> Duration {
        2 * (self.election_timeout + round_trip)
    }

    fn with_link<T>(&self, id: u64, location: &Location, act: impl FnOnce(&mut Link) -> T) -> T {
        // An id is used only once, so a member's location never changes.
        act(self.links.lock().entry(id).or_insert_with(|| Link {
            peer: self.connect(location),
            has_answered: false,
            round_trips: VecDeque::new(),
            stranger: None,
        }))
    }

    fn connect(&self, location: &Location) -> Arc<Peer> {
        Arc::new(Peer(self.dialer.open(location.clone())))
    }
}
