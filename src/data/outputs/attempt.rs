//! Holds the output of one attempt at a task under a hidden name, until it is ready to be
//! committed.
//!
//! To *seal* an attempt is to make its bytes durable, by a sync or an upload, and return the
//! receipt to commit. That comes first, so that no commit names an output that a power cut could
//! lose.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use allot_client::Task;
use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::destination::Destination;
use super::folder::{Folder, make_parent, sync};
use super::names::{self, Receipt, Remarked};
use super::{InputIds, Publisher, ScanOutputs};
use crate::blocking;

const BUFFER_BYTES: usize = 256 << 10;

/// The output is the file at [`path`](Self::path), if there is one at the end, and otherwise what was
/// [copied](Self::copy). Dropping the attempt removes both.
pub struct Attempt {
    /// It is committed too, as the receipt's field `remark`.
    pub remark: Option<String>,
    publisher: Publisher,
    destination: Destination,
    token: u64,
    /// What has been copied, and is not yet in the file.
    buffer: Vec<u8>,
    staging: Arc<Staging>,
}

/// Shared with the blocking thread, so that nothing is written after the clean-up.
struct Staging {
    folder: Arc<Folder>,
    final_name: String,
    written: String,
    /// It is there from the start. So if it is gone at the end, someone has swept the attempt away.
    copied: String,
    copy: File,
    inputs: Arc<InputIds>,
    /// Set once that has become the output.
    kept: OnceLock<String>,
}

impl Attempt {
    pub(super) async fn new(
        outputs: &ScanOutputs,
        task: &Task,
        inputs: Arc<InputIds>,
    ) -> Result<Self> {
        let (destination, final_name) = (outputs.destination.clone(), names::final_name(task));
        names::check_name(&final_name)?;
        if let Destination::Bucket(uploads) = &destination {
            uploads.check_name(&final_name)?;
        }
        let folder = destination.folder().clone();
        let written =
            names::hidden_name(&folder.prefix, outputs.scan.number(), task.token(), &final_name);
        let create = move || {
            let copied = format!("{written}~");
            let copy = File::create_new(folder.path.join(&copied))
                .with_context(|| folder.cannot("write"))?;
            anyhow::Ok(Staging {
                folder,
                final_name,
                written,
                copied,
                copy,
                inputs,
                kept: OnceLock::new(),
            })
        };
        let (publisher, staging) = (outputs.publisher.clone(), Arc::new(blocking(create).await?));
        let (token, buffer) = (task.token(), Vec::new());
        Ok(Self { remark: None, publisher, destination, token, buffer, staging })
    }

    /// Where a program may write the output itself. Nothing is there yet.
    pub fn path(&self) -> PathBuf {
        self.staging.folder.path.join(&self.staging.written)
    }

    /// Takes all that the stream has.
    pub async fn copy(&mut self, mut stream: impl AsyncRead + Unpin) -> Result<()> {
        while stream.read_buf(&mut self.buffer).await? > 0 {
            if self.buffer.len() >= BUFFER_BYTES {
                let full =
                    std::mem::replace(&mut self.buffer, Vec::with_capacity(2 * BUFFER_BYTES));
                let staging = self.staging.clone();
                let appended = blocking(move || (&staging.copy).write_all(&full)).await;
                appended.with_context(|| self.staging.folder.cannot("write"))?;
            }
        }
        Ok(())
    }

    /// Makes the output durable, and returns what to commit.
    pub async fn seal(self) -> Result<Vec<u8>> {
        let Self { remark, publisher, destination, token, buffer, staging } = self;
        let receipt = match &destination {
            Destination::Folder(_) => blocking(move || staging.seal(&buffer)).await?,
            Destination::Bucket(uploads) => {
                let (name, staged) = (staging.final_name.clone(), staging.written.clone());
                let file = blocking(move || staging.finish(&buffer).map(|(_, file)| file)).await?;
                uploads.stage(file, &name, staged).await?
            }
        };
        let output = serde_json::to_vec(&Remarked { receipt: &receipt, remark })?;
        publisher.sealed.lock().insert(token, (destination, receipt));
        Ok(output)
    }
}

impl Staging {
    /// Returns the file that is the output, with its name.
    fn finish(&self, rest: &[u8]) -> Result<(&String, File)> {
        let (dir, cannot_write) = (&self.folder.path, || self.folder.cannot("write"));
        let (staged, file) = match dir.join(&self.written).symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                (&self.copied, (&self.copy).write_all(rest).and_then(|()| self.copy.try_clone()))
            }
            found => {
                ensure!(
                    found.with_context(cannot_write)?.is_file(),
                    "its output is no regular file"
                );
                (&self.written, File::open(dir.join(&self.written)))
            }
        };
        Ok((staged, file.with_context(cannot_write)?))
    }

    fn seal(&self, rest: &[u8]) -> Result<Receipt> {
        let (dir, cannot_write) = (&self.folder.path, || self.folder.cannot("write"));
        let (staged, file) = self.finish(rest)?;
        ensure!(
            dir.join(&self.copied).exists(),
            "its unfinished output was removed. Is another job of the same name writing to {}?",
            dir.display()
        );
        self.clear_the_way()?;
        file.sync_all().and_then(|()| sync(dir)).with_context(cannot_write)?;
        let sealed = file.metadata()?;
        Ok(Receipt {
            file: self.final_name.clone(),
            bytes: sealed.len(),
            written_ms: names::written_ms(&sealed),
            staged: self.kept.get_or_init(|| staged.clone()).clone(),
        })
    }

    /// After the commit it would be too late to fail the task for these.
    fn clear_the_way(&self) -> Result<()> {
        let target = self.folder.path.join(&self.final_name);
        let Ok(found) = target.symlink_metadata() else {
            return make_parent(&target)
                .with_context(|| format!("cannot make the folder of {}", target.display()));
        };
        ensure!(!found.is_dir(), "a folder is in the way of its output, at {}", target.display());
        // An output that is a hard link to its input can go with no harm.
        let is_input = found.nlink() == 1 && self.inputs.contains(&(found.dev(), found.ino()));
        ensure!(!is_input, "its output would replace an input, at {}", target.display());
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let unwanted =
            [&self.written, &self.copied].into_iter().filter(|&it| Some(it) != self.kept.get());
        unwanted.for_each(|name| _ = self.folder.remove(name));
    }
}
