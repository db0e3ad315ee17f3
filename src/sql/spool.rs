//! A *spool* holds one task's result until it is used: in memory while there is room, and the rest
//! in a file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use allot_data::Scratch;
use anyhow::{Context, Result, ensure};
use arrow_flight::FlightData;
use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};
use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tempfile::{NamedTempFile, TempPath};
use tokio::task::spawn_blocking;

/// What all spools of a process may use.
#[derive(Clone)]
pub struct Room {
    memory: Arc<dyn MemoryPool>,
    disk: Arc<dyn MemoryPool>,
    scratch: Scratch,
}

impl Room {
    pub fn new(memory_bytes: usize, scratch: Scratch) -> Self {
        let memory = Arc::new(GreedyMemoryPool::new(memory_bytes));
        Self { memory, disk: Arc::new(UnboundedMemoryPool::default()), scratch }
    }
}

pub struct Spool {
    room: Room,
    in_memory: MemoryReservation,
    on_disk: MemoryReservation,
    first: Vec<FlightData>,
    /// It is not kept open, since a replica may hold more spools than it may have open files.
    file: Option<Arc<TempPath>>,
    rest: Vec<Range<u64>>,
}

impl Spool {
    pub fn new(room: &Room) -> Self {
        let [in_memory, on_disk] = [&room.memory, &room.disk]
            .map(|pool| MemoryConsumer::new("partial result").register(pool));
        let (first, file, rest) = Default::default();
        Self { room: room.clone(), in_memory, on_disk, first, file, rest }
    }

    pub fn bytes(&self) -> u64 {
        (self.in_memory.size() + self.on_disk.size()) as u64
    }

    pub async fn push(&mut self, message: FlightData) -> Result<()> {
        let length = message.encoded_len();
        if self.file.is_none() && self.in_memory.try_grow(length).is_ok() {
            self.first.push(message);
            return Ok(());
        }
        let folder = self.room.scratch.path().await?.to_owned();
        let cannot = format!("cannot keep a partial result in {}", folder.display());
        let (file, start) = (self.file.clone(), self.on_disk.size() as u64);
        let taken = self.room.disk.reserved() as u64;
        let written = spawn_blocking(move || {
            let disk = rustix::fs::statvfs(&folder)?;
            ensure!(
                taken < disk.f_bavail.saturating_mul(disk.f_frsize),
                "such results have taken half of the room there. Ask for less, or set TMPDIR to a larger disk"
            );
            let path = match file {
                Some(path) => path,
                None => NamedTempFile::new_in(folder)?.into_temp_path().into(),
            };
            let file = File::options().write(true).open(&*path)?;
            Ok(file.write_all_at(&message.encode_to_vec(), start).map(|()| path)?)
        });
        self.file = Some(written.await?.context(cannot)?);
        self.on_disk.grow(length);
        self.rest.push(start..start + length as u64);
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
}
