//! Agreement among the coordinators: one log, and one leader who may add to it.
//!
//! openraft does the counting. An entry is committed once a majority has synced it, and a node votes
//! only for a candidate whose last entry is no older than its own. So every leader has all that is committed.
//! This layer gives openraft its links and its timers, and says to the layers above who leads.
//!
//! | Question | Modules |
//! |---|---|
//! | Who is this node, and in which cluster? | `identity`, `founding`, `membership`, `statuses` |
//! | How does it talk to the others? | `line`, `peer`, `neighbours`, `replication`, `inbound` |
//! | Who leads? | `elections`, `leadership`, `leader` |
//! | Does it still lead? | `followers`, `quorum` |
//! | How does its log stay short and whole? | `compaction`, `repair` |
//!
//! Timers only decide when something is tried. No read or write trusts a clock. Nothing here knows of
//! clients, or looks inside an entry.

pub(crate) mod compaction;
mod elections;
mod followers;
mod founding;
mod identity;
mod inbound;
pub(crate) mod leader;
mod leadership;
pub(crate) mod line;
mod membership;
mod neighbours;
mod peer;
mod quorum;
mod repair;
mod replication;
mod settings;
mod statuses;

pub(crate) use elections::{ELECTIONS_REMEMBERED, Elections};
pub(crate) use followers::Followers;
pub(crate) use founding::Founder;
pub(crate) use identity::Identity;
pub(crate) use inbound::Inbound;
pub(crate) use leader::Leader;
pub(crate) use leadership::Leadership;
pub(crate) use membership::{Membership, check_can_follow};
pub(crate) use neighbours::Neighbours;
pub(crate) use quorum::Quorum;
pub(crate) use repair::Repair;
pub(crate) use replication::Replication;
pub(crate) use settings::{Raft, settings};
pub(crate) use statuses::Statuses;
