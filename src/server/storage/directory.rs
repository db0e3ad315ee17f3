//! The names in a data directory, its lock, and the file `FORMAT`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::REPLACE_IT;

const FORMAT: &str = "1";
const FIRST_LINE_BYTES: u64 = FORMAT.len() as u64 + 1;
/// A second line of `FORMAT`. A version that knows of no repairs refuses such a directory, and so
/// cannot vote with a log that is short.
const REPAIR_MARK: &str = "under repair";

pub(super) struct Directory {
    pub path: PathBuf,
    /// Holds the lock.
    format: File,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Create,
    Write,
    Read,
}

impl Directory {
    pub fn lock_to_write(path: &Path) -> io::Result<Arc<Self>> {
        fs::create_dir_all(path)?;
        let exists = path.join("db").try_exists()?;
        Self::lock(path, if exists { Purpose::Write } else { Purpose::Create })
    }

    pub fn lock_to_read(path: &Path) -> io::Result<Arc<Self>> {
        Self::lock(path, Purpose::Read)
    }

    pub fn db(&self) -> PathBuf {
        self.path.join("db")
    }

    pub fn damaged_db(&self) -> PathBuf {
        self.path.join("db.damaged")
    }

    /// Keeps it until the repair is over, since it may be the last copy of something. One from an
    /// earlier attempt at the repair has more than that attempt has copied, and stays instead.
    pub fn set_db_aside(&self) -> io::Result<()> {
        if self.damaged_db().try_exists()? {
            unless_missing(fs::remove_dir_all(self.db()))
        } else {
            unless_missing(fs::rename(self.db(), self.damaged_db()))
        }
    }

    pub fn remove_damaged_db(&self) -> io::Result<()> {
        unless_missing(fs::remove_dir_all(self.damaged_db()))
    }

    pub fn has_repair_mark(&self) -> io::Result<bool> {
        Ok(self.format.metadata()?.len() > FIRST_LINE_BYTES)
    }

    pub fn mark_repair(&self, is_under_way: bool) -> io::Result<()> {
        match (is_under_way, self.has_repair_mark()?) {
            (true, false) => (&self.format).write_all(format!("{REPAIR_MARK}\n").as_bytes())?,
            (false, true) => self.format.set_len(FIRST_LINE_BYTES)?,
            _ => return Ok(()),
        }
        self.format.sync_all()
    }

    /// Otherwise a power cut could lose new names, and its own, with all that was synced under them.
    pub fn sync(&self) -> io::Result<()> {
        let path = self.path.canonicalize()?;
        let mut folders = path.ancestors().filter_map(|folder| File::open(folder).ok()).take(2);
        folders.try_for_each(|folder| folder.sync_all())
    }

    /// A process that was killed leaves writes that can be read, and that a power cut would still take.
    pub fn sync_leftovers(&self) -> io::Result<()> {
        let paths = [files_in(&self.db())?, files_in(&self.path)?].concat();
        let mut readable = paths.iter().filter_map(|path| File::open(path).ok());
        readable.try_for_each(|file| file.sync_all())?;
        self.sync()
    }

    /// This comes before RocksDB, which would change a directory of another format by opening it.
    fn lock(path: &Path, purpose: Purpose) -> io::Result<Arc<Self>> {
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

/// A folder that is missing has none.
pub(super) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        files => files?.map(|file| Ok(file?.path())).collect(),
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
