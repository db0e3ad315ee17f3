//! The size limit of a request. It is checked before sending, so that the error can give both sizes.

use allot_proto::{MAX_OPERATIONS, MAX_REQUEST_BYTES};
use prost::Message;

use crate::{Error, ErrorKind, Result};

/// Leaves room for the request's own fields, and each operation's framing.
pub(crate) const PAYLOAD_BYTES: usize = MAX_REQUEST_BYTES - 16 * MAX_OPERATIONS;

pub(crate) fn check_size(payload: &impl Message) -> Result<()> {
    match payload.encoded_len() {
        bytes if bytes > PAYLOAD_BYTES => Err(Error::new(
            ErrorKind::TooLarge,
            format!("the request has {bytes} bytes, and the limit is {PAYLOAD_BYTES}"),
        )),
        _ => Ok(()),
    }
}
