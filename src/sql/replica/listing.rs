//! A table's files on this replica. The footers of those that have not changed are read only once.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use allot_data::Location;
use allot_data::inputs::{Format, Hashing, Input, Inputs, Lister, Selection};
use anyhow::{Context, Result};
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::parquet::file::metadata::ParquetMetaData;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::{Settings, columns};
use crate::bounds::Bounds;
use crate::wire;

pub struct Source {
    table: String,
    lister: Lister,
    selection: Selection,
    last: Mutex<Arc<Listing>>,
}

#[derive(Default)]
pub struct Listing {
    inputs: Arc<Inputs>,
    /// In order of name.
    pub files: Vec<File>,
    pub described: wire::Listing,
}

#[derive(Clone)]
pub struct File {
    pub input: Arc<Input>,
    pub metadata: Arc<ParquetMetaData>,
    pub schema: SchemaRef,
    bounds: Arc<Bounds>,
}

impl Source {
    /// `place` is a folder, a file, a glob or `@` and a list.
    pub fn new(table: &str, place: &OsString, settings: &Settings) -> Result<Self> {
        let is_pattern = place.as_bytes().starts_with(b"@") || place.as_bytes().contains(&b'*');
        let selection = match Location::parse(place)? {
            Location::Local(path) if path.is_dir() => Selection::Dir(Location::Local(path)),
            Location::Local(path) if path.is_file() => Selection::Files(vec![place.clone()]),
            _ if is_pattern => Selection::Files(vec![place.clone()]),
            folder => Selection::Dir(folder),
        };
        let mut lister = Lister::new(Format::Table);
        lister.hashing = if settings.hashes_contents { Hashing::All } else { Hashing::WhereNeeded };
        lister.allow_empty = settings.allows_empty;
        Ok(Self { table: table.into(), lister, selection, last: Mutex::default() })
    }

    /// Looks at the files as they are now.
    pub async fn list(&self) -> Result<Arc<Listing>> {
        let mut last = self.last.lock().await;
        let (lister, selection) = (self.lister.clone(), self.selection.clone());
        let (table, earlier, runtime) = (self.table.clone(), last.clone(), Handle::current());
        // The lister's future cannot move between threads.
        let listed = tokio::task::spawn_blocking(move || {
            let inputs = runtime.block_on(lister.list_after(&selection, &earlier.inputs))?;
            Listing::new(table, inputs, &earlier)
        });
        *last =
            listed.await?.with_context(|| format!("cannot list table {:?}", self.table))?.into();
        Ok(last.clone())
    }
}

impl Listing {
    fn new(table: String, inputs: Inputs, earlier: &Self) -> Result<Self> {
        let table_version = inputs.snapshot().map(String::from);
        let mut described = wire::Listing { table, table_version, ..Default::default() };
        let (mut files, mut bounds) = (Vec::new(), Bounds::default());
        let mut schemas = HashMap::<SchemaRef, u32>::new();
        for input in inputs.all() {
            let metadata = match input.metadata() {
                Ok(metadata) => metadata,
                Err(error) => {
                    described.unreadable.insert(input.name().into(), format!("{error:#}"));
                    continue;
                }
            };
            let mut file = match earlier.get(input.name()) {
                Some(same) if Arc::ptr_eq(&same.metadata, metadata) => {
                    File { input: input.clone(), ..same.clone() }
                }
                _ => File::new(input, metadata)
                    .with_context(|| format!("cannot read {}", input.location()))?,
            };
            let known = schemas.len() as u32;
            let entry = schemas.entry(file.schema);
            file.schema = entry.key().clone();
            let schema = *entry.or_insert(known);
            if schema == known {
                described.schemas.push(file.schema.as_ref().try_into()?);
            }
            bounds.merge(&file.bounds);
            described.files.push(wire::File {
                name: input.name().into(),
                checksum: input.checksum(),
                stamp: file.stamp(),
                rows: metadata
                    .row_groups()
                    .iter()
                    .map(|group| group.num_rows() as u64)
                    .fold(0, u64::saturating_add),
                bytes: input.bytes(),
                schema,
                row_groups: input.marks(),
            });
            files.push(file);
        }
        described.bounds = bounds.to_wire();
        Ok(Self { inputs: inputs.into(), files, described })
    }

    /// A file that had only just been written has no stamp, and is taken for the same.
    pub fn differs_from(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.described.files, &other.described.files);
        let mut stamps = ours.iter().zip(theirs).filter_map(|(a, b)| a.stamp.zip(b.stamp));
        wire::digest(ours) != wire::digest(theirs) || stamps.any(|(a, b)| a != b)
    }

    pub fn get(&self, name: &str) -> Option<&File> {
        self.files
            .binary_search_by(|file| file.input.name().cmp(name))
            .ok()
            .map(|at| &self.files[at])
    }
}

impl File {
    fn new(input: &Arc<Input>, metadata: &Arc<ParquetMetaData>) -> Result<Self> {
        let schema = Arc::new(columns::of(metadata.file_metadata())?);
        let statistics = DFParquetMetadata::statistics_from_parquet_metadata(metadata, &schema)?;
        let mut bounds = Bounds::default();
        for (field, column) in schema.fields().iter().zip(statistics.column_statistics) {
            let ends = column.min_value.get_value().zip(column.max_value.get_value());
            let ends = ends
                .filter(|(low, high)| has_sound_bounds(field) && !low.is_null() && !high.is_null());
            bounds.widen(field.name(), ends.map(|(low, high)| [low.clone(), high.clone()]));
        }
        Ok(Self { input: input.clone(), metadata: metadata.clone(), schema, bounds: bounds.into() })
    }

    pub fn stamp(&self) -> Option<u64> {
        self.input.stamp().map(|stamp| stamp as u64)
    }
}

/// Those of text may be cut short, and those of floats leave out NaN.
fn has_sound_bounds(field: &Field) -> bool {
    let kind = field.data_type();
    kind.is_integer() || matches!(kind, DataType::Date32 | DataType::Decimal128(..))
}
