//! Tells a replica the tasks of its own parts, and who else holds those.
//!
//! There are two forms. One lists each part with its verdict, and each task and holder by itself. The
//! other gives *spans*, which are runs of tasks with the rule that cuts them, and each distinct set of
//! holders once. So its size grows with neither the tasks of a part nor its holders.

use std::collections::HashMap;

use allot_proto::v1::{self, PlanCursor, Verdict};
use bytes::Bytes;
use prost::Message;

use super::{Replica, Scan};
use crate::Result;
use crate::board::Board;
use crate::ids::{LeaseId, ListedId, TaskId};
use crate::limits::MOST_LIVE_REPLICAS;
use crate::page::PAGE_BYTES;

/// Small, since all replicas ask at once, and others' requests wait while a page is made.
const PLAN_PAGE_BYTES: usize = 32 << 10;
const TASKS_PER_ITEM: usize = 1024;
/// About what a span takes in a page.
const SPAN_BYTES: usize = 24;

impl Scan {
    pub fn plan_page(&self, read: &v1::GetPlan) -> Result<v1::PlanPage> {
        let mut page = v1::PlanPage { state: self.state.into(), ..v1::PlanPage::default() };
        let Some((board, replica)) = self.running_for(&read.replica, LeaseId(read.lease))? else {
            return Ok(page);
        };
        page.bytes = board.plan.bytes - board.inherited_bytes;
        let announced = &self.replicas[replica.index()].announced;
        let cursor = read.cursor.unwrap_or_default();
        if read.as_spans {
            page.next = self.add_spans(&mut page, board, announced, cursor);
            page.replicas.extend(self.replica_names().take_while(|_| page.next.is_none()));
        } else {
            page.replicas = self.replica_names().collect();
            page.next = self.add_parts(&mut page, board, announced, cursor);
        }
        Ok(page)
    }

    fn replica_names(&self) -> impl Iterator<Item = String> {
        let names_all = self.replicas.len() <= MOST_LIVE_REPLICAS;
        let name = move |replica: &Replica| match names_all || replica.lease.is_some() {
            true => replica.name.clone(),
            false => String::new(),
        };
        self.replicas.iter().map(name)
    }

    /// Returns where the next page begins.
    fn add_spans(
        &self,
        page: &mut v1::PlanPage,
        board: &Board,
        announced: &[ListedId],
        cursor: PlanCursor,
    ) -> Option<PlanCursor> {
        let is_left = |task: &u32| !board.inherited_tasks.contains(*task as usize);
        let (mut bytes, mut holders) = (0, Vec::new());
        let mut set_positions = HashMap::<Bytes, u32>::new();
        for (&id, position) in announced.get(cursor.part as usize..)?.iter().zip(cursor.part..) {
            let Some(part) = self.catalog.placement(id).read() else { continue };
            let tasks = board.plan.tasks_of(part);
            let mut next = tasks.start.0.max(if position == cursor.part { cursor.task } else { 0 });
            while let Some(task) = (next..tasks.end.0).find(is_left) {
                if bytes >= PLAN_PAGE_BYTES {
                    return Some(PlanCursor { part: position, task });
                }
                board.holders.write_set(part, &mut holders);
                let holders = set_positions.get(&holders[..]).copied().unwrap_or_else(|| {
                    let (set, at) =
                        (Bytes::copy_from_slice(&holders), page.holder_sets.len() as u32);
                    bytes += set.len();
                    set_positions.insert(set.clone(), at);
                    page.holder_sets.push(set);
                    at
                });
                let mut span = v1::TaskSpan {
                    part: position,
                    holders,
                    ..board.plan.rest_of_span(TaskId(task))
                };
                if board.inherited > 0 {
                    span.tasks = span.numbers().take_while(is_left).count() as u32;
                }
                (next, bytes) = (span.numbers().end, bytes + SPAN_BYTES);
                page.spans.push(span);
            }
        }
        None
    }

    /// Returns where the next page begins.
    fn add_parts(
        &self,
        page: &mut v1::PlanPage,
        board: &Board,
        announced: &[ListedId],
        mut cursor: PlanCursor,
    ) -> Option<PlanCursor> {
        // Each page repeats the names, so it has at least as much of the plan.
        let (mut bytes, most_bytes) = (0, page.encoded_len().clamp(PLAN_PAGE_BYTES, PAGE_BYTES));
        while let Some(&id) = announced.get(cursor.part as usize) {
            if bytes >= most_bytes {
                return Some(cursor);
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
                    item.holders = board.holders.of(part).map(|holder| holder.0).collect();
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
                Some(task) => PlanCursor { part: cursor.part, task },
                None => PlanCursor { part: cursor.part + 1, task: 0 },
            };
            bytes += item.encoded_len();
            page.parts.push(item);
        }
        None
    }
}
