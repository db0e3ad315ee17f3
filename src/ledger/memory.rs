//! What a scan is charged for the memory of its records and its board.
//!
//! The charges decide which requests a memory limit refuses, and that must be the same on every node.
//! So they are fixed estimates that belong to the rules, and are never measured.

/// A replica's record or a draft, without its name and parts.
const RECORD_MEMORY_BYTES: u64 = 256;
/// A task with its grant or commit, without the output.
const TASK_MEMORY_BYTES: u64 = 112;

pub(crate) fn record_bytes(name: &str) -> u64 {
    RECORD_MEMORY_BYTES + 2 * name.len() as u64
}

/// A seat has a bit for each part.
pub(crate) fn seat_bytes(parts: usize) -> u64 {
    parts as u64 / 8
}

/// Without the parts themselves.
pub(crate) fn board_bytes(tasks: usize, parts: usize, seats: usize) -> u64 {
    TASK_MEMORY_BYTES * tasks as u64 + seat_bytes(parts) * seats as u64
}

pub(crate) fn names_bytes<'a>(names: impl IntoIterator<Item = &'a String>) -> u64 {
    names.into_iter().map(|name| 64 + name.len() as u64).sum()
}
