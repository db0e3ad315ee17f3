//! `allot backup`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::cluster::Patience;
use super::{PRIVATE, write_files};
use crate::options::Access;
use crate::output::{self, Format, clean, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Saves the ledger, with its specs and outputs, to a checksummed file
    #[command(after_help = "Example:\n  allot backup save allot.backup")]
    Save {
        /// A file that is there is replaced, once the new one is whole
        #[arg(required_unless_present = "stdout")]
        file: Option<PathBuf>,
        /// Writes to standard output instead, as out of a container
        #[arg(long, conflicts_with = "file")]
        stdout: bool,
        /// Reads a stopped node's data directory, and needs no cluster
        #[arg(long, value_name = "DIR")]
        from_data_dir: Option<PathBuf>,
    },
    /// Checks that a file can be restored, and shows how far it goes. It needs no cluster
    #[command(after_help = "Example:\n  allot backup check allot.backup")]
    Check {
        /// What `allot backup save` wrote
        file: PathBuf,
    },
    /// Founds a new cluster of all the endpoints, which must be running and new, from a backup
    #[command(
        after_help = "Example:\n  allot backup restore allot.backup --endpoints host1:7400,host2:7400,host3:7400"
    )]
    Restore {
        /// What `allot backup save` wrote
        file: PathBuf,
        #[command(flatten)]
        patience: Patience,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(access: &Access, command: Command) -> Result<()> {
    match command {
        Command::Save { file, stdout, from_data_dir } => {
            ensure!(
                !stdout || !std::io::stdout().is_terminal(),
                "a terminal would garble the backup. Send standard output to a file"
            );
            let backup = match from_data_dir {
                Some(dir) => allot_server::backup_data_dir(&dir).await?,
                None => access.admin()?.backup().await?,
            };
            let Some(file) = file else {
                let mut out = std::io::stdout();
                let written = out.write_all(&backup).and_then(|()| out.flush());
                return written.context("cannot write to standard output");
            };
            write_files(&[(&file, &backup, PRIVATE)])?;
            let size = ByteSize(backup.len() as u64);
            output::line(format!("saved {size} to {}", clean(&file.to_string_lossy())))
        }
        Command::Check { file } => output::line(clean(&read(&file)?.1)),
        Command::Restore { file, patience, format } => {
            let (backup, contents) = read(&file)?;
            let admin = access.admin()?;
            let restored = patience.found(async || admin.restore(backup.clone()).await).await?;
            note!("restored {}", clean(&contents));
            note!(
                "warning: moves since the backup are unknown to this cluster. \
                 Data may be half moved with nothing to keep scans out: check the storages first, and \
                 see that the old cluster and its clients stay stopped"
            );
            if format.json {
                return output::json(&restored);
            }
            output::line(format!(
                "the new cluster is ready. Unfinished scans, now failed: {}. Abandoned moves: {}. \
                 Its tokens are above {}",
                restored.failed_scans, restored.abandoned_moves, restored.token_floor
            ))
        }
    }
}

/// Returns a sound backup, and what it holds in words.
fn read(file: &Path) -> Result<(Vec<u8>, String)> {
    let read = || {
        let backup = std::fs::read(file)?;
        ensure!(!backup.is_empty(), "it is empty");
        let contents = allot_server::check_backup(&backup)?;
        Ok((backup, contents))
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}
