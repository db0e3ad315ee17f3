//! Raft between coordinators, over gRPC.

mod client;
mod followers;
mod neighbours;
mod network;
mod service;

use std::time::Duration;

pub(crate) use client::Peer;
pub(crate) use followers::Followers;
pub(crate) use neighbours::Neighbours;
pub(crate) use network::Network;
pub(crate) use service::PeerService;

const CLUSTER_HEADER: &str = "allot-cluster";
const DIRECTORY_HEADER: &str = "allot-directory";
const PULSE_HEADER: &str = "allot-pulse";

/// Above a request to a follower, or a forwarded page, with its last and largest item.
pub(crate) const MESSAGE_BYTES: usize = 16 << 20;
/// h2 closes a connection on which more small messages wait than one for each 512 bytes of its window.
/// A follower forwards the requests of all its clients on one.
pub(crate) const WINDOW_BYTES: u32 = 16 << 20;

/// Pings end a connection to a peer that is frozen or cut off, and every call on it.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// For a peer that answers pings but does not move, as with a stalled disk.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
