//! For each part, the replicas that may be granted its tasks.
//!
//! Each seat has the same facts for its own replica. But a plan names the holders of every part, and a look
//! at every seat for each would cost parts times replicas, for each replica that asks.

use fixedbitset::FixedBitSet;

use crate::ids::{PartId, ReplicaId};

const WORD_BITS: usize = u64::BITS as usize;

/// For each 64 replicas, a word for each part.
#[derive(Default)]
pub(crate) struct Holders(Vec<Vec<u64>>);

impl Holders {
    /// A replica that had the `old` parts now has the `new`.
    pub(super) fn change(&mut self, replica: ReplicaId, old: &FixedBitSet, new: &FixedBitSet) {
        let (group, bit) = (replica.index() / WORD_BITS, 1 << (replica.index() % WORD_BITS));
        self.0.resize_with(self.0.len().max(group + 1), Vec::new);
        let words = &mut self.0[group];
        words.resize(words.len().max(new.len()), 0);
        let mut changed = old.clone();
        changed.symmetric_difference_with(new);
        changed.ones().for_each(|part| words[part] ^= bit);
    }

    /// In ascending order.
    pub fn of(&self, part: PartId) -> impl Iterator<Item = ReplicaId> {
        self.words(part).enumerate().flat_map(|(group, word)| {
            let bits = (0..WORD_BITS).filter(move |bit| word >> bit & 1 == 1);
            bits.map(move |bit| ReplicaId::at(group * WORD_BITS + bit))
        })
    }

    /// Fills the set with a bit for each replica, and no zero bytes at its end.
    pub fn write_set(&self, part: PartId, set: &mut Vec<u8>) {
        set.clear();
        self.words(part).for_each(|word| set.extend(word.to_le_bytes()));
        set.truncate(set.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    }

    fn words(&self, part: PartId) -> impl Iterator<Item = u64> {
        self.0.iter().map(move |words| words.get(part.index()).copied().unwrap_or(0))
    }
}
