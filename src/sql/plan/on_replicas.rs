//! The plan node at which work leaves the initiator. The plan below it, its *fragment*, runs on the
//! replicas once for each task of a scan, and those tasks' results are this node's rows.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, exec_err};
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{Plan, ReadExec, broadcast, codec};
use crate::batches;
use crate::errors::to_datafusion;
use crate::query::{Partials, Table, Tally, Work};

/// All partitions take from one queue of partial results, so none waits for another.
pub struct OnReplicasExec {
    table: Arc<Table>,
    fragment: Plan,
    /// Until the rule has run, the node is a leaf with these. So no other rule changes the fragment.
    estimate: Option<Arc<Statistics>>,
    properties: Arc<PlanProperties>,
    execution: Mutex<Option<Execution>>,
    tally: Arc<Tally>,
    metrics: ExecutionPlanMetricsSet,
}

/// One that some partitions have yet to take part in.
struct Execution {
    start: Start,
    is_taken: Vec<bool>,
}

type Start = Shared<BoxFuture<'static, Result<Arc<Partials>, Arc<DataFusionError>>>>;

impl OnReplicasExec {
    pub fn reading(table: Arc<Table>, read: ReadExec, estimate: Statistics) -> Plan {
        Arc::new(Self { estimate: Some(estimate.into()), ..Self::new(table, Arc::new(read)) })
    }

    pub(super) fn fragment(&self) -> &Plan {
        &self.fragment
    }

    pub(super) fn with_fragment(&self, fragment: Plan) -> Plan {
        Arc::new(Self::new(self.table.clone(), fragment))
    }

    fn new(table: Arc<Table>, fragment: Plan) -> Self {
        let mut equivalences = fragment.properties().eq_properties.clone();
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
        let properties = PlanProperties::clone(fragment.properties())
            .with_eq_properties(equivalences)
            .with_emission_type(EmissionType::Incremental)
            .with_scheduling_type(SchedulingType::Cooperative);
        let (execution, tally, metrics) = Default::default();
        Self {
            table,
            fragment,
            estimate: None,
            properties: properties.into(),
            execution,
            tally,
            metrics,
        }
    }

    fn start_for(&self, partition: usize, context: Arc<TaskContext>) -> Result<Start> {
        let mut pending = self.execution.lock();
        let execution = pending.get_or_insert_with(|| {
            let (table, fragment) = (self.table.clone(), self.fragment.clone());
            let start = start(table, fragment, self.tally.clone(), context).map_err(Arc::new);
            let is_taken = vec![false; self.properties.partitioning.partition_count()];
            Execution { start: start.boxed().shared(), is_taken }
        });
        match execution.is_taken.get_mut(partition) {
            Some(is_taken) if !*is_taken => *is_taken = true,
            _ => return exec_err!("partition {partition} of a scan cannot be read on its own"),
        }
        let start = execution.start.clone();
        // The scan is cancelled when nothing refers to it any more.
        pending.take_if(|execution| !execution.is_taken.contains(&false));
        Ok(start)
    }
}

/// It runs on the first poll, by when the plan's scalar subqueries have their values.
async fn start(
    table: Arc<Table>,
    fragment: Plan,
    tally: Arc<Tally>,
    context: Arc<TaskContext>,
) -> Result<Arc<Partials>> {
    let (plan, inputs) = codec::encode(&fragment).await?;
    let memory = MemoryConsumer::new("BroadcastExec").register(context.memory_pool());
    let collect =
        |input| broadcast::collect(input, context.clone(), &memory, table.keeps_results());
    let (broadcasts, hashes): (_, Vec<_>) =
        try_join_all(inputs.into_iter().map(collect)).await?.into_iter().unzip();
    Ok(table.read(Work::new(plan, broadcasts, &hashes, memory), tally).into())
}

impl fmt::Debug for OnReplicasExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("OnReplicasExec").field(&self.fragment).finish()
    }
}

impl DisplayAs for OnReplicasExec {
    fn fmt_as(&self, form: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "OnReplicasExec: replicas=[{}]{}",
            self.table.holders().collect::<Vec<_>>().join(", "),
            self.tally
        )?;
        if self.estimate.is_some() {
            write!(f, ", ")?;
            self.fragment.fmt_as(form, f)?;
        }
        Ok(())
    }
}

impl ExecutionPlan for OnReplicasExec {
    fn name(&self) -> &str {
        "OnReplicasExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::from_iter(Some(&self.fragment).filter(|_| self.estimate.is_none()))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let fragment = children.pop().unwrap_or_else(|| self.fragment.clone());
        let (estimate, tally) = (self.estimate.clone(), self.tally.clone());
        Ok(Arc::new(Self { estimate, tally, ..Self::new(self.table.clone(), fragment) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (start, schema) = (self.start_for(partition, context)?, self.schema());
        let spools = stream::try_unfold(start, async |start| {
            let partials = start.clone().await.map_err(DataFusionError::Shared)?;
            Ok::<_, DataFusionError>(partials.next().await?.map(|spool| (spool, start)))
        });
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let rows = spools
            .map_ok(move |spool| {
                batches::decode(Arc::new(spool).messages().map_err(to_datafusion), schema.clone())
            })
            .try_flatten()
            .inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let estimate = self.estimate.clone().filter(|_| args.partition().is_none());
        Ok(estimate.unwrap_or_else(|| Statistics::new_unknown(&self.schema()).into()))
    }
}
