//! The *plan*: the parts that a scan reads, cut into numbered tasks. It never changes once made.
//!
//! A task is a range of marks in one part, and the tasks hold each selected mark exactly once. Each
//! part has a *stride*, a number of marks that gives tasks of about the wanted size. Cuts fall on
//! multiples of the stride, so a repeated scan has the same tasks. A task's marks are worked out
//! from its number, and are not stored. Who has which task is kept by `board`.

use std::ops::Range;

use allot_proto::internal::Limits;
use allot_proto::v1::start_scan::TaskSize;
use allot_proto::v1::{MarkRange, Part, TaskSpan};

use crate::cover::Cover;
use crate::ids::{PartId, TaskId};
use crate::limits::limit;

pub(crate) struct Task {
    pub part: PartId,
    pub marks: MarkRange,
}

/// One range of a part, and how it is cut.
struct Span {
    part: PartId,
    first_task: TaskId,
    marks: MarkRange,
    stride: u64,
}

/// The tasks cover each range of each part exactly once, in order.
pub(crate) struct Plan {
    pub cover: Cover,
    pub task_size: TaskSize,
    pub bytes: u64,
    spans: Vec<Span>,
    /// For each task, its position in `spans`.
    span_of: Vec<u32>,
    /// Where each part's tasks begin, and lastly where they all end.
    first_tasks: Vec<TaskId>,
}

impl Plan {
    /// The error says why the scan fails.
    pub fn cut(cover: Cover, size: Option<TaskSize>, limits: &Limits) -> Result<Self, String> {
        let bytes: u128 = cover.parts.iter().map(|listed| selected_bytes(&listed.part)).sum();
        if bytes > u128::from(limits.data_bytes) {
            return Err(format!("it has {bytes} bytes, and the limit is {}", limits.data_bytes));
        }
        let size = size.unwrap_or_else(|| {
            let grown = bytes as u64 / limits.default_tasks_per_scan;
            TaskSize::TaskBytes(limits.default_task_bytes.max(grown))
        });
        Self::new(cover, size, limits.tasks_per_scan).ok_or_else(|| {
            let most = limits.tasks_per_scan;
            limit!(limits, tasks_per_scan).advise(format!(
                "it needs more than the limit of {most} tasks. Rerun it with larger tasks"
            ))
        })
    }

    /// None if there would be too many tasks.
    pub fn new(cover: Cover, task_size: TaskSize, most_tasks: u64) -> Option<Self> {
        let (mut spans, mut span_of, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut first_tasks = vec![TaskId(0)];
        for (part, listed) in (0..).map(PartId).zip(&cover.parts) {
            let stride = stride_marks(&listed.part, task_size);
            for &marks in &listed.part.ranges {
                let span = Span { part, first_task: TaskId::at(span_of.len()), marks, stride };
                let tasks = tasks_in(&marks, stride);
                if span_of.len() as u64 + tasks > most_tasks {
                    return None;
                }
                // No task has 0 bytes, so those of a range with very few add up to more than it has.
                bytes += match marks.bytes >= marks.end - marks.begin {
                    true => marks.bytes,
                    false => (0..tasks).map(|nth| span.cut(nth).bytes).sum(),
                };
                span_of.resize(span_of.len() + tasks as usize, spans.len() as u32);
                spans.push(span);
            }
            first_tasks.push(TaskId::at(span_of.len()));
        }
        Some(Self { cover, task_size, bytes, spans, span_of, first_tasks })
    }

    pub fn tasks(&self) -> usize {
        self.span_of.len()
    }

    pub fn task(&self, task: TaskId) -> Task {
        let span = self.span(task);
        Task { part: span.part, marks: span.cut((task.0 - span.first_task.0).into()) }
    }

    /// The task and those after it in the same range of marks. Its `part` and `holders` are left 0.
    pub fn rest_of_span(&self, task: TaskId) -> TaskSpan {
        let &Span { first_task, marks, stride, .. } = self.span(task);
        let (MarkRange { begin, end, bytes }, first_piece) = (marks, task.0 - first_task.0);
        let (first_task, tasks) = (task.0, tasks_in(&marks, stride) as u32 - first_piece);
        TaskSpan { begin, end, bytes, stride, first_task, first_piece, tasks, part: 0, holders: 0 }
    }

    pub fn part_of(&self, task: TaskId) -> PartId {
        self.span(task).part
    }

    pub fn tasks_of(&self, part: PartId) -> Range<TaskId> {
        self.first_tasks[part.index()]..self.first_tasks[part.index() + 1]
    }

    pub fn part(&self, part: PartId) -> &Part {
        &self.cover.parts[part.index()].part
    }

    pub fn part_name(&self, part: PartId) -> &str {
        &self.part(part).name
    }

    /// The task that has just these marks of the part.
    pub fn find(&self, part: PartId, marks: MarkRange) -> Option<TaskId> {
        let tasks = self.tasks_of(part);
        let spans = self.span_of.get(tasks.start.index()..tasks.end.index())?;
        let spans = &self.spans[*spans.first()? as usize..=*spans.last()? as usize];
        let span = spans.get(spans.partition_point(|span| span.marks.end <= marks.begin))?;
        let nth = (marks.begin / span.stride).checked_sub(span.marks.begin / span.stride)?;
        let found = span.cut(nth);
        ((found.begin, found.end) == (marks.begin, marks.end))
            .then(|| TaskId(span.first_task.0 + nth as u32))
    }

    fn span(&self, task: TaskId) -> &Span {
        &self.spans[self.span_of[task.index()] as usize]
    }
}

impl Span {
    fn cut(&self, nth: u64) -> MarkRange {
        self.marks.piece(self.stride, nth)
    }
}

/// How many tasks a plan would cut the part into.
pub(crate) fn count_tasks(part: &Part, size: TaskSize) -> u64 {
    let stride = stride_marks(part, size);
    part.ranges.iter().map(|marks| tasks_in(marks, stride)).sum()
}

fn tasks_in(marks: &MarkRange, stride: u64) -> u64 {
    marks.end.div_ceil(stride) - marks.begin / stride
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
