//! Bounds a node's connections, and the bytes of the requests and replies that it holds for them.
//!
//! A connection may take an eighth of `buffer_bytes`. One that holds little is served even when all
//! of that is gone, so that a flood on some connections does not stop the work on others.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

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

/// What one request, or its reply, counts against its connection and its node.
pub(crate) struct Charge {
    bytes: u64,
    connection: Arc<AtomicU64>,
    node: Arc<AtomicU64>,
}

impl Charge {
    pub(super) fn new(connection: &Arc<AtomicU64>, budget: &Budget) -> Self {
        Self { bytes: 0, connection: connection.clone(), node: budget.bytes.clone() }
    }

    /// Returns false, and changes nothing, if there is no room.
    pub fn raise_to(&mut self, bytes: u64, limits: &Limits) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let others = self.connection.load(Relaxed) - self.bytes;
        let has_share = others + bytes <= limits.buffer_bytes / SHARES
            && self.node.load(Relaxed) + more <= limits.buffer_bytes;
        // A client must be able to renew its lease while its one large write waits.
        let beside_bytes = if bytes < SMALL_BYTES { limits.request_bytes } else { 0 };
        let has_room = more == 0 || others < ASSURED_BYTES + beside_bytes || has_share;
        if has_room {
            self.add(more);
        }
        has_room
    }

    pub(super) fn clear(&mut self) {
        let bytes = std::mem::take(&mut self.bytes);
        self.connection.fetch_sub(bytes, Relaxed);
        self.node.fetch_sub(bytes, Relaxed);
    }

    /// For bytes that are there already, room or not.
    pub(super) fn add(&mut self, bytes: u64) {
        self.connection.fetch_add(bytes, Relaxed);
        self.node.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}
