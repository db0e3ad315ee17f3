//! The calls that a node makes of a file system. The kernel may cache nothing, so that a power cut
//! leaves it nothing to remember.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::*;
use parking_lot::Mutex;

use super::tree::{Content, Entries, FileData, Inode, Purpose};
use super::{Gate, Prey};

const NO_CACHING: Duration = Duration::ZERO;

type Result<T> = std::result::Result<T, Errno>;

macro_rules! answer {
    ($reply:ident, $result:expr, $value:pat => $send:expr) => {
        match $result {
            Ok($value) => $send,
            Err(errno) => $reply.error(errno),
        }
    };
}

pub struct Files {
    gate: Arc<Gate>,
    /// What the kernel knows of, and how often it was told. This keeps an unlinked file alive.
    known: Mutex<HashMap<u64, (Arc<Inode>, u64)>>,
    next_number: AtomicU64,
}

impl Files {
    pub(super) fn new(root: Arc<Inode>, gate: Arc<Gate>) -> Self {
        let next_number = AtomicU64::new(root.number + 1);
        Self { gate, known: Mutex::new([(root.number, (root, 1))].into()), next_number }
    }

    fn inode(&self, number: INodeNo) -> Result<Arc<Inode>> {
        self.known.lock().get(&number.0).map(|(inode, _)| inode.clone()).ok_or(Errno::ENOENT)
    }

    fn in_file<T>(&self, file: INodeNo, act: impl FnOnce(&mut FileData) -> T) -> Result<T> {
        match &mut *self.inode(file)?.content.lock() {
            Content::File(file) => Ok(act(file)),
            Content::Dir { .. } => Err(Errno::EISDIR),
        }
    }

    fn in_dir<T>(&self, dir: INodeNo, act: impl FnOnce(&mut Entries) -> Option<T>) -> Result<T> {
        match &mut *self.inode(dir)?.content.lock() {
            Content::Dir { now, .. } => act(now).ok_or(Errno::ENOENT),
            Content::File(_) => Err(Errno::ENOTDIR),
        }
    }

    fn look_up(&self, dir: INodeNo, name: &OsStr) -> Result<FileAttr> {
        let inode = self.in_dir(dir, |entries| entries.get(name).cloned())?;
        self.known.lock().entry(inode.number).or_insert((inode.clone(), 0)).1 += 1;
        Ok(attributes(&inode))
    }

    fn link(&self, dir: INodeNo, name: &OsStr, inode: Arc<Inode>) -> Result<()> {
        self.in_dir(dir, |entries| Some(_ = entries.insert(name.into(), inode)))
    }

    fn make(&self, dir: INodeNo, name: &OsStr, content: Content) -> Result<FileAttr> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let inode = Inode { number, purpose: Purpose::of(name), content: content.into() };
        self.link(dir, name, Arc::new(inode))?;
        self.look_up(dir, name)
    }

    /// Only a file or an empty folder may lose its name to a removal or a rename.
    fn check_removable(&self, dir: INodeNo, name: &OsStr) -> Result<()> {
        let inode = self.in_dir(dir, |entries| Some(entries.get(name).cloned()))?;
        match inode.as_ref().map(|inode| inode.content.lock()).as_deref() {
            Some(Content::Dir { now, .. }) if !now.is_empty() => Err(Errno::ENOTEMPTY),
            _ => Ok(()),
        }
    }

    fn remove(&self, dir: INodeNo, name: &OsStr) -> Result<Arc<Inode>> {
        self.in_dir(dir, |entries| entries.remove(name))
    }

    fn sync(&self, number: INodeNo) -> Result<()> {
        let inode = self.inode(number)?;
        std::thread::sleep(self.gate.sync_time());
        self.gate.pass(0, prey(&inode))?;
        inode.content.lock().sync();
        Ok(())
    }
}

/// Which ambush a sync of it falls into.
fn prey(inode: &Inode) -> Option<Prey> {
    match (&*inode.content.lock(), inode.purpose) {
        (Content::Dir { .. }, _) | (_, Purpose::Table | Purpose::Manifest) => Some(Prey::Save),
        (Content::File(file), Purpose::Log) if file.can_tear() => Some(Prey::Append),
        _ => None,
    }
}

fn attributes(inode: &Inode) -> FileAttr {
    let (kind, size) = match &*inode.content.lock() {
        Content::File(file) => (FileType::RegularFile, file.now.len() as u64),
        Content::Dir { .. } => (FileType::Directory, 0),
    };
    let [atime, mtime, ctime, crtime] = [UNIX_EPOCH; 4];
    let (ino, blocks, perm, nlink) = (INodeNo(inode.number), size.div_ceil(512), 0o700, 1);
    let (uid, gid, rdev, flags, blksize) = (0, 0, 0, 0, 4096);
    FileAttr {
        ino,
        size,
        blocks,
        atime,
        mtime,
        ctime,
        crtime,
        kind,
        perm,
        nlink,
        uid,
        gid,
        rdev,
        flags,
        blksize,
    }
}

// The signatures are the library's, and would take ten lines each.
#[rustfmt::skip]
impl Filesystem for Files {
    fn lookup(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        answer!(reply, self.look_up(dir, name), found => reply.entry(&NO_CACHING, &found, Generation(0)));
    }

    fn forget(&self, _: &Request, inode: INodeNo, times: u64) {
        let mut known = self.known.lock();
        if let Some((_, told)) = known.get_mut(&inode.0) {
            *told = told.saturating_sub(times);
            if *told == 0 {
                known.remove(&inode.0);
            }
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, self.inode(inode), inode => reply.attr(&NO_CACHING, &attributes(&inode)));
    }

    fn setattr(
        &self, request: &Request, inode: INodeNo, _: Option<u32>, _: Option<u32>, _: Option<u32>,
        size: Option<u64>, _: Option<TimeOrNow>, _: Option<TimeOrNow>, _: Option<SystemTime>,
        _: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, _: bool, reply: ReplyAttr,
    ) {
        let resized = size.map(|size| self.in_file(inode, |file| file.resize(size as usize)));
        answer!(reply, resized.transpose(), _ => self.getattr(request, inode, None, reply));
    }

    fn mkdir(&self, _: &Request, dir: INodeNo, name: &OsStr, _: u32, _: u32, _: Owner, reply: ReplyEntry) {
        let made = self.make(dir, name, Content::empty_dir());
        answer!(reply, made, made => reply.entry(&NO_CACHING, &made, Generation(0)));
    }

    fn create(
        &self, _: &Request, dir: INodeNo, name: &OsStr, _: u32, _: u32, _: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let (made, uncached) = (self.make(dir, name, Content::File(FileData::default())), FopenFlags::FOPEN_DIRECT_IO);
        answer!(reply, made, made => reply.created(&NO_CACHING, &made, Generation(0), FileHandle(0), uncached));
    }

    fn unlink(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, self.remove(dir, name), _ => reply.ok());
    }

    fn rmdir(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, self.check_removable(dir, name), () => self.unlink(request, dir, name, reply));
    }

    fn rename(
        &self, _: &Request, dir: INodeNo, name: &OsStr, new_dir: INodeNo, new_name: &OsStr,
        _: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let inode = self.check_removable(new_dir, new_name).and_then(|()| self.remove(dir, name));
        answer!(reply, inode.and_then(|inode| self.link(new_dir, new_name, inode)), () => reply.ok());
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self, _: &Request, file: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        let data = self.in_file(file, |file| {
            let rest = file.now.get(offset as usize..).unwrap_or_default();
            rest[..rest.len().min(size as usize)].to_vec()
        });
        answer!(reply, data, data => reply.data(&data));
    }

    fn write(
        &self, _: &Request, file: INodeNo, _: FileHandle, offset: u64, data: &[u8], _: WriteFlags,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let written = self.gate.pass(data.len(), None).and_then(|bytes| {
            self.in_file(file, |file| file.write(offset as usize, &data[..bytes])).map(|()| bytes)
        });
        answer!(reply, written, bytes => reply.written(bytes as u32));
    }

    fn fsync(&self, _: &Request, file: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        answer!(reply, self.sync(file), () => reply.ok());
    }

    fn fsyncdir(&self, _: &Request, dir: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        answer!(reply, self.sync(dir), () => reply.ok());
    }

    /// An entry's offset is its number, so that a change between two calls makes it skip no other.
    fn readdir(&self, _: &Request, dir: INodeNo, _: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let listed = self.in_dir(dir, |entries| {
            let mut rest: Vec<_> = entries.iter().filter(|(_, inode)| inode.number > offset).collect();
            rest.sort_by_key(|(_, inode)| inode.number);
            let is_full = |(name, inode): (_, &Arc<Inode>)| {
                reply.add(INodeNo(inode.number), inode.number, attributes(inode).kind, name)
            };
            Some(rest.into_iter().any(is_full))
        });
        answer!(reply, listed, _ => reply.ok());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{Disk, Mode, SLOW_SYNC_TIME, SYNC_TIME};

    const ROOT: INodeNo = INodeNo(1);

    fn unmounted() -> (Disk, Files) {
        let disk = Disk::empty();
        let files = Files::new(disk.root.clone(), disk.gate.clone());
        (disk, files)
    }

    fn make_file(files: &Files, dir: INodeNo, name: &str, length: usize) -> INodeNo {
        let file = files.make(dir, name.as_ref(), Content::File(FileData::default())).unwrap().ino;
        files.in_file(file, |file| file.resize(length)).unwrap();
        file
    }

    #[test]
    fn an_ambush_counts_only_the_syncs_of_its_prey() {
        let (disk, files) = unmounted();
        let counts = |prey, inode| {
            disk.set(Mode::Ambush(prey, 1));
            files.sync(inode).unwrap();
            disk.gate.mode.lock().0 == Mode::Ambush(prey, 0)
        };
        let counted = |prey| {
            let names = ["7.log", "8.sst", "MANIFEST-000005", "RECEIPT", "FORMAT"].into_iter();
            Vec::from_iter(names.filter(|name| counts(prey, make_file(&files, ROOT, name, 600))))
        };
        assert_eq!(counted(Prey::Save), ["8.sst", "MANIFEST-000005"]);
        assert_eq!(counted(Prey::Append), ["7.log"]);
        assert!(counts(Prey::Save, ROOT));
        assert!(!counts(Prey::Append, make_file(&files, ROOT, "9.log", 100)));
    }

    #[test]
    fn a_folder_can_be_removed_only_once_it_is_empty() {
        let (_, files) = unmounted();
        let dir = files.make(ROOT, "db".as_ref(), Content::empty_dir()).unwrap().ino;
        make_file(&files, dir, "CURRENT", 1);
        assert_eq!(files.check_removable(ROOT, "db".as_ref()), Err(Errno::ENOTEMPTY));
        files.remove(dir, "CURRENT".as_ref()).unwrap();
        assert_eq!(files.check_removable(ROOT, "db".as_ref()), Ok(()));
    }

    #[tokio::test]
    async fn syncs_are_slow_until_the_last_fault_that_slows_them_ends() {
        let (disk, files) = unmounted();
        let sync_after_another_fault = async {
            assert_eq!(disk.slow_down(async {}).await, 0);
            let start = std::time::Instant::now();
            files.sync(ROOT).unwrap();
            assert!(start.elapsed() >= SLOW_SYNC_TIME);
        };
        assert_eq!(disk.slow_down(sync_after_another_fault).await, 1);
        assert_eq!(disk.gate.sync_time(), SYNC_TIME);
    }
}
