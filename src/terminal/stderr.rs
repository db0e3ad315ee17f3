//! Writes to standard error in such a way that a reader who has stalled cannot stall this process.
//!
//! A write to a full pipe blocks. So all text joins one queue, in order, and a thread of its own
//! does the writing. This process's own lines never wait. A child's text waits for a reader that is
//! slow, but not for one that has stalled. What does not fit is dropped, and a line in its place
//! says how much.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, WeakProgressBar};
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::logs::describe_gap;

/// A reader that takes nothing for this long has stalled.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Each [`Origin`] has this much room, so that a talkative child crowds out no warning.
const ROOM_BYTES: usize = 1 << 20;
/// How soon a full stream that another process has made non-blocking is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub static DROPPED_LINES: LazyLock<Arc<AtomicU64>> = LazyLock::new(Arc::default);

static QUEUE: LazyLock<Mutex<Queue>> = LazyLock::new(|| {
    std::thread::spawn(write_queued);
    Mutex::default()
});
static BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();
static ROOM_MADE: Notify = Notify::const_new();

#[derive(Clone, Copy)]
enum Origin {
    Own,
    Child,
}

enum Entry {
    Text(Origin, Vec<u8>),
    Gap { lines: u64 },
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    /// By [`Origin`].
    bytes: [usize; 2],
    queued_entries: u64,
    written_entries: u64,
    /// When the reader last took something, or was last given something after taking all.
    waiting_since: Option<Instant>,
}

impl Queue {
    fn is_full(&self, origin: Origin) -> bool {
        self.bytes[origin as usize] >= ROOM_BYTES
    }

    fn time_left(&self, patience: Duration) -> Duration {
        patience.saturating_sub(self.waiting_since.map_or(Duration::ZERO, |since| since.elapsed()))
    }

    fn push(&mut self, entry: Entry) {
        match (&entry, self.entries.back_mut()) {
            (Entry::Gap { lines }, Some(Entry::Gap { lines: earlier })) => {
                return *earlier += lines;
            }
            (Entry::Gap { .. }, _) => {}
            (Entry::Text(origin, text), _) => self.bytes[*origin as usize] += footprint(text),
        }
        self.entries.push_back(entry);
        self.queued_entries += 1;
        self.waiting_since.get_or_insert_with(Instant::now);
        QUEUED.notify_one();
    }

    fn push_or_drop(&mut self, origin: Origin, text: &[u8], may_drop: bool) {
        self.push(match may_drop && self.is_full(origin) {
            true => Entry::Gap { lines: count_as_dropped(text) },
            false => Entry::Text(origin, text.into()),
        });
    }
}

fn footprint(text: &[u8]) -> usize {
    text.len() + size_of::<Entry>()
}

fn count_as_dropped(text: &[u8]) -> u64 {
    let lines = text.iter().filter(|&&byte| byte == b'\n').count().max(1) as u64;
    DROPPED_LINES.fetch_add(lines, Ordering::Relaxed);
    lines
}

/// From now on, the bar makes way for each text.
pub fn share_with(bar: &ProgressBar) {
    *BAR.lock() = Some(bar.downgrade()).filter(|_| !bar.is_hidden());
}

pub fn beside_bar<T>(write: impl FnOnce() -> T) -> T {
    let bar = BAR.lock().as_ref().and_then(WeakProgressBar::upgrade);
    match bar.filter(|bar| !bar.is_finished()) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Queues whole lines of this process's own.
pub fn write(lines: &[u8]) {
    QUEUE.lock().push_or_drop(Origin::Own, lines, true);
}

/// Queues the cause of this process's end, even if there is no room.
pub fn write_last(line: &[u8]) {
    QUEUE.lock().push_or_drop(Origin::Own, line, false);
}

/// Queues a child's text. Only [`room_to_relay`] keeps that from piling up before a slow reader.
pub fn relay(text: &[u8]) {
    let mut queue = QUEUE.lock();
    let has_stalled = queue.time_left(PATIENCE).is_zero();
    queue.push_or_drop(Origin::Child, text, has_stalled);
}

/// Waits until there is room for a child's text, or the reader has stalled.
pub async fn room_to_relay() {
    loop {
        let room_made = ROOM_MADE.notified();
        let time_left = {
            let queue = QUEUE.lock();
            if queue.is_full(Origin::Child) { queue.time_left(PATIENCE) } else { Duration::ZERO }
        };
        if time_left.is_zero() {
            return;
        }
        _ = tokio::time::timeout(time_left, room_made).await;
    }
}

/// Waits until all that is queued by now is written, or the reader has taken nothing for `patience`.
pub fn flush(patience: Duration) {
    let mut queue = QUEUE.lock();
    let wanted = queue.queued_entries;
    while queue.written_entries < wanted && !queue.time_left(patience).is_zero() {
        let time_left = queue.time_left(patience);
        WRITTEN.wait_for(&mut queue, time_left);
    }
}

fn write_queued() {
    let mut writer = Writer::default();
    loop {
        let mut queue = QUEUE.lock();
        QUEUED.wait_while(&mut queue, |queue| queue.entries.is_empty());
        let Some(entry) = queue.entries.pop_front() else { continue };
        drop(queue);
        beside_bar(|| writer.write(&entry));

        let mut queue = QUEUE.lock();
        if let Entry::Text(origin, text) = &entry {
            queue.bytes[*origin as usize] -= footprint(text);
        }
        queue.written_entries += 1;
        queue.waiting_since = (!queue.entries.is_empty()).then(Instant::now);
        WRITTEN.notify_all();
        ROOM_MADE.notify_waiters();
    }
}

#[derive(Default)]
struct Writer {
    /// Lines that could not be written, as to a full disk, are among them.
    unreported_lines: u64,
    is_mid_line: bool,
}

impl Writer {
    fn write(&mut self, entry: &Entry) {
        if let Entry::Gap { lines } = entry {
            self.unreported_lines += lines;
        }
        if self.unreported_lines > 0 {
            let line_break = if self.is_mid_line { "\n" } else { "" };
            let report = format!("{line_break}{}\n", describe_gap(self.unreported_lines));
            if self.write_all(report.as_bytes()) {
                self.unreported_lines = 0;
            }
        }
        if let Entry::Text(_, text) = entry
            && !self.write_all(text)
        {
            self.unreported_lines += count_as_dropped(text);
        }
    }

    /// Returns whether it could.
    fn write_all(&mut self, mut text: &[u8]) -> bool {
        while !text.is_empty() {
            match io::stderr().write(text).map_err(|error| error.kind()) {
                Ok(count @ 1..) => {
                    self.is_mid_line = text[count - 1] != b'\n';
                    text = &text[count..];
                }
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    std::thread::sleep(RETRY_INTERVAL)
                }
                _ => return false,
            }
        }
        true
    }
}
