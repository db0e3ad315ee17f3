//! Adds up a column: exactly for integers and decimals, and skipping nulls.
//!
//! Floats are added within each row group, and those sums are added exactly. So a total never
//! depends on how the row groups were cut into tasks, nor on their order.

use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use half::f16;
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{DataType, FixedLenByteArray};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};
use serde::Deserialize;
use serde_json::value::RawValue;

const BATCH_ROWS: usize = 8192;

/// What some row groups come to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// With those whose value is null.
    pub rows: u64,
    /// 0 if no column is added up.
    pub sum: BigDecimal,
}

impl Totals {
    /// As a task commits it.
    pub fn to_json(&self) -> String {
        format!(r#"{{"rows": {}, "sum": {}}}"#, self.rows, self.sum.to_plain_string())
    }

    /// Reads what a task has committed.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Fields<'a> {
            rows: u64,
            #[serde(borrow)]
            sum: &'a RawValue,
        }
        let Fields { rows, sum } = serde_json::from_str(text)?;
        Ok(Self { rows, sum: sum.get().parse()? })
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self { rows: a.rows + b.rows, sum: a.sum + b.sum })
    }
}

enum Kind {
    Signed,
    Unsigned,
    Float,
    Decimal { scale: i32 },
}

/// None unless the column has at most one number in each row.
fn kind_of(column: &ColumnDescriptor) -> Option<Kind> {
    use ConvertedType::*;
    let integer = matches!(column.physical_type(), Type::INT32 | Type::INT64);
    // A timestamp in nanoseconds has a logical type, but no converted one.
    let plain = matches!(column.logical_type_ref(), None | Some(LogicalType::Unknown));
    match column.converted_type() {
        _ if column.max_rep_level() > 0 => None,
        DECIMAL => Some(Kind::Decimal { scale: column.type_scale() }),
        UINT_8 | UINT_16 | UINT_32 | UINT_64 => Some(Kind::Unsigned),
        INT_8 | INT_16 | INT_32 | INT_64 => Some(Kind::Signed),
        NONE if plain && integer => Some(Kind::Signed),
        NONE if column.logical_type_ref() == Some(&LogicalType::Float16) => Some(Kind::Float),
        NONE if matches!(column.physical_type(), Type::FLOAT | Type::DOUBLE) => Some(Kind::Float),
        _ => None,
    }
}

/// A nested column is named by its path, with dots.
pub fn find_column(schema: &SchemaDescriptor, name: &str) -> Result<usize> {
    let columns =
        schema.columns().iter().enumerate().filter(|(_, column)| kind_of(column).is_some());
    let numeric: Vec<_> = columns.map(|(index, column)| (index, column.path().string())).collect();
    let found = numeric.iter().find(|(_, path)| path == name);
    found.map(|(index, _)| *index).with_context(|| {
        let names: Vec<_> = numeric.iter().map(|(_, path)| path).collect();
        format!("it has no numeric column {name:?}, only {names:?}")
    })
}

pub fn of_chunk(
    file: Arc<impl ChunkReader + 'static>,
    chunk: &ColumnChunkMetaData,
    rows: usize,
    must_stop: &dyn Fn() -> bool,
) -> Result<BigDecimal> {
    let kind = kind_of(chunk.column_descr()).context("the column is not numeric")?;
    let pages = SerializedPageReader::new(file, chunk, rows, None)?;
    let unscaled: BigInt =
        match (get_column_reader(chunk.column_descr_ptr(), Box::new(pages)), &kind) {
            (ColumnReader::Int32ColumnReader(reader), Kind::Unsigned) => {
                add_up(reader, rows, must_stop, |value| i128::from(value.cast_unsigned()))?.into()
            }
            (ColumnReader::Int64ColumnReader(reader), Kind::Unsigned) => {
                add_up(reader, rows, must_stop, |value| i128::from(value.cast_unsigned()))?.into()
            }
            (ColumnReader::Int32ColumnReader(reader), _) => {
                add_up(reader, rows, must_stop, |&value| i128::from(value))?.into()
            }
            (ColumnReader::Int64ColumnReader(reader), _) => {
                add_up(reader, rows, must_stop, |&value| i128::from(value))?.into()
            }
            (ColumnReader::ByteArrayColumnReader(reader), _) => {
                add_up(reader, rows, must_stop, |value| BigInt::from_signed_bytes_be(value.data()))?
            }
            (ColumnReader::FixedLenByteArrayColumnReader(reader), Kind::Float) => {
                return finite(add_up(reader, rows, must_stop, widen_float16)?);
            }
            (ColumnReader::FixedLenByteArrayColumnReader(reader), _) => {
                add_up(reader, rows, must_stop, |value| BigInt::from_signed_bytes_be(value.data()))?
            }
            (ColumnReader::FloatColumnReader(reader), _) => {
                return finite(add_up(reader, rows, must_stop, |&value| f64::from(value))?);
            }
            (ColumnReader::DoubleColumnReader(reader), _) => {
                return finite(add_up(reader, rows, must_stop, |&value| value)?);
            }
            _ => bail!("the column is not numeric"),
        };
    Ok(BigDecimal::new(unscaled, if let Kind::Decimal { scale } = kind { scale.into() } else { 0 }))
}

fn add_up<T: DataType, S: Default + AddAssign>(
    mut reader: ColumnReaderImpl<T>,
    rows: usize,
    must_stop: &dyn Fn() -> bool,
    widen: impl Fn(&T::T) -> S,
) -> Result<S> {
    let (mut sum, mut rows_read) = (S::default(), 0);
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    while let (records @ 1.., _, _) =
        reader.read_records(BATCH_ROWS, Some(&mut levels), None, &mut values)?
    {
        ensure!(!must_stop(), "it was told to stop");
        rows_read += records;
        levels.clear();
        values.drain(..).for_each(|value| sum += widen(&value));
    }
    ensure!(rows_read == rows, "the column has {rows_read} rows, and the footer says {rows}");
    Ok(sum)
}

/// Only a damaged page has values of another length than the schema's two bytes.
fn widen_float16(value: &FixedLenByteArray) -> f64 {
    value.data().try_into().map_or(f64::NAN, |bytes| f16::from_le_bytes(bytes).into())
}

fn finite(sum: f64) -> Result<BigDecimal> {
    ensure!(sum.is_finite(), "the column adds up to {sum}, which is no JSON number");
    Ok(sum.to_string().parse()?)
}
