//! The ledger's state at one moment, for a snapshot or a backup.
//!
//! No entry is applied while the state is taken. The *bulk* of a large one is its scans' parts and commits,
//! which never change. So a capture only shares those, and they are copied afterwards, while the ledger
//! moves on.

use std::sync::Arc;

use allot_proto::internal::{LedgerState, ScanRecord};

use crate::announcement::Listed;
use crate::board::BoardBulk;

/// What [`Ledger::capture`](crate::Ledger::capture) returns.
#[derive(Default)]
pub struct Capture {
    /// Without its scans.
    pub(crate) state: LedgerState,
    pub(crate) scans: Vec<ScanCapture>,
}

pub(crate) struct ScanCapture {
    /// Without what the other fields have.
    pub record: ScanRecord,
    /// None for a vacant number, which is saved as a part with no name.
    pub catalog: Vec<Option<Arc<Listed>>>,
    pub board: Option<BoardBulk>,
    pub heritage_board: Option<BoardBulk>,
}

impl Capture {
    /// It takes long if the scans are large.
    pub fn into_state(self) -> LedgerState {
        let scans = self.scans.into_iter().map(ScanCapture::into_record).collect();
        LedgerState { scans, ..self.state }
    }
}

impl ScanCapture {
    fn into_record(self) -> ScanRecord {
        let Self { mut record, catalog, board, heritage_board } = self;
        let part = |listed: Option<Arc<Listed>>| listed.map(|it| it.part.clone());
        record.catalog = catalog.into_iter().map(|it| part(it).unwrap_or_default()).collect();
        let heritage = record.heritage.as_mut().and_then(|heritage| heritage.board.as_mut());
        let boards = [board.zip(record.board.as_mut()), heritage_board.zip(heritage)];
        boards.into_iter().flatten().for_each(|(bulk, record)| bulk.add_to(record));
        record
    }
}
