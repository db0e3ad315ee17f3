//! Backups: the ledger's whole state as a file, from which a new cluster can be founded.
//!
//! The file is the line `allot backup 1`, an encoded `BackupRecord`, and a checksum of those two. It is
//! taken from a running leader, or from the data directory of a stopped node. A cluster that is founded
//! from one has a new id and no leases, and its tokens start above all that the old one can have given.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_ledger::Ledger;
use allot_proto::internal::BackupRecord;
use allot_proto::{backup_file, v1};
use futures::stream;
use openraft::storage::RaftStateMachine;
use openraft::{LogIdOptionExt, RaftLogReader};
use prost::Message;

use super::applied::Applied;
use super::encoding::{encode_backup, encode_state};
use super::machine::StateMachine;
use crate::disk::{Disk, Folder, Reader, Salvage, Snapshots, salvage};
use crate::error::Error;
use crate::rope::Rope;
use crate::threads::{SystemThreads, Threads};
use crate::types::SnapshotData;

const MAGIC: &str = "allot backup ";
const FORMAT: &str = "1";

/// Nothing but the time can tell a restored cluster how far the old one, or an earlier restore, has
/// counted. This rate is beyond any ledger's, and keeps tokens exact as JSON numbers until 2060.
const TOKENS_PER_MICROSECOND: u64 = 8;
/// The start of 2025.
const TOKEN_EPOCH: Duration = Duration::from_secs(1_735_689_600);
/// No later time can be printed.
const END_OF_DATES: Duration = Duration::from_secs(253_402_300_800);
const TOLERATED_SKEW: Duration = Duration::from_secs(5);

/// The file, of the ledger as it is now.
pub(crate) async fn save(applied: &Arc<Applied>, cluster_id: String) -> io::Result<Rope> {
    save_as(applied, BackupRecord { cluster_id, ..BackupRecord::default() }).await
}

/// `origin` says where the ledger is from.
async fn save_as(applied: &Arc<Applied>, origin: BackupRecord) -> io::Result<Rope> {
    let same = applied.clone();
    let capture = move |ledger: &Ledger| (ledger.capture(), same.log_index());
    let (capture, log_index) = applied.with_ledger(capture).await;
    let saved_ms = unix_time().as_millis() as u64;
    let record =
        move || BackupRecord { saved_ms, state: Some(capture.into_state()), log_index, ..origin };
    applied.threads.blocking(move || Ok(encode(record()))).await
}

fn encode(backup: BackupRecord) -> Rope {
    let Rope(mut pieces) = encode_backup(backup);
    pieces.insert(0, format!("{MAGIC}{FORMAT}\n").into());
    Rope(backup_file::seal(pieces))
}

/// What a new cluster begins with.
pub(crate) struct Seed {
    pub state: SnapshotData,
    pub rules: u32,
    pub restored: v1::Restored,
}

pub(crate) fn refound(file: &[u8]) -> io::Result<Seed> {
    let BackupRecord { saved_ms, state, .. } = decode(file)?;
    let (state, now) = (state.unwrap_or_default(), unix_time());
    let floor = now.saturating_sub(TOKEN_EPOCH).as_micros() as u64 * TOKENS_PER_MICROSECOND;
    if now + TOLERATED_SKEW < Duration::from_millis(saved_ms) || floor <= state.last_token {
        return Err(io::Error::other(
            "the backup is from the future, by the clock of the node with the lowest id. The new \
             cluster's tokens start from that clock, so set it right first",
        ));
    }
    let mut ledger = Ledger::restore(state).map_err(io::Error::other)?;
    let restored = ledger.refound(floor);
    let state = SnapshotData::in_memory(encode_state(ledger.save()));
    Ok(Seed { state, rules: ledger.rules(), restored })
}

/// Checks that this binary can restore a backup file, and says in a line how far the file goes.
pub fn check_backup(file: &[u8]) -> io::Result<String> {
    let BackupRecord { saved_ms, state, cluster_id, log_index, from_data_dir, from_damaged_data } =
        decode(file)?;
    let state = state.unwrap_or_default();
    let term = state.clock.unwrap_or_default().term;
    Ledger::restore(state).map_err(io::Error::other)?;
    let saved = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(saved_ms));
    let source = match (from_data_dir, from_damaged_data) {
        (_, true) => " from a damaged data directory, which had lost later writes",
        (true, false) => " from a data directory, which may be far older",
        (false, false) => "",
    };
    Ok(format!(
        "cluster {cluster_id} up to term {term}, entry {log_index}, saved at {saved}{source}"
    ))
}

fn decode(file: &[u8]) -> io::Result<BackupRecord> {
    let line = file.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let Some(format) = line.strip_prefix(MAGIC.as_bytes()) else {
        return Err(io::Error::other("the file is not a backup of Allot"));
    };
    if format != FORMAT.as_bytes() {
        return Err(io::Error::other(format!(
            "the backup has format {:.20}, and this binary reads format {FORMAT}. Upgrade it",
            String::from_utf8_lossy(format)
        )));
    }
    let body = backup_file::unseal(file).and_then(|rest| rest.get(line.len() + 1..));
    let damaged = || io::Error::other("the backup is damaged or cut short: its checksum is wrong");
    let backup = BackupRecord::decode(body.ok_or_else(damaged)?)?;
    match Duration::from_millis(backup.saved_ms) < END_OF_DATES {
        true => Ok(backup),
        false => Err(io::Error::other("the backup says that it was saved after the year 9999")),
    }
}

/// Makes a backup file of a stopped node's data directory.
///
/// It applies the whole log, since the node may not have heard that its end was committed. Of a
/// damaged directory it takes what comes before the damage, and the file says so.
pub async fn backup_data_dir(dir: &Path) -> Result<Vec<u8>, Error> {
    let path = dir.to_owned();
    let replay = async {
        let threads: Arc<dyn Threads> = Arc::new(SystemThreads);
        let opened = threads.blocking(move || {
            let directory = Folder::lock_to_read(&path)?;
            let Salvage { db, last_log, is_damaged } = salvage(&*directory)?;
            let disk = Disk::read_only(db, directory, Arc::new(SystemThreads));
            let cluster_id = disk.identity()?.unwrap_or_default().cluster_id;
            Ok((Snapshots::open(disk.clone())?, disk, cluster_id, last_log, is_damaged))
        });
        let (snapshots, disk, cluster_id, last_log, is_damaged) = opened.await?;
        let (mut machine, mut log) =
            (StateMachine::offline(snapshots.clone()), Reader::of_stopped_node(disk));
        if let Some(snapshot) = snapshots.current() {
            machine.install_snapshot(&snapshot.meta, snapshot.snapshot).await?;
        }
        let next = machine.applied_state().await?.0.map_or(0, |id| id.index + 1);
        let entries = log.try_get_log_entries(next..last_log.next_index()).await?;
        machine.apply(stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await?;
        if machine.applied_state().await?.0.is_none() {
            return Err(io::Error::other("it holds nothing of any cluster"));
        }
        if is_damaged {
            tracing::warn!(
                "the data is damaged, so the backup lacks writes that were acknowledged"
            );
        }
        let origin = BackupRecord {
            cluster_id,
            from_data_dir: true,
            from_damaged_data: is_damaged,
            ..BackupRecord::default()
        };
        Ok(save_as(&machine.applied, origin).await?.0.concat())
    };
    replay.await.map_err(|error| Error::DataDir(dir.to_owned(), error))
}

fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_with(last_token: u64) -> Vec<u8> {
        let state = allot_proto::internal::LedgerState { last_token, ..Ledger::default().save() };
        encode(BackupRecord { state: Some(state), ..BackupRecord::default() }).0.concat()
    }

    #[test]
    fn any_changed_or_missing_byte_is_refused() {
        let file = file_with(7);
        assert_eq!(decode(&file).unwrap().state.unwrap().last_token, 7);
        for position in 0..file.len() {
            let mut changed = file.clone();
            changed[position] ^= 1;
            assert!(decode(&changed).is_err() && decode(&file[..position]).is_err(), "{position}");
        }
    }

    #[test]
    fn a_clock_that_is_behind_the_backups_tokens_is_refused() {
        let floor = refound(&file_with(7)).unwrap().restored.token_floor;
        assert!((1 << 40..1 << 53).contains(&floor), "{floor}");
        let error = refound(&file_with(2 * floor)).err().unwrap();
        assert!(error.to_string().contains("from the future"), "{error}");
    }
}
