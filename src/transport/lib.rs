//! How Allot's processes connect to each other. It is shared by Allot's own crates, and is no API.
//!
//! A [`Network`] carries bytes, [`Security`] decides whether they travel in TLS, and the two together
//! make a gRPC channel. Plain text never leaves the machine unless the user has allowed that.
//!
//! Nothing here knows a message of the protocol, and nothing retries a call.

#![allow(missing_docs)]

mod address;
mod credentials;
mod dial;
mod explain;
#[cfg(feature = "holder")]
mod holder;
mod network;

pub use address::{host, is_loopback, uri};
pub use credentials::Credentials;
pub use dial::Security;
pub use explain::{SUPPORTED_KEYS, certificate_fault, describe, is_refused, root_cause};
#[cfg(feature = "holder")]
pub use holder::Holder;
pub use network::{Io, Network, Port, Tcp};

/// The files of a TLS folder.
pub const CA_FILE: &str = "ca.crt";
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";
