//! What stops a node. Each message says what to do.

use std::io;
use std::path::PathBuf;

/// Why a node did not start, or has stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Its address is in use, or is not one of this host's.
    #[error("cannot listen on {0}")]
    Listen(String, #[source] io::Error),
    /// It listens on every interface, so it has no one address to give out.
    #[error("others cannot reach the node at {0}. Set `advertise` to an address where they can")]
    NoAddress(String),
    /// It would serve other machines with neither TLS nor leave to do without.
    #[error(
        "{0} is not a loopback address, and would be served in plain text. {1}, or give --insecure"
    )]
    PlainText(String, &'static str),
    /// Its certificate or key is missing, or would be refused.
    #[error("cannot use the TLS folder {0}")]
    Tls(PathBuf, #[source] io::Error),
    /// Its data directory is locked, damaged, or not its own.
    #[error("cannot open the data directory {0}")]
    DataDir(PathBuf, #[source] io::Error),
    /// It cannot go on safely, as after a disk error.
    #[error("the node has stopped: {0}")]
    Stopped(String),
}

/// Ends a sentence about a node that cannot be the member that it was.
pub(crate) const REPLACE_IT: &str =
    "start it with a new id and an empty data directory, and run `allot member replace`";

/// Ends a sentence about a cluster that will never have a quorum again.
pub(crate) const RESTORE_IT: &str = "stop the nodes, run `allot backup save --from-data-dir` on \
    each, and give the file that goes furthest to `allot backup restore` on new, empty nodes";
