//! Describes a scan for people: who holds what, and what it is waiting for.
//!
//! Some of these sentences become the error of a failed scan. That is part of the replicated state,
//! so their wording belongs to the rules.

use std::cmp::Reverse;
use std::ops::Bound;

use allot_proto::v1;

use super::{Replica, Scan};
use crate::board::{Board, Grant};
use crate::holds::Holds;
use crate::ids::{LeaseId, PartId, ReplicaId, TaskId, Token};
use crate::limits::MOST_LIVE_REPLICAS;
use crate::page::fill_page;

pub(super) const ITEMS_NAMED: usize = 5;
/// Keeps a description within a reply, however many replicas have come and gone.
const MOST_REPLICAS_DESCRIBED: usize = 2 * MOST_LIVE_REPLICAS;

impl Scan {
    pub fn summary(&self) -> v1::ScanSummary {
        v1::ScanSummary {
            scan: self.number.0,
            id: self.settings.id.clone(),
            owner: self.owner.clone(),
            spec: self.settings.spec.clone(),
            state: self.state.into(),
            error: self.error.clone(),
            expected_replicas: self.settings.replicas,
            progress: Some(self.progress()),
            has_ref: self.has_ref,
            memory_bytes: self.memory_bytes(),
            first_scan: self.first_scan.map_or(0, |first| first.0),
        }
    }

    pub fn describe(&self, after: Token, holds: &Holds) -> v1::ScanDescription {
        let mut description = v1::ScanDescription {
            summary: Some(self.summary()),
            waiting_for: self.waiting_for(holds),
            storages: self.hold.map(|hold| holds.storages_of(hold)).unwrap_or_default(),
            replicas: self.notable_replicas().map(|index| self.replica_report(index)).collect(),
            resumption: self.resumption.clone(),
            excuses: self.excuses.clone(),
            ..v1::ScanDescription::default()
        };
        if let Some(board) = &self.board {
            let grants = board.grants.range((Bound::Excluded(after), Bound::Unbounded));
            let page =
                fill_page(grants.clone().map(|(_, &grant)| self.granted_task(board, grant, false)));
            description.more_grants = grants.clone().nth(page.len()).is_some();
            description.grants = page;
            if !self.state.has_ended() {
                description.stranded_parts = board.orphans().count() as u32;
            }
        }
        description
    }

    /// Names each place that the lease has in this scan.
    pub fn held_by(&self, lease: LeaseId) -> impl Iterator<Item = String> {
        let own = self.replicas.iter().filter(move |replica| replica.lease == Some(lease));
        own.map(|replica| format!("replica {:?} of scan {:?}", replica.name, self.settings.id))
    }

    pub(super) fn progress(&self) -> v1::Progress {
        self.board.as_ref().map(Board::progress).unwrap_or_default()
    }

    pub fn failed_tasks(&self, cursor: u32) -> impl Iterator<Item = v1::FailedTask> {
        self.board.iter().flat_map(move |board| {
            board.set_aside.iter().skip(cursor as usize).map(|(task, error)| {
                let task = board.plan.task(*task);
                let (part, error) = (board.plan.part_name(task.part).to_owned(), error.clone());
                v1::FailedTask { part, begin: task.marks.begin, end: task.marks.end, error }
            })
        })
    }

    /// The error of a scan that has set a task aside.
    pub(super) fn why_set_aside(&self, board: &Board) -> String {
        let (first, error) = &board.set_aside[0];
        let marks = marks_in_words(board, *first);
        let cause = match board.failures_of(*first) {
            Some((1, on)) => format!("{marks} failed on {}: {error}", self.quoted(on)),
            Some((count, on)) => {
                format!("{marks} failed {count} times, last on {}: {error}", self.quoted(on))
            }
            None => format!("{marks} failed: {error}"),
        };
        if !self.options.keep_going {
            return cause;
        }
        let part = |&(task, _): &(TaskId, _)| board.plan.part_name(board.plan.part_of(task));
        let parts = some_of(board.set_aside.iter().map(|it| format!("{:?}", part(it))), "");
        let (count, tasks) = (board.set_aside.len(), board.plan.tasks());
        format!(
            "it set aside {count} of its {tasks} tasks, in {parts}, and the rest are committed. First, {cause}"
        )
    }

    fn quoted(&self, replica: ReplicaId) -> String {
        quoted_name(&self.replicas[replica.index()])
    }

    pub(super) fn granted_task(
        &self,
        board: &Board,
        grant: Grant,
        is_inherited: bool,
    ) -> v1::GrantedTask {
        let (task, replica) = (board.plan.task(grant.task), grant.replica.index());
        v1::GrantedTask {
            replica: if is_inherited {
                &board.authors[replica]
            } else {
                &self.replicas[replica].name
            }
            .clone(),
            part: board.plan.part_name(task.part).to_owned(),
            begin: task.marks.begin,
            end: task.marks.end,
            token: grant.token.0,
            pinned: board.pins.contains(&grant.token),
        }
    }

    /// Completes the sentence "The scan is waiting for".
    pub(super) fn waiting_for(&self, holds: &Holds) -> String {
        if self.state.has_ended() {
            return String::new();
        }
        let excuse = |it: &v1::Excuse| format!(". {:?} could not join: {}", it.replica, it.reason);
        self.awaited(holds) + &String::from_iter(self.excuses.iter().map(excuse))
    }

    fn awaited(&self, holds: &Holds) -> String {
        if let Some(hold) = self.hold.filter(|_| self.state == v1::ScanState::Queued) {
            return holds.waiting_for(hold);
        }
        if !self.options.replica_names.is_empty() && self.board.is_none() {
            let missing = some_of(self.missing_replicas().map(|name| format!("{name:?}")), "none");
            let so_far = some_of(self.replicas.iter().map(quoted_name), "none");
            return format!("{missing} to announce (so far: {so_far})");
        }
        let Some(board) = &self.board else {
            let (expected, gathered) = (self.settings.replicas, self.replicas.len() as u32);
            let so_far = some_of(self.replicas.iter().map(quoted_name), "none");
            let missing = expected - gathered;
            return format!("{missing} of {expected} replicas to announce (so far: {so_far})");
        };
        let mut orphans = board.orphans().peekable();
        if let Some(&part) = orphans.peek() {
            return self.waiting_for_holder(board, part, orphans.count() - 1);
        }
        let v1::Progress { tasks, committed_tasks, held_tasks, set_aside_tasks, .. } =
            board.progress();
        let left = tasks - committed_tasks - set_aside_tasks;
        let busy =
            self.replicas.iter().zip(&board.seats).filter(|(_, seat)| !seat.tokens.is_empty());
        format!(
            "{left} of {tasks} tasks: {held_tasks} held by {}, {} unclaimed",
            some_of(busy.map(|(replica, _)| quoted_name(replica)), "nobody"),
            left - held_tasks,
        )
    }

    fn waiting_for_holder(&self, board: &Board, part: PartId, other_parts: usize) -> String {
        let unread = board.unclaimed(part).map(|task| board.plan.task(task).marks);
        let begin = unread.clone().map(|marks| marks.begin).min().unwrap_or_default();
        let end = unread.map(|marks| marks.end).max().unwrap_or_default();
        let held =
            |replica: &&Replica| replica.parts_in_cover(&self.catalog).any(|held| held == part);
        let others = match other_parts {
            0 => String::new(),
            count => format!(", and of {count} more"),
        };
        format!(
            "a live holder of {:?} (unread marks in {begin}..{end}; last held by {}){others}. \
             Start a replica that has it",
            board.plan.part_name(part),
            some_of(
                self.replicas.iter().filter(held).map(quoted_name),
                "a replica that came back without it"
            ),
        )
    }

    /// By position. Those that are live come first, then those with data that the scan does not read.
    fn notable_replicas(&self) -> impl Iterator<Item = usize> {
        let mut positions = Vec::from_iter(0..self.replicas.len());
        positions.sort_by_key(|&index| {
            let Replica { lease, extra_parts, differing_parts, gathered, .. } =
                self.replicas[index];
            Reverse((lease.is_some(), extra_parts > 0 || differing_parts > 0, gathered, index))
        });
        positions.truncate(MOST_REPLICAS_DESCRIBED);
        positions.sort_unstable();
        positions.into_iter()
    }

    pub(super) fn replica_report(&self, index: usize) -> v1::ReplicaReport {
        let replica = &self.replicas[index];
        let seat = self.board.as_ref().map(|board| &board.seats[index]);
        v1::ReplicaReport {
            name: replica.name.clone(),
            live: replica.lease.is_some(),
            gathered: replica.gathered,
            extra_parts: replica.extra_parts,
            differing_parts: replica.differing_parts,
            claims: replica.claims,
            backups: replica.rival_grants,
            lease: replica.lease.map(|lease| lease.0),
            lease_ends_in_ms: None,
            held_tasks: seat.map_or(0, |seat| seat.tokens.len() as u32),
            committed_tasks: seat.map_or(0, |seat| seat.committed_tasks),
            committed_bytes: seat.map_or(0, |seat| seat.committed_bytes),
            set_aside: seat.and_then(|seat| seat.fault()).unwrap_or_default(),
        }
    }
}

pub(super) fn marks_in_words(board: &Board, task: TaskId) -> String {
    let task = board.plan.task(task);
    let v1::MarkRange { begin, end, .. } = task.marks;
    format!("marks {begin}..{end} of {:?}", board.plan.part_name(task.part))
}

fn quoted_name(replica: &Replica) -> String {
    format!("{:?}", replica.name)
}

/// The first few items and a count of the rest, so that a message has a bounded size.
fn some_of(mut items: impl Iterator<Item = String>, if_none: &str) -> String {
    let named = items.by_ref().take(ITEMS_NAMED).collect::<Vec<_>>().join(", ");
    match items.count() {
        _ if named.is_empty() => if_none.to_owned(),
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
