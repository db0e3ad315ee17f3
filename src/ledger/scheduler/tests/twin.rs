//! The rules as they are written, with no indexes, and two simpler rules that do not work.

use super::{ByKind, Kind, Quotas, Seen, Subject, positions};

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Turns,
    /// No turns: a waiter is granted if vshard's test passes on each of its storages.
    EachStorageAlone,
    /// Step 3 without its exception.
    AlwaysZero,
}

#[derive(Clone)]
pub struct Twin {
    rule: Rule,
    requests: Vec<Seen>,
    pub sealed: Vec<u64>,
    strikes: [ByKind<u64>; 3],
    quotas: [ByKind<Option<u32>>; 3],
    last_turn: u64,
}

impl Twin {
    pub fn new(rule: Rule) -> Self {
        let (strikes, quotas) = Default::default();
        Self { rule, requests: Vec::new(), sealed: Vec::new(), strikes, quotas, last_turn: 0 }
    }

    pub fn set_quota(&mut self, storage: usize, kind: Kind, quota: u32) {
        self.quotas[storage][kind] = Some(quota);
        let there = self.requests.iter_mut().filter(|request| request.storages >> storage & 1 == 1);
        there.for_each(|request| request.turn = None);
    }

    fn oldest_waiter(&self, storage: usize, kind: Kind) -> Option<u64> {
        let waits = |request: &&Seen| {
            !request.held && request.kind == kind && request.storages >> storage & 1 == 1
        };
        self.requests.iter().find(waits).map(|request| request.id)
    }

    /// The waiter whom this storage owes a turn.
    fn owed(&self, storage: usize, kind: Kind, defaults: Quotas) -> Option<u64> {
        let quota = |kind| u64::from(self.quotas[storage][kind].unwrap_or(defaults[kind]));
        let used_up = self.strikes[storage][kind.other()] >= quota(kind.other());
        self.oldest_waiter(storage, kind).filter(|_| used_up && quota(kind) > 0)
    }

    fn is_blocked(&self, waiter: &Seen, defaults: Quotas) -> bool {
        let ahead =
            |other: &Seen| other.turn.is_some_and(|turn| turn < waiter.turn.unwrap_or(u64::MAX));
        let blocks = |other: &Seen| {
            (other.conflicts_with(waiter) && (other.held || ahead(other)))
                || (self.sealed.contains(&other.id) && other.storages & waiter.storages != 0)
        };
        let over_quota = |storage| self.owed(storage, waiter.kind.other(), defaults).is_some();
        self.requests.iter().any(blocks)
            || (self.rule == Rule::EachStorageAlone && positions(waiter.storages).any(over_quota))
    }
}

impl Subject for Twin {
    fn request(&mut self, id: u64, kind: Kind, storages: u8) {
        self.requests.push(Seen { id, kind, storages, held: false, turn: None });
    }

    fn end(&mut self, id: u64) {
        self.requests.retain(|request| request.id != id);
    }

    fn grant(&mut self, defaults: Quotas) -> Vec<u64> {
        let mut granted = Vec::new();
        loop {
            for index in 0..self.requests.len() {
                let Seen { id, kind, turn, .. } = self.requests[index];
                let owed = (0..3).any(|storage| self.owed(storage, kind, defaults) == Some(id));
                if owed && turn.is_none() && self.rule != Rule::EachStorageAlone {
                    self.last_turn += 1;
                    self.requests[index].turn = Some(self.last_turn);
                }
            }
            let free = |request: &Seen| !request.held && !self.is_blocked(request, defaults);
            let Some(index) = self.requests.iter().position(free) else { return granted };
            let Seen { id, kind, storages, .. } = self.requests[index];
            for storage in positions(storages) {
                self.strikes[storage][kind] += 1;
                if self.rule != Rule::Turns || self.oldest_waiter(storage, kind) == Some(id) {
                    self.strikes[storage][kind.other()] = 0;
                }
            }
            (self.requests[index].held, self.requests[index].turn) = (true, None);
            granted.push(id);
        }
    }

    fn requests(&self) -> Vec<Seen> {
        self.requests.clone()
    }

    fn strikes(&self) -> [ByKind<u64>; 3] {
        self.strikes
    }
}
