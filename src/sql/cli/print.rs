//! Prints an answer as it arrives, with Arrow's writers.

use std::io::Write;
use std::sync::Arc;

use allot_sql::internal::in_words;
use allot_terminal::output::{self, clean};
use anyhow::{Result, anyhow, ensure};
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::arrow::json::writer::JsonArray;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::arrow::{csv, json};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use crate::json_floats::Floats;

/// A table's columns are as wide as their widest cell, so a long answer comes as several.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Table,
    /// With a header row. NULL is an empty field
    Csv,
    /// One array, with an object for each row
    Json,
}

/// Nothing is printed before the first rows, so a query that fails early prints nothing.
pub async fn all(mut rows: SendableRecordBatchStream, format: Format) -> Result<()> {
    let mut printer = Printer::new(format, RecordBatch::new_empty(rows.schema()))?;
    while let Some(batch) = rows.try_next().await.map_err(|error| anyhow!(in_words(&error)))? {
        write(printer.add(&batch)?).await?;
    }
    write(printer.finish()?).await
}

/// A table would pad each line of a plan to the length of the longest.
pub async fn plans(rows: SendableRecordBatchStream) -> Result<()> {
    let mut text = String::new();
    for batch in rows.try_collect::<Vec<_>>().await.map_err(|error| anyhow!(in_words(&error)))? {
        let batch = for_people(&batch)?;
        for row in 0..batch.num_rows() {
            let cells = batch
                .columns()
                .iter()
                .map(|column| column.as_string::<i32>().value(row).trim_end());
            text += &(cells.collect::<Vec<_>>().join(":\n") + "\n\n");
        }
    }
    write(format!("{}\n", text.trim_end()).into()).await
}

/// A reader that takes nothing must not hold up a thread that computes.
async fn write(bytes: Vec<u8>) -> Result<()> {
    tokio::task::spawn_blocking(move || output::print(|stdout| stdout.write_all(&bytes))).await?
}

enum Printer {
    Table { none: RecordBatch, page: Vec<RecordBatch>, is_first: bool },
    Csv { none: RecordBatch, is_first: bool },
    Json(json::Writer<Vec<u8>, JsonArray>),
}

impl Printer {
    fn new(format: Format, none: RecordBatch) -> Result<Self> {
        Ok(match format {
            Format::Table => {
                Self::Table { none: for_people(&none)?, page: Vec::new(), is_first: true }
            }
            Format::Csv => Self::Csv { none, is_first: true },
            Format::Json => {
                let mut names = std::collections::HashSet::new();
                for name in none.schema_ref().fields().iter().map(|field| field.name()) {
                    ensure!(
                        names.insert(name),
                        "two columns are named {name:?}, and JSON would keep one. Rename one with AS"
                    );
                }
                let builder = json::WriterBuilder::new().with_encoder_factory(Arc::new(Floats));
                Self::Json(builder.with_explicit_nulls(true).build(Vec::new()))
            }
        })
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        match self {
            Self::Table { page, .. } => {
                page.push(for_people(batch)?);
                let is_full = page.iter().map(RecordBatch::num_rows).sum::<usize>() >= TABLE_ROWS;
                if is_full { self.finish() } else { Ok(Vec::new()) }
            }
            Self::Csv { is_first, .. } => {
                let mut writer = csv::WriterBuilder::new()
                    .with_header(std::mem::take(is_first))
                    .build(Vec::new());
                writer.write(&as_text(
                    batch,
                    |field| field.data_type().is_nested(),
                    "",
                    str::to_owned,
                )?)?;
                Ok(writer.into_inner())
            }
            Self::Json(writer) => {
                writer.write(batch).map(|()| std::mem::take(writer.get_mut())).map_err(Into::into)
            }
        }
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        match self {
            Self::Table { none, page, is_first } if *is_first || !page.is_empty() => {
                *is_first = false;
                let table =
                    pretty_format_batches_with_schema(none.schema(), &std::mem::take(page))?;
                Ok(format!("{table}\n").into())
            }
            Self::Table { .. } => Ok(Vec::new()),
            Self::Csv { none, .. } => {
                let none = none.clone();
                self.add(&none)
            }
            Self::Json(writer) => {
                writer.finish()?;
                Ok([writer.get_ref(), &b"\n"[..]].concat())
            }
        }
    }
}

/// A cell may have several lines, but no value can drive the terminal.
fn for_people(batch: &RecordBatch) -> Result<RecordBatch> {
    as_text(
        batch,
        |_| true,
        "NULL",
        |text| text.split('\n').map(clean).collect::<Vec<_>>().join("\n"),
    )
}

fn as_text(
    batch: &RecordBatch,
    is_meant: fn(&Field) -> bool,
    null: &str,
    escape: impl Fn(&str) -> String,
) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (Vec::new(), Vec::<ArrayRef>::new());
    let options = FormatOptions::new().with_null("NULL");
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let column = if is_meant(field) {
            let (cells, nulls) =
                (ArrayFormatter::try_new(column, &options)?, column.logical_nulls());
            let cell = |row| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                true => Ok(null.into()),
                false => cells.value(row).try_to_string().map(|text| escape(&text)),
            };
            Arc::new(StringArray::from((0..column.len()).map(cell).collect::<Result<Vec<_>, _>>()?))
        } else {
            column.clone()
        };
        fields.push(Field::new(escape(field.name()), column.data_type().clone(), true));
        columns.push(column);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)?)
}
