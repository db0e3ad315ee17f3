//! The operator's commands.

pub mod access;
pub mod backup;
pub mod certs;
pub mod cluster;
pub mod limit;
pub mod member;
pub mod status;

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;

/// Leaves each file old or new, whole and on the disk. None is replaced until all are written, so a
/// full or slow disk does not leave a new key beside an old certificate.
fn write_files(files: &[(&Path, &[u8], u32)]) -> Result<()> {
    let failed = |path: &Path| format!("cannot write {}", path.display());
    let mut staged = Vec::new();
    for &(path, contents, mode) in files {
        staged.push(stage(path, contents, mode).with_context(|| failed(path))?);
    }
    let mut dirs = Vec::new();
    for Staged { file, path, dir } in staged {
        file.persist(&path).with_context(|| failed(&path))?;
        dirs.push((dir, path));
    }
    dirs.iter().try_for_each(|(dir, path)| dir.sync_all().with_context(|| failed(path)))
}

struct Staged {
    file: NamedTempFile,
    path: PathBuf,
    dir: File,
}

fn stage(path: &Path, contents: &[u8], mode: u32) -> std::io::Result<Staged> {
    let path = std::path::absolute(path)?;
    // Renaming over a device such as /dev/stdout would replace the device.
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    let path = path.canonicalize().unwrap_or(path);
    let dir = File::open(path.parent().unwrap_or(&path))?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    Ok(Staged { file, path, dir })
}
