//! Stages and publishes outputs in an object store, which has no rename.
//!
//! An attempt uploads to the final key, but leaves the multipart upload unfinished, so that nothing
//! shows. Under its hidden name it writes a *note*: a small object with all that another process
//! needs to complete the upload or abort it. Once an upload is aborted, no publisher that wakes
//! late can complete it.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::names::{self, Receipt};
use crate::store::{Bucket, Reach, parse_key};
use crate::{Url, blocking, for_each_at_once};

const LEAST_PIECE_BYTES: u64 = 8 << 20;
/// S3 takes no more for one upload.
const MOST_PIECES: u64 = 10_000;
const PIECES_AT_ONCE: usize = 4;
/// How long an output may take to show, after another process has begun to complete it.
const COMPLETION_TIME: Duration = Duration::from_secs(5);

pub(super) struct Uploads {
    pub bucket: Arc<Bucket>,
    pub url: Url,
    /// Where an output is written before it is uploaded.
    pub spool: Arc<Folder>,
}

#[derive(Default, Serialize, Deserialize)]
struct Note {
    file: String,
    /// The note comes first, so that no upload is ever without one.
    upload: Option<String>,
    pieces: Vec<String>,
}

/// The size of each object, and the second in which it was written.
pub(super) struct Listing(HashMap<String, (u64, i64)>);

impl Listing {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn shows(&self, receipt: &Receipt) -> bool {
        self.0.get(&receipt.file).is_some_and(|&found| fits(found, receipt))
    }
}

fn piece_bytes(bytes: u64) -> u64 {
    LEAST_PIECE_BYTES.max(bytes.div_ceil(MOST_PIECES))
}

fn traits_of(object: &ObjectMeta) -> (u64, i64) {
    (object.size, object.last_modified.timestamp())
}

fn fits((bytes, second): (u64, i64), receipt: &Receipt) -> bool {
    bytes == receipt.bytes && second >= receipt.written_ms.div_euclid(1000)
}

impl Uploads {
    fn key(&self, name: &str) -> String {
        self.url.folder() + name
    }

    pub fn check_name(&self, name: &str) -> Result<()> {
        parse_key(&self.key(name)).map(drop)
    }

    pub async fn check_writable(&self) -> Result<()> {
        let probe = self.key(names::PROBE);
        self.bucket.put(&probe, Default::default()).await?;
        self.bucket.delete(&probe).await
    }

    /// Uploads all of the file, for the final name `name`.
    pub async fn stage(&self, file: File, name: &str, staged: String) -> Result<Receipt> {
        let (key, bytes, file) = (self.key(name), file.metadata()?.len(), Arc::new(file));
        let mut note = Note { file: name.into(), ..Note::default() };
        self.write(&staged, &note).await?;
        let note_key = self.key(&staged);
        let (noted, (id, may_have_twin)) =
            tokio::try_join!(self.bucket.head(&note_key), self.bucket.begin_upload(&key))?;
        // The time is the store's own, since this machine's clock may differ.
        let written = noted.context("its unfinished output was removed")?.last_modified;
        if may_have_twin {
            self.write(&format!("{staged}~"), &note).await?;
        }
        note.upload = Some(id.clone());
        let piece_bytes = piece_bytes(bytes);
        if bytes > piece_bytes {
            self.write(&staged, &note).await?;
        }
        let upload = async |index: u64| {
            let (file, start) = (file.clone(), index * piece_bytes);
            let mut piece = vec![0; piece_bytes.min(bytes - start) as usize];
            let piece = blocking(move || file.read_exact_at(&mut piece, start).map(|()| piece));
            self.bucket.upload(&key, &id, index as usize, piece.await?.into()).await
        };
        note.pieces =
            for_each_at_once(0..bytes.div_ceil(piece_bytes), PIECES_AT_ONCE, upload).await?;
        self.write(&staged, &note).await?;
        Ok(Receipt { file: note.file, bytes, written_ms: written.timestamp_millis(), staged })
    }

    /// Succeeds also if another has just done it. Returns false if the upload is lost, as to a
    /// rule of the bucket. Its note then stays, so that all who come later find that too.
    pub async fn publish(&self, receipt: &Receipt) -> Result<bool> {
        let Some(Note { upload, pieces, .. }) = self.read(&receipt.staged).await? else {
            return Ok(true);
        };
        // A request that was given up may arrive late, and put an earlier note in the place of the last.
        let is_whole = pieces.len() as u64 == receipt.bytes.div_ceil(piece_bytes(receipt.bytes));
        let is_completed = match upload.filter(|_| is_whole) {
            Some(id) => self.bucket.complete_upload(&self.key(&receipt.file), &id, &pieces).await?,
            None => false,
        };
        let is_published = is_completed || self.comes_to_show(receipt).await?;
        if is_published {
            self.delete(&receipt.staged).await?;
        }
        Ok(is_published)
    }

    async fn comes_to_show(&self, receipt: &Receipt) -> Result<bool> {
        let rests = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_total_delay(Some(COMPLETION_TIME))
            .without_max_times();
        for rest in [Duration::ZERO].into_iter().chain(rests.build()) {
            tokio::time::sleep(rest).await;
            let found = self.bucket.head(&self.key(&receipt.file)).await?;
            if found.is_some_and(|found| fits(traits_of(&found), receipt)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Aborts a loser's upload. If its note does not say which that is, the note stays, and this
    /// returns the final name.
    pub async fn discard(&self, staged: &str) -> Result<Option<String>> {
        match self.read(staged).await? {
            None => Ok(None),
            Some(Note { file, upload: None, .. }) => Ok(Some(file)),
            Some(Note { file, upload: Some(id), .. }) => {
                self.bucket.abort_upload(&self.key(&file), &id).await?;
                self.delete(staged).await.map(|()| None)
            }
        }
    }

    /// The ids of all unfinished uploads to this name, as far as the store tells.
    pub async fn unfinished(&self, name: &str) -> Vec<String> {
        self.bucket.unfinished_uploads(&self.key(name)).await.unwrap_or_else(|error| {
            tracing::warn!(cause = ?format!("{error:#}"), "an unfinished upload may be left");
            Vec::new()
        })
    }

    pub async fn abort(&self, name: &str, id: &str) -> Result<()> {
        self.bucket.abort_upload(&self.key(name), id).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.bucket.delete(&self.key(name)).await
    }

    pub async fn hidden_names(&self) -> Result<BTreeSet<String>> {
        Ok(self.list(&self.spool.prefix).await?.0.into_keys().collect())
    }

    /// Those whose names begin so.
    pub async fn list(&self, start: &str) -> Result<Listing> {
        let (folder, mut found) = (self.url.folder(), HashMap::new());
        let take = |object: ObjectMeta| {
            // The marker `a/` of a folder is listed as `a`, after any object of that name.
            if let Some(name) = object.location.as_ref().strip_prefix(&folder) {
                found.entry(name.to_owned()).or_insert(traits_of(&object));
            }
        };
        self.bucket.list(&self.key(start), Reach::All, take).await?;
        Ok(Listing(found))
    }

    async fn write(&self, staged: &str, note: &Note) -> Result<()> {
        self.bucket.put(&self.key(staged), serde_json::to_vec(note)?.into()).await
    }

    async fn read(&self, staged: &str) -> Result<Option<Note>> {
        let Some(bytes) = self.bucket.get(&self.key(staged)).await? else { return Ok(None) };
        match serde_json::from_slice::<Note>(&bytes) {
            Ok(note) if names::check_name(&note.file).is_ok() => Ok(Some(note)),
            _ => bail!("{} is damaged. Delete it", self.url.join(staged)),
        }
    }
}
