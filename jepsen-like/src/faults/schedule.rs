//! The faults that a seed stands for. It fixes their kinds, order, overlap, lengths and victims'
//! roles. Which node has a role then, and how threads and packets interleave, is up to the machine.

use std::time::Duration;

use fastrand::Rng;

use crate::kind::Kind;

/// Faults that overlap. The cluster must recover after each round.
#[derive(Debug, PartialEq)]
pub struct Round {
    pub faults: Vec<Fault>,
    pub calm: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub number: u64,
    pub kind: Kind,
    pub alone: bool,
    pub delay: Duration,
    pub length: Duration,
    /// For its other choices.
    pub dice: Rng,
}

pub struct Schedule<'a> {
    kinds: &'a [Kind],
    /// Dealt like cards, so that every kind comes up before any does twice.
    deck: Vec<Kind>,
    dealt: u64,
    dice: Rng,
}

impl<'a> Schedule<'a> {
    pub fn new(seed: u64, kinds: &'a [Kind]) -> Self {
        Self { kinds, deck: Vec::new(), dealt: 0, dice: Rng::with_seed(seed) }
    }

    fn deal(&mut self, alone: bool) -> Option<Fault> {
        if self.deck.is_empty() {
            self.deck = self.kinds.to_vec();
            self.dice.shuffle(&mut self.deck);
        }
        self.dealt += 1;
        let kind = self.deck.pop()?;
        let delay = Duration::from_millis(if alone { 0 } else { self.dice.u64(..1000) });
        let length = Duration::from_millis(self.dice.u64(200..2500));
        Some(Fault { number: self.dealt, kind, alone, delay, length, dice: self.dice.fork() })
    }
}

impl Iterator for Schedule<'_> {
    type Item = Round;

    fn next(&mut self) -> Option<Round> {
        let size = self.dice.choice([1, 1, 1, 2, 2, 3])?;
        let faults = (0..size).map(|_| self.deal(size == 1)).collect::<Option<_>>()?;
        Some(Round { faults, calm: Duration::from_millis(self.dice.u64(200..700)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kind::KINDS;

    #[test]
    fn a_seed_fixes_a_schedule_that_has_every_kind_alone_and_overlapping() {
        let kinds = KINDS.map(|(_, kind)| kind);
        let rounds = |seed| Schedule::new(seed, &kinds).take(1000).collect::<Vec<_>>();
        assert_eq!(rounds(1), rounds(1));
        assert_ne!(rounds(1), rounds(2));
        let faults: Vec<_> = rounds(1).into_iter().flat_map(|round| round.faults).collect();
        for kind in kinds {
            assert!(faults[..kinds.len()].iter().any(|fault| fault.kind == kind));
            let comes =
                |alone| faults.iter().any(|fault| (fault.kind, fault.alone) == (kind, alone));
            assert!(comes(true) && comes(false), "{kind:?}");
        }
    }
}
