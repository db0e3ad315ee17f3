//! The writes that wait at the leader, and which of them share the next entry.
//!
//! Writes wait in three lanes, each with room of its own in the queue and in every entry. So a claim or
//! the renewal of a lease is never behind many large writes, nor behind many pages of long
//! announcements, which take far longer to apply than anything else of their size. The ledger orders a
//! lease's writes by their numbers, so this reorders nothing that a client can see.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allot_ledger::Reply;
use allot_proto::internal::{Command, command};
use allot_proto::v1::operation;
use prost::Message;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use crate::net::SMALL_BYTES;

/// A lane's share of an entry ends with the request that takes it past this.
const SHARE_BYTES: u64 = 512 << 10;
const OVERHEAD_BYTES: u64 = 256;
/// An entry takes one page, and one more for each so many that wait, so that none waits too long.
const PAGES_PER_EXTRA: usize = 128;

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

pub(super) struct Queue([(UnboundedSender<Proposal>, Arc<AtomicU64>); 3]);

pub(super) struct Waiting([UnboundedReceiver<Proposal>; 3]);

pub(super) fn new() -> (Queue, Waiting) {
    let lanes = [(); 3].map(|()| mpsc::unbounded_channel());
    let senders = lanes.each_ref().map(|(sender, _)| (sender.clone(), Arc::default()));
    (Queue(senders), Waiting(lanes.map(|(_, receiver)| receiver)))
}

impl Queue {
    /// None if its lane holds this many bytes already.
    pub fn push(&self, command: Command, lane_bytes: u64) -> Option<oneshot::Receiver<Reply>> {
        let bytes = command.encoded_len() as u64 + OVERHEAD_BYTES;
        let lane = match bytes {
            ..SMALL_BYTES => Lane::Small,
            _ if announces(&command) => Lane::Pages,
            _ => Lane::Large,
        };
        let ((sender, of_lane), (reply, replied)) = (&self.0[lane as usize], oneshot::channel());
        let (before, room) =
            (of_lane.fetch_add(bytes, Relaxed), Room { bytes, of_lane: of_lane.clone() });
        (before < lane_bytes).then(|| _ = sender.send(Proposal { command, reply, room, lane }))?;
        Some(replied)
    }
}

impl Waiting {
    pub async fn next(&mut self) -> Option<Proposal> {
        let [pages, small, large] = &mut self.0;
        tokio::select! {
            biased;
            next = pages.recv() => next,
            next = small.recv() => next,
            next = large.recv() => next,
        }
    }

    pub fn fill_entry(&mut self, mut first: Option<Proposal>) -> Vec<Proposal> {
        let [pages, small, large] = &mut self.0;
        let most_pages = 1 + pages.len() / PAGES_PER_EXTRA;
        let mut first_in = |lane| first.take_if(|first| first.lane == lane);
        (share(first_in(Lane::Pages), pages).take(most_pages))
            .chain(share(first_in(Lane::Small), small))
            .chain(share(first_in(Lane::Large), large))
            .collect()
    }
}

/// Drops the writes whose callers have left. Those send them again, and would queue behind themselves.
fn share(
    first: Option<Proposal>,
    lane: &mut UnboundedReceiver<Proposal>,
) -> impl Iterator<Item = Proposal> {
    let all = first.into_iter().chain(std::iter::from_fn(|| lane.try_recv().ok()));
    let (mut awaited, mut bytes) = (all.filter(|proposal| !proposal.reply.is_closed()), 0);
    std::iter::from_fn(move || {
        let next = (bytes < SHARE_BYTES).then(|| awaited.next())??;
        bytes += next.room.bytes;
        Some(next)
    })
}

fn announces(command: &Command) -> bool {
    use operation::Kind::{Announce, AnnounceOnTerms};
    let Some(command::Kind::Write(write)) = &command.kind else { return false };
    write.operations.iter().any(|it| matches!(it.kind, Some(Announce(_) | AnnounceOnTerms(_))))
}

#[cfg(test)]
mod tests {
    use allot_proto::v1;

    use super::*;
    use Lane::{Large, Pages, Small};

    const ROOMY: u64 = u64::MAX;

    fn write(lane: Lane) -> Command {
        let kind = match lane {
            Pages => operation::Kind::Announce(v1::Announce {
                replica: "r".repeat(SMALL_BYTES as usize),
                ..Default::default()
            }),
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
        let first = waiting.next().await;
        waiting.fill_entry(first).iter().map(|proposal| proposal.lane).collect()
    }

    #[tokio::test]
    async fn small_writes_overtake_pages_and_large_writes_and_none_is_lost() {
        let (queue, mut waiting) = new();
        let _callers = [Pages, Pages, Pages, Large, Large, Small, Small]
            .map(|lane| queue.push(write(lane), ROOMY).unwrap());
        for expected in [&[Pages, Small, Small, Large][..], &[Pages, Large], &[Pages]] {
            assert_eq!(next_entry(&mut waiting).await, expected);
        }
        assert!(waiting.fill_entry(None).is_empty());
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
