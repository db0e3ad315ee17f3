//! The least and greatest value of each column, from which DataFusion guesses how much a filter leaves.

use std::collections::BTreeMap;

use datafusion::common::ScalarValue;

use crate::wire;

type Ends = Option<[ScalarValue; 2]>;

/// A column that is not here has no values. One with no ends has some that are not known.
#[derive(Clone, Default)]
pub struct Bounds(BTreeMap<String, Ends>);

impl Bounds {
    pub fn widen(&mut self, column: &str, more: Ends) {
        let Some(ends) = self.0.get_mut(column) else {
            self.0.insert(column.into(), more);
            return;
        };
        *ends = ends.take().zip(more).and_then(|([low, high], [other_low, other_high])| {
            let low = if low.partial_cmp(&other_low)?.is_le() { low } else { other_low };
            Some([low, if high >= other_high { high } else { other_high }])
        });
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(column, ends)| self.widen(column, ends.clone()));
    }

    pub fn of(&self, column: &str) -> Ends {
        self.0.get(column)?.clone()
    }

    pub fn to_wire(&self) -> Vec<wire::Bounds> {
        let bounds = |(column, ends): (&String, &Ends)| wire::Bounds {
            column: column.clone(),
            ends: ends.iter().flatten().filter_map(|end| end.try_into().ok()).collect(),
        };
        self.0.iter().map(bounds).collect()
    }

    pub fn from_wire<'a>(all: impl IntoIterator<Item = &'a wire::Bounds>) -> Self {
        let mut this = Self::default();
        for wire::Bounds { column, ends } in all {
            let ends = Vec::from_iter(ends.iter().filter_map(|end| end.try_into().ok()));
            this.widen(column, ends.try_into().ok());
        }
        this
    }
}
