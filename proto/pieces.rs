//! How a range of marks is cut into tasks. The ledger and its clients must agree on that, and it is
//! part of the ledger's rules.

use std::ops::Range;

use crate::v1::{MarkRange, TaskSpan};

impl MarkRange {
    /// The bytes of some of its marks, if its bytes lie evenly. It is at least 1, so that a budget
    /// always limits a claim.
    pub fn share_of_bytes(&self, marks: Range<u64>) -> u64 {
        let bytes_before = |mark: u64| {
            u128::from(self.bytes) * u128::from(mark - self.begin)
                / u128::from(self.end - self.begin)
        };
        ((bytes_before(marks.end) - bytes_before(marks.start)) as u64).max(1)
    }

    /// One of the pieces that a cut at each multiple of the stride leaves, counting from 0.
    pub fn piece(&self, stride: u64, nth: u64) -> Self {
        let marks = self.marks_of_piece(stride, nth);
        Self { begin: marks.start, end: marks.end, bytes: self.share_of_bytes(marks) }
    }

    fn marks_of_piece(&self, stride: u64, nth: u64) -> Range<u64> {
        let piece = self.begin / stride + nth;
        self.begin.max(piece * stride)..self.end.min((piece + 1) * stride)
    }
}

impl TaskSpan {
    /// Those of its tasks.
    pub fn numbers(&self) -> Range<u32> {
        self.first_task..self.first_task + self.tasks
    }

    /// The task of one of its [numbers](Self::numbers).
    pub fn task(&self, number: u32) -> MarkRange {
        self.whole().piece(self.stride, self.piece_of(number))
    }

    /// Like [`task`](Self::task), without the cost of working out its bytes.
    pub fn marks(&self, number: u32) -> Range<u64> {
        self.whole().marks_of_piece(self.stride, self.piece_of(number))
    }

    fn whole(&self) -> MarkRange {
        MarkRange { begin: self.begin, end: self.end, bytes: self.bytes }
    }

    fn piece_of(&self, number: u32) -> u64 {
        (self.first_piece + (number - self.first_task)).into()
    }
}
