//! Reads some columns of one file, with DataFusion's Parquet reader and `allot-data`'s bytes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use allot_client::Part;
use allot_data::parquet::RangeReader;
use anyhow::Context;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetAccessPlan, RowGroupAccessPlanFilter, apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, ParquetFileMetrics, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprSimplifier};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory, replace_columns_with_literals,
};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use tokio::runtime::Handle;

use super::listing::File;
use crate::errors::in_words;
use crate::plan::ReadExec;
use crate::{batches, hive};

/// A fault of this replica's copy of a file, or of the way to it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

#[derive(Debug, Default)]
pub struct Counts {
    pub rows: AtomicU64,
    pub bytes: AtomicU64,
}

pub struct FileRead {
    file: File,
    columns: SchemaRef,
    /// The columns that the file lacks, and its folders give.
    constants: HashMap<String, ScalarValue>,
    filter: Option<Arc<dyn PhysicalExpr>>,
}

impl FileRead {
    pub fn new(file: &File, read: &ReadExec) -> anyhow::Result<Self> {
        let (columns, mut constants) = (read.schema(), HashMap::new());
        for (name, value) in hive::columns(file.input.name()) {
            if let (Some((_, column)), None) =
                (columns.fields().find(&name), file.schema.fields().find(&name))
            {
                let value =
                    ScalarValue::Utf8View(value.map(String::from)).cast_to(column.data_type());
                let cannot =
                    || format!("the folder of {} gives no {name:?}", file.input.location());
                constants.insert(name.to_string(), value.with_context(cannot)?);
            }
        }
        let filter = read.filter.clone().map(|it| replace_columns_with_literals(it, &constants));
        Ok(Self { file: file.clone(), columns, filter: filter.transpose()?, constants })
    }

    /// With the row groups in which a row may pass the filter.
    pub fn part(&self) -> Part {
        let File { input, metadata, .. } = &self.file;
        let mut groups =
            RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(metadata.num_row_groups()));
        // A filter that cannot be judged from the footer leaves all.
        _ = self.prune(&mut groups);
        let mut ranges = Vec::<Range<u64>>::new();
        for mark in groups.row_group_indexes().map(|index| index as u64) {
            match ranges.last_mut() {
                Some(last) if last.end == mark => last.end += 1,
                _ => ranges.push(mark..mark + 1),
            }
        }
        Part::new(input.name(), input.marks(), input.bytes())
            .checksum(input.checksum())
            .ranges(ranges)
    }

    fn prune(&self, groups: &mut RowGroupAccessPlanFilter) -> Result<()> {
        let Some(filter) = self.filter.clone() else { return Ok(()) };
        let stored = apply_file_schema_type_coercions(&self.columns, &self.file.schema);
        let stored = stored.map_or(self.file.schema.clone(), Arc::new);
        let adapter =
            DefaultPhysicalExprAdapterFactory.create(self.columns.clone(), stored.clone())?;
        let filter = PhysicalExprSimplifier::new(&stored).simplify(adapter.rewrite(filter)?)?;
        // The statistics' judge takes NULL for "perhaps".
        let constant = filter.downcast_ref::<datafusion::physical_expr::expressions::Literal>();
        if constant.is_some_and(|it| *it.value() != ScalarValue::from(true)) {
            groups.skip_all();
        } else if let Some(judge) =
            PruningPredicateBuilder::new().with_file_schema(stored.clone()).build(filter)
        {
            let metrics = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
            groups.prune_by_statistics_with_metadata(
                &stored,
                &self.file.metadata,
                &judge,
                &metrics,
            );
        }
        Ok(())
    }

    /// All of its errors are [`Unreadable`]. Blocks.
    pub fn rows(
        &self,
        marks: Range<u64>,
        network: Handle,
        counts: Arc<Counts>,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let unreadable = |why| DataFusionError::External(Unreadable(why).into());
        let bytes = RangeReader::new(&self.file.input, network)
            .map_err(|error| unreadable(format!("{error:#}")))?;
        let reader = Reader {
            bytes: bytes.into(),
            metadata: self.file.metadata.clone(),
            counts: counts.clone(),
        };
        let (constants, place) = (self.constants.clone(), self.file.input.location());
        let rows = futures::stream::iter([self.scan(marks, reader, context)]).try_flatten().map(
            move |batch| {
                let batch = batch.and_then(|batch| with_constants(batch, &constants));
                let batch = batch.map_err(|error| {
                    unreadable(format!("cannot read {place}: {}", in_words(&error)))
                })?;
                counts.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                Ok(batch)
            },
        );
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.columns.clone(), rows)))
    }

    fn scan(
        &self,
        marks: Range<u64>,
        reader: Reader,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut groups = ParquetAccessPlan::new_none(self.file.metadata.num_row_groups());
        marks.for_each(|mark| groups.scan(mark as usize));
        let mut file = PartitionedFile::new("task", reader.bytes.bytes()).with_extension(groups);
        file.arrow_schema = Some(self.file.schema.clone());
        // Each task would read the index of the whole file.
        let mut source = ParquetSource::new(self.columns.clone())
            .with_enable_page_index(false)
            .with_parquet_file_reader_factory(Arc::new(reader));
        if let Some(filter) = &self.filter {
            source = source.with_predicate(filter.clone());
        }
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source));
        DataSourceExec::from_data_source(scan.with_file(file).build()).execute(0, context)
    }
}

/// The reader gives NULL for a column that the file lacks.
fn with_constants(
    batch: RecordBatch,
    constants: &HashMap<String, ScalarValue>,
) -> Result<RecordBatch> {
    let (schema, mut columns, rows) = batch.into_parts();
    for (name, value) in constants {
        columns[schema.index_of(name)?] = value.to_array_of_size(rows)?;
    }
    batches::with_columns(schema, columns, rows)
}

#[derive(Clone)]
struct Reader {
    bytes: Arc<RangeReader>,
    metadata: Arc<ParquetMetaData>,
    counts: Arc<Counts>,
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Reader").field(&self.counts).finish()
    }
}

impl ParquetFileReaderFactory for Reader {
    fn create_reader(
        &self,
        _: usize,
        _: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(self.clone()))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.get_byte_ranges(vec![range]).map_ok(|mut one| one.swap_remove(0)).boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async {
            let pieces = self.bytes.read(ranges).await;
            let pieces = pieces.map_err(|error| {
                ParquetError::External(crate::errors::to_datafusion(error).into())
            })?;
            self.counts
                .bytes
                .fetch_add(pieces.iter().map(|it| it.len() as u64).sum(), Ordering::Relaxed);
            Ok(pieces)
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        std::future::ready(Ok(self.metadata.clone())).boxed()
    }
}
