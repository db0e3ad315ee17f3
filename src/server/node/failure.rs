//! Finds the cause for which a node stops, and adds what to do about it.

use std::io;

use openraft::async_runtime::WatchReceiver;
use tokio::task::JoinError;

use super::wiring::Handles;
use crate::error::REPLACE_IT;

impl Handles {
    /// Why Raft has stopped, if it has. All else then fails too, and says less.
    pub(super) fn fatal_error(&self) -> Option<io::Error> {
        let state = self.leadership.raft.metrics().borrow_watched().running_state.clone();
        state.err().map(io::Error::other)
    }
}

pub(super) fn failure_of(part: Option<Result<io::Result<()>, JoinError>>) -> io::Error {
    match part {
        Some(Err(panic)) => panic.into(),
        Some(Ok(Err(error))) => error,
        _ => io::Error::other("one of its tasks ended"),
    }
}

/// openraft passes a disk's error on as text alone.
pub(super) fn advised(error: io::Error) -> io::Error {
    let text = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if says(&["No space left", "quota exceeded"]) {
        io::Error::other(format!("{text}. Free some space, and start it again"))
    } else if says(&["Corruption", "is damaged"]) && !says(&[REPLACE_IT]) {
        io::Error::other(format!("{text}. Start it again, and the other members will repair it"))
    } else {
        error
    }
}
