//! Bounds a node's connections, and the bytes of the requests and replies that it holds for them.
//!
//! A connection may take an eighth of `buffer_bytes`. One that holds little is served even when all
//! of that is gone, so that a flood on some connections does not stop the work on others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, Ordering};

use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode};
use rustix::process::{Resource, getrlimit};

const SHARES: u64 = 8;
const ASSURED_BYTES: u64 = 64 << 10;
/// A request below this is cheap to hold and to apply. A claim is, and the renewal of a lease.
pub(crate) const SMALL_BYTES: u64 = 4 << 10;
/// Beyond `connections`, so that an operator can still look, and free what is stuck.
const RESERVED_CONNECTIONS: u64 = 8;

/// The refusal of a request or a reply that there is no room for.
pub(crate) fn overload() -> v1::Error {
    let why = "it holds its limit of requests and unread replies (`buffer_bytes`)";
    v1::Error { is_overload: true, ..ErrorCode::Unavailable.because(why) }
}

pub(crate) struct Budget {
    pub connections: Arc<AtomicU64>,
    pub bytes: Arc<AtomicU64>,
    /// How many files the process may open.
    pub files: u64,
}

impl Budget {
    pub fn new() -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self { connections: Arc::default(), bytes: Arc::default(), files }
    }

    /// Connections get half the files at most, since the node stops if RocksDB cannot open one.
    pub fn most_connections(&self, limits: &Limits) -> u64 {
        limits.connections.min(self.files / 2)
    }

    pub fn free_seats(&self, limits: &Limits) -> u64 {
        self.most_connections(limits).saturating_sub(self.connections.load(Relaxed))
    }

    pub fn seat(&self, limits: &Limits, may_use_reserve: bool) -> Option<Seat> {
        let reserve = if may_use_reserve { RESERVED_CONNECTIONS } else { 0 };
        let seated = self.connections.fetch_add(1, Relaxed);
        let seat = Seat(self.connections.clone());
        (seated < self.most_connections(limits) + reserve).then_some(seat)
    }
}

/// One of the node's connections for clients.
pub(crate) struct Seat(Arc<AtomicU64>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// What one connection's requests and replies count in all.
#[derive(Default)]
pub(super) struct Held {
    bytes: AtomicU64,
    /// Of those, the bytes in charges below `SMALL_BYTES`.
    small_bytes: AtomicU64,
}

/// What one request, or its reply, counts against its connection and its node.
pub(crate) struct Charge {
    bytes: u64,
    connection: Arc<Held>,
    node: Arc<AtomicU64>,
}

impl Charge {
    pub(super) fn new(connection: &Arc<Held>, budget: &Budget) -> Self {
        Self { bytes: 0, connection: connection.clone(), node: budget.bytes.clone() }
    }

    /// Returns false, and changes nothing, if there is no room.
    pub fn raise_to(&mut self, bytes: u64, limits: &Limits) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let others = self.connection.bytes.load(Relaxed) - self.bytes;
        let has_share = others + bytes <= limits.buffer_bytes / SHARES
            && self.node.load(Relaxed) + more <= limits.buffer_bytes;
        // A client must be able to renew its lease while its one large write waits.
        let rivals = match bytes < SMALL_BYTES {
            true => self.connection.small_bytes.load(Relaxed) - self.small_bytes(),
            false => others,
        };
        let has_room = more == 0 || rivals < ASSURED_BYTES || has_share;
        if has_room {
            self.set(self.bytes + more);
        }
        has_room
    }

    /// For bytes that are there already, room or not.
    pub(super) fn set(&mut self, bytes: u64) {
        self.count(AtomicU64::fetch_sub);
        self.bytes = bytes;
        self.count(AtomicU64::fetch_add);
    }

    fn count(&self, change: fn(&AtomicU64, u64, Ordering) -> u64) {
        change(&self.connection.bytes, self.bytes, Relaxed);
        change(&self.connection.small_bytes, self.small_bytes(), Relaxed);
        change(&self.node, self.bytes, Relaxed);
    }

    fn small_bytes(&self) -> u64 {
        if self.bytes < SMALL_BYTES { self.bytes } else { 0 }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
