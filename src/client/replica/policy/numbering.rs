//! Maps the ledger's task numbers to positions in a replica's own list of tasks, and back.
//!
//! The ledger numbers all tasks of a scan, and a replica holds only some, so its numbers have gaps.
//! Positions have none, and can index a vector or a bit set.

/// The first number and position of each run of consecutive numbers.
#[derive(Default)]
pub(super) struct Numbering {
    runs: Vec<(u32, u32)>,
    count: u32,
}

impl Numbering {
    /// Numbers must come in ascending order. Returns the position.
    pub fn push(&mut self, number: u32) -> u32 {
        let position = self.count;
        if self.runs.last().is_none_or(|&(first, at)| number != first + (position - at)) {
            self.runs.push((number, position));
        }
        self.count += 1;
        position
    }

    pub fn number(&self, position: u32) -> u32 {
        let (first, at) = self.runs[self.runs.partition_point(|&(_, at)| at <= position) - 1];
        first + (position - at)
    }

    pub fn position(&self, number: u32) -> Option<usize> {
        let position = self.count_below(number);
        (position < self.count as usize && self.number(position as u32) == number)
            .then_some(position)
    }

    pub fn count_below(&self, number: u32) -> usize {
        let (earlier, later) = self.runs.split_at(self.runs.partition_point(|run| run.0 < number));
        let end = later.first().map_or(self.count, |&(_, at)| at);
        earlier.last().map_or(0, |&(first, at)| end.min(at.saturating_add(number - first))) as usize
    }
}
