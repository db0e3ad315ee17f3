//! The simulated disk as the server sees it.

use std::io;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use allot_server::seams::{
    Database, Directory, Drive, Durability, Edit, Family, SlotFile, Values, Wal, Which, damage,
};
use parking_lot::Mutex;

use super::Disk;
use super::contents::{Contents, Db, Flaw, SharedDb, Table, apply};

impl Disk {
    fn write(&self, change: impl FnOnce(&mut Contents)) -> io::Result<()> {
        let mut state = self.0.lock();
        state.before_write().map(|()| change(&mut state.contents))
    }

    fn make_durable(&self, change: impl FnOnce(&mut Contents)) -> io::Result<()> {
        let mut state = self.0.lock();
        state.before_sync().map(|()| change(&mut state.contents))
    }

    fn db(&self, which: Which) -> Option<SharedDb> {
        self.0.lock().contents.dbs.now[which as usize].clone()
    }

    fn open(&self, db: SharedDb) -> io::Result<OpenDb> {
        if db.lock().flaw == Some(Flaw::Manifest) {
            return Err(damage("Corruption: the manifest is garbled"));
        }
        let memory = db.lock().replay().into();
        Ok(OpenDb { disk: self.clone(), db, memory })
    }
}

impl Drive for Disk {
    fn lock(&self, _: &Path) -> io::Result<Arc<dyn Directory>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Directory for Disk {
    fn sync(&self) -> io::Result<()> {
        self.make_durable(Contents::sync_names)
    }

    fn sync_leftovers(&self) -> io::Result<()> {
        SlotFile::sync(self)?;
        self.make_durable(|contents| {
            contents.repair_mark.sync();
            contents.sync_names();
            for mut db in contents.dbs.now.iter().flatten().map(|db| db.lock()) {
                db.synced_records = db.wal.len();
            }
        })
    }

    fn has_repair_mark(&self) -> io::Result<bool> {
        Ok(self.0.lock().contents.repair_mark.now)
    }

    fn mark_repair(&self, is_under_way: bool) -> io::Result<()> {
        if is_under_way != self.has_repair_mark()? {
            self.write(|contents| contents.repair_mark.now = is_under_way)?;
            self.make_durable(|contents| contents.repair_mark.sync())?;
        }
        Ok(())
    }

    fn read_receipt(&self) -> io::Result<Vec<u8>> {
        let mut file = Vec::new();
        for (&offset, slot) in &self.0.lock().contents.receipt {
            file.resize(offset, 0);
            file.extend(&slot.now);
        }
        Ok(file)
    }

    fn open_receipt(&self) -> io::Result<Box<dyn SlotFile>> {
        self.write(|contents| contents.has_receipt.now = true)?;
        Ok(Box::new(self.clone()))
    }

    fn has_db(&self) -> io::Result<bool> {
        Ok(self.db(Which::Live).is_some())
    }

    fn read_wal(&self) -> io::Result<Wal> {
        Ok(self.db(Which::Live).map(|db| db.lock().describe_wal()).unwrap_or_default())
    }

    fn read_db(&self, which: Which) -> io::Result<Box<dyn Database>> {
        Ok(Box::new(self.open(self.db(which).ok_or_else(|| damage("the database is missing"))?)?))
    }

    fn open_db(&self) -> io::Result<Box<dyn Database>> {
        let db = self.db(Which::Live).unwrap_or_default();
        self.write(|contents| contents.dbs.now[Which::Live as usize] = Some(db.clone()))?;
        let db = self.open(db)?;
        db.retire_wal()?;
        Ok(Box::new(db))
    }

    fn set_db_aside(&self) -> io::Result<()> {
        self.write(|contents| {
            let [live, damaged] = &mut contents.dbs.now;
            *damaged = damaged.take().or(live.take());
        })
    }

    fn remove_damaged_db(&self) -> io::Result<()> {
        self.write(|contents| contents.dbs.now[Which::Damaged as usize] = None)
    }
}

impl SlotFile for Disk {
    fn write_at(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.write(|contents| contents.receipt.entry(offset).or_default().now = bytes.into())
    }

    fn sync(&self) -> io::Result<()> {
        self.make_durable(|contents| contents.receipt.values_mut().for_each(|slot| slot.sync()))
    }
}

struct OpenDb {
    disk: Disk,
    db: SharedDb,
    /// What its reads see. It goes with the process.
    memory: Mutex<[Table; 3]>,
}

impl OpenDb {
    /// Moves what the write-ahead log holds into the tables.
    fn retire_wal(&self) -> io::Result<()> {
        self.disk.make_durable(|_| {
            let mut db = self.db.lock();
            let Db { tables, wal, synced_records, .. } = &mut *db;
            wal.drain(..).map_while(|record| record).flatten().for_each(|it| apply(tables, &it));
            *synced_records = 0;
        })
    }

    fn log(&self, edits: Vec<Edit>) -> io::Result<()> {
        if self.db.lock().wal.len() >= self.disk.0.lock().most_records {
            self.retire_wal()?;
        }
        let written = self.disk.write(|_| self.db.lock().wal.push(Some(edits)));
        written.inspect_err(|_| {
            // A full disk takes the start of a record.
            let is_full = !self.disk.has_failed();
            self.db.lock().wal.extend(is_full.then_some(None));
        })?;
        self.disk.make_durable(|_| {
            let mut db = self.db.lock();
            db.synced_records = db.wal.len();
        })
    }
}

impl Database for OpenDb {
    fn get(&self, family: Family, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.memory.lock()[family as usize].get(key).map(|value| value.to_vec()))
    }

    fn values_from(&self, family: Family, key: &[u8]) -> Values<'_> {
        let mut from = Bound::Included(key.to_vec());
        Box::new(std::iter::from_fn(move || {
            let table = &self.memory.lock()[family as usize];
            let (key, value) = table.range((from.clone(), Bound::Unbounded)).next()?;
            from = Bound::Excluded(key.clone());
            Some(Ok(value.to_vec()))
        }))
    }

    fn last_value(&self, family: Family) -> io::Result<Option<Vec<u8>>> {
        Ok(self.memory.lock()[family as usize].values().next_back().map(|value| value.to_vec()))
    }

    fn write(&self, edits: Vec<Edit>, durability: Durability) -> io::Result<()> {
        if durability == Durability::Synced {
            self.log(edits.clone())?;
        }
        edits.iter().for_each(|edit| apply(&mut self.memory.lock(), edit));
        Ok(())
    }

    fn flush(&self, family: Family) -> io::Result<()> {
        let table = self.memory.lock()[family as usize].clone();
        self.disk.write(|_| ())?;
        self.disk.make_durable(|_| self.db.lock().tables[family as usize] = table)
    }

    fn compact(&self, family: Family, _: &[u8], _: &[u8]) {
        _ = self.flush(family);
    }

    fn verify(&self) -> io::Result<()> {
        self.db.lock().flaw.map_or(Ok(()), |_| Err(damage("Corruption: a block is garbled")))
    }
}
