//! Hashes files, and remembers the hashes so that an untouched file is not read again.
//!
//! A file counts as untouched while its *stamp* is the same: its path, inode, size, and the times
//! of its last write (mtime) and last change (ctime). A program can set the mtime back, but not the
//! ctime. An object's stamp is its URL, size and ETag.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::TryStreamExt;
use parking_lot::RwLock;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128, xxh3_128_with_seed};

use crate::store::Object;

/// A second write within one tick of the file system's clock leaves the stamp as it was.
const FINE_TICK: Duration = Duration::from_millis(50);
const COARSE_TICK: Duration = Duration::from_secs(2);
const MOST_BUFFER_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct Version {
    pub bytes: u64,
    pub checksum: u128,
    /// Device and inode.
    pub id: (u64, u64),
    /// None if the file was so new that a change might not show in it.
    stamp: Option<u128>,
}

impl Version {
    /// Reads the file, unless `known` has the checksum for its stamp.
    pub fn of(path: &Path, known: impl FnOnce(u128) -> Option<u128>) -> io::Result<Self> {
        let (now, metadata) = (SystemTime::now(), path.metadata()?);
        if !metadata.is_file() {
            return Err(io::Error::other("it is no regular file"));
        }
        let (stamp, bytes, id) =
            (stamp_of(path, &metadata), metadata.len(), (metadata.dev(), metadata.ino()));
        if let Some(checksum) = known(stamp) {
            return Ok(Self { bytes, checksum, id, stamp: Some(stamp) });
        }
        let (mut hash, buffer_bytes) = (Xxh3::new(), (bytes + 1).min(MOST_BUFFER_BYTES) as usize);
        io::copy(&mut BufReader::with_capacity(buffer_bytes, File::open(path)?), &mut hash)?;
        let stamp = is_settled(&metadata, now).then_some(stamp);
        Ok(Self { bytes, checksum: hash.digest128(), id, stamp })
    }

    pub fn checksum_if(self, stamp: u128) -> Option<u128> {
        (self.stamp == Some(stamp)).then_some(self.checksum)
    }

    /// Its stamp and checksum.
    pub fn remembered(&self) -> Option<(u128, u128)> {
        Some((self.stamp?, self.checksum))
    }
}

/// None if the file is so new that a change might not show in it. Blocks.
pub(super) fn settled_stamp(path: &Path) -> Option<u128> {
    let (now, metadata) = (SystemTime::now(), path.metadata().ok()?);
    is_settled(&metadata, now).then(|| stamp_of(path, &metadata))
}

fn is_settled(file: &Metadata, now: SystemTime) -> bool {
    let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    let tick = if changed.subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK };
    UNIX_EPOCH + changed + tick < now
}

fn stamp_of(path: &Path, file: &Metadata) -> u128 {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    let numbers =
        Vec::from_iter([file.ino(), file.len()].into_iter().chain(times.map(|it| it as u64)));
    let bytes = Vec::from_iter(numbers.into_iter().flat_map(u64::to_le_bytes));
    xxh3_128_with_seed(&bytes, xxh3_64(path.as_os_str().as_bytes()))
}

/// The checksums of the last listing. To lose them costs only time.
#[derive(Default)]
pub struct Checksums {
    by_stamp: RwLock<HashMap<u128, u128>>,
    has_news: AtomicBool,
    listed_bytes: AtomicU64,
}

impl Checksums {
    /// Those that were [saved](Self::save). None, if the file is missing or damaged. Blocks.
    pub fn load(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap_or_default();
        let whole =
            bytes.split_last_chunk().filter(|(rest, hash)| xxh3_128(rest).to_le_bytes() == **hash);
        let numbers = whole.map_or(&[][..], |(rest, _)| rest.as_chunks().0);
        let pairs = numbers.as_chunks().0.iter().map(|pair| pair.map(u128::from_le_bytes).into());
        Self { by_stamp: RwLock::new(pairs.collect()), ..Self::default() }
    }

    /// Does nothing if no file had to be read. Blocks.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let Some(dir) = path.parent().filter(|_| self.has_news.swap(false, Ordering::Relaxed))
        else {
            return Ok(());
        };
        let known = self.by_stamp.read();
        let numbers = known.iter().flat_map(|(stamp, checksum)| [stamp, checksum]);
        let mut bytes = Vec::from_iter(numbers.flat_map(|number| number.to_le_bytes()));
        bytes.extend(xxh3_128(&bytes).to_le_bytes());
        fs::create_dir_all(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(&bytes)?;
        Ok(file.persist(path).map(drop)?)
    }

    /// The size of the files that have been given their checksums so far.
    pub fn listed_bytes(&self) -> u64 {
        self.listed_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn version_of(&self, path: &Path) -> io::Result<Version> {
        let version = Version::of(path, |stamp| self.recall(stamp))?;
        self.listed_bytes.fetch_add(version.bytes, Ordering::Relaxed);
        Ok(version)
    }

    /// It is the same as that of a file with the object's bytes.
    pub(super) async fn hash_of(&self, object: &Arc<Object>) -> anyhow::Result<u128> {
        if let Some(known) = self.recall(Self::stamp_of(object)) {
            self.listed_bytes.fetch_add(object.bytes, Ordering::Relaxed);
            return Ok(known);
        }
        let _room = object.make_room(object.bytes).await?;
        let (mut hash, mut pieces) = (Xxh3::new(), object.clone().pieces(0..object.bytes));
        while let Some(piece) = pieces.try_next().await? {
            hash.update(&piece);
            self.listed_bytes.fetch_add(piece.len() as u64, Ordering::Relaxed);
        }
        Ok(hash.digest128())
    }

    pub(super) fn stamp_of(object: &Object) -> u128 {
        xxh3_128_with_seed(format!("{}\0{}", object.url(), object.e_tag()).as_bytes(), object.bytes)
    }

    fn recall(&self, stamp: u128) -> Option<u128> {
        let known = self.by_stamp.read().get(&stamp).copied();
        self.has_news.fetch_or(known.is_none(), Ordering::Relaxed);
        known
    }

    /// Takes stamps, each with its checksum.
    pub(super) fn keep_only(&self, known: impl Iterator<Item = (u128, u128)>) {
        *self.by_stamp.write() = known.collect();
    }
}
