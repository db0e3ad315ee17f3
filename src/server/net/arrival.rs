//! Counts the part of a request that has arrived, until the whole is there and is counted as such.

use std::sync::Arc;

use axum::body::Body;
use futures::StreamExt;
use tonic::Status;

use super::budget::{Charge, overload};
use crate::coordinator::Coordinator;

/// A flag, and the length of the message that follows.
const PREFIX_BYTES: usize = 5;

/// Ends the call if there is no room for the part.
pub(super) fn counted(body: Body, mut charge: Charge, node: Arc<Coordinator>) -> Body {
    let mut message = Message::default();
    Body::from_stream(body.into_data_stream().map(move |data| {
        let data = data?;
        if message.take_in(&data) {
            charge.clear();
        }
        if !charge.raise_to(message.arrived_bytes as u64, &node.applied.limits()) {
            node.metrics.shed_requests.inc();
            return Err(Status::resource_exhausted(overload().message).into());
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
