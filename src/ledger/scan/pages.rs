//! The reads by which clients follow a scan.
//!
//! A replica reads the plan for its own parts, whether there is work for it, and which of its
//! grants have lost to another replica. The client that wants the result reads the commits. Long
//! lists come in pages, and the client keeps the cursor, so the ledger need not remember what
//! anyone has read.

use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode, ScanState, Verdict};
use prost::Message;

use super::{Replica, Scan};
use crate::Result;
use crate::board::Board;
use crate::ids::{LeaseId, ReplicaId, TaskId};
use crate::limits::MOST_LIVE_REPLICAS;
use crate::page::{PAGE_BYTES, fill_page};

/// Small, since all replicas ask at once, and others' requests wait while a page is made.
const PLAN_PAGE_BYTES: usize = 32 << 10;
const TASKS_PER_ITEM: usize = 1024;

impl Scan {
    pub fn plan_page(&self, read: &v1::GetPlan) -> Result<v1::PlanPage> {
        let mut page = v1::PlanPage { state: self.state.into(), ..v1::PlanPage::default() };
        let Some((board, replica)) = self.running_for(&read.replica, LeaseId(read.lease))? else {
            return Ok(page);
        };
        let names_all = self.replicas.len() <= MOST_LIVE_REPLICAS;
        let name = |replica: &Replica| match names_all || replica.lease.is_some() {
            true => replica.name.clone(),
            false => String::new(),
        };
        page.replicas = self.replicas.iter().map(name).collect();
        page.bytes = board.plan.bytes - board.inherited_bytes;

        let announced = &self.replicas[replica.index()].announced;
        let mut cursor = read.cursor.unwrap_or_default();
        // Each page repeats the names, so it has at least as much of the plan.
        let (mut bytes, most_bytes) = (0, page.encoded_len().clamp(PLAN_PAGE_BYTES, PAGE_BYTES));
        while let Some(&id) = announced.get(cursor.part as usize) {
            if bytes >= most_bytes {
                page.next = Some(cursor);
                break;
            }
            let placed = self.catalog.placement(id);
            let mut item = v1::PartPlan {
                part: cursor.part,
                verdict: placed.verdict.into(),
                ..Default::default()
            };
            let mut rest = 0..0;
            match placed.part {
                Some(part) if placed.verdict == Verdict::Read => {
                    let tasks = board.plan.tasks_of(part);
                    rest = tasks.start.0.max(cursor.task)..tasks.end.0;
                    item.holders = board.holders(part).map(|holder| holder.0).collect();
                    let task = |number| v1::Task {
                        number,
                        marks: Some(board.plan.task(TaskId(number)).marks),
                    };
                    let is_left = |&task: &u32| !board.inherited_tasks.contains(task as usize);
                    item.tasks =
                        rest.by_ref().take(TASKS_PER_ITEM).filter(is_left).map(task).collect();
                }
                Some(other) => item.other_part = board.plan.part_name(other).to_owned(),
                None => {}
            }
            cursor = match rest.next() {
                Some(task) => v1::PlanCursor { part: cursor.part, task },
                None => v1::PlanCursor { part: cursor.part + 1, task: 0 },
            };
            bytes += item.encoded_len();
            page.parts.push(item);
        }
        Ok(page)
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
    fn running_for(&self, name: &str, lease: LeaseId) -> Result<Option<(&Board, ReplicaId)>> {
        self.check_sound()?;
        if self.state == ScanState::Done {
            return Ok(None);
        }
        let replica = self.seated(name, lease)?;
        Ok(self.board.as_ref().map(|board| (board, replica)))
    }
}
