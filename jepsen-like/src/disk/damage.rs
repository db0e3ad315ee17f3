//! Chooses a file and corrupts what was synced of it, as a failing disk or a careless hand does.

use std::ffi::OsString;
use std::sync::Arc;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::tree::{Content, Inode, Purpose, SECTOR};

/// In RocksDB's log a record has a header of checksum, length and type, and stays within a block.
const LOG_BLOCK: usize = 32 * 1024;
const HEADER: usize = 7;
const LENGTH_IN_HEADER: usize = 4;
/// In the high byte of a length it adds 16 KiB, which mostly points past the end of the file.
const FAR_BIT: u8 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aim {
    /// Any harm to a file with this purpose.
    File(Purpose),
    /// Any harm to a log, a table or the manifest.
    Database,
    /// The header of a record in the middle of a log, so that RocksDB takes it for the end.
    Record,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Flip {
        at: usize,
        bit: u8,
    },
    /// A sector's worth of zeros.
    Zero {
        at: usize,
    },
    Truncate {
        at: usize,
    },
    Delete,
}

/// With `spares_log_end` a log's last record stays whole. After a power cut no node could tell its
/// loss from a torn write.
pub fn inflict(
    data_dir: &Arc<Inode>,
    aim: Aim,
    spares_log_end: bool,
    dice: &mut Rng,
) -> Option<String> {
    let purpose = match aim {
        Aim::File(purpose) => purpose,
        Aim::Database => dice.choice([Purpose::Log, Purpose::Table, Purpose::Manifest])?,
        Aim::Record => Purpose::Log,
    };
    let dir = if purpose == Purpose::Receipt { data_dir.clone() } else { data_dir.child("db")? };
    let Content::Dir { now, synced } = &mut *dir.content.lock() else { return None };
    let mut names: Vec<OsString> =
        now.keys().filter(|it| Purpose::of(it) == purpose).cloned().collect();
    dice.shuffle(&mut names);
    names.into_iter().find_map(|name| {
        let inode = now[&name].clone();
        let Content::File(file) = &mut *inode.content.lock() else { return None };
        let mut harms = match aim {
            Aim::Record => harms_to_a_record(file.synced(), dice),
            _ => harms_anywhere(file.synced(), dice),
        };
        if spares_log_end && purpose == Purpose::Log {
            let last_record = record_starts(file.synced()).pop().unwrap_or(0);
            harms.retain(|harm| harm.ends_before(last_record));
        }
        let harm = dice.choice(harms)?;
        match harm {
            Harm::Delete => _ = (now.remove(&name), synced.remove(&name)),
            _ => file.corrupt(|data| harm.apply(data)),
        }
        Some(format!("{} {}", name.display(), harm.describe()))
    })
}

/// One of each kind. They aim at a byte that is not zero, so that each changes something.
fn harms_anywhere(data: &[u8], dice: &mut Rng) -> Vec<Harm> {
    let used: Vec<_> = (0..data.len()).filter(|&at| data[at] != 0).collect();
    let Some(at) = dice.choice(used) else { return Vec::new() };
    let flip = Harm::Flip { at, bit: 1 << dice.u8(..8) };
    vec![flip, Harm::Zero { at: at - at % SECTOR }, Harm::Truncate { at }, Harm::Delete]
}

fn harms_to_a_record(log: &[u8], dice: &mut Rng) -> Vec<Harm> {
    let starts = record_starts(log);
    let middle = &starts[starts.len() / 4..starts.len() * 3 / 4];
    let Some(&at) = dice.choice(middle) else { return Vec::new() };
    vec![Harm::Flip { at: at + LENGTH_IN_HEADER + 1, bit: FAR_BIT }, Harm::Zero { at }]
}

/// Those of the whole records.
fn record_starts(log: &[u8]) -> Vec<usize> {
    let mut starts = Vec::new();
    for (number, block) in log.chunks(LOG_BLOCK).enumerate() {
        let mut at = 0;
        while let Some(header) = block.get(at..at + HEADER) {
            let length = [header[LENGTH_IN_HEADER], header[LENGTH_IN_HEADER + 1]];
            let end = at + HEADER + usize::from(u16::from_le_bytes(length));
            if end > block.len() || header == [0; HEADER] {
                break;
            }
            starts.push(number * LOG_BLOCK + at);
            at = end;
        }
    }
    starts
}

impl Harm {
    fn apply(self, data: &mut Vec<u8>) {
        match self {
            Self::Flip { at, bit } => data.iter_mut().skip(at).take(1).for_each(|it| *it ^= bit),
            Self::Zero { at } => data.iter_mut().skip(at).take(SECTOR).for_each(|it| *it = 0),
            Self::Truncate { at } => data.truncate(at),
            Self::Delete => data.clear(),
        }
    }

    fn ends_before(self, limit: usize) -> bool {
        match self {
            Self::Flip { at, .. } => at < limit,
            Self::Zero { at } => at + SECTOR <= limit,
            Self::Truncate { .. } | Self::Delete => false,
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Flip { at, bit } => format!("has bit {bit:#04x} of byte {at} flipped"),
            Self::Zero { at } => format!("has {SECTOR} zeros from byte {at}"),
            Self::Truncate { at } => format!("is cut to {at} bytes"),
            Self::Delete => "is deleted".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::disk::tree::{FileData, Survivors};

    const RECORD: usize = 300;
    const RECORDS: usize = 8;
    const NAMES: [&str; 5] = ["7.log", "8.sst", "CURRENT", "MANIFEST-000005", "OPTIONS-000007"];

    fn record(size: usize) -> Vec<u8> {
        let mut record = vec![9; size];
        record[4..6].copy_from_slice(&u16::try_from(size - HEADER).unwrap().to_le_bytes());
        record
    }

    fn log() -> Vec<u8> {
        record(RECORD).repeat(RECORDS)
    }

    fn synced(mut content: Content) -> Arc<Inode> {
        content.sync();
        Arc::new(Inode { number: 2, purpose: Purpose::Other, content: content.into() })
    }

    fn folder<const N: usize>(entries: [(&str, Arc<Inode>); N]) -> Arc<Inode> {
        let now = entries.map(|(name, inode)| (name.into(), inode)).into();
        synced(Content::Dir { now, synced: Default::default() })
    }

    /// For many seeds, the one file that differs after damage and a power cut, and what it holds.
    fn outcomes(aim: Aim, spares_log_end: bool) -> Vec<(&'static str, Option<Vec<u8>>)> {
        let file = || {
            let mut file = FileData::default();
            file.write(0, &log());
            synced(Content::File(file))
        };
        let read = |inode: Arc<Inode>| match &*inode.content.lock() {
            Content::File(file) => file.now.clone(),
            Content::Dir { .. } => unreachable!(),
        };
        let outcome = |seed| {
            let (db, dice) = (folder(NAMES.map(|name| (name, file()))), &mut Rng::with_seed(seed));
            let data_dir = folder([("db", db.clone()), ("RECEIPT", file())]);
            let told = inflict(&data_dir, aim, spares_log_end, dice);
            data_dir.content.lock().lose_power(Survivors::Nothing, dice);
            let files = NAMES.map(|name| (name, db.child(name))).into_iter();
            let files = files.chain([("RECEIPT", data_dir.child("RECEIPT"))]);
            let files = files.map(|(name, inode)| (name, inode.map(read)));
            let mut changed: Vec<_> = files.filter(|(_, data)| *data != Some(log())).collect();
            assert_eq!(changed.len(), usize::from(told.is_some()), "{told:?}");
            changed.pop().inspect(|(name, _)| assert!(told.unwrap().starts_with(name)))
        };
        (0..200).filter_map(outcome).collect()
    }

    #[test]
    fn each_aim_harms_one_of_its_own_files() {
        let harmed = |aim| BTreeSet::from_iter(outcomes(aim, false).into_iter().map(|it| it.0));
        assert_eq!(harmed(Aim::File(Purpose::Table)), ["8.sst"].into());
        assert_eq!(harmed(Aim::File(Purpose::Manifest)), ["CURRENT", "MANIFEST-000005"].into());
        assert_eq!(harmed(Aim::File(Purpose::Receipt)), ["RECEIPT"].into());
        assert_eq!(harmed(Aim::Record), ["7.log"].into());
        assert_eq!(harmed(Aim::Database), NAMES[..4].iter().copied().collect());
    }

    #[test]
    fn a_file_gets_a_flipped_bit_or_a_zeroed_sector_or_is_cut_or_deleted() {
        let differing_bits =
            |data: &[u8]| data.iter().zip(log()).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>();
        let kind = |(_, data): (_, Option<Vec<u8>>)| match data {
            None => "deleted",
            Some(data) if log().starts_with(&data) => "cut",
            Some(data) if differing_bits(&data) == 1 => "flipped",
            Some(data) if data.chunks(SECTOR).any(|it| it.iter().all(|&byte| byte == 0)) => {
                "zeroed"
            }
            Some(_) => "something else",
        };
        let kinds: BTreeSet<_> = outcomes(Aim::Database, false).into_iter().map(kind).collect();
        assert_eq!(kinds, ["cut", "deleted", "flipped", "zeroed"].into());
    }

    #[test]
    fn a_harmed_record_makes_the_log_seem_to_end_in_its_middle() {
        let readable = |(_, log): (_, Option<Vec<u8>>)| record_starts(&log.unwrap()).len();
        let counts: BTreeSet<_> = outcomes(Aim::Record, false).into_iter().map(readable).collect();
        assert_eq!(counts, [2, 3, 4, 5].into());
    }

    #[test]
    fn with_a_power_cut_the_last_record_stays_whole() {
        let keeps_its_end = |(_, data): &(_, Option<Vec<u8>>)| {
            data.as_ref().and_then(|it| it.get(RECORD * (RECORDS - 1)..)) == Some(&record(RECORD))
        };
        let spared = outcomes(Aim::File(Purpose::Log), true);
        assert!(spared.len() > 100 && spared.iter().all(keeps_its_end));
        assert!(!outcomes(Aim::File(Purpose::Log), false).iter().all(keeps_its_end));
    }

    #[test]
    fn records_are_found_past_the_padding_of_a_block_and_up_to_a_torn_one() {
        let log = [record(LOG_BLOCK - 3), vec![0; 3], record(20), record(20)[..19].into()].concat();
        assert_eq!(record_starts(&log), [0, LOG_BLOCK]);
    }
}
