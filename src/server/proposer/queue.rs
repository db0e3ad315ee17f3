//! The writes that wait at the leader, and which of them share the next entry.
//!
//! Pages of long announcements take far longer to apply than anything else of their size. They wait
//! in a lane of their own, so that a small write is never behind many of them. A lease has one write
//! in flight, so this reorders nothing that a client can see.

use std::sync::Arc;

use allot_ledger::Reply;
use allot_proto::internal::{Command, command};
use allot_proto::v1::operation;
use prost::Message;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// A lane's share of an entry ends with the request that takes it past this.
const SHARE_BYTES: usize = 512 << 10;
const QUEUE_BYTES: usize = 64 << 20;
const OVERHEAD_BYTES: usize = 256;
const LEAST_PAGE_BYTES: usize = 4 << 10;
/// An entry takes one page, and one more for each so many that wait, so that none waits too long.
const PAGES_PER_EXTRA: usize = 128;

pub(super) struct Proposal {
    pub command: Command,
    pub reply: oneshot::Sender<Reply>,
    pub room: OwnedSemaphorePermit,
    is_page: bool,
}

pub(super) struct Queue {
    pages: UnboundedSender<Proposal>,
    others: UnboundedSender<Proposal>,
    room: Arc<Semaphore>,
}

pub(super) struct Waiting {
    pages: UnboundedReceiver<Proposal>,
    others: UnboundedReceiver<Proposal>,
}

pub(super) fn new() -> (Queue, Waiting) {
    let (pages, others) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let queue =
        Queue { pages: pages.0, others: others.0, room: Semaphore::new(QUEUE_BYTES).into() };
    (queue, Waiting { pages: pages.1, others: others.1 })
}

impl Queue {
    /// None if there is no room.
    pub fn push(&self, command: Command) -> Option<oneshot::Receiver<Reply>> {
        let bytes = command.encoded_len() + OVERHEAD_BYTES;
        let room = self.room.clone().try_acquire_many_owned(bytes as u32).ok()?;
        let is_page = bytes >= LEAST_PAGE_BYTES && announces(&command);
        let (reply, replied) = oneshot::channel();
        let lane = if is_page { &self.pages } else { &self.others };
        _ = lane.send(Proposal { command, reply, room, is_page });
        Some(replied)
    }
}

impl Waiting {
    pub async fn next(&mut self) -> Option<Proposal> {
        tokio::select! {
            biased;
            page = self.pages.recv() => page,
            other = self.others.recv() => other,
        }
    }

    /// Each lane has room of its own in the entry, so neither can shut out the other.
    pub fn fill_entry(&mut self, mut first: Option<Proposal>) -> Vec<Proposal> {
        let most_pages = 1 + self.pages.len() / PAGES_PER_EXTRA;
        let first_page = first.take_if(|first| first.is_page);
        let pages = share(first_page, &mut self.pages).take(most_pages);
        pages.chain(share(first, &mut self.others)).collect()
    }
}

fn share(
    mut first: Option<Proposal>,
    lane: &mut UnboundedReceiver<Proposal>,
) -> impl Iterator<Item = Proposal> {
    let mut bytes = 0;
    std::iter::from_fn(move || {
        let next =
            first.take().or_else(|| (bytes < SHARE_BYTES).then(|| lane.try_recv().ok())?)?;
        bytes += next.room.num_permits();
        Some(next)
    })
}

fn announces(command: &Command) -> bool {
    let Some(command::Kind::Write(write)) = &command.kind else { return false };
    write.operations.iter().any(|it| matches!(it.kind, Some(operation::Kind::Announce(_))))
}

#[cfg(test)]
mod tests {
    use allot_proto::v1;

    use super::*;

    fn announcement(name_bytes: usize) -> Command {
        let page = v1::Announce { replica: "r".repeat(name_bytes), ..Default::default() };
        let operations = vec![v1::Operation { kind: Some(operation::Kind::Announce(page)) }];
        let write = v1::Write { operations, ..Default::default() };
        Command { kind: Some(command::Kind::Write(write)), caller: None }
    }

    #[tokio::test]
    async fn small_writes_overtake_all_pages_but_one_and_none_is_lost() {
        let (queue, mut waiting) = new();
        for name_bytes in [LEAST_PAGE_BYTES, LEAST_PAGE_BYTES, LEAST_PAGE_BYTES, 1, 1] {
            queue.push(announcement(name_bytes)).unwrap();
        }
        for expected in [&[true, false, false][..], &[true], &[true]] {
            let first = waiting.next().await;
            let entry = waiting.fill_entry(first);
            assert_eq!(Vec::from_iter(entry.iter().map(|it| it.is_page)), expected);
        }
        assert!(waiting.fill_entry(None).is_empty());
    }
}
