//! Lists a database's files, of which damage may have left none.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// A folder that is missing has none.
pub(super) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        files => files?.map(|file| Ok(file?.path())).collect(),
    }
}
