//! Merges the replicas' lists of files into the *snapshot*, which fixes what one query sees of its
//! tables.
//!
//! A name that several replicas have is one file, and is read once. If their checksums differ, the
//! query fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::schema;
use super::survey::{Listings, Survey};
use crate::bounds::Bounds;
use crate::wire::{self, File, Snapshot, TableSnapshot};

/// Each file by its name, with one replica that has it.
pub type Union<'a> = BTreeMap<&'a str, (&'a String, &'a File)>;

pub fn of(survey: &Survey, tables: &BTreeSet<String>) -> Result<Snapshot> {
    let table = |name: &String| {
        of_table(name, &survey.listings[name])
            .with_context(|| format!("cannot read table {name:?}"))
    };
    Ok(Snapshot {
        started_ns: SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as i64,
        tables: tables.iter().map(table).collect::<Result<_>>()?,
        left_out: survey.absent().cloned().collect(),
        jobs: survey.jobs.values().map(|&jobs| u64::from(jobs)).sum(),
    })
}

pub fn union<'a>(
    listings: impl IntoIterator<Item = (&'a String, &'a wire::Listing)>,
) -> Result<Union<'a>> {
    let mut union = Union::new();
    for (replica, listing) in listings {
        for file in &listing.files {
            let (other, same) = *union.entry(&file.name).or_insert((replica, file));
            ensure!(
                same.checksum == file.checksum,
                "replicas {other:?} and {replica:?} have different files under the name {:?}. {}",
                file.name,
                match [same, file].iter().any(|it| it.checksum.starts_with("etag:")) {
                    true => "If they are copies, start all replicas with --hash-contents",
                    false =>
                        "Rename or replace one, and give --hash-contents to all replicas or to none",
                }
            );
        }
    }
    Ok(union)
}

pub fn digest(union: &Union) -> u64 {
    wire::digest(union.values().map(|(_, file)| *file))
}

fn of_table(name: &str, listings: &Listings) -> Result<TableSnapshot> {
    let versions =
        BTreeSet::from_iter(listings.values().filter_map(|it| it.table_version.as_ref()));
    ensure!(versions.len() <= 1, "its replicas have lists of different snapshots: {versions:?}");
    let union = union(listings)?;
    // A file that is being copied has no footer yet, and its original has.
    for (replica, listing) in listings {
        if let Some((_, why)) = listing.unreadable.iter().find(|it| !union.contains_key(&**it.0)) {
            bail!("replica {replica:?} {why}");
        }
    }
    ensure!(!union.is_empty(), "no replica has a file of it, so its columns are not known");
    let files = || union.values().map(|(_, file)| file);
    let mut bounds = Bounds::from_wire(listings.values().flat_map(|it| &it.bounds));
    // A folder may stand in for a column that other files have, and then its value is not among the bounds.
    for (column, _) in union.keys().flat_map(|file| crate::hive::columns(file)) {
        bounds.widen(&column, None);
    }
    let mut bounds = bounds.to_wire();
    bounds.retain(|it| !it.ends.is_empty());
    let of_each = |hash: fn(&[File]) -> u64| {
        listings.iter().map(|(name, it)| (name.clone(), hash(&it.files))).collect()
    };
    Ok(TableSnapshot {
        name: name.into(),
        schema: (&schema::merge(&union, listings)?).try_into()?,
        bounds,
        files: union.len() as u64,
        rows: files().map(|file| file.rows).fold(0, u64::saturating_add),
        bytes: files().map(|file| file.bytes).fold(0, u64::saturating_add),
        row_groups: files().map(|file| file.row_groups).sum(),
        digest: digest(&union),
        holders: of_each(|files| wire::digest(files)),
        stamps: of_each(wire::stamps),
    })
}
