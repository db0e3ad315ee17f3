//! Raft's vocabulary, which every layer uses: openraft's types as Allot fills them in, and the
//! protobuf form in which each goes to the disk and to other coordinators.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use allot_ledger::Reply;
use allot_proto::internal;
use allot_proto::v1::Member;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use openraft::EntryPayload;
use openraft::type_config::alias;
use openraft::vote::RaftLeaderId;
use openraft::vote::leader_id_std::LeaderId;

use crate::rope::Rope;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = EncodedBatch,
        R = Vec<Reply>,
        Node = Location,
        // One leader per term, which the ledger's clock relies on.
        LeaderId = LeaderId<u64, u64>,
);

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, Location>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, SnapshotData>;

/// An encoded `LedgerState`. It is read only as it is polled: openraft fetches snapshots that it never sends.
pub(crate) struct SnapshotData {
    pub digest: internal::Digest,
    /// Each fits a message. The last item is an error if they do not have the digest.
    pub chunks: BoxStream<'static, io::Result<Bytes>>,
}

impl SnapshotData {
    /// Blocks, to work out the digest.
    pub fn in_memory(rope: Rope) -> Self {
        Self { digest: rope.digest(), chunks: stream::iter(rope.chunks()).map(Ok).boxed() }
    }

    pub async fn load(self) -> io::Result<Rope> {
        self.chunks.try_collect().await.map(Rope)
    }
}

/// A `Batch`, encoded once by the leader and decoded only to apply it.
#[derive(Clone, Debug)]
pub(crate) struct EncodedBatch(pub Bytes);

impl fmt::Display for EncodedBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// Where a member is, and which data directory makes it that member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    pub address: String,
    pub directory_id: String,
}

impl From<&Member> for Location {
    fn from(member: &Member) -> Self {
        Self { address: member.address.clone(), directory_id: member.directory_id.clone() }
    }
}

pub(crate) fn members(membership: &Membership) -> Vec<Member> {
    let member = |(&id, location): (&u64, &Location)| Member {
        id,
        address: location.address.clone(),
        directory_id: location.directory_id.clone(),
    };
    membership.nodes().map(member).collect()
}

pub(crate) fn locations(members: Vec<Member>) -> BTreeMap<u64, Location> {
    members.iter().map(|member| (member.id, member.into())).collect()
}

/// Whether these nodes are a majority of each set of voters. There are two during a change of members.
pub(crate) fn is_quorum(voters: &[BTreeSet<u64>], is_among: impl Fn(u64) -> bool) -> bool {
    voters.iter().all(|ids| 2 * ids.iter().filter(|&&id| is_among(id)).count() > ids.len())
}

/// Roughly what an entry takes, in memory or encoded.
pub(crate) fn entry_bytes(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(batch) => 64 + batch.0.len(),
        _ => 64,
    }
}

/// A type with a protobuf form, for the disk and for peers.
pub(crate) trait Proto: Sized {
    type Message: prost::Message + Default;

    fn to_proto(&self) -> Self::Message;
    fn from_proto(message: Self::Message) -> Self;

    fn encode(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(&self.to_proto())
    }

    fn decode(bytes: &[u8]) -> io::Result<Self> {
        Ok(Self::from_proto(prost::Message::decode(bytes)?))
    }
}

impl Proto for Vote {
    type Message = internal::Vote;

    fn to_proto(&self) -> internal::Vote {
        let LeaderId { term, voted_for } = self.leader_id;
        internal::Vote { term, node: voted_for, committed: self.committed }
    }

    fn from_proto(vote: internal::Vote) -> Self {
        Self { leader_id: LeaderId::new(vote.term, vote.node), committed: vote.committed }
    }
}

impl Proto for LogId {
    type Message = internal::LogId;

    fn to_proto(&self) -> internal::LogId {
        internal::LogId { term: self.leader_id.term, index: self.index }
    }

    fn from_proto(id: internal::LogId) -> Self {
        log_id(id.term, id.index)
    }
}

impl Proto for Membership {
    type Message = internal::Membership;

    fn to_proto(&self) -> internal::Membership {
        let configs = self.get_joint_config().iter();
        internal::Membership {
            configs: configs
                .map(|ids| internal::Voters { ids: ids.iter().copied().collect() })
                .collect(),
            members: members(self),
        }
    }

    fn from_proto(membership: internal::Membership) -> Self {
        let configs = membership.configs.into_iter().map(|voters| voters.ids.into_iter().collect());
        // Only the empty membership, of a node that has applied nothing, is invalid.
        Self::new(configs.collect(), locations(membership.members)).unwrap_or_default()
    }
}

impl Proto for Entry {
    type Message = internal::Entry;

    fn to_proto(&self) -> internal::Entry {
        let payload = match &self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(batch) => Some(internal::entry::Payload::Batch(batch.0.clone())),
            EntryPayload::Membership(new) => {
                Some(internal::entry::Payload::Membership(new.to_proto()))
            }
        };
        internal::Entry { id: Some(self.log_id.to_proto()), payload, previous_term: None }
    }

    fn from_proto(entry: internal::Entry) -> Self {
        let payload = match entry.payload {
            None => EntryPayload::Blank,
            Some(internal::entry::Payload::Batch(bytes)) => {
                EntryPayload::Normal(EncodedBatch(bytes))
            }
            Some(internal::entry::Payload::Membership(new)) => {
                EntryPayload::Membership(Membership::from_proto(new))
            }
        };
        Self { log_id: LogId::from_proto(entry.id.unwrap_or_default()), payload }
    }
}

impl Proto for SnapshotMeta {
    type Message = internal::SnapshotMeta;

    fn to_proto(&self) -> internal::SnapshotMeta {
        internal::SnapshotMeta {
            last_log: self.last_log_id.as_ref().map(Proto::to_proto),
            membership_log: self.last_membership.log_id().as_ref().map(Proto::to_proto),
            membership: Some(self.last_membership.membership().to_proto()),
        }
    }

    fn from_proto(meta: internal::SnapshotMeta) -> Self {
        Self {
            last_log_id: meta.last_log.map(Proto::from_proto),
            last_membership: StoredMembership::new(
                meta.membership_log.map(Proto::from_proto),
                Membership::from_proto(meta.membership.unwrap_or_default()),
            ),
        }
    }
}

pub(crate) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(alias::CommittedLeaderIdOf::<Types>::new(term), index)
}
