//! Saves holds and storages in a snapshot, and rebuilds the scheduler's queues from one.

use allot_proto::internal::{HoldRecord, LedgerState, StorageRecord};
use allot_proto::v1::{HoldKind, HoldState};

use super::{Hold, Holds, Keeper};
use crate::ids::{HoldId, LeaseId, ScanNumber, Token, Turn};
use crate::scheduler::{Kind, Name, Storage};

impl Holds {
    pub fn save(&self, state: &mut LedgerState) {
        let storage = |(name, storage): (&Name, &Storage)| StorageRecord {
            name: name.to_string(),
            ref_quota: storage.sides[Kind::Ref].quota,
            move_quota: storage.sides[Kind::Move].quota,
            ref_strike: storage.sides[Kind::Ref].strike,
            move_strike: storage.sides[Kind::Move].strike,
            forget_ms: self.forget_ms.get(name).copied(),
        };
        state.last_hold = self.last_id;
        state.last_turn = self.scheduler.last_turn;
        state.holds = self.holds.iter().map(|(&id, hold)| self.record(id, hold)).collect();
        state.storages = self.scheduler.storages.iter().map(storage).collect();
    }

    pub fn restore(state: &mut LedgerState) -> Self {
        let mut holds = Self { last_id: state.last_hold, ..Self::default() };
        holds.scheduler.last_turn = state.last_turn;
        for record in state.storages.drain(..) {
            let name = Name::from(record.name);
            let [refs, moves] = &mut holds.scheduler.storage(&name).sides.0;
            (refs.quota, refs.strike) = (record.ref_quota, record.ref_strike);
            (moves.quota, moves.strike) = (record.move_quota, record.move_strike);
            holds.set_forget_ms(&name, record.forget_ms);
        }
        for record in state.holds.drain(..) {
            let (id, state, turn) = (HoldId(record.id), record.state(), record.turn.map(Turn));
            holds.insert(id, record.into());
            holds.scheduler.set_turn(id, turn);
            if state != HoldState::Waiting {
                holds.scheduler.hold(id);
            }
            if matches!(state, HoldState::Abandoned | HoldState::Adopted) {
                holds.scheduler.seal(id);
            }
        }
        holds
    }

    fn record(&self, id: HoldId, hold: &Hold) -> HoldRecord {
        let (lease, scans) = match &hold.keeper {
            Keeper::Lease(lease) => (Some(lease.0), Vec::new()),
            Keeper::Scans(scans) => (None, scans.iter().map(|scan| scan.0).collect()),
            Keeper::Nobody => (None, Vec::new()),
        };
        HoldRecord {
            id: id.0,
            kind: HoldKind::from(hold.kind).into(),
            state: hold.state.into(),
            storages: self.storages_of(id),
            lease,
            scans,
            owner: hold.owner.clone(),
            label: hold.label.clone(),
            note: hold.note.clone(),
            token: hold.token.map(|token| token.0),
            since_ms: hold.since_ms,
            deadline_ms: hold.deadline_ms,
            timeout: hold.timeout.clone(),
            turn: self
                .scheduler
                .requests
                .get(&id)
                .and_then(|request| request.turn)
                .map(|turn| turn.0),
            memory_bytes: hold.memory_bytes,
        }
    }
}

impl From<HoldRecord> for Hold {
    fn from(record: HoldRecord) -> Self {
        Self {
            kind: if record.kind() == HoldKind::Move { Kind::Move } else { Kind::Ref },
            state: record.state(),
            storages: record.storages.into_iter().map(Name::from).collect(),
            keeper: match record.lease {
                Some(lease) => Keeper::Lease(LeaseId(lease)),
                None if record.scans.is_empty() => Keeper::Nobody,
                None => Keeper::Scans(record.scans.into_iter().map(ScanNumber).collect()),
            },
            owner: record.owner,
            label: record.label,
            note: record.note,
            token: record.token.map(Token),
            since_ms: record.since_ms,
            deadline_ms: record.deadline_ms,
            timeout: record.timeout,
            memory_bytes: record.memory_bytes,
        }
    }
}
