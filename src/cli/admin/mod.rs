//! The operator's commands.

pub mod backup;
pub mod certs;
pub mod cluster;
pub mod limit;
pub mod member;
pub mod status;

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;

/// Leaves the old file or the new one, whole and on the disk.
fn write_file(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let path = std::path::absolute(path)?;
        // Renaming over a device such as /dev/stdout would replace the device.
        if path.metadata().is_ok_and(|old| !old.is_file()) {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        let path = path.canonicalize().unwrap_or(path);
        let dir = File::open(path.parent().unwrap_or(&path))?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(contents)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        dir.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
