//! Encodes a *fragment*, the part of a plan that the replicas run, in DataFusion's own format, and
//! decodes it.
//!
//! The initiator refuses to write what would not give the same rows on every replica and every try.
//! A replica refuses to read any node but those that a fragment can hold, so no plan names a path
//! or writes.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType as Kind;
use datafusion_proto::protobuf::{self, PhysicalExprNode, PhysicalExtensionNode, PhysicalPlanNode};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;

use super::broadcast::BroadcastExec;
use super::keys::{Keys, MayJoin};
use super::{Plan, ReadExec};
use crate::{batches, wire};

/// The functions that every replica has.
static BUILT_IN: LazyLock<TaskContext> = LazyLock::new(|| {
    TaskContext::from(&SessionStateBuilder::new().with_default_features().build())
});

/// A table's columns, or else a broadcast's.
#[derive(Message)]
struct Leaf {
    #[prost(message, required, tag = 1)]
    schema: protobuf::Schema,
    #[prost(string, optional, tag = 2)]
    table: Option<String>,
    #[prost(message, optional, tag = 3)]
    filter: Option<PhysicalExprNode>,
    /// A position among the fragment's broadcasts.
    #[prost(uint32, tag = 4)]
    broadcast: u32,
}

/// Also returns the inputs of its broadcasts. Its scalar subqueries must have run. Waits for the keys by
/// which it filters.
pub async fn encode(fragment: &Plan) -> Result<(Vec<u8>, Vec<Plan>)> {
    let (trial, codec) = (Codec { is_trial: true, ..Codec::default() }, Codec::default());
    trial.execution_plan_to_proto(fragment, &trial)?;
    for keys in trial.keys.into_inner() {
        keys.wait().await;
    }
    let bytes = codec.execution_plan_to_proto(fragment, &codec)?.encode_to_vec();
    Ok((bytes, codec.broadcast_inputs.into_inner()))
}

/// Also returns its one leaf that reads a table.
pub async fn decode(bytes: &[u8], broadcasts: Vec<wire::Rows>) -> Result<(Plan, Arc<ReadExec>)> {
    let node = PhysicalPlanNode::decode(bytes).map_err(|error| plan_datafusion_err!("{error}"))?;
    let trial = Codec { is_trial: true, ..Codec::default() };
    trial.read(&node)?;
    let mut codec = Codec::default();
    for (rows, schema) in broadcasts.into_iter().zip(trial.broadcast_schemas.into_inner()) {
        let messages = stream::iter(rows.messages).map(Ok);
        codec.broadcasts.push(batches::decode(messages, schema).try_collect().await?);
    }
    let fragment = codec.read(&node)?;
    match &codec.reads.into_inner()[..] {
        [read] => Ok((fragment, read.clone())),
        _ => plan_err!("a fragment must read one table"),
    }
}

/// Whether a replica would get this very fragment.
pub fn is_portable(fragment: &Plan) -> bool {
    let codec = Codec { is_trial: true, ..Codec::default() };
    let copy = codec.execution_plan_to_proto(fragment, &codec).and_then(|node| codec.read(&node));
    let types = |plan: &Plan| {
        Vec::from_iter(plan.schema().fields().iter().map(|it| it.data_type().clone()))
    };
    copy.inspect_err(|error| tracing::debug!(%error, "a step stays on the initiator"))
        .is_ok_and(|copy| types(&copy) == types(fragment))
}

#[derive(Debug, Default)]
struct Codec {
    /// Whether subqueries and broadcasts have yet to run.
    is_trial: bool,
    broadcasts: Vec<Vec<RecordBatch>>,
    broadcast_inputs: Mutex<Vec<Plan>>,
    broadcast_schemas: Mutex<Vec<SchemaRef>>,
    reads: Mutex<Vec<Arc<ReadExec>>>,
    keys: Mutex<Vec<Keys>>,
}

impl Codec {
    fn read(&self, node: &PhysicalPlanNode) -> Result<Plan> {
        self.proto_to_execution_plan(node, &PhysicalPlanDecodeContext::new(&BUILT_IN, self))
    }

    fn write_leaf(&self, plan: &Plan) -> Result<Option<Leaf>> {
        let leaf = || {
            Ok::<_, datafusion::error::DataFusionError>(Leaf {
                schema: plan.schema().as_ref().try_into()?,
                ..Leaf::default()
            })
        };
        if let Some(read) = plan.downcast_ref::<ReadExec>() {
            let filter = read.filter.as_ref().map(|it| self.physical_expr_to_proto(it, self));
            return Ok(Some(Leaf {
                table: Some(read.table.clone()),
                filter: filter.transpose()?,
                ..leaf()?
            }));
        }
        let Some(BroadcastExec(input)) = plan.downcast_ref() else { return Ok(None) };
        let mut inputs = self.broadcast_inputs.lock();
        inputs.push(input.clone());
        Ok(Some(Leaf { broadcast: inputs.len() as u32 - 1, ..leaf()? }))
    }

    fn read_leaf(&self, bytes: &[u8], context: &PhysicalPlanDecodeContext) -> Result<Plan> {
        let leaf = Leaf::decode(bytes).map_err(|error| plan_datafusion_err!("{error}"))?;
        let schema = Arc::new(Schema::try_from(&leaf.schema)?);
        if let Some(table) = leaf.table {
            let filter = leaf.filter.map(|it| self.proto_to_physical_expr(&it, &schema, context));
            let read = Arc::new(ReadExec::new(table, schema, filter.transpose()?, 1));
            self.reads.lock().push(read.clone());
            return Ok(read);
        }
        let position = leaf.broadcast as usize;
        let mut schemas = self.broadcast_schemas.lock();
        let rows = match self.broadcasts.get(position) {
            Some(rows) if position == schemas.len() => rows.clone(),
            None if position == schemas.len() && self.is_trial => Vec::new(),
            _ => return plan_err!("broadcast {position} is missing, or out of order"),
        };
        schemas.push(schema.clone());
        Ok(MemorySourceConfig::try_new_exec(&[rows], schema, None)?)
    }
}

impl PhysicalProtoConverterExtension for Codec {
    fn execution_plan_to_proto(
        &self,
        plan: &Plan,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        if let Some(leaf) = self.write_leaf(plan)? {
            let node = PhysicalExtensionNode { node: leaf.encode_to_vec(), ..Default::default() };
            return Ok(PhysicalPlanNode { physical_plan_type: Some(Kind::Extension(node)) });
        }
        let mut node =
            PhysicalPlanNode::try_from_physical_plan_with_converter(plan.clone(), codec, self)?;
        // A dynamic filter would carry what one task has seen over to the next.
        match &mut node.physical_plan_type {
            Some(Kind::Aggregate(aggregate)) => aggregate.dynamic_filter = None,
            Some(Kind::HashJoin(join)) => join.dynamic_filter = None,
            Some(Kind::Sort(sort)) => sort.dynamic_filter = None,
            _ => {}
        }
        Ok(node)
    }

    fn proto_to_execution_plan(
        &self,
        node: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext,
    ) -> Result<Plan> {
        use Kind::*;
        match &node.physical_plan_type {
            Some(Extension(leaf)) => self.read_leaf(&leaf.node, context),
            Some(
                Aggregate(_) | Filter(_) | HashJoin(_) | LocalLimit(_) | Projection(_) | Sort(_),
            ) => self.default_proto_to_execution_plan(node, context),
            _ => plan_err!("a replica runs only plans that read the tables that it serves"),
        }
    }

    fn physical_expr_to_proto(
        &self,
        expr: &Arc<dyn PhysicalExpr>,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        let mut expr = expr.clone();
        if let Some(subquery) = expr.downcast_ref::<ScalarSubqueryExpr>() {
            expr = match subquery.results().get(subquery.index()) {
                Some(value) => lit(value),
                None if self.is_trial => {
                    lit(ScalarValue::try_new_null(&expr.data_type(&Schema::empty())?)?)
                }
                None => return plan_err!("a table is read before its query's subquery has run"),
            };
        } else if expr.is::<DynamicFilterPhysicalExpr>() {
            expr = lit(true);
        } else if expr.is_volatile_node() {
            return not_impl_err!("{expr} may differ from try to try");
        } else if expr.downcast_ref().is_some_and(has_own_settings) {
            return not_impl_err!("{expr} depends on settings that a replica does not have");
        }
        serialize_physical_expr_with_converter(&expr, codec, self)
    }

    fn proto_to_physical_expr(
        &self,
        node: &PhysicalExprNode,
        schema: &Schema,
        context: &PhysicalPlanDecodeContext,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        self.default_proto_to_physical_expr(node, schema, context)
    }
}

fn has_own_settings(call: &ScalarFunctionExpr) -> bool {
    let settings =
        |it: &ConfigOptions| (it.execution.time_zone.clone(), it.execution.enable_ansi_mode);
    settings(call.config_options()) != settings(BUILT_IN.session_config().options())
}

/// Functions travel by name, and a program's own may have a built-in's name.
fn check_built_in<T: PartialEq>(function: &T, built_in: Option<&Arc<T>>, name: &str) -> Result<()> {
    match built_in {
        Some(built_in) if **built_in == *function => Ok(()),
        _ => not_impl_err!("a replica does not have this {name}"),
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        match name {
            MayJoin::NAME => Ok(MayJoin::read(bytes).into()),
            _ => not_impl_err!("a replica does not have this {name}"),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        if let Some(test) = function.inner().downcast_ref::<MayJoin>() {
            self.keys.lock().push(test.0.clone());
            test.write(bytes);
            return Ok(());
        }
        check_built_in(function, BUILT_IN.scalar_functions().get(function.name()), function.name())
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        check_built_in(
            function,
            BUILT_IN.aggregate_functions().get(function.name()),
            function.name(),
        )
    }

    fn try_encode_higher_order_function(
        &self,
        function: &datafusion::logical_expr::HigherOrderUDF,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        let built_in = BUILT_IN.higher_order_functions().get(function.name());
        check_built_in(function, built_in, function.name())
    }

    fn try_encode(
        &self,
        node: Plan,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        not_impl_err!("a replica cannot run {}", node.name())
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        not_impl_err!("a replica runs no extensions")
    }
}
