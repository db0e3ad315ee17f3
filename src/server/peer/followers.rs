//! Notices a follower that has lost entries which it had acknowledged to this leader.
//!
//! Raft assumes that this never happens, and openraft would ask that follower again without pause.

use std::collections::HashMap;

use openraft::raft::{StreamAppendError, StreamAppendResult};
use parking_lot::Mutex;
use tonic::Status;

use crate::raft::Types;

#[derive(Default)]
pub(crate) struct Followers(Mutex<HashMap<u64, Acknowledged>>);

#[derive(Clone, Copy, Default)]
pub(super) struct Acknowledged {
    term: u64,
    index: Option<u64>,
    is_lost: bool,
}

impl Followers {
    pub fn lost_log(&self, id: u64, term: u64) -> bool {
        self.acknowledged(id, term).is_lost
    }

    pub(super) fn acknowledged(&self, id: u64, term: u64) -> Acknowledged {
        let known = self.0.lock().get(&id).copied().filter(|known| known.term == term);
        known.unwrap_or(Acknowledged { term, ..Acknowledged::default() })
    }

    /// `before` is from when the request was sent, since another may have overtaken it.
    pub(super) fn note(
        &self,
        id: u64,
        before: Acknowledged,
        result: &StreamAppendResult<Types>,
    ) -> Result<(), Status> {
        let mut all = self.0.lock();
        let known = all.entry(id).and_modify(|known| {
            if known.term < before.term {
                *known = before;
            }
        });
        let known = known.or_insert(before);
        match result {
            _ if known.term != before.term => {}
            Ok(matched) => known.index = known.index.max(matched.map(|id| id.index)),
            Err(StreamAppendError::Conflict(at)) if Some(at.index) <= before.index => {
                known.is_lost = true;
                return Err(Status::data_loss("it has lost entries that it had acknowledged"));
            }
            Err(_) => {}
        }
        Ok(())
    }
}
