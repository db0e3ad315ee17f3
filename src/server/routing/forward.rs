//! Passes a client's request on to the leader, with the name in the client's certificate.

use std::time::Duration;

use allot_ledger::Reply;
use allot_proto::internal::{Caller, ForwardRequest};
use allot_proto::v1::{self, request};

use crate::consensus::line::{Line, within};
use crate::requests::wait_of;

/// How long a forwarded request may take, beyond the time that it asks to wait.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(60);

/// The error is for people.
pub(super) async fn forward(
    leader: &Line,
    request: v1::Request,
    caller: Option<Caller>,
) -> Result<Reply, String> {
    let wait = match &request.kind {
        Some(request::Kind::Read(read)) => wait_of(read),
        _ => Duration::ZERO,
    };
    let call = async {
        let request = leader.request(ForwardRequest { request: Some(request), caller })?;
        leader.client()?.forward(request).await.inspect_err(|why| leader.note_failure(why))
    };
    let why = match within(wait + FORWARD_TIMEOUT, call).await {
        Ok(v1::Response { kind: Some(reply), .. }) => return Ok(reply),
        Ok(_) => "an empty answer".into(),
        Err(status) => allot_transport::describe(&status),
    };
    Err(format!("it cannot reach the leader, {}: {why}", leader.location.address))
}
