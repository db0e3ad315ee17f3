//! Describes storages and holds for people: who holds, who waits, for how long and why.
//!
//! The reason for a wait also goes into the errors of timeouts and stalled scans. Those are part of
//! the replicated state, so its wording belongs to the rules.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use allot_proto::internal::Limits;
use allot_proto::v1::{self, HoldKind, HoldState};

use super::storages::default_quotas;
use super::{Holds, Keeper};
use crate::access::Rights;
use crate::ids::{HoldId, LeaseId};
use crate::page::fill_page;
use crate::scheduler::{Kind, Name, Storage};

const HOLDS_NAMED: usize = 4;
const LABEL_CHARS: usize = 80;

impl From<Kind> for HoldKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Ref => Self::Ref,
            Kind::Move => Self::Move,
        }
    }
}

impl Holds {
    pub fn list(&self, after: &str, rights: Rights, limits: &Limits) -> v1::StoragePage {
        let storages = self.scheduler.storages.range::<str, _>((Excluded(after), Unbounded));
        let storages = storages.filter(|(name, _)| rights.sees(name));
        v1::StoragePage {
            storages: fill_page(storages.map(|(name, storage)| summary(name, storage, limits))),
            default_ref_quota: limits.default_ref_quota,
            default_move_quota: limits.default_move_quota,
        }
    }

    pub fn describe(
        &self,
        name: &str,
        after: HoldId,
        most: usize,
        rights: Rights,
        now_ms: u64,
        limits: &Limits,
    ) -> v1::StorageDescription {
        let idle = Storage::default();
        let storage = self.scheduler.storages.get(name).unwrap_or(&idle);
        let queues = storage.sides.iter().flat_map(|side| [&side.holders, &side.waiters]);
        let later = (Excluded(after), Unbounded);
        let ids: BTreeSet<_> = queues.flat_map(|queue| queue.range(later).take(most)).collect();
        v1::StorageDescription {
            summary: Some(summary(name, storage, limits)),
            holds: fill_page(ids.into_iter().take(most).map(|&id| self.report(id, rights, now_ms))),
        }
    }

    pub fn storage_count(&self) -> u64 {
        self.scheduler.storages.len() as u64
    }

    pub fn abandoned_moves(&self) -> u64 {
        self.holds.values().filter(|hold| hold.state == HoldState::Abandoned).count() as u64
    }

    /// The storages with the most waiters, and then the most holders, and the oldest holds of each.
    pub fn busiest(
        &self,
        storages: usize,
        holds: usize,
        rights: Rights,
        now_ms: u64,
        limits: &Limits,
    ) -> Vec<v1::StorageDescription> {
        let mut all = Vec::from_iter(self.scheduler.storages.iter().filter(|it| rights.sees(it.0)));
        all.sort_by_cached_key(|(_, storage)| {
            let [refs, moves] = &storage.sides.0;
            Reverse((
                refs.waiters.len() + moves.waiters.len(),
                refs.holders.len() + moves.holders.len(),
            ))
        });
        let busiest = all.into_iter().take(storages);
        busiest
            .map(|(name, _)| self.describe(name, HoldId(0), holds, rights, now_ms, limits))
            .collect()
    }

    pub fn storages_of(&self, id: HoldId) -> Vec<String> {
        self.holds[&id].storages.iter().map(Name::to_string).collect()
    }

    /// Names each ref and move of a lease, with its first storage.
    pub fn held_by(&self, lease: LeaseId) -> impl Iterator<Item = String> {
        self.of_lease(lease).map(|id| {
            let (name, hold) = (self.name(id), &self.holds[&id]);
            let verb = if hold.token.is_some() { "on" } else { "waiting for" };
            match hold.storages.len() - 1 {
                0 => format!("{name} {verb} {:?}", hold.storages[0]),
                more => format!("{name} {verb} {:?} and {more} more", hold.storages[0]),
            }
        })
    }

    /// Completes the sentence "It is waiting for". Empty if it is not.
    pub fn waiting_for(&self, id: HoldId) -> String {
        let Some(request) =
            self.scheduler.requests.get(&id).filter(|_| self.holds[&id].token.is_none())
        else {
            return String::new();
        };
        let storages = request.storages.iter().map(|name| (name, &self.scheduler.storages[name]));
        let mut closed =
            storages.filter(|(_, storage)| !storage.admits(request.kind, request.turn));
        // Whoever was in its way has timed out in this same entry.
        let Some((name, storage)) = closed.next() else {
            return "a request that has only just left".into();
        };
        let holders =
            storage.sealed_by.iter().chain(storage.sides.iter().flat_map(|side| &side.holders));
        let turns = storage.sides[request.kind.other()].turns.iter();
        let earlier = turns.take_while(|(turn, _)| turn.comes_before(request.turn));
        let older = storage.sides.iter().flat_map(|side| side.waiters.range(..id));
        let clauses = [
            (", held by", self.name_some(holders)),
            (", with the next turn owed to", self.name_some(earlier.map(|(_, id)| id))),
            (", behind", self.name_some(older.filter(|older| !self.has_earlier_turn(**older, id)))),
        ];
        let mut text = format!("storage {name:?}");
        for (lead, named) in clauses.into_iter().filter(|(_, named)| !named.is_empty()) {
            text += &format!("{lead} {named}");
        }
        match closed.count() {
            0 => text,
            more => format!("{text}; and for {more} more of its storages"),
        }
    }

    fn has_earlier_turn(&self, other: HoldId, id: HoldId) -> bool {
        let (other, own) = (&self.scheduler.requests[&other], &self.scheduler.requests[&id]);
        other.kind != own.kind && other.turn.is_some_and(|turn| turn.comes_before(own.turn))
    }

    /// Looks at only the first few, so that a timeout costs the same however long the queue.
    fn name_some<'a>(&self, ids: impl Iterator<Item = &'a HoldId>) -> String {
        let mut seen = BTreeSet::new();
        let mut ids = ids.filter(|id| seen.insert(**id));
        let mut named: Vec<_> = ids.by_ref().take(HOLDS_NAMED).map(|&id| self.name(id)).collect();
        named.extend(ids.next().map(|_| "more".into()));
        named.join(" and ")
    }

    fn name(&self, id: HoldId) -> String {
        let hold = &self.holds[&id];
        let kind = match (hold.kind, hold.state) {
            (Kind::Ref, _) => "ref",
            (Kind::Move, HoldState::Abandoned) => "abandoned move",
            (Kind::Move, _) => "move",
        };
        let label: String = self.label(id).chars().take(LABEL_CHARS).collect();
        if label.is_empty() {
            format!("{kind} {}", id.0)
        } else {
            format!("{kind} {} ({label:?})", id.0)
        }
    }

    /// A scan's ref is labelled with the id of the oldest scan that owns it.
    fn label(&self, id: HoldId) -> String {
        let hold = &self.holds[&id];
        match &hold.keeper {
            Keeper::Scans(scans) if scans.len() > 1 => {
                format!("scan {}, shared by {} scans", hold.label, scans.len())
            }
            Keeper::Scans(_) => format!("scan {}", hold.label),
            _ => hold.label.clone(),
        }
    }

    /// Whoever may see a storage may see who is in its way there, and nothing of their other storages.
    fn report(&self, id: HoldId, rights: Rights, now_ms: u64) -> v1::HoldReport {
        let (hold, mut storages) = (&self.holds[&id], self.storages_of(id));
        storages.retain(|name| rights.sees(name));
        let is_seen_whole = storages.len() == hold.storages.len();
        v1::HoldReport {
            hold: id.0,
            kind: HoldKind::from(hold.kind).into(),
            state: hold.state.into(),
            label: self.label(id),
            owner: hold.owner.clone(),
            storages,
            token: hold.token.map(|token| token.0),
            for_ms: now_ms - hold.since_ms,
            waiting_for: if is_seen_whole { self.waiting_for(id) } else { String::new() },
            note: if is_seen_whole { hold.note.clone() } else { String::new() },
            lease: match hold.keeper {
                Keeper::Lease(lease) => Some(lease.0),
                _ => None,
            },
            lease_ends_in_ms: None,
        }
    }
}

fn summary(name: &str, storage: &Storage, limits: &Limits) -> v1::StorageSummary {
    let quotas = storage.quotas(default_quotas(limits));
    let [refs, moves] = Kind::BOTH.map(|kind| {
        let side = &storage.sides[kind];
        let (held, waiting) = (side.holders.len() as u32, side.waiters.len() as u32);
        Some(v1::Queue { quota: quotas[kind], strike: side.strike, held, waiting })
    });
    v1::StorageSummary {
        name: name.into(),
        refs,
        moves,
        unfinished_moves: storage.sealed_by.len() as u32,
    }
}
