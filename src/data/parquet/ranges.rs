//! The bytes of a Parquet file, for an engine that decodes them itself.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use object_store::{OBJECT_STORE_COALESCE_DEFAULT, coalesce_ranges};
use parquet::file::reader::{ChunkReader, Length};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::OpenFile;
use crate::inputs::Input;
use crate::store::Object;

/// Reads the version that was listed, and never another. For a local file its calls block.
pub struct RangeReader(Source);

enum Source {
    File(OpenFile),
    Object(Arc<Object>, Handle),
}

impl RangeReader {
    /// Requests to a store run on `network`, so that busy threads do not let them time out.
    pub fn new(input: &Arc<Input>, network: Handle) -> Result<Self> {
        Ok(Self(match input.object() {
            Some(object) => Source::Object(object.clone(), network),
            None => Source::File(OpenFile::new(input.clone())?),
        }))
    }

    /// The size of the whole file.
    pub fn bytes(&self) -> u64 {
        match &self.0 {
            Source::File(opened) => opened.file.len(),
            Source::Object(object, _) => object.bytes,
        }
    }

    /// The bytes of each range.
    pub async fn read(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let is_within = |range: &Range<u64>| range.start <= range.end && range.end <= self.bytes();
        ensure!(ranges.iter().all(is_within), "its footer names bytes that it does not have");
        match &self.0 {
            Source::File(OpenFile { input, file }) => {
                let read = |it: Range<u64>| file.get_bytes(it.start, (it.end - it.start) as usize);
                let pieces: Result<_, _> = ranges.into_iter().map(read).collect();
                input.footer()?.check_unmodified(file.as_file())?;
                Ok(pieces?)
            }
            Source::Object(object, network) => {
                let object = object.clone();
                let fetching = network.spawn(async move {
                    let read = |range| object.read(range);
                    coalesce_ranges(&ranges, read, OBJECT_STORE_COALESCE_DEFAULT).await
                });
                AbortOnDropHandle::new(fetching).await.context("the request was cut off")?
            }
        }
    }
}
