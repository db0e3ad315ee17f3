//! The reads by which clients follow a scan.
//!
//! A replica reads which parts the scan knows, whether there is work for it, and which of its
//! grants have lost to another replica. The client that wants the result reads the commits. Long
//! lists come in pages, and the client keeps the cursor, so the ledger need not remember what
//! anyone has read.

use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode, ScanState};

use super::Scan;
use crate::Result;
use crate::board::Board;
use crate::ids::{LeaseId, ReplicaId};
use crate::page::fill_page;

impl Scan {
    pub fn known_parts(&self, cursor: u32) -> v1::KnownPartPage {
        self.catalog.hints(cursor)
    }

    pub fn work(&self, read: &v1::AwaitWork, limits: &Limits) -> Result<v1::Work> {
        let running = self.running_for(&read.replica, LeaseId(read.lease))?;
        let claimable = running.is_some_and(|(board, replica)| {
            board.has_work_for(replica)
                || read
                    .backup
                    .is_some_and(|wish| board.task_to_race(replica, wish, limits).is_some())
        });
        Ok(v1::Work { done: self.state == ScanState::Done, claimable })
    }

    pub fn loss_page(&self, read: &v1::AwaitLosses) -> Result<v1::LossPage> {
        let running = self.running_for(&read.replica, LeaseId(read.lease))?;
        let unseen = running.and_then(|(board, replica)| {
            board.seats[replica.index()].losses.get(read.cursor as usize..)
        });
        let tokens = fill_page(unseen.unwrap_or_default().iter().map(|token| token.0));
        Ok(v1::LossPage { done: self.state == ScanState::Done, tokens })
    }

    pub fn commit_page(&self, cursor: u32) -> Result<v1::CommitPage> {
        let count = self.progress().committed_tasks;
        let Some(unseen) = count.checked_sub(cursor) else {
            return Err(ErrorCode::InvalidArgument.because(format!(
                "the cursor {cursor} is past the {count} commits of scan {:?}",
                self.settings.id
            )));
        };
        if unseen == 0 {
            self.check_sound()?;
        }
        let records = self.board.iter().flat_map(|board| {
            (cursor as usize..).zip(board.commits.from(cursor as usize)).map(
                |(at, (grant, output))| {
                    let inherited = at < board.inherited;
                    let checksum = board.plan.part(board.plan.part_of(grant.task)).checksum.clone();
                    let tasks = vec![self.granted_task(board, grant, inherited)];
                    v1::CommitRecord { tasks, output, inherited, checksum }
                },
            )
        });
        let commits = fill_page(records);
        let done = self.state == ScanState::Done && commits.len() == unseen as usize;
        Ok(v1::CommitPage { commits, done, progress: Some(self.progress()) })
    }

    /// The board and the asker's place at it; None before the scan runs and once it is done.
    pub(super) fn running_for(
        &self,
        name: &str,
        lease: LeaseId,
    ) -> Result<Option<(&Board, ReplicaId)>> {
        self.check_sound()?;
        if self.state == ScanState::Done {
            return Ok(None);
        }
        let replica = self.seated(name, lease)?;
        Ok(self.board.as_ref().map(|board| (board, replica)))
    }
}
