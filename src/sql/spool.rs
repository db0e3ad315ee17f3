//! One partial result at rest: in memory while there is room, and the rest in a file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use allot_data::Scratch;
use anyhow::{Context, Result};
use arrow_flight::FlightData;
use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation,
};
use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tempfile::{NamedTempFile, TempPath};
use tokio::task::spawn_blocking;

/// What all spools of a process may use.
#[derive(Clone)]
pub struct Room {
    memory: Arc<dyn MemoryPool>,
    scratch: Scratch,
}

impl Room {
    pub fn new(memory_bytes: usize, scratch: Scratch) -> Self {
        Self { memory: Arc::new(GreedyMemoryPool::new(memory_bytes)), scratch }
    }
}

pub struct Spool {
    room: Room,
    reservation: MemoryReservation,
    first: Vec<FlightData>,
    /// It is not kept open, since a replica may hold more spools than it may have open files.
    file: Option<Arc<TempPath>>,
    rest: Vec<Range<u64>>,
}

impl Spool {
    pub fn new(room: &Room) -> Self {
        let reservation = MemoryConsumer::new("partial result").register(&room.memory);
        Self { room: room.clone(), reservation, first: Vec::new(), file: None, rest: Vec::new() }
    }

    pub fn bytes(&self) -> u64 {
        self.reservation.size() as u64 + self.file_bytes()
    }

    pub async fn push(&mut self, message: FlightData) -> Result<()> {
        if self.file.is_none() && self.reservation.try_grow(message.encoded_len()).is_ok() {
            self.first.push(message);
            return Ok(());
        }
        let folder = self.room.scratch.path().await?.to_owned();
        let cannot = format!("cannot keep a partial result in {}", folder.display());
        let (file, start) = (self.file.clone(), self.file_bytes());
        let end = start + message.encoded_len() as u64;
        let written = spawn_blocking(move || {
            let path = match file {
                Some(path) => path,
                None => NamedTempFile::new_in(folder)?.into_temp_path().into(),
            };
            let file = File::options().write(true).open(&*path)?;
            file.write_all_at(&message.encode_to_vec(), start).map(|()| path)
        });
        self.file = Some(written.await?.context(cannot)?);
        self.rest.push(start..end);
        Ok(())
    }

    pub fn messages(self: Arc<Self>) -> BoxStream<'static, Result<FlightData>> {
        let first = stream::iter(self.first.clone()).map(Ok);
        let rest = stream::iter(self.rest.clone()).then(move |Range { start, end }| {
            let spool = self.clone();
            let read = spawn_blocking(move || {
                let mut bytes = vec![0; (end - start) as usize];
                let path = spool.file.as_deref().context("it has no file")?;
                File::open(path)?.read_exact_at(&mut bytes, start)?;
                anyhow::Ok(FlightData::decode(bytes::Bytes::from(bytes))?)
            });
            async { read.await?.context("cannot read a partial result back") }
        });
        first.chain(rest).boxed()
    }

    fn file_bytes(&self) -> u64 {
        self.rest.last().map_or(0, |last| last.end)
    }
}
