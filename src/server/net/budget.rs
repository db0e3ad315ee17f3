//! Bounds a node's connections, and the bytes of the requests and replies that it holds for them.
//!
//! A connection may take an eighth of `buffer_bytes`. One that holds little is served even when all
//! of that is gone, so that a flood on some connections does not stop the work on others.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allot_proto::internal::Limits;
use rustix::process::{Resource, getrlimit};

const SHARES: u64 = 8;
const ASSURED_BYTES: u64 = 64 << 10;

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

    pub fn seat(&self, limits: &Limits) -> Option<Seat> {
        let seated = self.connections.fetch_add(1, Relaxed);
        Some(Seat(self.connections.clone())).filter(|_| seated < self.most_connections(limits))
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
        let has_room = more == 0 || others < ASSURED_BYTES || has_share;
        if has_room {
            self.add(more);
        }
        has_room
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
        self.connection.fetch_sub(self.bytes, Relaxed);
        self.node.fetch_sub(self.bytes, Relaxed);
    }
}
