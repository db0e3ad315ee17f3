//! Files and folders in memory, each with what a reader sees now and what would outlive a power cut.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use parking_lot::Mutex;

pub type Entries = BTreeMap<OsString, Arc<Inode>>;

pub struct Inode {
    pub number: u64,
    /// Whether it is one of RocksDB's write-ahead logs. All else is written only for a snapshot.
    pub is_log: bool,
    pub content: Mutex<Content>,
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

    /// Drops what was not synced, here and below, and returns how many bytes that was. As on a real
    /// disk some may have got there by itself: a folder's changes, or the start of an append.
    pub fn lose_power(&mut self, luck: &mut impl FnMut(usize) -> usize) -> usize {
        match self {
            Self::File(file) => {
                if file.clean == file.synced.len() {
                    file.sync_up_to(file.clean + luck(file.now.len() - file.clean));
                }
                let lost = file.now.len() - file.clean;
                file.now.clone_from(&file.synced);
                file.clean = file.now.len();
                lost
            }
            Self::Dir { now, synced } => {
                match luck(1) {
                    0 => now.clone_from(synced),
                    _ => synced.clone_from(now),
                }
                now.values().map(|inode| inode.content.lock().lose_power(luck)).sum()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_a_cut(change: impl FnOnce(&mut FileData), luck: usize) -> (Vec<u8>, usize) {
        let mut file = FileData::default();
        file.write(0, b"safe");
        file.sync_up_to(4);
        change(&mut file);
        let mut content = Content::File(file);
        let lost = content.lose_power(&mut |most| luck.min(most));
        let Content::File(file) = content else { unreachable!() };
        (file.now, lost)
    }

    #[test]
    fn a_cut_keeps_what_was_synced_and_at_most_the_start_of_an_append() {
        assert_eq!(after_a_cut(|file| file.write(4, b" tail"), 0), (b"safe".into(), 5));
        assert_eq!(after_a_cut(|file| file.write(4, b" tail"), 2), (b"safe t".into(), 3));
        assert_eq!(after_a_cut(|file| file.write(0, b"over"), 2).0, b"safe");
        assert_eq!(after_a_cut(|file| file.resize(1), 2).0, b"safe");
    }

    #[test]
    fn a_name_outlives_a_cut_only_if_its_folder_was_synced() {
        let mut dir = Content::empty_dir();
        for (name, is_synced) in [("kept", true), ("lost", false)] {
            let Content::Dir { now, .. } = &mut dir else { unreachable!() };
            let content = Mutex::new(Content::File(FileData::default()));
            now.insert(name.into(), Arc::new(Inode { number: 2, is_log: false, content }));
            if is_synced {
                dir.sync();
            }
        }
        dir.lose_power(&mut |_| 0);
        let Content::Dir { now, .. } = dir else { unreachable!() };
        assert!(now.keys().eq(["kept"]));
    }
}
