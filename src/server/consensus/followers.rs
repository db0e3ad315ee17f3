//! What each follower has acknowledged to this leader, with each response matched to its own request.
//!
//! That shows who still followed after a read began. It also shows a follower that has lost entries.
//! One that knows of its loss is sent them again. One that does not may have forgotten a vote too,
//! and is only reported.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use openraft::raft::{StreamAppendError, StreamAppendResult};
use parking_lot::Mutex;
use tonic::Status;

use crate::types::{Types, is_quorum};

#[derive(Default)]
pub(crate) struct Followers(Mutex<HashMap<u64, Acknowledged>>);

#[derive(Clone, Copy, Default)]
pub(super) struct Acknowledged {
    term: u64,
    index: Option<u64>,
    is_lost: bool,
    /// When the last request that it accepted was sent.
    asked_at: Option<Instant>,
}

impl Followers {
    pub fn lost_log(&self, id: u64, term: u64) -> bool {
        self.acknowledged(id, term).is_lost
    }

    /// Whether a majority of each set of voters has followed the leader at some time since then.
    pub fn confirm(
        &self,
        leader: u64,
        term: u64,
        voters: &[BTreeSet<u64>],
        since: Instant,
    ) -> bool {
        is_quorum(voters, |id| id == leader || self.acknowledged(id, term).asked_at > Some(since))
    }

    pub(super) fn acknowledged(&self, id: u64, term: u64) -> Acknowledged {
        let known = self.0.lock().get(&id).copied().filter(|known| known.term == term);
        known.unwrap_or(Acknowledged { term, ..Acknowledged::default() })
    }

    /// `before` is from when the request was sent, since another may have overtaken it.
    pub(super) fn note(
        &self,
        id: u64,
        (before, sent_at): (Acknowledged, Instant),
        result: &StreamAppendResult<Types>,
        is_repairing: bool,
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
            Err(StreamAppendError::HigherVote(_)) => {}
            Ok(matched) => {
                known.index = known.index.max(matched.map(|id| id.index));
                known.asked_at = known.asked_at.max(Some(sent_at));
            }
            Err(StreamAppendError::Conflict(_)) if is_repairing => known.index = None,
            Err(StreamAppendError::Conflict(at)) if Some(at.index) <= before.index => {
                known.is_lost = true;
                return Err(Status::data_loss("it has lost entries that it had acknowledged"));
            }
            Err(StreamAppendError::Conflict(_)) => {
                known.asked_at = known.asked_at.max(Some(sent_at))
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::types::Vote;

    #[test]
    fn only_an_answer_to_a_later_request_of_the_same_term_confirms_a_leader() {
        let (followers, read_at) = (Followers::default(), Instant::now());
        let (earlier, later) = (read_at, read_at + Duration::from_millis(1));
        let answer = |id, term, sent_at, result| {
            followers
                .note(id, (followers.acknowledged(id, term), sent_at), &result, false)
                .unwrap();
        };
        let joint = [BTreeSet::from([1, 2, 3]), BTreeSet::from([1, 3, 4])];
        let confirmed = |sets| followers.confirm(1, 7, &joint[..sets], read_at);

        answer(2, 6, later, Ok(None));
        answer(3, 7, earlier, Ok(None));
        answer(3, 7, later, Err(StreamAppendError::HigherVote(Vote::new(8, 2))));
        assert!(!confirmed(1));
        answer(2, 7, later, Ok(None));
        assert!(confirmed(1) && !confirmed(2));
        answer(4, 7, later, Ok(None));
        assert!(confirmed(2));
    }
}
