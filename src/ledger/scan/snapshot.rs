//! A scan in a snapshot.

use allot_proto::internal::{DraftState, ReplicaState, ScanRecord};

use super::{Draft, Replica, Scan};
use crate::board::Board;
use crate::ids::{HoldId, LeaseId, ReplicaId, ScanNumber};

impl Scan {
    pub fn save(&self) -> ScanRecord {
        let draft = |((lease, replica), draft): (&(LeaseId, String), &Draft)| DraftState {
            lease: lease.0,
            replica: replica.clone(),
            names: draft.names.into(),
            parts: draft.parts.clone(),
        };
        ScanRecord {
            number: self.number.0,
            settings: Some(self.settings.clone()),
            state: self.state.into(),
            error: self.error.clone(),
            names: self.names.into(),
            deadline_ms: self.deadline_ms,
            grace_ends_ms: self.grace_ends_ms,
            rejoined: self.rejoined,
            has_ref: self.has_ref,
            hold: self.hold.map(|hold| hold.0),
            memory_bytes: self.memory_bytes,
            drafts: self.drafts.iter().map(draft).collect(),
            replicas: self.replicas.iter().map(ReplicaState::from).collect(),
            board: self.board.as_ref().map(Board::save),
        }
    }

    pub fn restore(record: ScanRecord) -> Self {
        let (state, names) = (record.state(), record.names());
        let replicas: Vec<Replica> = record.replicas.into_iter().map(Replica::from).collect();
        let with_ids = || (0..).map(ReplicaId).zip(&replicas);
        let board = record.board.map(|saved| {
            let mut board = Board::restore(saved, names, replicas.len());
            for (id, replica) in with_ids().filter(|(_, replica)| replica.lease.is_some()) {
                board.seat(id, replica.parts_in_cover().collect());
            }
            if state.has_ended() {
                board.freeze();
            }
            board
        });
        let draft = |draft: DraftState| {
            let names = draft.names();
            ((LeaseId(draft.lease), draft.replica), Draft { names, parts: draft.parts })
        };
        Self {
            number: ScanNumber(record.number),
            settings: record.settings.unwrap_or_default(),
            state,
            memory_bytes: record.memory_bytes,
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
            board,
        }
    }
}

impl From<&Replica> for ReplicaState {
    fn from(replica: &Replica) -> Self {
        Self {
            name: replica.name.clone(),
            lease: replica.lease.map(|lease| lease.0),
            gathered: replica.gathered,
            extra_parts: replica.extra_parts,
            claims: replica.claims,
            backups: replica.backups,
            announced: replica.announced.clone(),
            placements: replica.placements.clone(),
            superseded: replica.superseded.clone(),
        }
    }
}

impl From<ReplicaState> for Replica {
    fn from(state: ReplicaState) -> Self {
        Self {
            name: state.name,
            lease: state.lease.map(LeaseId),
            gathered: state.gathered,
            extra_parts: state.extra_parts,
            claims: state.claims,
            backups: state.backups,
            announced: state.announced,
            placements: state.placements,
            superseded: state.superseded,
        }
    }
}
