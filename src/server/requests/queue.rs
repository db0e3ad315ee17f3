//! The writes that wait at the leader, and which of them share the next entry.
//!
//! Writes wait in three lanes, each with room of its own in the queue and in every entry. So a claim or
//! the renewal of a lease is never behind many large writes, nor behind many pages of long
//! announcements, which take far longer to apply than anything else of their size. The ledger orders a
//! lease's writes by their numbers, so this reorders nothing that a client can see.
//!
//! A lane is served in the order of arrival until its wait nears a client's deadline. If that order
//! were kept, every answer would then come too late to be of use, so the newest go first instead.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use allot_ledger::Reply;
use allot_proto::internal::{Command, command};
use allot_proto::v1::{AnnounceOnTerms, Operation, operation};
use prost::Message;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

/// A request below this is cheap to hold and to apply. A claim is, and the renewal of a lease.
pub(crate) const SMALL_BYTES: u64 = 4 << 10;
/// A lane's share of an entry ends with the request that takes it past this.
const SHARE_BYTES: u64 = 512 << 10;
const OVERHEAD_BYTES: u64 = 256;
/// An entry takes one page, and one more for each so many that wait, so that none waits too long.
const PAGES_PER_EXTRA: usize = 128;
/// By default a client waits for 15 s.
const LATE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lane {
    Pages,
    Small,
    Large,
}

pub(super) struct Proposal {
    pub command: Command,
    pub reply: oneshot::Sender<Reply>,
    pub room: Room,
    lane: Lane,
    arrived_at: Instant,
}

/// What a proposal takes of its lane, until it is applied or dropped.
pub(super) struct Room {
    bytes: u64,
    of_lane: Arc<AtomicU64>,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.of_lane.fetch_sub(self.bytes, Relaxed);
    }
}

pub(super) struct Queue {
    arrivals: UnboundedSender<Proposal>,
    lane_bytes: [Arc<AtomicU64>; 3],
}

pub(super) struct Waiting {
    arrivals: UnboundedReceiver<Proposal>,
    lanes: [VecDeque<Proposal>; 3],
}

pub(super) fn new() -> (Queue, Waiting) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let queue = Queue { arrivals: sender, lane_bytes: Default::default() };
    (queue, Waiting { arrivals: receiver, lanes: Default::default() })
}

impl Queue {
    /// None if its lane holds this many bytes already.
    pub fn push(&self, command: Command, most_bytes: u64) -> Option<oneshot::Receiver<Reply>> {
        let bytes = command.encoded_len() as u64 + OVERHEAD_BYTES;
        let lane = lane_of(&command, bytes);
        let (of_lane, (reply, replied)) = (&self.lane_bytes[lane as usize], oneshot::channel());
        let (before, room) =
            (of_lane.fetch_add(bytes, Relaxed), Room { bytes, of_lane: of_lane.clone() });
        let proposal = Proposal { command, reply, room, lane, arrived_at: Instant::now() };
        (before < most_bytes).then(|| _ = self.arrivals.send(proposal))?;
        Some(replied)
    }
}

impl Waiting {
    /// Returns once a write waits, or None if none can come any more.
    pub async fn any(&mut self) -> Option<()> {
        if self.lanes.iter().all(VecDeque::is_empty) {
            let first = self.arrivals.recv().await?;
            self.lanes[first.lane as usize].push_back(first);
        }
        Some(())
    }

    /// Their callers are told to try again.
    pub fn refuse_all(&mut self) {
        self.lanes.iter_mut().for_each(VecDeque::clear);
    }

    pub fn fill_entry(&mut self, now: Instant) -> Vec<Proposal> {
        while let Ok(proposal) = self.arrivals.try_recv() {
            self.lanes[proposal.lane as usize].push_back(proposal);
        }
        let [pages, small, large] = &mut self.lanes;
        let most_pages = 1 + pages.len() / PAGES_PER_EXTRA;
        let pages = share(pages, now).take(most_pages);
        pages.chain(share(small, now)).chain(share(large, now)).collect()
    }
}

fn share(lane: &mut VecDeque<Proposal>, now: Instant) -> impl Iterator<Item = Proposal> {
    let mut bytes = 0;
    std::iter::from_fn(move || {
        let next = (bytes < SHARE_BYTES).then(|| take_next(lane, now))??;
        bytes += next.room.bytes;
        Some(next)
    })
}

/// Drops the writes whose callers have left. Those send them again, and would queue behind themselves.
fn take_next(lane: &mut VecDeque<Proposal>, now: Instant) -> Option<Proposal> {
    loop {
        let oldest = lane.front()?;
        // An announcement has no deadline.
        let is_late = oldest.lane != Lane::Pages && now - oldest.arrived_at > LATE;
        let passes_over = is_late && !oldest.reply.is_closed();
        let next = if passes_over { lane.pop_back() } else { lane.pop_front() }?;
        if !next.reply.is_closed() {
            return Some(next);
        }
    }
}

fn lane_of(command: &Command, bytes: u64) -> Lane {
    let is_page = |operation: &Operation| match &operation.kind {
        Some(operation::Kind::AnnounceKnown(_)) => true,
        Some(
            operation::Kind::Announce(page)
            | operation::Kind::AnnounceOnTerms(AnnounceOnTerms { page: Some(page), .. }),
        ) => {
            // However small, the last page sets off work on all those before it.
            bytes >= SMALL_BYTES || page.offset > 0
        }
        _ => false,
    };
    match &command.kind {
        Some(command::Kind::Write(write)) if write.operations.iter().any(is_page) => Lane::Pages,
        _ if bytes < SMALL_BYTES => Lane::Small,
        _ => Lane::Large,
    }
}

#[cfg(test)]
mod tests {
    use allot_proto::v1;

    use super::*;
    use Lane::{Large, Pages, Small};

    const ROOMY: u64 = u64::MAX;

    fn write(lane: Lane) -> Command {
        let kind = match lane {
            Pages => operation::Kind::Announce(v1::Announce { offset: 1, ..Default::default() }),
            Small => operation::Kind::Announce(v1::Announce::default()),
            Large => operation::Kind::Commit(v1::Commit {
                output: vec![0; SHARE_BYTES as usize].into(),
                ..Default::default()
            }),
        };
        let operations = vec![v1::Operation { kind: Some(kind) }];
        let write = v1::Write { operations, ..Default::default() };
        Command { kind: Some(command::Kind::Write(write)), caller: None }
    }

    async fn next_entry(waiting: &mut Waiting) -> Vec<Lane> {
        waiting.any().await.unwrap();
        waiting.fill_entry(Instant::now()).iter().map(|proposal| proposal.lane).collect()
    }

    #[tokio::test]
    async fn small_writes_overtake_pages_and_large_writes_and_none_is_lost() {
        let (queue, mut waiting) = new();
        let _callers = [Pages, Pages, Pages, Large, Large, Small, Small]
            .map(|lane| queue.push(write(lane), ROOMY).unwrap());
        for expected in [&[Pages, Small, Small, Large][..], &[Pages, Large], &[Pages]] {
            assert_eq!(next_entry(&mut waiting).await, expected);
        }
        assert!(waiting.fill_entry(Instant::now()).is_empty());
    }

    #[test]
    fn the_newest_write_goes_first_only_while_the_oldest_is_late() {
        use oneshot::error::TryRecvError::Closed;
        let (queue, mut waiting) = new();
        let mut callers = [Large; 4].map(|lane| queue.push(write(lane), ROOMY).unwrap());
        let mut served_at = |now| {
            drop(waiting.fill_entry(now));
            callers.each_mut().map(|caller| matches!(caller.try_recv(), Err(Closed)))
        };
        assert_eq!(served_at(Instant::now()), [true, false, false, false]);
        assert_eq!(served_at(Instant::now() + 2 * LATE), [true, false, false, true]);
        assert_eq!(served_at(Instant::now()), [true, true, false, true]);
    }

    #[tokio::test]
    async fn a_full_lane_refuses_only_its_own_and_drops_writes_whose_callers_left() {
        let (queue, mut waiting) = new();
        let push = |lane| queue.push(write(lane), 2 * SHARE_BYTES);
        let [left, also_left, refused, small] = [Large, Large, Large, Small].map(push);
        assert!(refused.is_none() && small.is_some());
        drop((left.unwrap(), also_left.unwrap()));
        assert_eq!(next_entry(&mut waiting).await, [Small]);
        let _caller = push(Large).unwrap();
        assert_eq!(next_entry(&mut waiting).await, [Large]);
    }
}
