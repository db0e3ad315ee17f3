//! Encodes a ledger's state without copying its outputs, which are most of a large one.
//!
//! Protobuf lets a message's fields come in any order. So each message on the way down to the outputs is
//! encoded without the field that leads there, and that field follows in pieces of its own. Any decoder
//! reads the result as it would the usual encoding.

use std::mem::take;

use allot_proto::internal::{
    BackupRecord, BoardRecord, HeritageRecord, LedgerState, OutputBlock, ScanRecord,
};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::rope::Rope;

// The numbers of those fields in ledger.proto.
const BACKUP_STATE: u32 = 2;
const STATE_SCANS: u32 = 8;
const SCAN_BOARD: u32 = 11;
const SCAN_HERITAGE: u32 = 26;
const HERITAGE_BOARD: u32 = 1;
const BOARD_OUTPUTS: u32 = 10;
const BLOCK_OUTPUTS: u32 = 2;

pub(super) fn encode_backup(mut backup: BackupRecord) -> Rope {
    let state = backup.state.take().map(|state| (BACKUP_STATE, encode_state(state)));
    with_fields(backup, state)
}

pub(super) fn encode_state(mut state: LedgerState) -> Rope {
    let scans = take(&mut state.scans).into_iter().map(|scan| (STATE_SCANS, encode_scan(scan)));
    with_fields(state, scans)
}

fn encode_scan(mut scan: ScanRecord) -> Rope {
    let board = scan.board.take().map(|board| (SCAN_BOARD, encode_board(board)));
    let heritage = scan.heritage.take().map(|heritage| (SCAN_HERITAGE, encode_heritage(heritage)));
    with_fields(scan, board.into_iter().chain(heritage))
}

fn encode_heritage(mut heritage: HeritageRecord) -> Rope {
    let board = heritage.board.take().map(|board| (HERITAGE_BOARD, encode_board(board)));
    with_fields(heritage, board)
}

fn encode_board(mut board: BoardRecord) -> Rope {
    let blocks = take(&mut board.outputs).into_iter();
    with_fields(board, blocks.map(|block| (BOARD_OUTPUTS, encode_block(block))))
}

fn encode_block(mut block: OutputBlock) -> Rope {
    let outputs = Rope(vec![take(&mut block.outputs)]);
    with_fields(block, [(BLOCK_OUTPUTS, outputs)])
}

fn with_fields(rest: impl Message, fields: impl IntoIterator<Item = (u32, Rope)>) -> Rope {
    let mut rope = Rope::from(rest.encode_to_vec());
    drop(rest);
    for (number, value) in fields {
        let mut head = Vec::new();
        encode_key(number, WireType::LengthDelimited, &mut head);
        encode_varint(value.len() as u64, &mut head);
        rope.0.push(head.into());
        rope.0.extend(value.0);
    }
    rope
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::rope::CHUNK_BYTES;

    #[test]
    fn it_decodes_as_the_same_record_and_shares_every_output() {
        let outputs = Bytes::from(vec![7; CHUNK_BYTES / 3]);
        let block = OutputBlock { lengths: vec![1, 2], outputs: outputs.clone() };
        let blocks = vec![block.clone(), block, OutputBlock::default()];
        let board = Some(BoardRecord { outputs: blocks, inherited: 3, ..Default::default() });
        let heritage =
            HeritageRecord { board: board.clone(), memory_bytes: 4, ..Default::default() };
        let scans = vec![
            ScanRecord { number: 1, board, redo: vec!["a".into()], ..Default::default() },
            ScanRecord::default(),
            ScanRecord { number: 3, heritage: Some(heritage), ..Default::default() },
        ];
        let state = Some(LedgerState { rules: 2, scans, last_hold: 5, ..Default::default() });
        let backup = BackupRecord { saved_ms: 6, state, log_index: 7, ..Default::default() };

        let rope = encode_backup(backup.clone());
        assert_eq!(rope.0.iter().filter(|piece| piece.as_ptr() == outputs.as_ptr()).count(), 4);
        assert!(BackupRecord::decode(&*rope.0.concat()).unwrap() == backup);
        assert!(Rope(rope.chunks().collect()).decode::<BackupRecord>().unwrap() == backup);
    }
}
