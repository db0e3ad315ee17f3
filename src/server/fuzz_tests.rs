//! Damaged copies of the files that the server decodes by its own code. `PROPTEST_CASES` sets how many.

use std::fs;
use std::path::Path;

use allot_proto::backup_file::{seal, unseal};
use allot_proto::internal::BackupRecord;
use fastrand::Rng;
use prost::Message;

use crate::state::backup::{check_backup, refound};

const FIRST_LINE: &[u8] = b"allot backup 1\n";

fn dice() -> impl Iterator<Item = Rng> {
    let cases = std::env::var("PROPTEST_CASES").map_or(1000, |cases| cases.parse().unwrap());
    (0..cases).map(Rng::with_seed)
}

fn damaged(mut bytes: Vec<u8>, dice: &mut Rng) -> Vec<u8> {
    for _ in 0..dice.u8(1..4) {
        let start = dice.usize(..=bytes.len());
        let end = bytes.len().min(start + [0, 1, 1, 1, 8, usize::MAX / 2][dice.usize(..6)]);
        let filling = [dice.u8(..), 0, 0xff][dice.usize(..3)];
        bytes.splice(start..end, vec![filling; [0, 1, 1, 9][dice.usize(..4)]]);
    }
    bytes
}

/// Its checksum is right, so the damage reaches the decoder and the ledger.
#[test]
fn a_backup_with_any_contents_is_restored_or_refused() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats/1/backup");
    let file = fs::read(path).unwrap();
    let record = BackupRecord::decode(&unseal(&file).unwrap()[FIRST_LINE.len()..]).unwrap();
    let mut verdicts = [0; 2];
    for mut dice in dice() {
        let saved_ms =
            if dice.u8(..4) == 0 { dice.u64(..) >> dice.u8(..64) } else { record.saved_ms };
        let body = BackupRecord { saved_ms, ..record.clone() }.encode_to_vec();
        let file = seal(vec![damaged([FIRST_LINE, &body].concat(), &mut dice).into()]).concat();
        let (checked, restored) = (check_backup(&file), refound(&file));
        assert!(checked.is_ok() || restored.is_err(), "the check refuses what a restore takes");
        verdicts[usize::from(restored.is_ok())] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 20), "{verdicts:?}");
}
