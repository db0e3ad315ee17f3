//! An open data directory, and the one way in which a write becomes durable.
//!
//! Each write goes to the database with a stamp that counts it, is synced, and is then noted in the
//! receipt. Only after that may the node acknowledge it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_proto::internal::Identity;
use parking_lot::Mutex;
use prost::Message;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::drive::{Database, Directory, Durability, Edit};
use super::keys::{self, IDENTITY, Stamp, VOTE};
use super::receipt::{Loss, Receipt, ReceiptFile};
use super::recovery::{self, Verdict};
use crate::threads::Threads;
use crate::types::{LogId, Proto, Vote};

/// Its calls block, unless they say otherwise.
pub(crate) struct Disk {
    pub(super) db: Box<dyn Database>,
    /// None if it is open only for reading.
    receipts: Option<ReceiptFile>,
    /// Held through each write, so that at most one is ever unsynced.
    writing: Mutex<()>,
    last_write_time: Mutex<Duration>,
    directory: Arc<dyn Directory>,
    pub(super) threads: Arc<dyn Threads>,
    pub closed: CancellationToken,
    /// Dropped after the database.
    _closing: DropGuard,
}

impl Disk {
    /// A database that has lost what it acknowledged is set aside, and the node starts with a [`Loss`].
    pub fn open(directory: Arc<dyn Directory>, threads: Arc<dyn Threads>) -> io::Result<Arc<Self>> {
        // The new receipt will vouch for all that is found now.
        directory.sync_leftovers()?;
        let Verdict { receipt, is_damaged } = recovery::judge(&*directory)?;
        // The loss is on record before the evidence of it goes.
        let receipts = ReceiptFile::create(&*directory, receipt.clone(), &*threads)?;
        directory.mark_repair(receipt.loss.is_some())?;
        if is_damaged {
            directory.set_db_aside()?;
        }
        let db = directory.open_db()?;
        directory.sync()?;
        let disk = Self::new(db, Some(receipts), directory, threads);
        disk.write(|edits, _| {
            edits.extend(
                receipt.identity.iter().map(|own| keys::put(IDENTITY, own.encode_to_vec())),
            );
            edits.extend(receipt.vote.map(|vote| keys::put(VOTE, vote.encode())));
        })?;
        if receipt.loss.is_none() {
            disk.directory.remove_damaged_db()?;
        }
        Ok(disk)
    }

    /// For the database of a stopped node. Every write fails.
    pub fn read_only(
        db: Box<dyn Database>,
        directory: Arc<dyn Directory>,
        threads: Arc<dyn Threads>,
    ) -> Arc<Self> {
        Self::new(db, None, directory, threads)
    }

    fn new(
        db: Box<dyn Database>,
        receipts: Option<ReceiptFile>,
        directory: Arc<dyn Directory>,
        threads: Arc<dyn Threads>,
    ) -> Arc<Self> {
        let (closed, writing, last_write_time) = <(CancellationToken, _, _)>::default();
        let _closing = closed.clone().drop_guard();
        Arc::new(Self {
            db,
            receipts,
            writing,
            last_write_time,
            directory,
            threads,
            closed,
            _closing,
        })
    }

    /// Makes calls that block, from a task.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        calls: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let disk = self.clone();
        self.threads.blocking(move || calls(&disk)).await
    }

    pub fn identity(&self) -> io::Result<Option<Identity>> {
        self.get(IDENTITY)
    }

    pub fn set_identity(&self, identity: &Identity) -> io::Result<()> {
        self.write(|edits, receipt| {
            edits.push(keys::put(IDENTITY, identity.encode_to_vec()));
            receipt.identity = Some(identity.clone());
        })
    }

    /// The vote that is synced. Does not block.
    pub fn vote(&self) -> Option<Vote> {
        self.receipts.as_ref()?.with_latest(|receipt| receipt.vote)
    }

    /// The last entry that is synced, in the log or the snapshot. Does not block.
    pub fn last_log(&self) -> Option<LogId> {
        self.receipts.as_ref()?.with_latest(|receipt| receipt.last_log)
    }

    /// Set from the discovery of damage until [`Self::end_loss`]. Does not block.
    pub fn loss(&self) -> Option<Loss> {
        self.receipts.as_ref()?.with_latest(|receipt| receipt.loss)
    }

    /// How long the last write took with its sync. Does not block.
    pub fn last_write_time(&self) -> Duration {
        *self.last_write_time.lock()
    }

    pub fn lower_loss(&self, up_to: LogId) -> io::Result<()> {
        self.write(|_, receipt| receipt.loss = receipt.loss.map(|loss| Loss { up_to, ..loss }))
    }

    pub fn end_loss(&self) -> io::Result<()> {
        // In this order, a mark with no loss on record always means that the receipt is damaged.
        self.directory.mark_repair(false)?;
        self.write(|_, receipt| receipt.loss = None)?;
        self.directory.remove_damaged_db()
    }

    pub(super) fn get<M: Message + Default>(&self, name: &str) -> io::Result<Option<M>> {
        keys::get(&*self.db, name)
    }

    /// Syncs the edits, and then notes them in the receipt. `fill` makes the change to both.
    pub(super) fn write(&self, fill: impl FnOnce(&mut Vec<Edit>, &mut Receipt)) -> io::Result<()> {
        let receipts = self.receipts.as_ref().ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
        let _writing = self.writing.lock();
        let (mut edits, mut receipt) = (Vec::new(), receipts.with_latest(Clone::clone));
        fill(&mut edits, &mut receipt);
        receipt.writes += 1;
        edits.push(Stamp { writes: receipt.writes, last_log: receipt.last_log }.put());
        let began = Instant::now();
        self.db.write(edits, Durability::Synced)?;
        *self.last_write_time.lock() = began.elapsed();
        receipts.record(receipt)
    }
}
