//! Refusals that come from a node, and not from the ledger.

use allot_proto::v1::{self, ErrorCode};
use tonic::Status;

/// The refusal of a request or a reply that there is no room for.
pub(crate) fn overload() -> v1::Error {
    let why = "it holds its limit of requests and unread replies (`buffer_bytes`)";
    v1::Error { is_overload: true, ..ErrorCode::Unavailable.because(why) }
}

/// An operator's calls report a refusal as gRPC does.
pub(crate) fn status(refusal: v1::Error) -> Status {
    match refusal.code() {
        ErrorCode::Unavailable => Status::unavailable(refusal.message),
        ErrorCode::Denied => Status::permission_denied(refusal.message),
        _ => Status::invalid_argument(refusal.message),
    }
}
