//! Decides, before anything is changed, whether a database still has all that its node acknowledged.
//!
//! | The database, beside the receipt | Verdict |
//! |---|---|
//! | It has every write. A torn one may follow. | It is sound. |
//! | It lacks only the last write. | It is kept, and the node has a loss of that write's entries. |
//! | It lacks more, or cannot be read. | It is set aside, and the node has a loss of its whole log. |
//!
//! The identity and the vote are taken from the receipt, so they are never lost with the database.
//! Without a receipt nothing says what damage has taken, and a damaged node cannot start.

use std::io;

use allot_proto::internal;

use super::contents::Contents;
use super::drive::{Database, Directory, Wal, Which, damage, is_damage};
use super::keys::Stamp;
use super::receipt::{Loss, Receipt};
use crate::error::REPLACE_IT;
use crate::types::{LogId, log_id};

pub(super) struct Verdict {
    /// What the node starts from.
    pub receipt: Receipt,
    pub is_damaged: bool,
}

pub(super) fn judge(directory: &dyn Directory) -> io::Result<Verdict> {
    if directory.has_repair_mark()? && Receipt::read(directory)?.is_none_or(|it| it.loss.is_none())
    {
        return Err(io::Error::other(format!(
            "it was under repair, and has no receipt of what it had lost: {REPLACE_IT}"
        )));
    }
    let wal = directory.read_wal()?;
    let receipt = current_receipt(directory, &wal)?;
    if receipt.as_ref().is_none_or(|it| it.writes == 0) && !directory.has_db()? {
        return Ok(Verdict { receipt: receipt.unwrap_or_default(), is_damaged: false });
    }
    let contents = directory
        .read_db(Which::Live)
        .and_then(|db| Contents::read(&*db))
        .and_then(|contents| check(&contents, &wal, receipt.as_ref()).map(|()| contents));
    match (contents, receipt) {
        (Ok(contents), receipt) => {
            Ok(Verdict { receipt: kept(contents, receipt.unwrap_or_default()), is_damaged: false })
        }
        (Err(error), _) if !is_damage(&error) => Err(error),
        (Err(error), Some(receipt)) => {
            tracing::warn!(why = %error, "its data is damaged, and is set aside");
            Ok(Verdict { receipt: emptied(receipt, &wal), is_damaged: true })
        }
        (Err(error), None) => Err(io::Error::other(format!(
            "{error}. Its data is damaged, and it has no receipt of what it held: {REPLACE_IT}"
        ))),
    }
}

/// None also if a version that keeps no receipt has run since it was written.
fn current_receipt(directory: &dyn Directory, wal: &Wal) -> io::Result<Option<Receipt>> {
    Ok(Receipt::read(directory)?.filter(|receipt| !wal.is_unstamped || receipt.loss.is_some()))
}

fn last_stamp(wal: &Wal) -> Option<Stamp> {
    Stamp::decode(wal.last_stamp.as_ref()?)
}

/// Fails if more is wrong than the last write.
fn check(contents: &Contents, wal: &Wal, receipt: Option<&Receipt>) -> io::Result<()> {
    if let Some(flaw) = &contents.flaw {
        return Err(damage(flaw));
    }
    let noted = receipt.map_or(0, |receipt| receipt.writes);
    let missing =
        noted.max(last_stamp(wal).unwrap_or_default().writes).checked_sub(contents.writes);
    match missing {
        Some(missing @ 2..) => Err(damage(format!("its last {missing} writes are missing"))),
        _ if receipt.is_none() && wal.has_gap => Err(damage("its write-ahead log has a gap")),
        _ => Ok(()),
    }
}

fn kept(contents: Contents, receipt: Receipt) -> Receipt {
    let is_short = receipt.writes > contents.writes;
    let lost = receipt.last_log.filter(|&noted| is_short && Some(noted) > contents.last_log);
    if lost.is_some() {
        tracing::warn!("its data is damaged: the last write is missing");
    }
    let is_admitted = |identity: &internal::Identity| !identity.cluster_id.is_empty();
    Receipt {
        writes: contents.writes,
        identity: contents.identity.into_iter().chain(receipt.identity).max_by_key(is_admitted),
        vote: if receipt.vote > contents.vote { receipt.vote } else { contents.vote },
        last_log: contents.last_log,
        loss: add(receipt.loss, lost.map(|up_to| Loss { up_to, is_only_last_write: true })),
    }
}

fn emptied(receipt: Receipt, wal: &Wal) -> Receipt {
    // After a power cut the receipt may be behind. It is trusted for the end of the log only as far
    // as at any start: where the write-ahead log ends no sooner, and cleanly.
    let last = last_stamp(wal).filter(|stamp| stamp.writes >= receipt.writes && !wal.has_bad_end);
    let up_to = match last {
        Some(stamp) => stamp.last_log,
        None => receipt.vote.map(|vote| log_id(vote.leader_id.term, u64::MAX)),
    };
    let loss = add(receipt.loss, up_to.map(|up_to| Loss { up_to, is_only_last_write: false }));
    Receipt { writes: 0, last_log: None, loss, ..receipt }
}

fn add(earlier: Option<Loss>, later: Option<Loss>) -> Option<Loss> {
    earlier.into_iter().chain(later).reduce(|earlier, later| Loss {
        up_to: earlier.up_to.max(later.up_to),
        is_only_last_write: false,
    })
}

/// What can be read of a stopped node's data.
pub(crate) struct Salvage {
    /// Open only for reading.
    pub db: Box<dyn Database>,
    /// The snapshot and the log are sound up to here.
    pub last_log: Option<LogId>,
    /// Whether the node had acknowledged more.
    pub is_damaged: bool,
}

/// During a repair there are two databases, and this takes the one that goes further.
pub(crate) fn salvage(directory: &dyn Directory) -> io::Result<Salvage> {
    let wal = directory.read_wal()?;
    let receipt = current_receipt(directory, &wal)?;
    let read = |which| {
        let db = directory.read_db(which)?;
        let contents = Contents::read(&*db)?;
        let is_short = |noted: &Receipt| noted.loss.is_some() || noted.writes > contents.writes;
        let is_damaged = directory.has_repair_mark()?
            || receipt.as_ref().is_some_and(is_short)
            || check(&contents, &wal, receipt.as_ref()).is_err();
        Ok(Salvage { db, last_log: contents.last_log, is_damaged })
    };
    match (read(Which::Live), read(Which::Damaged)) {
        (Ok(own), Ok(aside)) if own.last_log >= aside.last_log => Ok(own),
        (_, Ok(aside)) => Ok(Salvage { is_damaged: true, ..aside }),
        (own, Err(_)) => own,
    }
}
