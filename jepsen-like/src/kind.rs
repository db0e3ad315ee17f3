//! The kinds of fault, and their names.

use serde::{Deserialize, Serialize};

use crate::disk::{Aim, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Partition(Shape),
    Loss,
    Delay,
    /// The leader is killed during a delay.
    DelayedElection,
    Strike(Blow, Victims),
    DiskFull,
    DiskStall,
    DiskSlow,
    Damage(Aim),
    /// The damaged node comes back with only a node that lags.
    DamageQuorum(Aim),
    Handover,
    Terminate,
    Members(Change),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Replace,
    /// A live member is removed, and later added again.
    Rejoin,
    /// The command and the leader are killed in the middle of a replacement.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Leader,
    Follower,
    Bridge,
    OneWay,
    DeafLeader,
    Flapping,
    Clients,
    Replies,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Blow {
    Kill,
    Pause,
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Victims {
    One,
    Two,
    All,
    /// A node in the middle of saving a snapshot.
    Saving,
    /// One node or all, between an append to the log and its sync.
    Appending,
    /// A node that is starting, after it was killed in an append.
    Starting,
    /// The sender or the receiver of a snapshot that is on its way.
    Transfer,
    /// All nodes, while a client host waits for replies.
    Unanswered,
    /// A node that has voted, and not yet heard who won.
    Voter,
    Client,
    /// A client in the middle of a move.
    Mover,
}

pub const KINDS: [(&str, Kind); 47] = {
    use {Blow::*, Change::*, Kind::*, Shape::*, Victims::*};
    [
        ("partition-leader", Partition(Leader)),
        ("partition-follower", Partition(Follower)),
        ("partition-bridge", Partition(Bridge)),
        ("partition-one-way", Partition(OneWay)),
        ("partition-deaf-leader", Partition(DeafLeader)),
        ("partition-flapping", Partition(Flapping)),
        ("partition-clients", Partition(Clients)),
        ("partition-replies", Partition(Replies)),
        ("partition-host", Partition(Host)),
        ("loss", Loss),
        ("delay-peers", Delay),
        ("delay-election", DelayedElection),
        ("kill-one", Strike(Kill, One)),
        ("kill-two", Strike(Kill, Two)),
        ("kill-all", Strike(Kill, All)),
        ("kill-saving", Strike(Kill, Saving)),
        ("kill-transfer", Strike(Kill, Transfer)),
        ("kill-unanswered", Strike(Kill, Unanswered)),
        ("kill-voter", Strike(Kill, Voter)),
        ("kill-client", Strike(Kill, Client)),
        ("kill-mover", Strike(Kill, Mover)),
        ("pause-one", Strike(Pause, One)),
        ("pause-two", Strike(Pause, Two)),
        ("pause-all", Strike(Pause, All)),
        ("pause-saving", Strike(Pause, Saving)),
        ("pause-transfer", Strike(Pause, Transfer)),
        ("pause-client", Strike(Pause, Client)),
        ("pause-mover", Strike(Pause, Mover)),
        ("power-one", Strike(Power, One)),
        ("power-all", Strike(Power, All)),
        ("power-saving", Strike(Power, Saving)),
        ("power-appending", Strike(Power, Appending)),
        ("power-starting", Strike(Power, Starting)),
        ("disk-full", DiskFull),
        ("disk-stall", DiskStall),
        ("disk-slow", DiskSlow),
        ("damage-log", Damage(Aim::File(Purpose::Log))),
        ("damage-table", Damage(Aim::File(Purpose::Table))),
        ("damage-manifest", Damage(Aim::File(Purpose::Manifest))),
        ("damage-receipt", Damage(Aim::File(Purpose::Receipt))),
        ("damage-quorum-record", DamageQuorum(Aim::Record)),
        ("damage-quorum-any", DamageQuorum(Aim::Database)),
        ("handover-asked", Handover),
        ("handover-sigterm", Terminate),
        ("member-replace", Members(Replace)),
        ("member-rejoin", Members(Rejoin)),
        ("member-interrupted", Members(Interrupted)),
    ]
};

impl Kind {
    /// The kind of this name, or all those whose names begin with this word.
    pub fn select(word: &str) -> Result<Vec<Self>, String> {
        let word = word.trim();
        let fits = |name: &str| name == word || name.split('-').next() == Some(word);
        let kinds: Vec<_> =
            KINDS.iter().filter(|(name, _)| fits(name)).map(|&(_, kind)| kind).collect();
        match kinds.is_empty() {
            true => Err(format!("the faults are {}", KINDS.map(|(name, _)| name).join(", "))),
            false => Ok(kinds),
        }
    }

    pub fn name(self) -> &'static str {
        KINDS.iter().find(|&&(_, kind)| kind == self).expect("kinds come from this table").0
    }

    pub fn needs_nftables(self) -> bool {
        matches!(
            self,
            Self::Partition(_)
                | Self::Loss
                | Self::DelayedElection
                | Self::Strike(_, Victims::Transfer | Victims::Unanswered)
        )
    }

    pub fn needs_tun(self) -> bool {
        matches!(self, Self::Delay | Self::DelayedElection | Self::Strike(_, Victims::Voter))
    }

    pub fn needs_movers(self) -> bool {
        matches!(self, Self::Strike(_, Victims::Mover))
    }

    pub fn needs_clients(self) -> bool {
        matches!(self, Self::Strike(_, Victims::Client))
    }

    pub fn needs_fuse(self) -> bool {
        matches!(
            self,
            Self::DiskFull
                | Self::DiskStall
                | Self::DiskSlow
                | Self::Damage(_)
                | Self::DamageQuorum(_)
                | Self::Strike(Blow::Power, _)
                | Self::Strike(_, Victims::Saving)
        )
    }
}
