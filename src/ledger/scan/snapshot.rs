//! Saves a scan in a snapshot, and rebuilds it from a record that has passed `consistency`.

use allot_proto::internal::{DraftRecord, Limits, ReplicaRecord, ScanRecord};

use super::{Draft, Options, Replica, Scan};
use crate::board::{Board, Heritage};
use crate::capture::ScanCapture;
use crate::catalog::Catalog;
use crate::ids::{HoldId, LeaseId, ListedId, ReplicaId, ScanNumber};

impl Scan {
    pub fn capture(&self) -> ScanCapture {
        ScanCapture {
            record: self.save_without_bulk(),
            catalog: self.catalog.parts(),
            board: self.board.as_ref().map(Board::bulk),
            heritage_board: self.heritage.as_ref().map(|heritage| heritage.board.bulk()),
        }
    }

    fn save_without_bulk(&self) -> ScanRecord {
        let draft = |((lease, replica), draft): (&(LeaseId, String), &Draft)| DraftRecord {
            lease: lease.0,
            replica: replica.clone(),
            names: draft.names.into(),
            parts: numbers(&draft.parts),
        };
        ScanRecord {
            number: self.number.0,
            owner: self.owner.clone(),
            settings: Some(self.settings.clone()),
            replica_names: self.options.replica_names.iter().cloned().collect(),
            keep_going: self.options.keep_going,
            attempts: self.options.attempts,
            keep_until_closed: self.options.keep_until_closed,
            storages: self.storages.clone(),
            was_busy: self.was_busy,
            excuses: self.excuses.clone(),
            first_scan: self.first_scan.map_or(0, |first| first.0),
            resumption: self.resumption.clone(),
            heritage: self.heritage.as_deref().map(Heritage::save_without_bulk),
            redo: self.redo.iter().cloned().collect(),
            terms: self.terms.clone(),
            state: self.state.into(),
            error: self.error.clone(),
            names: self.names.into(),
            deadline_ms: self.deadline_ms,
            grace_ends_ms: self.grace_ends_ms,
            rejoined: self.rejoined,
            has_ref: self.has_ref,
            hold: self.hold.map(|hold| hold.0),
            own_bytes: self.own_bytes,
            catalog: Vec::new(),
            drafts: self.drafts.iter().map(draft).collect(),
            replicas: self.replicas.iter().map(ReplicaRecord::from).collect(),
            board: self.board.as_ref().map(Board::save_without_bulk),
        }
    }

    pub fn restore(record: ScanRecord, limits: &Limits) -> Self {
        let (state, names) = (record.state(), record.names());
        let options = Options {
            replica_names: record.replica_names.into_iter().collect(),
            keep_going: record.keep_going,
            attempts: record.attempts,
            keep_until_closed: record.keep_until_closed,
        };
        let replicas: Vec<Replica> = record.replicas.into_iter().map(Replica::from).collect();
        let with_ids = || (0..).map(ReplicaId).zip(&replicas);
        // Until a scan's kind of names is fixed, its drafts may differ in that.
        let mut kinds = vec![names; record.catalog.len()];
        for draft in &record.drafts {
            draft.parts.iter().for_each(|&id| kinds[id as usize] = draft.names());
        }
        let mut catalog = Catalog::restore(record.catalog, |id| kinds[id.index()]);
        let drafted = record.drafts.iter().flat_map(|draft| &draft.parts).map(|&id| ListedId(id));
        let listed = replicas.iter().flat_map(|it| it.announced.iter().chain(&it.superseded));
        drafted.chain(listed.copied()).for_each(|id| catalog.mention(id));
        let board = record.board.map(|saved| {
            let mut board = Board::restore(saved, names, replicas.len(), options.attempts(limits));
            catalog.place_in(&board.plan.cover);
            for (id, replica) in
                with_ids().filter(|(_, it)| it.lease.is_some() || !it.announced.is_empty())
            {
                board.seat(id, replica.parts_in_cover(&catalog), replica.lease.is_some());
            }
            if state.has_ended() {
                board.freeze();
            }
            board
        });
        let draft = |draft: DraftRecord| {
            let names = draft.names();
            ((LeaseId(draft.lease), draft.replica), Draft { names, parts: ids(draft.parts) })
        };
        Self {
            number: ScanNumber(record.number),
            owner: record.owner,
            settings: record.settings.unwrap_or_default(),
            options,
            storages: record.storages,
            was_busy: record.was_busy,
            excuses: record.excuses,
            first_scan: (record.first_scan > 0).then_some(ScanNumber(record.first_scan)),
            resumption: record.resumption,
            heritage: record.heritage.map(|saved| Heritage::restore(saved).into()),
            redo: record.redo.into_iter().collect(),
            terms: record.terms,
            state,
            own_bytes: record.own_bytes,
            catalog,
            error: record.error,
            names,
            deadline_ms: record.deadline_ms,
            grace_ends_ms: record.grace_ends_ms,
            rejoined: record.rejoined,
            has_ref: record.has_ref,
            hold: record.hold.map(HoldId),
            drafts: record.drafts.into_iter().map(draft).collect(),
            replica_ids: with_ids().map(|(id, replica)| (replica.name.clone(), id)).collect(),
            replicas,
            departures: 0,
            board,
        }
    }
}

impl From<&Replica> for ReplicaRecord {
    fn from(replica: &Replica) -> Self {
        Self {
            name: replica.name.clone(),
            lease: replica.lease.map(|lease| lease.0),
            gathered: replica.gathered,
            extra_parts: replica.extra_parts,
            differing_parts: replica.differing_parts,
            claims: replica.claims,
            backups: replica.rival_grants,
            announced: numbers(&replica.announced),
            superseded: numbers(&replica.superseded),
        }
    }
}

impl From<ReplicaRecord> for Replica {
    fn from(state: ReplicaRecord) -> Self {
        Self {
            name: state.name,
            lease: state.lease.map(LeaseId),
            gathered: state.gathered,
            extra_parts: state.extra_parts,
            differing_parts: state.differing_parts,
            claims: state.claims,
            rival_grants: state.backups,
            announced: ids(state.announced),
            superseded: ids(state.superseded),
        }
    }
}

fn numbers(ids: &[ListedId]) -> Vec<u32> {
    ids.iter().map(|id| id.0).collect()
}

fn ids(numbers: Vec<u32>) -> Vec<ListedId> {
    numbers.into_iter().map(ListedId).collect()
}
