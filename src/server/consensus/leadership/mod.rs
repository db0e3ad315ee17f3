//! When a node stands for election, and whom it listens to. openraft counts the votes.
//!
//! The leader sends each follower a *pulse* eight times in an election timeout, without waiting for
//! the answer to the last (`pulses`). A follower that hears none for long enough asks whether a
//! majority would vote for it, and only then stands (`candidacy`). So a silence means the same on a
//! link of any length, and neither side's disk has a part in it. Two cases need no such wait. A
//! leader whose process has died refuses connections (`probe`), and one that is about to stop names an
//! heir (`handover`).
//!
//! All of this only decides *when*. No read or write trusts these timers. The one rule here that
//! safety needs is that a node that has lost entries to damage never stands, and votes as if
//! it still had them.

mod candidacy;
mod handover;
mod probe;
mod pulses;

use std::sync::Arc;
use std::time::Duration;

use super::elections::Elections;
use super::neighbours::Neighbours;
use super::settings::Raft;
use crate::disk::Disk;

pub(crate) struct Leadership {
    pub own_id: u64,
    pub raft: Raft,
    pub elections: Arc<Elections>,
    pub neighbours: Arc<Neighbours>,
    pub disk: Arc<Disk>,
}

impl Leadership {
    pub fn election_timeout(&self) -> Duration {
        self.elections.timeout
    }

    /// About how long a vote takes to ask for and get: a round trip, and the voter's two syncs.
    pub fn vote_delay(&self) -> Duration {
        let round_trip = self.neighbours.furthest().unwrap_or_default().0;
        // One stall of the disk says little about its next sync.
        round_trip + 2 * self.disk.last_write_time().min(self.election_timeout())
    }
}
