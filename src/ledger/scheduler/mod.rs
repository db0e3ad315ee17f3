//! Decides which refs and moves hold which storages. It knows nothing of leases, time or tokens.
//!
//! Refs and moves are the two *kinds* of request. They keep each other out of a storage, and a request
//! gets all its storages at once or none. So that neither kind starves the other, a storage counts
//! each kind's grants in a row, its *strike*, against a *quota*. A waiter that is owed its place gets
//! a *turn*, a number from one counter that all storages share. After every event this repeats:
//!
//! 1. Where a kind's strike has reached its quota, the oldest waiter of the other kind there gets
//!    the next turn, unless it has one or its own kind's quota there is 0.
//! 2. The oldest waiter is granted that shares no storage with a holder of the other kind, nor with
//!    a waiter of the other kind whose turn comes before its own. Any turn comes before none.
//! 3. On each of its storages its kind's strike rises, and the other kind's is zeroed, unless an
//!    older waiter of its own kind is still queued there.
//!
//! On one storage this is the rule of Tarantool's vshard. Turns put all storages in one order, without
//! which two waiters could each be owed one storage and deadlock. The exception in step 3 keeps
//! requests for few storages from starving one for many. The tests show both failures.
//!
//! Each waiter is *parked* at one storage that keeps it out, and is looked at again only when that
//! storage would let it in. So an event costs nothing for the waiters that it does not free.

mod storage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::ids::{HoldId, Turn};
pub(crate) use storage::{ByKind, Kind, Quotas, Storage};

pub(crate) type Name = Arc<str>;

/// For each storage and kind that may let someone in, the oldest such waiter when it was listed.
type Agenda = BTreeSet<(HoldId, Name, Kind)>;

#[derive(Clone)]
pub(crate) struct Request {
    pub kind: Kind,
    /// Distinct, and at least one.
    pub storages: Arc<[Name]>,
    pub turn: Option<Turn>,
}

#[derive(Clone, Default)]
pub(crate) struct Scheduler {
    pub storages: BTreeMap<Name, Storage>,
    pub requests: BTreeMap<HoldId, Request>,
    pub last_turn: u64,
    /// The storages that have changed since the last [`Self::settle`].
    touched: BTreeSet<Name>,
}

impl Scheduler {
    /// A lower id is older.
    pub fn enqueue(&mut self, id: HoldId, kind: Kind, storages: Arc<[Name]>) {
        let request = Request { kind, storages, turn: None };
        self.change(&request, |storage| _ = storage.sides[kind].waiters.insert(id));
        self.storage(&request.storages[0]).sides[kind].parked.insert(id);
        self.requests.insert(id, request);
    }

    /// Takes out a waiter or a holder.
    pub fn remove(&mut self, id: HoldId) {
        self.set_turn(id, None);
        let Some(request) = self.requests.remove(&id) else { return };
        self.change(&request, |storage| {
            let side = &mut storage.sides[request.kind];
            side.waiters.remove(&id);
            side.parked.remove(&id);
            side.holders.remove(&id);
            storage.sealed_by.remove(&id);
        });
    }

    /// Makes a holder keep out its own kind too, until it is removed.
    pub fn seal(&mut self, id: HoldId) {
        let request = self.requests[&id].clone();
        self.change(&request, |storage| _ = storage.sealed_by.insert(id));
    }

    /// To be called when a storage's quotas have changed, since its turns were owed under the old.
    pub fn clear_turns(&mut self, name: &Name) {
        let sides = self.storage(name).sides.iter();
        let owed: Vec<_> = sides.flat_map(|side| side.turns.iter().map(|&(_, id)| id)).collect();
        owed.into_iter().for_each(|id| self.set_turn(id, None));
        self.touched.insert(name.clone());
    }

    /// Grants all that can be granted, and returns them in order.
    pub fn settle(&mut self, defaults: Quotas) -> Vec<HoldId> {
        let (mut agenda, mut granted) = (Agenda::new(), Vec::new());
        loop {
            self.deal_turns(defaults);
            for name in std::mem::take(&mut self.touched) {
                for kind in Kind::BOTH {
                    agenda.extend(
                        self.first_admitted(&name, kind).map(|id| (id, name.clone(), kind)),
                    );
                }
            }
            let Some(id) = self.oldest_grantable(&mut agenda) else { return granted };
            self.count_strikes(id);
            self.hold(id);
            granted.push(id);
        }
    }

    /// Makes a waiter a holder, whatever the rules say. Restoring a snapshot needs that.
    pub fn hold(&mut self, id: HoldId) {
        self.set_turn(id, None);
        let request = self.requests[&id].clone();
        self.change(&request, |storage| {
            let side = &mut storage.sides[request.kind];
            side.waiters.remove(&id);
            side.parked.remove(&id);
            side.holders.insert(id);
        });
    }

    pub fn set_turn(&mut self, id: HoldId, turn: Option<Turn>) {
        let Some(request) = self.requests.get_mut(&id).filter(|request| request.turn != turn)
        else {
            return;
        };
        let (old, request) = (std::mem::replace(&mut request.turn, turn), request.clone());
        self.change(&request, |storage| {
            let turns = &mut storage.sides[request.kind].turns;
            if let Some(old) = old {
                turns.remove(&(old, id));
            }
            turns.extend(turn.map(|turn| (turn, id)));
        });
    }

    /// The storage of this name, which is made if it is not known.
    pub fn storage(&mut self, name: &Name) -> &mut Storage {
        self.storages.entry(name.clone()).or_default()
    }

    fn change(&mut self, request: &Request, change: impl Fn(&mut Storage)) {
        for name in request.storages.iter() {
            change(self.storage(name));
            self.touched.insert(name.clone());
        }
    }

    /// Step 1. Of several who are owed a turn at once, the oldest goes first.
    fn deal_turns(&mut self, defaults: Quotas) {
        let touched = self.touched.iter().filter_map(|name| self.storages.get(name));
        let owed: BTreeSet<_> = touched.flat_map(|storage| storage.owed_a_turn(defaults)).collect();
        for id in owed {
            if self.requests[&id].turn.is_none() {
                self.last_turn += 1;
                self.set_turn(id, Some(Turn(self.last_turn)));
            }
        }
    }

    /// Step 2.
    fn oldest_grantable(&mut self, agenda: &mut Agenda) -> Option<HoldId> {
        while let Some((id, name, kind)) = agenda.pop_first() {
            if self.first_admitted(&name, kind) == Some(id) {
                let request = &self.requests[&id];
                let keeps_out = |name: &&Name| !self.storages[*name].admits(kind, request.turn);
                let Some(other) = request.storages.iter().find(keeps_out).cloned() else {
                    return Some(id);
                };
                self.storage(&name).sides[kind].parked.remove(&id);
                self.storage(&other).sides[kind].parked.insert(id);
            }
            agenda.extend(self.first_admitted(&name, kind).map(|next| (next, name, kind)));
        }
        None
    }

    /// Step 3.
    fn count_strikes(&mut self, id: HoldId) {
        let request = self.requests[&id].clone();
        self.change(&request, |storage| {
            storage.sides[request.kind].strike += 1;
            if storage.sides[request.kind].waiters.first() == Some(&id) {
                storage.sides[request.kind.other()].strike = 0;
            }
        });
    }

    fn first_admitted(&self, name: &Name, kind: Kind) -> Option<HoldId> {
        self.storages.get(name)?.first_admitted(kind)
    }
}
