//! The plan node that reads a table on a replica. It names columns and a filter but no file, since
//! the same plan runs for every task. Each task supplies its own rows through a [`TaskSource`].

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use datafusion::prelude::SessionConfig;

use super::Plan;

/// A replica puts it in the context of each task, whose rows it gives.
pub struct TaskSource(
    pub Box<dyn Fn(Arc<TaskContext>) -> Result<SendableRecordBatchStream> + Send + Sync>,
);

impl TaskSource {
    pub fn into_context(self, engine: Arc<RuntimeEnv>) -> Arc<TaskContext> {
        let config = SessionConfig::new().with_extension(self.into());
        // A plan that has been decoded looks up no function.
        let (scalar, higher_order, aggregate, window) = Default::default();
        TaskContext::new(
            None,
            String::new(),
            config,
            scalar,
            higher_order,
            aggregate,
            window,
            engine,
        )
        .into()
    }
}

/// Some columns of a table. It names no file: a task does.
#[derive(Debug)]
pub struct ReadExec {
    pub table: String,
    /// Row groups in which no row can pass it are not read. Other rows that fail it still are.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
}

impl ReadExec {
    pub fn new(
        table: String,
        columns: SchemaRef,
        filter: Option<Arc<dyn PhysicalExpr>>,
        partitions: usize,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(columns),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = properties.with_scheduling_type(SchedulingType::Cooperative).into();
        Self { table, filter, properties }
    }
}

impl DisplayAs for ReadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let columns = Vec::from_iter(
            self.properties.eq_properties.schema().fields().iter().map(|it| &**it.name()),
        );
        write!(f, "ReadExec: table={}, columns=[{}]", self.table, columns.join(", "))?;
        self.filter.iter().try_for_each(|filter| write!(f, ", prune_by={filter}"))
    }
}

impl ExecutionPlan for ReadExec {
    fn name(&self) -> &str {
        "ReadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.filter.as_ref().map_or(Ok(TreeNodeRecursion::Continue), visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let source = context.session_config().get_extension::<TaskSource>();
        source.ok_or_else(|| internal_datafusion_err!("only a replica can read a table"))?.0(
            context,
        )
    }
}
