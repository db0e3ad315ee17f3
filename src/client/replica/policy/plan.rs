//! A replica's copy of the plan: the tasks of its own parts, and who else holds those.
//!
//! It keeps *spans*, which are runs of tasks with the rule that cuts them, so its size does not grow with
//! the tasks of a part. A task is worked out when it is needed.

use std::collections::HashMap;

use allot_proto::v1::{self, TaskSpan};
use fixedbitset::FixedBitSet;

use crate::{Error, Result};

#[derive(Default)]
pub(in crate::replica) struct Plan {
    /// By their numbers, once the last page is in. A span's `part` is a position in the replica's own
    /// list, and its `holders` one in `holder_sets`.
    pub(super) spans: Vec<TaskSpan>,
    /// Of positions in `replicas`.
    pub(super) holder_sets: Vec<FixedBitSet>,
    pub(super) replicas: Vec<String>,
    /// Of the whole scan.
    pub(super) bytes: u64,
}

impl Plan {
    /// `order` says which of the replica's parts is at each position of its announcement.
    pub fn add(&mut self, page: v1::PlanPage, order: &[u32]) -> Result<()> {
        // Most parts have one span.
        self.spans.reserve_exact(order.len().saturating_sub(self.spans.len()));
        let (first_span, first_set) = (self.spans.len(), self.holder_sets.len() as u32);
        self.holder_sets.extend(page.holder_sets.iter().map(|bytes| {
            let bits = 0..8 * bytes.len();
            FixedBitSet::from_iter(bits.filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1))
        }));
        let rebased =
            |span: TaskSpan| TaskSpan { holders: first_set.saturating_add(span.holders), ..span };
        self.spans.extend(page.spans.into_iter().map(rebased));
        self.add_single_tasks(page.parts);
        for span in &mut self.spans[first_span..] {
            let is_sound = span.begin < span.end
                && span.stride > 0
                && (span.holders as usize) < self.holder_sets.len();
            let own = order.get(span.part as usize).filter(|_| is_sound);
            span.part = *own.ok_or_else(Error::unexpected_reply)?;
        }
        if page.next.is_none() {
            self.spans.sort_unstable_by_key(|span| span.first_task);
            self.spans.shrink_to_fit();
            (self.replicas, self.bytes) = (page.replicas, page.bytes);
        }
        Ok(())
    }

    pub(super) fn span_of(&self, number: u32) -> Option<&TaskSpan> {
        let at = self.spans.partition_point(|span| span.numbers().end <= number);
        self.spans.get(at).filter(|span| span.numbers().contains(&number))
    }

    /// A coordinator of an earlier version lists each task by itself.
    fn add_single_tasks(&mut self, parts: Vec<v1::PartPlan>) {
        let mut positions = HashMap::new();
        for v1::PartPlan { part, holders, tasks, .. } in parts {
            let holders = *positions.entry(holders).or_insert_with_key(|holders| {
                self.holder_sets.push(holders.iter().map(|&holder| holder as usize).collect());
                self.holder_sets.len() as u32 - 1
            });
            self.spans.extend(tasks.into_iter().map(|v1::Task { number: first_task, marks }| {
                let v1::MarkRange { begin, end, bytes } = marks.unwrap_or_default();
                TaskSpan {
                    part,
                    holders,
                    begin,
                    end,
                    bytes,
                    stride: end,
                    first_task,
                    first_piece: 0,
                    tasks: 1,
                }
            }));
        }
    }
}
