//! Raft between coordinators, over gRPC.

mod ballots;
mod client;
mod followers;
mod service;

use std::time::Duration;

pub(crate) use client::{Network, Peer};
pub(crate) use followers::Followers;
pub(crate) use service::PeerService;

const CLUSTER_HEADER: &str = "allot-cluster";
const DIRECTORY_HEADER: &str = "allot-directory";

/// Above a request to a follower, or a forwarded page, with its last and largest item.
pub(crate) const MESSAGE_BYTES: usize = 16 << 20;

/// Pings end a connection to a peer that is frozen or cut off, and every call on it.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// For a peer that answers pings but does not move, as with a stalled disk.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
