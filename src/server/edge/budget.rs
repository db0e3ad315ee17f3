//! Bounds a node's connections, and the bytes of the requests and replies that it holds for them.
//!
//! A connection may take an eighth of `buffer_bytes`. One that holds little is served even when all
//! of that is gone, so that a flood on some connections does not stop the work on others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, Ordering};

use allot_proto::internal::Limits;
use allot_proto::v1;
use rustix::process::{Resource, getrlimit};

use crate::requests::SMALL_BYTES;
use crate::state::Applied;

const SHARES: u64 = 8;
const ASSURED_BYTES: u64 = 64 << 10;
/// Beyond `connections`, so that an operator can still look, and free what is stuck.
const RESERVED_CONNECTIONS: u64 = 8;

pub(crate) struct Budget {
    node_id: u64,
    /// It has the limits.
    applied: Arc<Applied>,
    connections: Arc<AtomicU64>,
    bytes: Arc<AtomicU64>,
    /// How many files the process may open.
    pub(super) files: u64,
}

impl Budget {
    pub fn new(node_id: u64, applied: Arc<Applied>) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self { node_id, applied, connections: Arc::default(), bytes: Arc::default(), files }
    }

    pub(super) fn limits(&self) -> Limits {
        self.applied.limits()
    }

    pub(super) fn free_tickets(&self) -> u64 {
        self.most_connections().saturating_sub(self.connections.load(Relaxed))
    }

    pub(super) fn ticket(&self, may_use_reserve: bool) -> Option<Ticket> {
        let reserve = if may_use_reserve { RESERVED_CONNECTIONS } else { 0 };
        let given = self.connections.fetch_add(1, Relaxed);
        let ticket = Ticket(self.connections.clone());
        (given < self.most_connections() + reserve).then_some(ticket)
    }

    /// How much is used of the limits that each node applies for itself.
    pub(super) fn usage(&self) -> [v1::Limit; 2] {
        let (limits, most) = (self.limits(), self.most_connections());
        let connections = v1::Limit {
            name: "connections".into(),
            value: limits.connections,
            used: Some(self.connections.load(Relaxed)),
            lowered: (most < limits.connections)
                .then(|| v1::LoweredLimit { value: most, cause: self.too_few_files() }),
        };
        let buffers = v1::Limit {
            name: "buffer_bytes".into(),
            value: limits.buffer_bytes,
            used: Some(self.bytes.load(Relaxed)),
            lowered: None,
        };
        [connections, buffers]
    }

    /// Connections get half the files at most, since the node stops if RocksDB cannot open one.
    fn most_connections(&self) -> u64 {
        self.limits().connections.min(self.files / 2)
    }

    fn too_few_files(&self) -> String {
        format!(
            "node {} may open only {} files, and gives half to clients. Raise that with \
             `ulimit -n` or LimitNOFILE, and restart it",
            self.node_id, self.files
        )
    }
}

/// A client's connection holds one of these for as long as it lasts.
pub(super) struct Ticket(Arc<AtomicU64>);

impl Drop for Ticket {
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
pub(super) struct Charge {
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
