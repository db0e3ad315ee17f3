//! The calls from an initiator to a replica, over Arrow Flight.
//!
//! Each call names the caller's version and the replica that it is meant for, since another process may
//! have taken over a dead replica's port.

mod link;
mod service;
mod transport;

pub use link::{Link, is_refusal};
pub use service::answer_calls;
pub use transport::Transport;

use std::time::Duration;

const VERSION_HEADER: &str = "allot-sql-version";
const REPLICA_HEADER: &str = "allot-sql-replica-bin";

const HEALTH: &str = "health";
const DESCRIBE: &str = "describe";
const JOIN: &str = "join";

/// Pings are what ends a wait on a replica that is frozen or cut off.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const WINDOW_BYTES: u32 = 4 << 20;
const FRAME_BYTES: u32 = 1 << 20;
