//! Takes as many items of a long list as fit in one reply.

use allot_proto::up_to_bytes;
use prost::Message;

/// A page ends with the item that takes it past this, which keeps it within gRPC's usual 4 MiB.
pub(crate) const PAGE_BYTES: usize = 1 << 20;

pub(crate) fn fill_page<M: Message>(items: impl Iterator<Item = M>) -> Vec<M> {
    up_to_bytes(items, PAGE_BYTES, M::encoded_len).collect()
}
