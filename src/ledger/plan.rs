//! The plan: a cover cut into numbered tasks. It never changes.
//!
//! Cuts fall on multiples of a stride, counted from the part's first mark, so that a repeated scan
//! has the same tasks.

use std::ops::Range;

use allot_proto::internal::Limits;
use allot_proto::v1::start_scan::TaskSize;
use allot_proto::v1::{MarkRange, Part};

use crate::cover::{Cover, share_of_bytes};
use crate::ids::{PartId, TaskId};

pub(crate) struct Task {
    pub part: PartId,
    pub marks: MarkRange,
}

/// The tasks cover each range of each part exactly once, in order.
pub(crate) struct Plan {
    pub cover: Cover,
    pub tasks: Vec<Task>,
    pub bytes: u64,
    /// Where each part's tasks begin, and lastly where they all end.
    first_tasks: Vec<TaskId>,
}

impl Plan {
    /// The error says why the scan fails.
    pub fn cut(cover: Cover, size: Option<TaskSize>, limits: &Limits) -> Result<Self, String> {
        let bytes: u128 = cover.parts.iter().map(selected_bytes).sum();
        if bytes > u128::from(limits.data_bytes) {
            return Err(format!("it has {bytes} bytes, and the limit is {}", limits.data_bytes));
        }
        let size = size.unwrap_or_else(|| {
            let grown = bytes as u64 / limits.default_tasks_per_scan;
            TaskSize::TaskBytes(limits.default_task_bytes.max(grown))
        });

        let mut tasks = Vec::new();
        for (index, part) in cover.parts.iter().enumerate() {
            let stride = stride_marks(part, size);
            for range in &part.ranges {
                let pieces = range.begin / stride..range.end.div_ceil(stride);
                if tasks.len() as u64 + (pieces.end - pieces.start) > limits.tasks_per_scan {
                    return Err(format!(
                        "it needs more than the limit of {} tasks. Rerun it with larger tasks",
                        limits.tasks_per_scan
                    ));
                }
                tasks.extend(pieces.map(|piece| {
                    let begin = range.begin.max(piece * stride);
                    let end = range.end.min((piece + 1) * stride);
                    let bytes = share_of_bytes(range, begin, end);
                    Task { part: PartId::at(index), marks: MarkRange { begin, end, bytes } }
                }));
            }
        }
        Ok(Self::new(cover, tasks))
    }

    pub fn new(cover: Cover, tasks: Vec<Task>) -> Self {
        let first_tasks = (0..=cover.parts.len())
            .map(|part| TaskId::at(tasks.partition_point(|task| task.part.index() < part)))
            .collect();
        let bytes = tasks.iter().map(|task| task.marks.bytes).sum();
        Self { cover, tasks, bytes, first_tasks }
    }

    pub fn task(&self, task: TaskId) -> &Task {
        &self.tasks[task.index()]
    }

    pub fn tasks_of(&self, part: PartId) -> Range<TaskId> {
        self.first_tasks[part.index()]..self.first_tasks[part.index() + 1]
    }

    pub fn part_name(&self, part: PartId) -> &str {
        &self.cover.parts[part.index()].name
    }
}

fn selected_bytes(part: &Part) -> u128 {
    part.ranges.iter().map(|range| u128::from(range.bytes)).sum()
}

fn stride_marks(part: &Part, size: TaskSize) -> u64 {
    match size {
        TaskSize::TaskMarks(marks) => marks,
        TaskSize::TaskBytes(task_bytes) => {
            let marks: u64 = part.ranges.iter().map(|range| range.end - range.begin).sum();
            let bytes = selected_bytes(part).max(1);
            let nearest = (u128::from(task_bytes) * u128::from(marks) + bytes / 2) / bytes;
            nearest.min(part.marks.into()).max(1) as u64
        }
    }
}
