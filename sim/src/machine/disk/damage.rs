//! Harms what a stopped node had synced, as a failing disk or a careless hand does.

use fastrand::Rng;

use super::contents::{Contents, Flaw};

#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    /// The write-ahead log, which the database then takes to end early.
    Log,
    /// The database as a whole, which no node may fail to notice.
    Tables,
    /// A chunk, which may be of a snapshot that is no longer used.
    Snapshot,
    Receipt,
}

pub(super) fn inflict(
    contents: &mut Contents,
    aim: Aim,
    spares_log_end: bool,
    dice: &mut Rng,
) -> Option<String> {
    let db = contents.dbs.now[0].clone()?;
    let mut db = db.lock();
    Some(match (aim, dice.u8(..4)) {
        (Aim::Log, harm) => {
            let records =
                db.synced_records.checked_sub(spares_log_end.into()).filter(|&it| it > 0)?;
            let at = if dice.bool() { records - 1 } else { dice.usize(..records) };
            if harm == 0 && !spares_log_end {
                db.wal.truncate(at);
                db.synced_records = at;
                format!("the log is cut from {records} records to {at}")
            } else {
                db.wal[at] = None;
                format!("record {} of {} is garbled", at + 1, db.wal.len())
            }
        }
        (Aim::Tables, 0) if !spares_log_end => {
            (contents.dbs.now[0], contents.dbs.synced[0]) = (None, None);
            "the database is deleted".into()
        }
        (Aim::Snapshot, _) => {
            let chunks = db.tables[allot_server::seams::Family::Snapshot as usize].values_mut();
            let chunk = chunks.last()?;
            *chunk = chunk[1..].into();
            "a chunk of a snapshot is changed".into()
        }
        (Aim::Tables, harm) => {
            db.flaw = Some(if harm < 2 { Flaw::Block } else { Flaw::Manifest });
            "a table or the manifest is garbled".into()
        }
        (Aim::Receipt, 0) => {
            contents.receipt.clear();
            "the receipt is deleted".into()
        }
        (Aim::Receipt, _) => {
            let slot = dice.choice(contents.receipt.values_mut())?;
            (slot.now, slot.synced) = Default::default();
            "a slot of the receipt is zeroed".into()
        }
    })
}
