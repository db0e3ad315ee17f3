use futures::TryStreamExt;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use tempfile::TempDir;

use std::fs;

use std::io;
use std::sync::Arc;

use super::drive::{Drive, Durability, Edit, Family};
use super::*;
use crate::metrics::Metrics;
use crate::rope::{CHUNK_BYTES, Rope};
use crate::state::StateMachine;
use crate::threads::SystemThreads;
use crate::types::{EncodedBatch, Entry, LogId, SnapshotMeta, Types, Vote, log_id};

struct Builder;

impl StoreBuilder<Types, Log, StateMachine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let disk = open_disk(&dir).unwrap();
        let machine = StateMachine::offline(Snapshots::open(disk.clone()).unwrap());
        Ok((dir, log_on(disk), machine))
    }
}

pub(super) fn open_disk(dir: &TempDir) -> io::Result<Arc<Disk>> {
    Disk::open(Rocks.lock(dir.path())?, Arc::new(SystemThreads))
}

pub(super) fn log_on(disk: Arc<Disk>) -> Log {
    Log::open(disk, Default::default(), Metrics::default().sync_seconds).unwrap()
}

pub(super) fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let payload = EntryPayload::Normal(EncodedBatch(vec![index as u8; bytes].into()));
    Entry { log_id: log_id(term, index), payload }
}

pub(super) fn meta(index: u64) -> SnapshotMeta {
    SnapshotMeta { last_log_id: Some(log_id(1, index)), last_membership: Default::default() }
}

pub(super) fn open_log(dir: &TempDir) -> Log {
    log_on(open_disk(dir).unwrap())
}

fn ids(entries: io::Result<Vec<Entry>>) -> Vec<LogId> {
    entries.unwrap().iter().map(|entry| entry.log_id).collect()
}

#[tokio::test]
async fn passes_the_storage_suite_of_openraft() {
    Suite::test_all(Builder).await.unwrap();
}

#[tokio::test]
async fn a_reopened_log_is_as_it_was_left() {
    let dir = TempDir::new().unwrap();
    let disk = open_disk(&dir).unwrap();
    let mut log = log_on(disk.clone());
    log.save_vote(&Vote::new(2, 7)).await.unwrap();
    log.blocking_append((0..6).map(|index| entry(1, index, 10))).await.unwrap();
    log.truncate_after(Some(log_id(1, 2))).await.unwrap();
    log.save_committed(Some(log_id(1, 2))).await.unwrap();
    log.blocking_append([entry(2, 3, 10)]).await.unwrap();
    Snapshots::open(disk).unwrap().save(&meta(1), b"state".to_vec().into(), Ok).unwrap();
    log.purge(log_id(1, 1)).await.unwrap();
    drop(log);

    let mut log = open_log(&dir);
    let mut reader = log.get_log_reader().await;
    let state = log.get_log_state().await.unwrap();
    assert_eq!(
        (state.last_purged_log_id, state.last_log_id),
        (Some(log_id(1, 1)), Some(log_id(2, 3)))
    );
    assert_eq!(log.read_committed().await.unwrap(), Some(log_id(1, 2)));
    assert_eq!(reader.read_vote().await.unwrap(), Some(Vote::new(2, 7)));
    assert_eq!(ids(reader.try_get_log_entries(..).await), [log_id(1, 2), log_id(2, 3)]);
}

#[tokio::test]
async fn reads_cross_from_the_disk_into_the_tail_and_are_capped_for_followers() {
    let dir = TempDir::new().unwrap();
    let mut log = open_log(&dir);
    log.blocking_append((0..40).map(|index| entry(1, index, 400_000))).await.unwrap();
    let mut reader = log.get_log_reader().await;
    let expected =
        |indexes: std::ops::Range<u64>| indexes.map(|index| log_id(1, index)).collect::<Vec<_>>();
    assert_eq!(ids(reader.try_get_log_entries(3..38).await), expected(3..38));
    for start in 0..37 {
        assert_eq!(
            ids(reader.limited_get_log_entries(start, 40).await),
            expected(start..start + 3)
        );
    }
}

#[tokio::test]
async fn a_node_that_is_behind_reads_ahead_but_only_what_is_committed() {
    let dir = TempDir::new().unwrap();
    let disk = open_disk(&dir).unwrap();
    log_on(disk.clone()).blocking_append((0..4).map(|index| entry(1, index, 10))).await.unwrap();
    let mut log = log_on(disk.clone());
    let mut reader = log.get_log_reader().await;
    log.save_committed(Some(log_id(1, 2))).await.unwrap();
    assert_eq!(ids(reader.entries_stream(0..1).await.try_collect().await), [log_id(1, 0)]);

    log.truncate_after(Some(log_id(1, 2))).await.unwrap();
    log.blocking_append([entry(2, 3, 10)]).await.unwrap();
    log.save_committed(Some(log_id(2, 3))).await.unwrap();
    // So they can only come from memory.
    let committed = Edit::Delete(Family::Log, keys::entry(0), keys::entry(3));
    disk.db.write(vec![committed], Durability::Synced).unwrap();
    let applied = ids(reader.entries_stream(1..4).await.try_collect().await);
    assert_eq!(applied, [log_id(1, 1), log_id(1, 2), log_id(2, 3)]);
}

/// It has three chunks.
fn state(index: u64) -> Vec<u8> {
    vec![index as u8; 2 * CHUNK_BYTES + 5]
}

#[tokio::test]
async fn the_stored_snapshot_never_moves_backwards() {
    let dir = TempDir::new().unwrap();
    let open = || Snapshots::open(open_disk(&dir).unwrap()).unwrap();
    let snapshots = open();
    for index in [10, 20, 30, 40, 35] {
        snapshots.save(&meta(index), state(index).into(), Ok).unwrap();
    }
    drop(snapshots);

    let snapshots = open();
    let current = snapshots.current().unwrap();
    assert_eq!((current.meta, snapshots.purgeable_index()), (meta(40), Some(20)));
    assert!(current.snapshot.load().await.unwrap().0.concat() == state(40));
}

#[tokio::test]
async fn a_snapshot_that_is_refused_does_not_replace_the_stored_one() {
    let dir = TempDir::new().unwrap();
    let snapshots = Snapshots::open(open_disk(&dir).unwrap()).unwrap();
    snapshots.save(&meta(1), state(1).into(), Ok).unwrap();
    let refuse = |_: Rope| Err::<(), _>(io::Error::other("it is from a newer version"));
    snapshots.save(&meta(2), state(2).into(), refuse).unwrap_err();
    drop(snapshots);

    let current = Snapshots::open(open_disk(&dir).unwrap()).unwrap().current().unwrap();
    assert_eq!(current.meta, meta(1));
    assert!(current.snapshot.load().await.unwrap().0.concat() == state(1));
}

#[tokio::test]
async fn a_replaced_snapshot_stays_for_as_long_as_it_is_read() {
    let dir = TempDir::new().unwrap();
    let disk = open_disk(&dir).unwrap();
    let snapshots = Snapshots::open(disk.clone()).unwrap();
    let save = |index| drop(snapshots.save(&meta(index), state(index).into(), Ok).unwrap());
    let stored = || {
        let chunks = disk.db.values_from(Family::Snapshot, &[]);
        Vec::from_iter(chunks.map(|chunk| chunk.unwrap()[0]))
    };
    (1..=2).for_each(save);
    let being_sent = snapshots.current().unwrap();
    (3..=5).for_each(save);
    assert_eq!(stored(), [2, 2, 2, 5, 5, 5]);
    assert!(being_sent.snapshot.load().await.unwrap().0.concat() == state(2));
    save(6);
    assert_eq!(stored(), [6, 6, 6]);
}

#[tokio::test]
async fn a_damaged_snapshot_is_an_error() {
    let dir = TempDir::new().unwrap();
    let disk = open_disk(&dir).unwrap();
    let snapshots = Snapshots::open(disk.clone()).unwrap();
    snapshots.save(&meta(1), b"state".to_vec().into(), Ok).unwrap();
    let stale = Edit::Put(Family::Snapshot, keys::chunk(1, 0), b"stale".into());
    disk.db.write(vec![stale], Durability::Unlogged).unwrap();
    let error = snapshots.current().unwrap().snapshot.load().await.unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
    snapshots.check_readable().unwrap_err();
}

#[test]
fn another_format_is_refused_and_left_untouched() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("FORMAT"), "2\n").unwrap();
    let error = open_disk(&dir).err().unwrap();
    assert!(error.to_string().contains("format \"2\""), "{error}");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn a_database_whose_format_is_not_known_is_refused_but_a_torn_first_start_is_not() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("FORMAT"), [0, 0]).unwrap();
    drop(open_disk(&dir).unwrap());
    assert_eq!(fs::read(dir.path().join("FORMAT")).unwrap(), b"1\n");
    for spoil in [|path| fs::write(path, ""), fs::remove_file] {
        spoil(dir.path().join("FORMAT")).unwrap();
        let error = open_disk(&dir).err().unwrap();
        assert!(error.to_string().contains("no format"), "{error}");
    }
}
