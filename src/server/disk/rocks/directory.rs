//! The names in a data directory, its lock, and the file `FORMAT`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::database::RocksDb;
use super::listing::files_in;
use crate::disk::drive::{Database, Directory, Drive, SlotFile, Wal, Which};
use crate::error::REPLACE_IT;

const FORMAT: &str = "1";
const FIRST_LINE_BYTES: u64 = FORMAT.len() as u64 + 1;
/// A second line of `FORMAT`. A version that knows of no repairs refuses such a directory, and so
/// cannot vote with a log that is short.
const REPAIR_MARK: &str = "under repair";

pub(crate) struct Rocks;

impl Drive for Rocks {
    fn lock(&self, path: &Path) -> io::Result<Arc<dyn Directory>> {
        fs::create_dir_all(path)?;
        let exists = path.join("db").try_exists()?;
        Folder::lock(path, if exists { Purpose::Write } else { Purpose::Create })
    }
}

pub(crate) struct Folder {
    path: PathBuf,
    /// Holds the lock.
    format: File,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Create,
    Write,
    Read,
}

impl Folder {
    pub fn lock_to_read(path: &Path) -> io::Result<Arc<dyn Directory>> {
        Self::lock(path, Purpose::Read)
    }

    fn db(&self, which: Which) -> PathBuf {
        self.path.join(if which == Which::Live { "db" } else { "db.damaged" })
    }

    fn receipt(&self) -> PathBuf {
        self.path.join("RECEIPT")
    }

    /// This comes before RocksDB, which would change a directory of another format by opening it.
    fn lock(path: &Path, purpose: Purpose) -> io::Result<Arc<dyn Directory>> {
        let unmarked = || {
            io::Error::other(format!(
                "it has no format in a file FORMAT, so it is no data directory, or a damaged one. \
                 Mend `data_dir`, or {REPLACE_IT}"
            ))
        };
        let (is_new, writes) = (purpose == Purpose::Create, purpose != Purpose::Read);
        let mut options = File::options();
        let opened = options.read(true).append(writes).create(is_new).open(path.join("FORMAT"));
        let mut file = opened.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => unmarked(),
            _ => error,
        })?;
        let locked = if writes { file.try_lock() } else { file.try_lock_shared() };
        locked.map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("it is locked by another coordinator"),
            TryLockError::Error(error) => error,
        })?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        // A power cut during the first start may have left zeros.
        match text.lines().next().unwrap_or_default().trim_matches('\0').trim() {
            "" if is_new => {
                file.set_len(0)?;
                writeln!(file, "{FORMAT}")?;
                file.sync_all()?;
            }
            FORMAT => {}
            other if other.parse::<u32>().is_ok() => {
                return Err(io::Error::other(format!(
                    "it has format {other:?}, and this binary reads format {FORMAT}. Upgrade it"
                )));
            }
            _ => return Err(unmarked()),
        }
        Ok(Arc::new(Self { path: path.into(), format: file }))
    }
}

impl Directory for Folder {
    /// Its own name too, or a power cut could take all that was synced under it.
    fn sync(&self) -> io::Result<()> {
        let path = self.path.canonicalize()?;
        let mut folders = path.ancestors().filter_map(|folder| File::open(folder).ok()).take(2);
        folders.try_for_each(|folder| folder.sync_all())
    }

    fn sync_leftovers(&self) -> io::Result<()> {
        let db = self.db(Which::Live);
        for path in files_in(&db)?.into_iter().chain([db, self.receipt()]) {
            unless_missing(File::open(path).and_then(|file| file.sync_all()))?;
        }
        self.format.sync_all()?;
        self.sync()
    }

    fn has_repair_mark(&self) -> io::Result<bool> {
        Ok(self.format.metadata()?.len() > FIRST_LINE_BYTES)
    }

    fn mark_repair(&self, is_under_way: bool) -> io::Result<()> {
        match (is_under_way, self.has_repair_mark()?) {
            (true, false) => (&self.format).write_all(format!("{REPAIR_MARK}\n").as_bytes())?,
            (false, true) => self.format.set_len(FIRST_LINE_BYTES)?,
            _ => return Ok(()),
        }
        self.format.sync_all()
    }

    fn read_receipt(&self) -> io::Result<Vec<u8>> {
        unless_missing(fs::read(self.receipt()))
    }

    fn open_receipt(&self) -> io::Result<Box<dyn SlotFile>> {
        Ok(Box::new(File::options().write(true).create(true).truncate(false).open(self.receipt())?))
    }

    fn has_db(&self) -> io::Result<bool> {
        self.db(Which::Live).try_exists()
    }

    fn read_wal(&self) -> io::Result<Wal> {
        Wal::read(&self.db(Which::Live))
    }

    fn read_db(&self, which: Which) -> io::Result<Box<dyn Database>> {
        Ok(Box::new(RocksDb::open_read_only(&self.db(which))?))
    }

    fn open_db(&self) -> io::Result<Box<dyn Database>> {
        Ok(Box::new(RocksDb::open(&self.db(Which::Live))?))
    }

    fn set_db_aside(&self) -> io::Result<()> {
        let [live, damaged] = [Which::Live, Which::Damaged].map(|which| self.db(which));
        if damaged.try_exists()? {
            unless_missing(fs::remove_dir_all(live))
        } else {
            unless_missing(fs::rename(live, damaged))
        }
    }

    fn remove_damaged_db(&self) -> io::Result<()> {
        unless_missing(fs::remove_dir_all(self.db(Which::Damaged)))
    }
}

impl SlotFile for File {
    fn write_at(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset as u64)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}
