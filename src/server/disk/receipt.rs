//! The file `RECEIPT`: what this node has acknowledged, kept apart from the database.
//!
//! It is rewritten after each write to the database is synced, and before that write is
//! acknowledged. So it never claims more than the database had. A second sync would slow every
//! write, so only a new identity, term or loss waits for one, and the rest is synced soon after.
//! After a power cut it may therefore be a moment behind, but never in its term.
//!
//! The file has three slots, each with a receipt's length, checksum and bytes. One takes every
//! receipt, and the other two take turns with those that are synced, so a torn one is never the only one.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_proto::internal;
use parking_lot::Mutex;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::drive::{Directory, SlotFile};
use crate::threads::{Threads, Worker};
use crate::types::{LogId, Proto, Vote};

const SLOT_BYTES: usize = 4096;
const UNSYNCED_SLOT: usize = 2;
const SYNC_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub(super) struct Receipt {
    /// How many writes the database has synced.
    pub writes: u64,
    pub identity: Option<internal::Identity>,
    pub vote: Option<Vote>,
    pub last_log: Option<LogId>,
    pub loss: Option<Loss>,
}

/// Entries that the node may have acknowledged, and no longer has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Loss {
    /// None of them is past this. Its index is the highest there is if only the term is known.
    pub up_to: LogId,
    /// Whether they were all in its very last write, which is also what a power cut takes from a disk
    /// that reports a sync too early.
    pub is_only_last_write: bool,
}

impl Receipt {
    /// None if the file is missing, or has no sound slot.
    pub fn read(directory: &dyn Directory) -> io::Result<Option<Self>> {
        let newest = read_slots(directory)?.into_iter().flatten().max_by_key(|it| it.revision);
        Ok(newest.map(|receipt| Self {
            writes: receipt.writes,
            identity: receipt.identity,
            vote: receipt.vote.map(Proto::from_proto),
            last_log: receipt.last_log.map(Proto::from_proto),
            loss: receipt.lost_up_to.map(|id| Loss {
                up_to: Proto::from_proto(id),
                is_only_last_write: receipt.lost_only_last_write,
            }),
        }))
    }

    fn slot(&self, revision: u64) -> Vec<u8> {
        let receipt = internal::Receipt {
            revision,
            writes: self.writes,
            identity: self.identity.clone(),
            vote: self.vote.as_ref().map(Proto::to_proto),
            last_log: self.last_log.as_ref().map(Proto::to_proto),
            lost_up_to: self.loss.map(|loss| loss.up_to.to_proto()),
            lost_only_last_write: self.loss.is_some_and(|loss| loss.is_only_last_write),
        };
        let bytes = receipt.encode_to_vec();
        [&(bytes.len() as u64).to_be_bytes()[..], &xxh3_64(&bytes).to_be_bytes(), &bytes].concat()
    }

    fn what_must_be_synced(&self) -> impl PartialEq {
        (&self.identity, self.vote.map(|vote| vote.leader_id.term), self.loss)
    }
}

fn read_slots(directory: &dyn Directory) -> io::Result<Vec<Option<internal::Receipt>>> {
    let decode = |slot: &[u8]| {
        let (length, rest) = slot.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let bytes = rest.get(..u64::from_be_bytes(*length).try_into().ok()?)?;
        (xxh3_64(bytes).to_be_bytes() == *checksum)
            .then(|| internal::Receipt::decode(bytes).ok())?
    };
    Ok(directory.read_receipt()?.chunks(SLOT_BYTES).map(decode).collect())
}

pub(super) struct ReceiptFile {
    slots: Arc<Slots>,
    _syncer: Box<dyn Worker>,
}

struct Slots {
    file: Box<dyn SlotFile>,
    /// With its revision.
    latest: Mutex<(Receipt, u64)>,
    /// The revision and the slot of the last sync. It is held through the next.
    synced: Mutex<(u64, usize)>,
    /// The kernel reports a failed sync only once.
    failure: OnceLock<String>,
}

impl ReceiptFile {
    /// Returns once the receipt, and the file's name, are synced.
    pub fn create(
        directory: &dyn Directory,
        receipt: Receipt,
        threads: &dyn Threads,
    ) -> io::Result<Self> {
        let revisions = Vec::from_iter(
            read_slots(directory)?
                .iter()
                .map(|slot| slot.as_ref().map_or(0, |receipt| receipt.revision)),
        );
        let slots = Arc::new(Slots {
            file: directory.open_receipt()?,
            latest: Mutex::new((receipt, 1 + revisions.iter().max().unwrap_or(&0))),
            synced: Mutex::new((0, usize::from(revisions.get(1) > revisions.first()))),
            failure: OnceLock::new(),
        });
        slots.sync()?;
        directory.sync()?;

        let own = slots.clone();
        let sync = Box::new(move || _ = own.sync());
        Ok(Self { slots, _syncer: threads.dedicate("receipt-syncer", Some(SYNC_INTERVAL), sync)? })
    }

    pub fn with_latest<T>(&self, read: impl FnOnce(&Receipt) -> T) -> T {
        read(&self.slots.latest.lock().0)
    }

    /// Takes one call at a time.
    pub fn record(&self, receipt: Receipt) -> io::Result<()> {
        self.slots.check()?;
        let mut latest = self.slots.latest.lock();
        let is_urgent = receipt.what_must_be_synced() != latest.0.what_must_be_synced();
        let (slot, revision) = (receipt.slot(latest.1 + 1), latest.1 + 1);
        *latest = (receipt, revision);
        drop(latest);
        self.slots.write(UNSYNCED_SLOT, &slot)?;
        if is_urgent { self.slots.sync() } else { Ok(()) }
    }
}

impl Slots {
    fn sync(&self) -> io::Result<()> {
        let mut synced = self.synced.lock();
        self.check()?;
        let ((receipt, revision), other) = (self.latest.lock().clone(), 1 - synced.1);
        if revision > synced.0 {
            let written = self.write(other, &receipt.slot(revision));
            let done = written.and_then(|()| self.file.sync());
            done.inspect_err(|error| _ = self.failure.set(error.to_string()))?;
            *synced = (revision, other);
        }
        Ok(())
    }

    fn write(&self, slot: usize, bytes: &[u8]) -> io::Result<()> {
        self.file.write_at(slot * SLOT_BYTES, bytes)
    }

    fn check(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |why| Err(io::Error::other(why.clone())))
    }
}
