//! Files and folders in memory, each with what a reader sees now and what would outlive a power cut.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A disk writes this many bytes whole or not at all.
pub const SECTOR: usize = 512;

pub type Entries = BTreeMap<OsString, Arc<Inode>>;

pub struct Inode {
    pub number: u64,
    pub purpose: Purpose,
    pub content: Mutex<Content>,
}

impl Inode {
    pub fn child(&self, name: &str) -> Option<Arc<Self>> {
        match &*self.content.lock() {
            Content::Dir { now, .. } => now.get(OsStr::new(name)).cloned(),
            Content::File(_) => None,
        }
    }
}

/// What a node keeps in a file, going by its name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// One of RocksDB's write-ahead logs.
    Log,
    /// The tables hold the snapshot.
    Table,
    /// The list of tables, or the file that names that list.
    Manifest,
    Receipt,
    Other,
}

impl Purpose {
    pub fn of(name: &OsStr) -> Self {
        match name.to_str().unwrap_or_default() {
            name if name.ends_with(".log") => Self::Log,
            name if name.ends_with(".sst") => Self::Table,
            name if name.starts_with("MANIFEST-") || name == "CURRENT" => Self::Manifest,
            "RECEIPT" => Self::Receipt,
            _ => Self::Other,
        }
    }
}

/// How much of what was not synced has reached the disk by itself when the power goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Survivors {
    Nothing,
    /// The start of each append.
    Starts,
    /// Each file's new length, and any of its sectors.
    Sectors,
}

pub enum Content {
    File(FileData),
    Dir { now: Entries, synced: Entries },
}

#[derive(Default)]
pub struct FileData {
    pub now: Vec<u8>,
    synced: Vec<u8>,
    /// Up to here the two are equal.
    clean: usize,
}

impl FileData {
    pub fn write(&mut self, offset: usize, data: &[u8]) {
        self.resize(self.now.len().max(offset + data.len()));
        self.now[offset..offset + data.len()].copy_from_slice(data);
        self.clean = self.clean.min(offset);
    }

    pub fn resize(&mut self, size: usize) {
        self.now.resize(size, 0);
        self.clean = self.clean.min(size);
    }

    pub fn synced(&self) -> &[u8] {
        &self.synced
    }

    /// Whether what is not yet synced lies in several sectors, so that a power cut can split it.
    pub fn can_tear(&self) -> bool {
        self.now.len().div_ceil(SECTOR) > self.clean / SECTOR + 1
    }

    /// Changes what is on the disk, so that it shows with or without a power cut.
    pub fn corrupt(&mut self, change: impl Fn(&mut Vec<u8>)) {
        change(&mut self.now);
        change(&mut self.synced);
        self.clean = self.clean.min(self.synced.len());
    }

    /// Returns how many bytes are not as they were written.
    fn lose_power(&mut self, survivors: Survivors, dice: &mut Rng) -> usize {
        let (start, end) = (self.clean, self.now.len());
        match survivors {
            Survivors::Starts if start == self.synced.len() => {
                self.sync_up_to(dice.usize(start..=end));
            }
            Survivors::Sectors => {
                self.synced.resize(end, 0);
                let sectors = self.synced.chunks_mut(SECTOR).zip(self.now.chunks(SECTOR));
                for (old, new) in sectors.skip(start / SECTOR).filter(|_| dice.bool()) {
                    old.copy_from_slice(new);
                }
            }
            _ => {}
        }
        let lost = (start..end).filter(|&at| self.synced.get(at) != self.now.get(at)).count();
        self.now.clone_from(&self.synced);
        self.clean = self.now.len();
        lost
    }

    fn sync_up_to(&mut self, end: usize) {
        self.synced.truncate(self.clean);
        self.synced.extend(&self.now[self.clean..end]);
        self.clean = end;
    }
}

impl Content {
    pub fn empty_dir() -> Self {
        Self::Dir { now: Entries::new(), synced: Entries::new() }
    }

    /// A file's sync does not save its name. That takes a sync of its folder.
    pub fn sync(&mut self) {
        match self {
            Self::File(file) => file.sync_up_to(file.now.len()),
            Self::Dir { now, synced } => synced.clone_from(now),
        }
    }

    /// Drops what was not synced, here and below, and returns how many bytes that was. If anything
    /// survives, a folder's changes may too, all together.
    pub fn lose_power(&mut self, survivors: Survivors, dice: &mut Rng) -> usize {
        match self {
            Self::File(file) => file.lose_power(survivors, dice),
            Self::Dir { now, synced } => {
                match survivors != Survivors::Nothing && dice.bool() {
                    true => synced.clone_from(now),
                    false => now.clone_from(synced),
                }
                now.values().map(|inode| inode.content.lock().lose_power(survivors, dice)).sum()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn synced_file(data: &[u8]) -> FileData {
        let mut file = FileData::default();
        file.write(0, data);
        file.sync_up_to(data.len());
        file
    }

    /// All that a cut can leave of a file, each with the count of bytes lost.
    fn after_cuts(
        synced: &[u8],
        change: impl Fn(&mut FileData),
        survivors: Survivors,
    ) -> BTreeSet<(Vec<u8>, usize)> {
        let cut = |seed| {
            let mut file = synced_file(synced);
            change(&mut file);
            let lost = file.lose_power(survivors, &mut Rng::with_seed(seed));
            (file.now, lost)
        };
        (0..100).map(cut).collect()
    }

    fn runs(runs: &[(u8, usize)]) -> Vec<u8> {
        runs.iter().flat_map(|&(byte, count)| vec![byte; count]).collect()
    }

    #[test]
    fn a_cut_keeps_what_was_synced_and_perhaps_the_start_of_an_append() {
        let append = |file: &mut FileData| file.write(4, b"ty");
        assert_eq!(after_cuts(b"safe", append, Survivors::Nothing), [("safe".into(), 2)].into());
        let starts = [("safe".into(), 2), ("safet".into(), 1), ("safety".into(), 0)];
        assert_eq!(after_cuts(b"safe", append, Survivors::Starts), starts.into());
        let overwritten = after_cuts(b"safe", |file| file.write(0, b"ov"), Survivors::Starts);
        assert_eq!(overwritten, [("safe".into(), 2)].into());
        let shortened = after_cuts(b"safe", |file| file.resize(1), Survivors::Starts);
        assert_eq!(shortened, [("safe".into(), 0)].into());
    }

    #[test]
    fn a_torn_append_has_its_full_length_and_zeros_in_any_of_its_sectors() {
        let torn = after_cuts(&[1; 500], |file| file.write(500, &[2; 20]), Survivors::Sectors);
        let left = |first, second| runs(&[(1, 500), (first, 12), (second, 8)]);
        let all = [(left(0, 0), 20), (left(0, 2), 12), (left(2, 0), 8), (left(2, 2), 0)];
        assert_eq!(torn, all.into());
    }

    #[test]
    fn a_torn_overwrite_has_the_old_or_the_new_in_each_sector() {
        let torn = after_cuts(&[1; 2000], |file| file.write(1020, &[2; 6]), Survivors::Sectors);
        let left = |first, second| runs(&[(1, 1020), (first, 4), (second, 2), (1, 974)]);
        let all = [(left(1, 1), 6), (left(1, 2), 4), (left(2, 1), 2), (left(2, 2), 0)];
        assert_eq!(torn, all.into());
    }

    #[test]
    fn only_a_write_that_crosses_into_another_sector_can_tear() {
        let mut file = synced_file(&[1; 500]);
        file.write(500, &[2; 12]);
        assert!(!file.can_tear());
        file.write(512, &[2]);
        assert!(file.can_tear());
    }

    #[test]
    fn corruption_outlives_a_cut() {
        for survivors in [Survivors::Nothing, Survivors::Starts, Survivors::Sectors] {
            let left = after_cuts(b"safe", |file| file.corrupt(|data| data.truncate(2)), survivors);
            assert_eq!(left, [("sa".into(), 0)].into());
        }
    }

    #[test]
    fn a_name_outlives_a_cut_only_if_its_folder_was_synced() {
        let mut dir = Content::empty_dir();
        for (name, is_synced) in [("kept", true), ("lost", false)] {
            let Content::Dir { now, .. } = &mut dir else { unreachable!() };
            let content = Mutex::new(Content::File(FileData::default()));
            now.insert(
                name.into(),
                Arc::new(Inode { number: 2, purpose: Purpose::Other, content }),
            );
            if is_synced {
                dir.sync();
            }
        }
        dir.lose_power(Survivors::Nothing, &mut Rng::with_seed(0));
        let Content::Dir { now, .. } = dir else { unreachable!() };
        assert!(now.keys().eq(["kept"]));
    }
}
