//! Renames, removes and syncs outputs in a local folder. Other processes may be doing the same
//! there, so a file that is already gone is no error. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::names::{Receipt, hidden_prefix};

pub(super) struct Folder {
    pub path: PathBuf,
    pub prefix: String,
    pub renames: TaskTracker,
    /// The winners that those could not publish.
    pub overdue: Mutex<Vec<Receipt>>,
    /// The folders that have had a file published since they were last synced.
    unsynced: Mutex<BTreeSet<PathBuf>>,
}

impl Folder {
    pub fn create(dir: &Path, id: &str) -> Result<Self> {
        let path = std::path::absolute(dir)?;
        let made = crate::make_durable_folder(&path);
        made.with_context(|| format!("cannot make the folder {}", dir.display()))?;
        let (renames, overdue, unsynced) = Default::default();
        Ok(Self { path, prefix: hidden_prefix(id), renames, overdue, unsynced })
    }

    pub fn check_writable(&self) -> Result<()> {
        rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK)
            .with_context(|| self.cannot("write"))
    }

    pub fn hidden_names(&self) -> Result<BTreeSet<String>> {
        let entries = fs::read_dir(&self.path).with_context(|| self.cannot("read"))?;
        let mut names = BTreeSet::new();
        for entry in entries {
            let name = entry.with_context(|| self.cannot("read"))?.file_name().into_string();
            names.extend(name.ok().filter(|name| name.starts_with(&self.prefix)));
        }
        Ok(names)
    }

    /// Succeeds also if another has just done it.
    pub fn publish(&self, receipt: &Receipt) -> Result<()> {
        let (staged, target) = (self.path.join(&receipt.staged), self.path.join(&receipt.file));
        let folders = target.ancestors().skip(1).take_while(|it| it.starts_with(&self.path));
        let renamed = match fs::rename(&staged, &target) {
            Err(error) if error.kind() == ErrorKind::NotFound && staged.exists() => {
                make_parent(&target).and_then(|()| fs::rename(&staged, &target))
            }
            renamed => renamed,
        };
        self.unsynced.lock().extend(folders.map(Path::to_owned));
        unless_missing(renamed).with_context(|| format!("cannot publish {}", target.display()))
    }

    /// A COMMAND may have made a folder where a file was expected.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        let removed = match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(&path),
            removed => removed,
        };
        unless_missing(removed).with_context(|| format!("cannot remove {}", path.display()))
    }

    pub fn sync_published(&self) -> Result<()> {
        let mut folders = std::mem::take(&mut *self.unsynced.lock());
        // What was removed there, or published by a process that has died, must be so for good too.
        folders.insert(self.path.clone());
        folders
            .iter()
            .try_for_each(|it| unless_missing(sync(it)))
            .with_context(|| self.cannot("sync"))
    }

    pub fn cannot(&self, deed: &str) -> String {
        format!("cannot {deed} the outputs in {}", self.path.display())
    }
}

pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub(super) fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
