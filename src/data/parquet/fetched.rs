//! Reads a column from an object as its bytes arrive, so that a huge row group takes little memory.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use allot_client::Job;
use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use parquet::file::reader::{ChunkReader, Length};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::footer::{Footer, span_of};
use super::{Totals, cannot_read, read_group};
use crate::inputs::Input;
use crate::store::Object;

/// Fetching so much that is not needed costs less than another request.
const MOST_GAP_BYTES: u64 = 8 << 10;
/// Past this, row groups go to another thread.
const MOST_STRETCH_BYTES: u64 = 1 << 20;

/// Row groups whose column is fetched as one range.
struct Stretch {
    marks: Range<u64>,
    bytes: Range<u64>,
}

pub(super) async fn read_task(
    job: &Job,
    input: &Arc<Input>,
    object: &Arc<Object>,
) -> Result<Totals> {
    let stretches = stretches(input.footer()?, job.task().marks());
    if stretches.iter().all(|stretch| stretch.bytes.is_empty()) {
        // No other request would show that the footer is outdated.
        object.check().await?;
    }
    let bytes = stretches.iter().map(|stretch| stretch.bytes.end - stretch.bytes.start);
    let _room = object.make_room(bytes.fold(0, u64::saturating_add)).await?;
    let (input, object, runtime) = (input.clone(), object.clone(), Handle::current());
    let unwanted = CancellationToken::new();
    let _ends_the_waits = unwanted.clone().drop_guard();
    let read = job.read_chunks(stretches, move |Stretch { marks, bytes }, stop| {
        let pieces = object.clone().pieces(bytes.clone());
        let state = State {
            pieces: pieces.take_until(unwanted.clone().cancelled_owned()).boxed(),
            runtime: runtime.clone(),
            position: bytes.start,
            rest: Bytes::new(),
            failure: None,
        };
        let fetched = Arc::new(Fetched { length: object.bytes, state: Arc::new(state.into()) });
        let read = |mark| {
            let totals = read_group(input.footer()?, mark, &fetched, &|| stop.is_requested());
            let totals =
                totals.map_err(|error| fetched.state.lock().failure.take().unwrap_or(error));
            totals.with_context(|| cannot_read(&input, mark))
        };
        marks.map(read).sum::<Result<Totals>>()
    });
    Ok(read.await?.into_iter().sum())
}

fn stretches(footer: &Footer, marks: Range<u64>) -> Vec<Stretch> {
    let mut stretches = Vec::<Stretch>::new();
    for mark in marks {
        let chunk = footer.row_groups.get(mark as usize).and_then(|group| group.summed.as_ref());
        let bytes = chunk.map(span_of).unwrap_or_default();
        let follows = |last: &Stretch| {
            let gap = bytes.start.checked_sub(last.bytes.end);
            gap.is_some_and(|gap| gap <= MOST_GAP_BYTES)
                && bytes.end - last.bytes.start <= MOST_STRETCH_BYTES
        };
        match stretches.last_mut() {
            Some(last) if bytes.is_empty() => last.marks.end += 1,
            Some(last) if follows(last) => (last.marks.end, last.bytes.end) = (mark + 1, bytes.end),
            _ => stretches.push(Stretch { marks: mark..mark + 1, bytes }),
        }
    }
    stretches
}

/// A range of an object, for one thread that reads it from front to back.
struct Fetched {
    length: u64,
    state: Arc<Mutex<State>>,
}

struct State {
    pieces: BoxStream<'static, Result<Bytes>>,
    runtime: Handle,
    /// That of `rest` in the object.
    position: u64,
    rest: Bytes,
    /// The library would bury it in an error of its own.
    failure: Option<anyhow::Error>,
}

impl State {
    /// At most so many bytes, and none only at the end.
    fn take(&mut self, position: u64, most: usize) -> io::Result<Bytes> {
        let mut skipped = position.checked_sub(self.position).ok_or(io::ErrorKind::NotSeekable)?;
        while skipped >= self.rest.len() as u64 {
            skipped -= self.rest.len() as u64;
            self.position += std::mem::take(&mut self.rest).len() as u64;
            match self.runtime.block_on(self.pieces.next()) {
                Some(Ok(piece)) => self.rest = piece,
                Some(Err(failure)) => {
                    self.failure = Some(failure);
                    return Err(io::ErrorKind::Other.into());
                }
                None => return Ok(Bytes::new()),
            }
        }
        self.rest.advance(skipped as usize);
        let taken = self.rest.split_to(most.min(self.rest.len()));
        self.position = position + taken.len() as u64;
        Ok(taken)
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Fetched {
    type T = Cursor;

    fn get_read(&self, position: u64) -> parquet::errors::Result<Cursor> {
        Ok(Cursor { state: self.state.clone(), position })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        let first = self.state.lock().take(start, length)?;
        if first.len() == length {
            return Ok(first);
        }
        let mut bytes = first.to_vec();
        bytes.resize(length, 0);
        self.get_read(start + first.len() as u64)?.read_exact(&mut bytes[first.len()..])?;
        Ok(bytes.into())
    }
}

struct Cursor {
    state: Arc<Mutex<State>>,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let taken = self.state.lock().take(self.position, buffer.len())?;
        buffer[..taken.len()].copy_from_slice(&taken);
        self.position += taken.len() as u64;
        Ok(taken.len())
    }
}
