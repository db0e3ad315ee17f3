//! The kinds of fault, and the settings in which each makes sense.

use crate::machine::disk::Aim;
use crate::setting::Setting;

pub struct Kind {
    /// The checkers go by these, as by those of the chaos harness.
    pub name: &'static str,
    pub(super) act: Act,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Act {
    Partition(Shape),
    Loss,
    Delay,
    Reorder,
    Reset,
    BlackHole,
    Strike(Blow, Victims),
    DiskFull,
    DiskStall,
    DiskSlow,
    Damage(Aim),
    DamageQuorum,
    DamageCutOff,
    Drift,
    Jump,
    Handover,
    Terminate,
    Replace,
    Rejoin,
    RaiseRules,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Leader,
    Follower,
    Bridge,
    /// A bridge whose broken link refuses connections, so that the follower takes the leader for dead.
    Refusal,
    Halves,
    OneWay,
    Clients,
    Replies,
    Host,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blow {
    Kill,
    Pause,
    Power,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Victims {
    One,
    /// Two nodes or more, up to all.
    Several,
    /// Nodes in one of their next syncs, and perhaps again in one of their next start.
    Syncing,
    /// A node that has voted, and not yet heard who won.
    Voter,
    /// All nodes, while clients wait for replies.
    Unanswered,
    Client,
}

pub const KINDS: [Kind; 43] = {
    use {Act::*, Blow::*, Shape::*, Victims::*};
    const fn kind(name: &'static str, act: Act) -> Kind {
        Kind { name, act }
    }
    [
        kind("partition-leader", Partition(Leader)),
        kind("partition-follower", Partition(Follower)),
        kind("partition-bridge", Partition(Bridge)),
        kind("partition-refusal", Partition(Refusal)),
        kind("partition-halves", Partition(Halves)),
        kind("partition-one-way", Partition(OneWay)),
        kind("partition-clients", Partition(Clients)),
        kind("partition-replies", Partition(Replies)),
        kind("partition-host", Partition(Host)),
        kind("loss", Loss),
        kind("delay-peers", Delay),
        kind("reorder", Reorder),
        kind("reset", Reset),
        kind("black-hole", BlackHole),
        kind("kill-one", Strike(Kill, One)),
        kind("kill-several", Strike(Kill, Several)),
        kind("kill-syncing", Strike(Kill, Syncing)),
        kind("kill-voter", Strike(Kill, Voter)),
        kind("kill-unanswered", Strike(Kill, Unanswered)),
        kind("kill-client", Strike(Kill, Client)),
        kind("pause-one", Strike(Pause, One)),
        kind("pause-several", Strike(Pause, Several)),
        kind("pause-client", Strike(Pause, Client)),
        kind("power-one", Strike(Power, One)),
        kind("power-several", Strike(Power, Several)),
        kind("power-syncing", Strike(Power, Syncing)),
        kind("power-client", Strike(Power, Client)),
        kind("disk-full", DiskFull),
        kind("disk-stall", DiskStall),
        kind("disk-slow", DiskSlow),
        kind("damage-log", Damage(Aim::Log)),
        kind("damage-table", Damage(Aim::Tables)),
        kind("damage-snapshot", Damage(Aim::Snapshot)),
        kind("damage-receipt", Damage(Aim::Receipt)),
        kind("damage-quorum", DamageQuorum),
        kind("damage-cut-off", DamageCutOff),
        kind("clock-drift", Drift),
        kind("clock-jump", Jump),
        kind("handover-asked", Handover),
        kind("handover-sigterm", Terminate),
        kind("member-replace", Replace),
        kind("member-rejoin", Rejoin),
        kind("rules-rise", RaiseRules),
    ]
};

impl Kind {
    pub(super) fn fits(&self, setting: &Setting) -> bool {
        use {Act::*, Shape::*, Victims::*};
        match self.act {
            RaiseRules => setting.holds_rules,
            Partition(Leader | Follower | Bridge | Refusal | Halves | OneWay)
            | Delay
            | Strike(_, Several | Voter)
            | Damage(Aim::Log | Aim::Tables | Aim::Snapshot)
            | DamageQuorum
            | DamageCutOff
            | Handover
            | Replace
            | Rejoin => setting.nodes > 1,
            _ => true,
        }
    }

    /// A large snapshot is sent only to a new member.
    pub(super) fn is_needed_by(&self, setting: &Setting) -> bool {
        self.act == Act::RaiseRules || self.act == Act::Replace && setting.has_ballast
    }

    /// Only one of these may be under way.
    pub(super) fn takes_a_copy_away(&self) -> bool {
        matches!(
            self.act,
            Act::Damage(_) | Act::DamageQuorum | Act::DamageCutOff | Act::Replace | Act::Rejoin
        )
    }

    /// Whether it leaves a majority that must go on serving, with no needless election.
    pub(super) fn can_be_a_trial(&self) -> bool {
        use Shape::*;
        matches!(
            self.act,
            Act::Partition(Leader | Follower | Bridge | Refusal) | Act::Delay | Act::DiskSlow
        )
    }
}
