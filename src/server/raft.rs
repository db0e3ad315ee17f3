//! openraft's types and settings as Allot uses them, and their protobuf forms.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{fmt, io};

use allot_ledger::Reply;
use allot_proto::internal as wire;
use allot_proto::v1::Member;
use bytes::Bytes;
use futures::future::BoxFuture;
use openraft::type_config::alias;
use openraft::vote::RaftLeaderId;
use openraft::vote::leader_id_std::LeaderId;
use openraft::{EntryPayload, SnapshotPolicy};

use crate::state_machine::StateMachine;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = EncodedBatch,
        R = Vec<Reply>,
        Node = Location,
        // One leader per term, which the ledger's clock relies on.
        LeaderId = LeaderId<u64, u64>,
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, Location>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, SnapshotData>;
/// An encoded `LedgerState`, read only when awaited: openraft fetches snapshots that it never sends.
pub(crate) type SnapshotData = BoxFuture<'static, io::Result<Bytes>>;

/// The `leadership` module keeps the timers that find a dead leader. openraft's own are far longer,
/// since it also uses them as the deadlines of heartbeats and votes, which wait for a link and a disk.
pub(crate) fn settings(election_timeout: Duration) -> openraft::Config {
    let timeout_ms = election_timeout.as_millis() as u64;
    openraft::Config {
        enable_elect: false,
        heartbeat_interval: 3 * timeout_ms,
        election_timeout_min: 7 * timeout_ms,
        election_timeout_max: 8 * timeout_ms,
        // `peer::Followers` lets through only the lost entries of a node that is being repaired.
        allow_log_reversion: Some(true),
        // A restarted leader has lost the monotonic clock of its term.
        enable_leader_restore: Some(false),
        backoff: format!("{}ms ...{}ms", timeout_ms / 8, timeout_ms / 4),
        install_snapshot_timeout: 600_000,
        // The `compaction` module decides on both, since it counts bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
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
pub(crate) trait Wire: Sized {
    type Message: prost::Message + Default;

    fn to_wire(&self) -> Self::Message;
    fn from_wire(message: Self::Message) -> Self;

    fn encode(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(&self.to_wire())
    }

    fn decode(bytes: &[u8]) -> io::Result<Self> {
        Ok(Self::from_wire(prost::Message::decode(bytes)?))
    }
}

impl Wire for Vote {
    type Message = wire::Vote;

    fn to_wire(&self) -> wire::Vote {
        let LeaderId { term, voted_for } = self.leader_id;
        wire::Vote { term, node: voted_for, committed: self.committed }
    }

    fn from_wire(vote: wire::Vote) -> Self {
        Self { leader_id: LeaderId::new(vote.term, vote.node), committed: vote.committed }
    }
}

impl Wire for LogId {
    type Message = wire::LogId;

    fn to_wire(&self) -> wire::LogId {
        wire::LogId { term: self.leader_id.term, index: self.index }
    }

    fn from_wire(id: wire::LogId) -> Self {
        Self::new(alias::CommittedLeaderIdOf::<Types>::new(id.term), id.index)
    }
}

impl Wire for Membership {
    type Message = wire::Membership;

    fn to_wire(&self) -> wire::Membership {
        let configs = self.get_joint_config().iter();
        wire::Membership {
            configs: configs
                .map(|ids| wire::Voters { ids: ids.iter().copied().collect() })
                .collect(),
            members: members(self),
        }
    }

    fn from_wire(membership: wire::Membership) -> Self {
        let configs = membership.configs.into_iter().map(|voters| voters.ids.into_iter().collect());
        // Only the empty membership, of a node that has applied nothing, is invalid.
        Self::new(configs.collect(), locations(membership.members)).unwrap_or_default()
    }
}

impl Wire for Entry {
    type Message = wire::Entry;

    fn to_wire(&self) -> wire::Entry {
        let payload = match &self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(batch) => Some(wire::entry::Payload::Batch(batch.0.clone())),
            EntryPayload::Membership(new) => Some(wire::entry::Payload::Membership(new.to_wire())),
        };
        wire::Entry { id: Some(self.log_id.to_wire()), payload, previous_term: None }
    }

    fn from_wire(entry: wire::Entry) -> Self {
        let payload = match entry.payload {
            None => EntryPayload::Blank,
            Some(wire::entry::Payload::Batch(bytes)) => EntryPayload::Normal(EncodedBatch(bytes)),
            Some(wire::entry::Payload::Membership(new)) => {
                EntryPayload::Membership(Membership::from_wire(new))
            }
        };
        Self { log_id: LogId::from_wire(entry.id.unwrap_or_default()), payload }
    }
}

impl Wire for SnapshotMeta {
    type Message = wire::SnapshotMeta;

    fn to_wire(&self) -> wire::SnapshotMeta {
        wire::SnapshotMeta {
            last_log: self.last_log_id.as_ref().map(Wire::to_wire),
            membership_log: self.last_membership.log_id().as_ref().map(Wire::to_wire),
            membership: Some(self.last_membership.membership().to_wire()),
        }
    }

    fn from_wire(meta: wire::SnapshotMeta) -> Self {
        Self {
            last_log_id: meta.last_log.map(Wire::from_wire),
            last_membership: StoredMembership::new(
                meta.membership_log.map(Wire::from_wire),
                Membership::from_wire(meta.membership.unwrap_or_default()),
            ),
        }
    }
}
