//! The fields of etcd's `rpc.proto` that are needed.

use prost::Message;

#[derive(Message)]
pub struct Put {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub lease: i64,
}

#[derive(Message)]
pub struct Txn {
    #[prost(message, repeated, tag = 1)]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    success: Vec<Operation>,
}

impl Txn {
    /// Makes the puts if each key was created at that revision, where 0 means that it is absent.
    pub fn put_if_created(
        keys: impl Iterator<Item = String>,
        revision: i64,
        puts: impl Iterator<Item = Put>,
    ) -> Self {
        const CREATE: i32 = 1;
        let compare = |key| Compare { target: CREATE, key, create_revision: Some(revision) };
        let success = puts.map(|put| Operation { put: Some(put), txn: None }).collect();
        Self { compare: keys.map(compare).collect(), success }
    }

    /// It has no condition, so each of the others succeeds or fails by its own.
    pub(super) fn nesting(others: Vec<Self>) -> Self {
        let success = others.into_iter().map(|txn| Operation { put: None, txn: Some(txn) });
        Self { compare: Vec::new(), success: success.collect() }
    }
}

#[derive(Message)]
struct Compare {
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(string, tag = 3)]
    key: String,
    #[prost(int64, optional, tag = 5)]
    create_revision: Option<i64>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, tag = 2)]
    put: Option<Put>,
    #[prost(message, tag = 4)]
    txn: Option<Txn>,
}

#[derive(Message)]
pub struct TxnReply {
    #[prost(message, tag = 1)]
    pub header: Option<Header>,
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
    #[prost(message, repeated, tag = 3)]
    pub responses: Vec<OperationReply>,
}

#[derive(Message)]
pub struct OperationReply {
    #[prost(message, tag = 4)]
    pub txn: Option<TxnReply>,
}

#[derive(Message)]
pub struct Range {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub end: String,
    #[prost(bool, tag = 9)]
    pub count_only: bool,
}

#[derive(Message)]
pub struct RangeReply {
    #[prost(uint64, tag = 4)]
    pub count: u64,
}

#[derive(Message)]
pub struct LeaseGrant {
    #[prost(int64, tag = 1)]
    pub seconds: i64,
}

#[derive(Message)]
pub struct Lease {
    #[prost(int64, tag = 2)]
    pub id: i64,
}

#[derive(Message)]
pub struct Status {
    #[prost(message, tag = 1)]
    pub header: Option<Header>,
    #[prost(uint64, tag = 4)]
    pub leader: u64,
}

#[derive(Clone, Copy, Message)]
pub struct Header {
    #[prost(uint64, tag = 2)]
    pub member_id: u64,
    #[prost(int64, tag = 3)]
    pub revision: i64,
}
