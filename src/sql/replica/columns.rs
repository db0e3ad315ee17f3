//! The types in which a file's columns are read.
//!
//! Writers note how they had a column in memory: pandas as a dictionary, Polars with long offsets. That says
//! nothing of the values, and would keep the files of two writers out of one table.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::FileMetaData;

pub fn of(file: &FileMetaData) -> Result<Schema> {
    let noted = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    let mut stored = file.schema_descr().columns().iter().map(|leaf| leaf.physical_type());
    // What a writer notes on the whole file is left out, or each file's schema would be another.
    let fields = Fields::from_iter(noted.fields().iter().map(|it| plain_field(it, &mut stored)));
    Ok(transform_schema_to_view(&Schema::new(fields)))
}

/// `stored` gives the Parquet type of each leaf in turn.
fn plain_field(field: &Field, stored: &mut impl Iterator<Item = Type>) -> FieldRef {
    Arc::new(field.clone().with_data_type(plain(field.data_type(), stored)))
}

fn plain(kind: &DataType, stored: &mut impl Iterator<Item = Type>) -> DataType {
    use DataType::*;
    match kind {
        Dictionary(_, values) => plain(values, stored),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            List(plain_field(item, stored))
        }
        FixedSizeList(item, length) => FixedSizeList(plain_field(item, stored), *length),
        Map(entry, is_sorted) => Map(plain_field(entry, stored), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(|it| plain_field(it, stored)).collect()),
        leaf => match (leaf, stored.next()) {
            (LargeUtf8 | Utf8View, _) => Utf8,
            (LargeBinary | BinaryView, _) => Binary,
            (Decimal32(digits, scale) | Decimal64(digits, scale), _) => Decimal128(*digits, *scale),
            // In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
            (Timestamp(_, zone), Some(Type::INT96)) => {
                Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => leaf.clone(),
        },
    }
}
