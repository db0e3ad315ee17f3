//! A table of one query: what DataFusion is told of it, and which replicas can give all of it.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision::Inexact;
use datafusion::common::{DFSchema, Statistics};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_plan::ExecutionPlan;

use super::survey::Listings;
use super::{Partials, Shared, Tally, Work, reading, snapshot};
use crate::bounds::Bounds;
use crate::plan::{OnReplicasExec, ReadExec, codec};
use crate::wire::{self, TableSnapshot};

pub struct Table {
    pub(super) query: Arc<Shared>,
    pub(super) snapshot: TableSnapshot,
    schema: SchemaRef,
    /// After a takeover some may be missing.
    listings: Listings,
}

impl Table {
    pub(super) fn new(
        query: Arc<Shared>,
        snapshot: TableSnapshot,
        mut listings: Listings,
    ) -> Result<Self> {
        listings.retain(|name, it| snapshot.holders.get(name) == Some(&wire::digest(&it.files)));
        let schema = Schema::try_from(&snapshot.schema)?.into();
        Ok(Self { query, snapshot, schema, listings })
    }

    pub fn holders(&self) -> impl Iterator<Item = &str> {
        self.snapshot.holders.keys().map(String::as_str)
    }

    /// Whether a repeat may use what is read now.
    pub fn keeps_results(&self) -> bool {
        !self.query.name.is_anonymous()
    }

    /// Starts a scan.
    pub fn read(self: &Arc<Self>, work: Work, tally: Arc<Tally>) -> Partials {
        reading::start(self.clone(), work, tally)
    }

    /// The holders that answer, if they have all files between them.
    pub(super) fn sufficient_holders(&self) -> Option<Vec<&str>> {
        let present = Vec::from_iter(self.holders().filter(|name| self.is_present(name)));
        let has_all =
            || self.present_files().is_ok_and(|it| snapshot::digest(&it) == self.snapshot.digest);
        (present.len() == self.snapshot.holders.len() || has_all()).then_some(present)
    }

    /// The files of which no holder answers, as far as they are known.
    pub(super) fn unreachable_files(&self) -> Vec<&str> {
        let (all, present) =
            (snapshot::union(&self.listings), self.present_files().unwrap_or_default());
        all.unwrap_or_default().into_keys().filter(|name| !present.contains_key(name)).collect()
    }

    /// Whether the replica still has the very file that it read in an earlier run.
    pub(super) fn is_unchanged(&self, replica: &str, file: &str, stamp: Option<u64>) -> bool {
        let is_same = |listing: &wire::Listing| {
            let position = listing.files.binary_search_by(|it| it.name.as_str().cmp(file));
            position.is_ok_and(|at| stamp.is_some() && listing.files[at].stamp == stamp)
        };
        // Another's stamp is the same only for the same object, or a hash of the same bytes.
        self.listings.get(replica).into_iter().chain(self.listings.values()).any(is_same)
    }

    fn is_present(&self, holder: &str) -> bool {
        self.query.peers[holder].absence().is_none()
    }

    fn present_files(&self) -> Result<snapshot::Union<'_>> {
        snapshot::union(self.listings.iter().filter(|(name, _)| self.is_present(name)))
    }

    /// Never exact, or DataFusion would answer `count(*)` from it with no scan.
    fn estimate(&self, columns: &Schema) -> Statistics {
        let bounds = Bounds::from_wire(&self.snapshot.bounds);
        let mut estimate =
            Statistics::new_unknown(columns).with_num_rows(Inexact(self.snapshot.rows as usize));
        for (field, column) in columns.fields().iter().zip(&mut estimate.column_statistics) {
            if let Some([low, high]) =
                bounds.of(field.name()).filter(|[low, _]| low.data_type() == *field.data_type())
            {
                (column.min_value, column.max_value) = (Inexact(low), Inexact(high));
            }
        }
        estimate.calculate_total_byte_size(columns);
        estimate
    }
}

pub struct Provider(pub Arc<Table>);

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Provider").field(&self.0.snapshot.name).finish()
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let columns = match projection {
            Some(positions) => self.0.schema.project(positions)?.into(),
            None => self.schema(),
        };
        // With one partition DataFusion would not split an aggregate in two.
        let partitions = session.config().target_partitions().max(2);
        let read = |filter| {
            ReadExec::new(self.0.snapshot.name.clone(), columns.clone(), filter, partitions)
        };
        let named_columns = DFSchema::try_from(columns.clone())?;
        let filters =
            filters.iter().filter(|it| !reads_floats(it, &columns)).filter_map(|filter| {
                let filter = session.create_physical_expr(filter.clone(), &named_columns).ok()?;
                codec::is_portable(&(Arc::new(read(Some(filter.clone()))) as _)).then_some(filter)
            });
        let read = read(conjunction_opt(filters));
        Ok(OnReplicasExec::reading(self.0.clone(), read, self.0.estimate(&columns)))
    }
}

/// Statistics leave NaN out, and so would rule out a row group in which it passes the filter.
fn reads_floats(filter: &Expr, columns: &Schema) -> bool {
    let names = filter.column_refs().into_iter().map(|column| column.name());
    let fields = Vec::from_iter(names.filter_map(|it| columns.field_with_name(it).ok().cloned()));
    Schema::new(fields).flattened_fields().iter().any(|field| field.data_type().is_floating())
}
