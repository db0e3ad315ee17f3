//! What a data directory holds, and what a power cut leaves of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_server::seams::{Edit, Family, STAMP, Wal};
use fastrand::Rng;
use parking_lot::Mutex;

pub type Table = BTreeMap<Vec<u8>, Arc<[u8]>>;
pub type SharedDb = Arc<Mutex<Db>>;

#[derive(Default)]
pub struct Contents {
    pub repair_mark: Versions<bool>,
    pub has_receipt: Versions<bool>,
    /// By offset.
    pub receipt: BTreeMap<usize, Versions<Vec<u8>>>,
    /// The names of the live database and of the damaged one.
    pub dbs: Versions<[Option<SharedDb>; 2]>,
}

#[derive(Default)]
pub struct Versions<T> {
    pub now: T,
    pub synced: T,
}

impl<T: Clone> Versions<T> {
    pub fn sync(&mut self) {
        self.synced.clone_from(&self.now);
    }

    /// The change may have reached the disk by itself.
    fn lose_power(&mut self, dice: &mut Rng) {
        if dice.bool() { self.sync() } else { self.now.clone_from(&self.synced) }
    }
}

#[derive(Default)]
pub struct Db {
    /// One for each family. They are always synced.
    pub tables: [Table; 3],
    pub wal: Vec<Record>,
    pub synced_records: usize,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// It cannot be opened.
    Manifest,
    /// It can, and a check of all its tables fails.
    Block,
}

/// None if its bytes are bad.
pub type Record = Option<Vec<Edit>>;

impl Contents {
    pub fn sync_names(&mut self) {
        self.has_receipt.sync();
        self.dbs.sync();
    }

    pub fn lose_power(&mut self, dice: &mut Rng) -> bool {
        self.repair_mark.lose_power(dice);
        self.dbs.lose_power(dice);
        self.has_receipt.lose_power(dice);
        self.receipt.retain(|_, _| self.has_receipt.now);
        for slot in self.receipt.values_mut().filter(|slot| slot.now != slot.synced) {
            if dice.u8(..4) == 0 {
                slot.now.iter_mut().skip(dice.usize(..32)).for_each(|byte| *byte = 0);
            }
            slot.lose_power(dice);
        }
        self.dbs.now.iter().flatten().filter(|db| db.lock().lose_power(dice)).count() > 0
    }
}

impl Db {
    /// The tables, with the records up to the first bad one.
    pub fn replay(&self) -> [Table; 3] {
        let mut tables = self.tables.clone();
        let edits = self.wal.iter().map_while(Option::as_ref).flatten();
        edits.for_each(|edit| apply(&mut tables, edit));
        tables
    }

    pub fn describe_wal(&self) -> Wal {
        let stamp = |edits: &Vec<Edit>| match edits.last()? {
            Edit::Put(Family::Default, key, value) if key == STAMP.as_bytes() => {
                Some(value.clone())
            }
            _ => None,
        };
        Wal {
            last_stamp: self.wal.iter().flatten().rev().find_map(stamp),
            has_bad_end: matches!(self.wal.last(), Some(None)),
            has_gap: self.wal.iter().skip_while(|it| it.is_some()).any(Option::is_some),
            is_unstamped: false,
        }
    }

    /// Keeps the start of what was not synced, and perhaps a torn record after that.
    fn lose_power(&mut self, dice: &mut Rng) -> bool {
        let kept = dice.usize(self.synced_records..=self.wal.len());
        let is_torn = kept < self.wal.len() && dice.bool();
        self.wal.truncate(kept);
        self.wal.extend(is_torn.then_some(None));
        self.synced_records = self.wal.len();
        is_torn
    }
}

pub fn apply(tables: &mut [Table; 3], edit: &Edit) {
    match edit {
        Edit::Put(family, key, value) => {
            tables[*family as usize].insert(key.clone(), value[..].into());
        }
        Edit::Delete(family, first, end) => {
            let doomed =
                tables[*family as usize].extract_if(first.clone()..end.clone(), |_, _| true);
            doomed.for_each(drop);
        }
    }
}
