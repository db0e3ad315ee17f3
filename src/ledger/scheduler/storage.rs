//! What the scheduler keeps for one storage, and whom that storage would let in.
//!
//! It has a *side* for refs and one for moves, each with its holders, its waiters and its quota.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use crate::ids::{HoldId, Turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Ref,
    Move,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Ref, Self::Move];

    pub fn other(self) -> Self {
        match self {
            Self::Ref => Self::Move,
            Self::Move => Self::Ref,
        }
    }
}

/// One value for refs, then one for moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ByKind<T>(pub [T; 2]);

pub(crate) type Quotas = ByKind<u32>;

impl<T> ByKind<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}

impl<T> Index<Kind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: Kind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<Kind> for ByKind<T> {
    fn index_mut(&mut self, kind: Kind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

#[derive(Clone, Default)]
pub(crate) struct Side {
    /// None follows the cluster's default.
    pub quota: Option<u32>,
    pub strike: u64,
    pub holders: BTreeSet<HoldId>,
    pub waiters: BTreeSet<HoldId>,
    /// The waiters that have a turn, from whichever of their storages.
    pub turns: BTreeSet<(Turn, HoldId)>,
    pub(super) parked: BTreeSet<HoldId>,
}

/// At most one of its sides has holders.
#[derive(Clone, Default)]
pub(crate) struct Storage {
    pub sides: ByKind<Side>,
    /// The holders that keep everyone out.
    pub sealed_by: BTreeSet<HoldId>,
}

impl Storage {
    pub fn quotas(&self, defaults: Quotas) -> Quotas {
        ByKind(Kind::BOTH.map(|kind| self.sides[kind].quota.unwrap_or(defaults[kind])))
    }

    /// Whether only its strikes would be lost by forgetting it.
    pub fn is_idle(&self) -> bool {
        let unused = |side: &Side| side.holders.is_empty() && side.waiters.is_empty();
        self.sides.iter().all(|side| unused(side) && side.quota.is_none())
    }

    pub fn admits(&self, kind: Kind, turn: Option<Turn>) -> bool {
        let opposed = self.sides[kind.other()].turns.first();
        !self.is_held_against(kind) && !opposed.is_some_and(|(first, _)| first.comes_before(turn))
    }

    /// The oldest waiter parked here that this storage would let in.
    pub(super) fn first_admitted(&self, kind: Kind) -> Option<HoldId> {
        let side = &self.sides[kind];
        if self.admits(kind, None) {
            return side.parked.first().copied();
        }
        let admitted = side.turns.iter().take_while(|&&(turn, _)| self.admits(kind, Some(turn)));
        admitted.map(|&(_, id)| id).filter(|id| side.parked.contains(id)).min()
    }

    pub(super) fn owed_a_turn(&self, defaults: Quotas) -> impl Iterator<Item = HoldId> {
        let quotas = self.quotas(defaults);
        let is_owed = move |&kind: &Kind| {
            quotas[kind] > 0 && self.sides[kind.other()].strike >= quotas[kind.other()].into()
        };
        Kind::BOTH
            .into_iter()
            .filter(is_owed)
            .filter_map(|kind| self.sides[kind].waiters.first().copied())
    }

    fn is_held_against(&self, kind: Kind) -> bool {
        !self.sealed_by.is_empty() || !self.sides[kind.other()].holders.is_empty()
    }
}
