//! Entries of released rules give the replies and the snapshots that the release gave, to the byte.
//!
//! `tests/recordings/rules-N.gz` holds what the stories and the fuzzer did under those rules. To make
//! one, set `RECORD_RULES` to an absolute path and run `make test ARGS='-- stories_play nothing_panics'`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::sync::Mutex;

use allot_ledger::{Effects, Ledger};
use allot_proto::internal::{Batch, LedgerState};
use allot_proto::v1;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use prost::Message;

use crate::driver::Driver;

const ENTRIES_PER_SNAPSHOT: usize = 16;

/// One ledger's life.
#[derive(Message)]
struct History {
    #[prost(message, repeated, tag = 1)]
    entries: Vec<Entry>,
}

/// It keeps bytes, so that fields which come later cannot hide a difference.
#[derive(Message)]
struct Entry {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(bytes, tag = 2)]
    batch: Vec<u8>,
    #[prost(bytes, repeated, tag = 3)]
    replies: Vec<Vec<u8>>,
    #[prost(bytes, optional, tag = 4)]
    snapshot: Option<Vec<u8>>,
}

/// With `RECORD_RULES` set, it appends its history to that file when it is dropped.
pub fn recorded_driver() -> Driver {
    let mut driver = Driver::default();
    if let Some(path) = std::env::var_os("RECORD_RULES") {
        let mut recorder = Recorder { path, history: History::default() };
        driver.witness = Some(Box::new(move |term, batch, effects, ledger| {
            recorder.add(term, batch, effects, ledger);
        }));
    }
    driver
}

struct Recorder {
    path: OsString,
    history: History,
}

impl Recorder {
    fn add(&mut self, term: u64, batch: &Batch, effects: &Effects, ledger: &Ledger) {
        let entries = &mut self.history.entries;
        let is_due = (entries.len() + 1).is_multiple_of(ENTRIES_PER_SNAPSHOT);
        let snapshot = is_due.then(|| ledger.save().encode_to_vec());
        entries.push(Entry {
            term,
            batch: batch.encode_to_vec(),
            replies: replies(effects),
            snapshot,
        });
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        static APPENDING: Mutex<()> = Mutex::new(());
        let _appending = APPENDING.lock();
        let file = File::options().append(true).create(true).open(&self.path).unwrap();
        let mut packed = GzEncoder::new(file, Compression::best());
        packed.write_all(&self.history.encode_length_delimited_to_vec()).unwrap();
    }
}

fn replies(effects: &Effects) -> Vec<Vec<u8>> {
    let response = |reply| v1::Response { kind: Some(reply), ..Default::default() };
    effects.replies.iter().cloned().map(|reply| response(reply).encode_to_vec()).collect()
}

/// With `restarts`, the ledger goes on from each of the release's snapshots.
fn replay(history: &History, restarts: bool) {
    let mut ledger = Ledger::default();
    for Entry { term, batch, replies: expected, snapshot } in &history.entries {
        let batch = Batch::decode(&batch[..]).unwrap();
        let effects = ledger.apply(*term, batch.clone()).unwrap();
        assert!(
            replies(&effects) == *expected,
            "{batch:?}\nnow gets {:?}\nand got {:?}",
            effects.replies,
            Vec::from_iter(expected.iter().map(|reply| v1::Response::decode(&reply[..])))
        );
        if let Some(snapshot) = snapshot {
            let state = LedgerState::decode(&snapshot[..]).unwrap();
            assert_eq!(ledger.save(), state);
            assert!(ledger.save().encode_to_vec() == *snapshot);
            if restarts {
                ledger = Ledger::restore(state).unwrap();
            }
        }
    }
}

#[test]
fn what_a_release_applied_gives_the_same_bytes() {
    let mut entries = 0;
    for recording in fs::read_dir("tests/recordings").unwrap() {
        let (file, mut bytes) = (File::open(recording.unwrap().path()).unwrap(), Vec::new());
        MultiGzDecoder::new(file).read_to_end(&mut bytes).unwrap();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let history = History::decode_length_delimited(&mut rest).unwrap();
            replay(&history, false);
            replay(&history, true);
            entries += history.entries.len();
        }
    }
    assert!(entries > 10_000, "{entries}");
}
