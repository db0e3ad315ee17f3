//! Decides which waiting reads an entry wakes.
//!
//! A read such as "is there work for me?" may wait until its answer changes. It waits on a [`Topic`],
//! and the server asks it again after each entry that reports that topic. A needless wake-up costs a
//! little time, and a missed one leaves a client idle until its read times out.
//!
//! Operations say nothing about wake-ups. `Scans` notes a scan's `Tally` before and after each change,
//! `Holds` notes each hold that stops waiting, and this module alone turns those notes into topics.
//! Claims, and commits that beat nobody, are nearly all of the traffic, so they wake no replica.

use std::collections::BTreeSet;

use crate::access::Policy;
use crate::holds::Holds;
use crate::scan::Tally;
use crate::scans::{Change, Scans};

/// Something that reads wait on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    /// A scan has started.
    NewScan,
    /// The scan of this number has changed its state, has lost a replica, or may have more to grant.
    Replicas(u64),
    /// The scan of this number has changed its state, or has a new commit.
    Commits(u64),
    /// The scan of this number has changed its state or lost a replica, or a grant has lost a race.
    Losses(u64),
    /// The ref or move of this number has been granted, has timed out, or has ended.
    Hold(u64),
    /// Who may do what has changed, and with it perhaps the answer to any read.
    Access,
}

/// The topics of all that has changed since the last call.
pub(crate) fn take_topics(
    scans: &mut Scans,
    holds: &mut Holds,
    policy: &mut Policy,
) -> BTreeSet<Topic> {
    let mut topics = BTreeSet::from_iter(holds.changes.drain(..).map(|hold| Topic::Hold(hold.0)));
    topics.extend(std::mem::take(&mut policy.has_changed).then_some(Topic::Access));
    for change in scans.changes.drain(..) {
        match change {
            Change::Started => _ = topics.insert(Topic::NewScan),
            Change::Updated { scan, before, after } => {
                topics.extend(scan_topics(scan.0, before, after));
            }
        }
    }
    topics
}

fn scan_topics(scan: u64, before: Tally, after: Tally) -> impl Iterator<Item = Topic> {
    let has_moved = after.state != before.state;
    let has_lost_replica = after.departures > before.departures;
    let commits = after.commits - before.commits;
    let lost_grants = after.events.lost_grants - before.events.lost_grants;
    let ended_grants = after.events.ended_grants - before.events.ended_grants;
    // A grant that ends by a commit or a lost race leaves nothing to claim. But while tasks are in
    // trouble, the end of any grant may give its replica room for one, or change who may retry one.
    let harmless_ends = if before.has_troubles { 0 } else { commits + lost_grants };
    let may_have_work =
        after.events.openings > before.events.openings || ended_grants > harmless_ends;
    [
        (has_moved || has_lost_replica || may_have_work).then_some(Topic::Replicas(scan)),
        (has_moved || has_lost_replica || lost_grants > 0).then_some(Topic::Losses(scan)),
        (has_moved || commits > 0).then_some(Topic::Commits(scan)),
    ]
    .into_iter()
    .flatten()
}
