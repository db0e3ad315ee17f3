//! Reads an object as it was when it was listed.
//!
//! An object can be replaced between two requests, and a reader would then mix two versions. So
//! each request names the listed ETag, the store's tag for a version, and each reply is checked
//! against it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta};
use tokio::sync::SemaphorePermit;
use tokio_util::task::AbortOnDropHandle;

use super::Bucket;
use crate::location::Url;

const PIECE_BYTES: u64 = 4 << 20;
const PIECES_AT_ONCE: usize = 3;
const MOST_ROOM_BYTES: u64 = 32 << 20;
const CHANGED: &str = "it has changed since it was listed";
const DELETED: &str = "it has been deleted since it was listed";

/// An object as it was listed.
pub(crate) struct Object {
    bucket: Arc<Bucket>,
    key: Key,
    pub bytes: u64,
    /// As the store wrote it, with or without quotes.
    e_tag: String,
}

impl Object {
    pub fn new(bucket: &Arc<Bucket>, listed: ObjectMeta) -> Result<Arc<Self>> {
        let ObjectMeta { location: key, size: bytes, e_tag, .. } = listed;
        let e_tag = e_tag.filter(|tag| !bare(tag).is_empty()).with_context(|| {
            let url = bucket.root.at(key.as_ref());
            format!("the store gives no ETag for {url}, so a change to it could not be seen")
        })?;
        Ok(Arc::new(Self { bucket: bucket.clone(), key, bytes, e_tag }))
    }

    pub fn url(&self) -> Url {
        self.bucket.root.at(self.key.as_ref())
    }

    pub fn e_tag(&self) -> &str {
        bare(&self.e_tag)
    }

    /// Fails unless this is still the object's current version.
    pub async fn check(&self) -> Result<()> {
        let now = self.bucket.head(self.key.as_ref()).await?;
        let checked = now.context(DELETED).and_then(|now| self.check_is(&now));
        checked.with_context(|| format!("cannot read {}", self.url()))
    }

    fn check_is(&self, now: &ObjectMeta) -> Result<()> {
        let is_same =
            now.e_tag.as_deref().map(bare) == Some(self.e_tag()) && now.size == self.bytes;
        ensure!(is_same, CHANGED);
        Ok(())
    }

    /// After a broken connection it goes on from the last byte that came.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        ensure!(range.end <= self.bytes, "it ends before byte {}", range.end);
        let (mut bytes, mut start) = (Vec::new(), range.start);
        while start < range.end {
            let answer = self.bucket.ask(|| self.read_some(start..range.end)).await;
            let (version, some) = answer.map_err(|failure| match failure.status {
                // The second is for a range that the new version does not have.
                Some(412 | 416) => anyhow!(CHANGED),
                _ if failure.is_missing() => anyhow!(DELETED),
                _ => failure.into(),
            })?;
            // Not every store obeys If-Match.
            self.check_is(&version)?;
            ensure!(!some.is_empty(), "the store sent none of its bytes");
            start += some.len() as u64;
            if bytes.is_empty() { bytes = some } else { bytes.extend(some) }
        }
        ensure!(start == range.end, "the store sent more bytes than were asked for");
        Ok(bytes.into())
    }

    async fn read_some(&self, range: Range<u64>) -> object_store::Result<(ObjectMeta, Vec<u8>)> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        let options = GetOptions::new().with_if_match(Some(&self.e_tag)).with_range(Some(range));
        let reply = self.bucket.client.objects.get_opts(&self.key, options).await?;
        let (version, mut body) = (reply.meta.clone(), reply.into_stream());
        loop {
            match body.try_next().await {
                Ok(Some(piece)) => bytes.extend_from_slice(&piece),
                Err(error) if bytes.is_empty() => return Err(error),
                Ok(None) | Err(_) => return Ok((version, bytes)),
            }
        }
    }

    /// Waits until the bucket's other readers leave room to fetch ahead of this one, which reads so
    /// many bytes in all.
    pub async fn make_room(&self, bytes: u64) -> Result<SemaphorePermit<'_>> {
        Ok(self.bucket.room.acquire_many(bytes.min(MOST_ROOM_BYTES) as u32).await?)
    }

    /// The range in order. The next pieces are fetched while the caller is busy with one.
    pub fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        let fetch = move |start: u64| {
            let (object, end) = (self.clone(), range.end.min(start + PIECE_BYTES));
            let fetching = tokio::spawn(async move { object.read(start..end).await });
            AbortOnDropHandle::new(fetching).map(|joined| joined?)
        };
        let starts = (range.start..range.end).step_by(PIECE_BYTES as usize);
        stream::iter(starts).map(fetch).buffered(PIECES_AT_ONCE).boxed()
    }
}

fn bare(e_tag: &str) -> &str {
    e_tag.trim_matches('"')
}
