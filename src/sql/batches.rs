//! Record batches as Flight messages, and back.

use std::sync::Arc;

use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use arrow_flight::error::FlightError;
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array,
};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::scalar::copy_array_data;
use datafusion::error::{DataFusionError, Result};
use futures::{Stream, StreamExt, TryStreamExt};

/// No rows make no message.
pub fn encode(
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> impl Stream<Item = Result<FlightData>> + Send + Unpin {
    let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
    let compact = |batch: RecordBatch| {
        let columns = batch.columns().iter().map(without_unused_bytes).collect::<Result<_>>()?;
        with_columns(batch.schema(), columns, batch.num_rows())
    };
    FlightDataEncoderBuilder::new()
        .with_dictionary_handling(DictionaryHandling::Resend)
        // Each slice of a batch would carry all of its strings.
        .with_max_flight_data_size(usize::MAX)
        .build(batches.map(move |batch| batch.and_then(compact).map_err(into_flight)))
        .map_err(from_flight)
}

/// Fails unless the columns have the schema's types.
pub fn decode(
    messages: impl Stream<Item = Result<FlightData>> + Send + 'static,
    schema: SchemaRef,
) -> impl Stream<Item = Result<RecordBatch>> + Send + Unpin {
    FlightRecordBatchStream::new_from_flight_data(messages.map_err(into_flight)).map(move |batch| {
        let (_, columns, rows) = batch.map_err(from_flight)?.into_parts();
        with_columns(schema.clone(), columns, rows)
    })
}

/// A batch that only counts rows has no column to tell their number.
pub fn with_columns(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// A view keeps alive the whole page that its few strings came from, and all of that would be sent.
fn without_unused_bytes(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ if has_views(&array.to_data()) => {
            let data = copy_array_data(&array.to_data());
            let compact =
                |it: &ArrayData| Ok(without_unused_bytes(&make_array(it.clone()))?.to_data());
            let children = data.child_data().iter().map(compact).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

fn has_views(data: &ArrayData) -> bool {
    matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView)
        || data.child_data().iter().any(has_views)
}

fn into_flight(error: DataFusionError) -> FlightError {
    FlightError::ExternalError(error.into())
}

fn from_flight(error: FlightError) -> DataFusionError {
    match error {
        FlightError::ExternalError(cause) => DataFusionError::from(cause),
        error => DataFusionError::External(error.into()),
    }
}
