//! Describes the data that a replica holds, as the [`Part`]s that it announces to a scan.

use std::ops::Range;

use allot_proto::v1;

/// What the names of a replica's parts mean. All replicas of a scan must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Names {
    /// Each name stands for data of its own, and every name that any replica has is read.
    Files,
    /// `partition_minblock_maxblock_level[_mutation]`. A merged part stands in for its sources.
    MergeTree,
}

impl Names {
    pub(crate) fn to_request(self) -> v1::Names {
        match self {
            Self::Files => v1::Names::Files,
            Self::MergeTree => v1::Names::MergeTree,
        }
    }
}

/// An immutable piece of a table: a run of marks, such as granules or row groups.
#[derive(Clone, Debug)]
pub struct Part {
    name: String,
    marks: u64,
    bytes: u64,
    checksum: String,
    ranges: Option<Vec<Range<u64>>>,
}

impl Part {
    /// A part that is read whole. An empty one has 0 marks and 0 bytes.
    pub fn new(name: impl Into<String>, marks: u64, bytes: u64) -> Self {
        Self { name: name.into(), marks, bytes, checksum: String::new(), ranges: None }
    }

    /// Tells this part from another with the same name and number of marks.
    pub fn checksum(self, checksum: impl Into<String>) -> Self {
        Self { checksum: checksum.into(), ..self }
    }

    /// Reads only the marks that pass the query's filter: ascending ranges that do not overlap.
    /// Announce a part also if none pass, since it may stand in for another replica's parts.
    pub fn ranges(self, ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        Self { ranges: Some(ranges.into_iter().collect()), ..self }
    }

    /// The name that it was made with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Nothing is checked here: the ledger refuses what makes no sense, and says why.
    pub(crate) fn into_request(self) -> v1::Part {
        let Self { name, marks, bytes, checksum, ranges } = self;
        let whole = || (marks > 0 || bytes > 0).then_some(0..marks).into_iter().collect();
        let with_bytes = |range: Range<u64>| {
            let share = u128::from(bytes) * u128::from(range.end.saturating_sub(range.start));
            let bytes = share.div_ceil(marks.max(1).into()).min(bytes.into()) as u64;
            v1::MarkRange { begin: range.start, end: range.end, bytes }
        };
        let ranges = ranges.unwrap_or_else(whole).into_iter().map(with_bytes).collect();
        v1::Part { name, marks, checksum, ranges }
    }
}
