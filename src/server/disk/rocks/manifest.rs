//! Lets RocksDB open a database whose manifest, its list of tables, ends in a torn record.
//!
//! RocksDB bears a manifest that is cut short, and refuses one whose last record has its full length
//! and wrong bytes. A power cut may leave either, so the second is made into the first. If the record
//! had been acted on, then data is missing, and `recovery` finds that.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::listing::files_in;
use super::wal::before_torn_end;

pub(super) fn cut_torn_end(db: &Path) -> io::Result<()> {
    for path in files_in(db)? {
        if let Some(sound) = sound_part_if_torn(&path)? {
            File::options().write(true).open(path)?.set_len(sound.len() as u64)?;
        }
    }
    Ok(())
}

/// A folder of links that reads as the database would after [`cut_torn_end`]. None if nothing is torn.
pub(super) fn view_without_torn_end(db: &Path) -> io::Result<Option<TempDir>> {
    let read = |path: PathBuf| Ok((sound_part_if_torn(&path)?, path));
    let files = files_in(&db.canonicalize()?)?.into_iter().map(read);
    let files = files.collect::<io::Result<Vec<_>>>()?;
    if files.iter().all(|(sound, _)| sound.is_none()) {
        return Ok(None);
    }
    let view = TempDir::new()?;
    for (sound, path) in files {
        let seen_at = view.path().join(path.file_name().unwrap_or_default());
        match sound {
            Some(sound) => fs::write(seen_at, sound)?,
            None => symlink(path, seen_at)?,
        }
    }
    Ok(Some(view))
}

fn sound_part_if_torn(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if !path.file_name().unwrap_or_default().to_string_lossy().starts_with("MANIFEST-") {
        return Ok(None);
    }
    Ok(before_torn_end(&fs::read(path)?).map(Vec::from))
}
