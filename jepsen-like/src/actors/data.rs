//! Files that really move between three folders, by way of a fourth where no scan sees them.
//!
//! A mover may be paused for longer than its lease and then go on, so the folders check tokens, as a
//! real storage must: a move's files pass through `transit/NUMBER-TOKEN`, and its adopter renames that.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const STORAGES: [&str; 3] = ["east", "north", "west"];
const TRANSIT: &str = "transit";
const FILES: u64 = 9;
pub const MARKS_PER_FILE: u64 = 2;
/// Each mark has a bit of its own.
pub const TOTAL: u64 = (1 << (FILES * MARKS_PER_FILE)) - 1;

/// The folder that has the others.
#[derive(Clone, Serialize, Deserialize)]
pub struct Data(pub PathBuf);

impl Data {
    pub fn create(&self) -> io::Result<()> {
        STORAGES
            .iter()
            .chain([&TRANSIT])
            .try_for_each(|name| fs::create_dir_all(self.folder(name)))?;
        (0..FILES).zip(STORAGES.iter().cycle()).try_for_each(|(file, storage)| {
            let marks = (0..MARKS_PER_FILE).map(|mark| 1u64 << (file * MARKS_PER_FILE + mark));
            fs::write(
                self.folder(storage).join(file.to_string()),
                serde_json::json!(Vec::from_iter(marks)).to_string(),
            )
        })
    }

    pub fn list(&self, storage: &str) -> io::Result<Vec<String>> {
        names_in(&self.folder(storage))
    }

    /// The value of each mark.
    pub fn read(&self, storage: &str, file: &str) -> io::Result<Vec<u64>> {
        Ok(serde_json::from_slice(&fs::read(self.folder(storage).join(file))?)?)
    }

    /// Before the move begins, so that an adopter always finds it.
    pub fn open_transit(&self, number: u64, token: u64) -> io::Result<Transit<'_>> {
        let transit = self.transit(number, token);
        fs::create_dir_all(&transit.path).map(|()| transit)
    }

    /// Shuts out all earlier holders of the move. None if there is nothing left for this one to do.
    pub fn take_over(&self, number: u64, token: u64) -> io::Result<Option<Transit<'_>>> {
        let (own, prefix) = (self.transit(number, token), format!("{number}-"));
        loop {
            let tokens = self.list(TRANSIT)?.into_iter();
            let mut tokens = tokens.filter_map(|name| name.strip_prefix(&prefix)?.parse().ok());
            let Some(earlier) = tokens.find(|&other| other < token) else { return Ok(None) };
            if unless_gone(fs::rename(self.transit(number, earlier).path, &own.path))? {
                return Ok(Some(own));
            }
        }
    }

    fn transit(&self, number: u64, token: u64) -> Transit<'_> {
        Transit { data: self, path: self.folder(TRANSIT).join(format!("{number}-{token}")) }
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

pub struct Transit<'a> {
    data: &'a Data,
    path: PathBuf,
}

impl Transit<'_> {
    /// Does nothing if another mover has taken the file, or an adopter the move.
    pub fn load(&self, storage: &str, file: &str) -> io::Result<()> {
        unless_gone(fs::rename(self.data.folder(storage).join(file), self.path.join(file)))
            .map(drop)
    }

    pub fn unload(self, storage: &str) -> io::Result<()> {
        let unload = || {
            for file in names_in(&self.path)? {
                unless_gone(fs::rename(
                    self.path.join(&file),
                    self.data.folder(storage).join(&file),
                ))?;
            }
            fs::remove_dir(&self.path)
        };
        loop {
            match unless_gone(unload()) {
                // The mover before was in the middle of its rename.
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
                unloaded => return unloaded.map(drop),
            }
        }
    }
}

/// Sorted, so that a seed picks the same file on every file system.
fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// Returns whether it was done.
fn unless_gone(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        result => result.map(|()| true),
    }
}
