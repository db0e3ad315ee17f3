//! Counts the part of a request that has arrived, until the whole is there and is counted as such.

use std::sync::Arc;

use axum::body::Body;
use futures::StreamExt;
use prometheus_client::metrics::counter::Counter;
use tonic::Status;

use super::budget::Budget;
use super::connection::Connection;
use crate::requests::overload;

/// A flag, and the length of the message that follows.
const PREFIX_BYTES: usize = 5;

/// Ends the call if there is no room for the part. That fails every request on a stream, so one call
/// of a connection may go on without room. Its request is refused by itself once it is whole.
pub(super) fn counted(
    body: Body,
    connection: Arc<Connection>,
    budget: Arc<Budget>,
    shed: Counter,
) -> Body {
    let (mut message, mut charge) = (Message::default(), connection.charge(&budget));
    let mut pass = None;
    Body::from_stream(body.into_data_stream().map(move |data| {
        let data = data?;
        if message.take_in(&data) {
            charge.set(0);
            pass = None;
        }
        let arrived_bytes = message.arrived_bytes as u64;
        if !charge.raise_to(arrived_bytes, &budget.limits()) {
            pass = pass.take().or_else(|| connection.arrival_pass.clone().try_acquire_owned().ok());
            if pass.is_none() {
                shed.inc();
                return Err(Status::resource_exhausted(overload().message).into());
            }
            charge.set(arrived_bytes);
        }
        Ok::<_, tower::BoxError>(data)
    }))
}

/// The gRPC message that is arriving.
#[derive(Default)]
struct Message {
    prefix: [u8; PREFIX_BYTES],
    /// With the prefix.
    arrived_bytes: usize,
}

impl Message {
    /// Returns whether any message has ended.
    fn take_in(&mut self, mut data: &[u8]) -> bool {
        let mut has_ended = false;
        while let Some(&first) = data.first() {
            let taken = match self.prefix.get_mut(self.arrived_bytes) {
                Some(byte) => {
                    *byte = first;
                    1
                }
                None => data.len().min(self.whole_bytes() - self.arrived_bytes),
            };
            (data, self.arrived_bytes) = (&data[taken..], self.arrived_bytes + taken);
            if self.arrived_bytes == self.whole_bytes() {
                (*self, has_ended) = (Self::default(), true);
            }
        }
        has_ended
    }

    fn whole_bytes(&self) -> usize {
        let [_, length @ ..] = self.prefix;
        PREFIX_BYTES + u32::from_be_bytes(length) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unfinished_message_counts_however_the_bytes_are_cut() {
        let framed =
            |bytes: u32| [&[0][..], &bytes.to_be_bytes(), &vec![9; bytes as usize]].concat();
        let stream = [framed(300), framed(0), framed(2), framed(70_000)[..1000].into()].concat();
        for piece_bytes in [1, 2, 5, 7, 306, stream.len()] {
            let mut message = Message::default();
            let endings = stream.chunks(piece_bytes).filter(|piece| message.take_in(piece)).count();
            assert!((1..=3).contains(&endings), "{piece_bytes}");
            assert_eq!(message.arrived_bytes, 1000, "{piece_bytes}");
        }
    }
}
