//! Whatever happens to a file, a node that starts has all that it acknowledged, or knows of its loss.

use std::fs;
use std::path::{Path, PathBuf};

use allot_proto::internal::Identity;
use openraft::RaftLogReader;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use tempfile::TempDir;

use super::drive::{Edit, Family};
use super::receipt::Loss;
use super::tests::{entry, log_on, meta, open_disk, open_log};
use super::*;
use crate::types::{Proto, Vote, log_id};

const SECTOR_BYTES: usize = 512;
const FIRST_KEPT: u64 = 4;
const LAST: u64 = 29;

fn vote() -> Vote {
    Vote::new_committed(2, 7)
}

fn identity() -> Identity {
    Identity { node_id: 1, cluster_id: "c".into(), ..Identity::default() }
}

fn term_of(index: u64) -> u64 {
    if index < 20 { 1 } else { 2 }
}

/// It has tables of each family with deleted keys among them, and two write-ahead logs. The second
/// has several blocks, and entries that replace others.
async fn written() -> TempDir {
    let dir = TempDir::new().unwrap();
    let disk = open_disk(&dir).unwrap();
    disk.set_identity(&identity()).unwrap();
    let mut log = log_on(disk.clone());
    log.save_vote(&Vote::new_committed(1, 7)).await.unwrap();
    log.blocking_append((0..12).map(|index| entry(1, index, 1500))).await.unwrap();
    disk.db.flush(Family::Log).unwrap();
    disk.db.flush(Family::Default).unwrap();
    log.purge(log_id(1, FIRST_KEPT - 1)).await.unwrap();
    log.blocking_append((12..16).map(|index| entry(1, index, 100))).await.unwrap();
    Snapshots::open(disk).unwrap().save(&meta(10), vec![7; 3000].into(), Ok).unwrap();
    log.blocking_append((16..23).map(|index| entry(1, index, 100))).await.unwrap();
    log.save_vote(&vote()).await.unwrap();
    log.truncate_after(Some(log_id(1, 19))).await.unwrap();
    for index in 20..=LAST {
        log.blocking_append([entry(2, index, 8000)]).await.unwrap();
    }
    // As a crash leaves it. Closing would flush all into tables.
    copy_of(&dir)
}

fn files(dir: &TempDir, fits: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let in_db = fs::read_dir(dir.path().join("db")).unwrap();
    let mut names =
        Vec::from_iter(in_db.map(|file| Path::new("db").join(file.unwrap().file_name())));
    names.extend(["FORMAT".into(), "RECEIPT".into()]);
    names.retain(|name| fits(name.to_str().unwrap()));
    names.sort();
    names
}

fn last_wal(dir: &TempDir) -> PathBuf {
    files(dir, |name| name.ends_with(".log")).pop().unwrap()
}

fn copy_of(dir: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    fs::create_dir(copy.path().join("db")).unwrap();
    for name in files(dir, |_| true) {
        fs::copy(dir.path().join(&name), copy.path().join(name)).unwrap();
    }
    copy
}

fn change(dir: &TempDir, name: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(dir.path().join(name)).unwrap();
    edit(&mut bytes);
    fs::write(dir.path().join(name), bytes).unwrap();
}

/// Returns its loss, having checked that the node has kept all else.
async fn start(dir: &TempDir, case: &str) -> Option<Loss> {
    let disk = open_disk(dir).unwrap_or_else(|error| panic!("{case}: {error}"));
    let mut reader = log_on(disk.clone()).get_log_reader().await;
    assert_eq!(disk.identity().unwrap(), Some(identity()), "{case}");
    assert_eq!(reader.read_vote().await.unwrap(), Some(vote()), "{case}");
    for family in [Family::Default, Family::Log, Family::Snapshot] {
        disk.db.compact(family, &[], &[u8::MAX; 17]);
    }
    disk.write(|_, _| ()).unwrap_or_else(|error| panic!("{case}: {error}"));
    match disk.loss() {
        Some(loss) => assert!(loss.up_to >= log_id(2, LAST), "{case}: {loss:?}"),
        None => {
            let entries = reader.try_get_log_entries(..=LAST).await.unwrap();
            let expected = (FIRST_KEPT..=LAST).map(|index| log_id(term_of(index), index));
            assert!(entries.iter().map(|entry| entry.log_id).eq(expected), "{case}");
            let snapshot = Snapshots::open(disk.clone()).unwrap().current().unwrap();
            assert!(snapshot.snapshot.load().await.unwrap().0.concat() == vec![7; 3000], "{case}");
        }
    }
    disk.loss()
}

#[tokio::test]
async fn no_damage_to_any_one_file_loses_anything_unnoticed() {
    let (original, mut dice) = (written().await, fastrand::Rng::with_seed(1));
    let (mut noticed, is_data) = (0, |name: &str| name != "FORMAT" && !name.contains("LO"));
    let tries = std::env::var("PROPTEST_CASES").map_or(4, |cases| cases.parse().unwrap());
    for name in files(&original, is_data) {
        let size = original.path().join(&name).metadata().unwrap().len() as usize;
        let tries = if size == 0 { 0 } else { tries };
        for kind in ["flip", "zero", "cut"].repeat(tries).into_iter().chain(["empty", "remove"]) {
            let (dir, at) = (copy_of(&original), dice.usize(..size.max(1)));
            let sector = at / SECTOR_BYTES * SECTOR_BYTES;
            change(&dir, &name, |bytes| match kind {
                "flip" => bytes[at] ^= 1 << dice.u8(..8),
                "zero" => bytes[sector..size.min(sector + SECTOR_BYTES)].fill(0),
                "cut" => bytes.truncate(at),
                _ => bytes.clear(),
            });
            if kind == "remove" {
                fs::remove_file(dir.path().join(&name)).unwrap();
            }
            let loss = start(&dir, &format!("{kind} {name:?} at {at}")).await;
            assert!(loss.is_none() || name != Path::new("RECEIPT"));
            noticed += usize::from(loss.is_some());
        }
    }
    assert!(noticed > 50, "{noticed}");
}

/// Appends a write that was never acknowledged, and returns where it begins.
async fn add_unacknowledged_write(dir: &TempDir) -> usize {
    let mut log = open_log(dir);
    let receipt = fs::read(dir.path().join("RECEIPT")).unwrap();
    let begin = dir.path().join(last_wal(dir)).metadata().unwrap().len();
    log.blocking_append([entry(2, LAST + 1, 70_000)]).await.unwrap();
    drop(log);
    fs::write(dir.path().join("RECEIPT"), receipt).unwrap();
    begin as usize
}

#[tokio::test]
async fn a_torn_write_is_no_damage_with_or_without_a_receipt() {
    let (original, mut dice) = (written().await, fastrand::Rng::with_seed(1));
    let begin = add_unacknowledged_write(&original).await;
    for case in 0..24 {
        let dir = copy_of(&original);
        change(&dir, &last_wal(&dir), |bytes| {
            let at = dice.usize(begin..bytes.len());
            match case % 4 {
                0 => bytes.truncate(at),
                1 => bytes[at..].fill(0),
                2 => bytes[begin..at].fill(0),
                _ => bytes[at..].iter_mut().take(SECTOR_BYTES).for_each(|byte| *byte = dice.u8(..)),
            }
        });
        if case >= 12 {
            fs::remove_file(dir.path().join("RECEIPT")).unwrap();
        }
        assert_eq!(start(&dir, &format!("tear {case}")).await, None);
    }
}

#[tokio::test]
async fn a_loss_is_as_exact_as_the_files_allow_and_outlives_restarts_until_it_is_ended() {
    let original = written().await;
    let exact = |is_only_last_write| Loss { up_to: log_id(2, LAST), is_only_last_write };
    let whole_term = Loss { up_to: log_id(2, u64::MAX), is_only_last_write: false };
    type Harm = fn(&mut Vec<u8>);
    let cases: [(Harm, _); 3] = [
        (|wal| wal[5] ^= 0x40, exact(false)),
        (|wal| _ = wal.pop(), exact(true)),
        (|wal| wal.truncate(wal.len() / 2), whole_term),
    ];
    for (spoil, expected) in cases {
        let dir = copy_of(&original);
        change(&dir, &last_wal(&dir), spoil);
        for _ in 0..2 {
            assert_eq!(start(&dir, "").await, Some(expected));
        }
        assert_eq!(dir.path().join("db.damaged").exists(), !expected.is_only_last_write);
        assert_ne!(fs::read(dir.path().join("FORMAT")).unwrap(), b"1\n");
        let salvaged = salvage(&*Folder::lock_to_read(dir.path()).unwrap()).unwrap();
        assert!(salvaged.is_damaged && salvaged.last_log >= Some(log_id(1, 15)));
        drop(salvaged);

        open_disk(&dir).unwrap().end_loss().unwrap();
        assert!(!dir.path().join("db.damaged").exists());
        assert_eq!(fs::read(dir.path().join("FORMAT")).unwrap(), b"1\n");
        assert_eq!(open_disk(&dir).unwrap().loss(), None);
    }
}

#[tokio::test]
async fn a_receipt_that_a_power_cut_left_behind_does_not_make_a_loss_look_smaller() {
    let dir = written().await;
    add_unacknowledged_write(&dir).await;
    fs::remove_file(dir.path().join("db/CURRENT")).unwrap();
    assert_eq!(start(&dir, "").await.unwrap().up_to, log_id(2, LAST + 1));
}

#[tokio::test]
async fn entries_that_were_replaced_do_not_pass_for_their_replacements() {
    let dir = written().await;
    let disk = open_disk(&dir).unwrap();
    let replaced = Edit::Put(Family::Log, keys::entry(20), entry(1, 20, 100).encode());
    disk.write(|edits, _| edits.push(replaced)).unwrap();
    drop(disk);
    assert!(start(&dir, "").await.is_some());
}

#[tokio::test]
async fn damage_with_no_receipt_stops_the_node_and_changes_nothing() {
    let dir = written().await;
    fs::remove_file(dir.path().join("RECEIPT")).unwrap();
    let wal = last_wal(&dir);
    change(&dir, &wal, |bytes| bytes[5] ^= 0x40);
    let error = open_disk(&dir).err().unwrap().to_string();
    assert!(error.contains("has no receipt") && error.contains("allot member replace"), "{error}");
    change(&dir, &wal, |bytes| bytes[5] ^= 0x40);
    assert_eq!(start(&dir, "").await, None);
}

#[tokio::test]
async fn a_repair_does_not_end_with_the_loss_of_its_receipt() {
    let dir = written().await;
    change(&dir, &last_wal(&dir), |bytes| bytes[5] ^= 0x40);
    assert!(start(&dir, "").await.is_some());
    fs::remove_file(dir.path().join("RECEIPT")).unwrap();
    let error = open_disk(&dir).err().unwrap().to_string();
    assert!(error.contains("has no receipt") && error.contains("allot member replace"), "{error}");
    assert!(dir.path().join("db.damaged").exists());
}

#[tokio::test]
async fn a_torn_record_in_the_manifest_is_no_damage() {
    let dir = written().await;
    let manifest = files(&dir, |name| name.contains("MANIFEST")).pop().unwrap();
    change(&dir, &manifest, |bytes| {
        // The header of its first record, and zeros for what that announces.
        let length = u16::from_le_bytes([bytes[4], bytes[5]]);
        bytes.extend_from_within(..7);
        bytes.resize(bytes.len() + usize::from(length), 0);
    });
    let torn = fs::read(dir.path().join(&manifest)).unwrap();
    let salvaged = salvage(&*Folder::lock_to_read(dir.path()).unwrap()).unwrap();
    assert!(!salvaged.is_damaged && salvaged.last_log == Some(log_id(2, LAST)));
    drop(salvaged);
    assert!(fs::read(dir.path().join(manifest)).unwrap() == torn);
    assert_eq!(start(&dir, "").await, None);
}
