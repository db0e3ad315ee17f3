//! The ledger's numbers. Each kind has a type of its own, so that one cannot be passed for another.

/// Rises with each lease opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeaseId(pub u64);

/// Rises with each scan started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ScanNumber(pub u64);

/// Rises with each request for a ref or a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HoldId(pub u64);

/// A waiter's place in the one order that all storages share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn(pub u64);

impl Turn {
    /// Any turn comes before none.
    pub fn comes_before(self, other: Option<Turn>) -> bool {
        other.is_none_or(|other| self < other)
    }
}

/// Rises with each grant of a task, a ref or a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Token(pub u64);

/// Where tokens come from.
#[derive(Default)]
pub(crate) struct Tokens {
    pub last: u64,
    /// How many more tasks the present write may be granted. This bounds its reply.
    pub allowance: u64,
}

impl Tokens {
    pub fn next(&mut self) -> Token {
        self.last += 1;
        Token(self.last)
    }
}

macro_rules! positions {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $name(pub u32);

        impl $name {
            pub fn at(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

positions! {
    /// A position among a scan's replicas. It outlives the leases that use the replica's name.
    ReplicaId,
    /// A position in a scan's catalog.
    ListedId,
    /// A position in a scan's cover.
    PartId,
    /// A position in a scan's plan.
    TaskId
}
