//! The plan node for the small side of a join that runs on the replicas.
//!
//! Each task must be joined with all of that side. So the initiator computes it first, and
//! *broadcasts* its rows: sends them to every replica along with the plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream,
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use prost::Message;
use xxhash_rust::xxh3::xxh3_128;

use super::Plan;
use crate::{batches, wire};

#[derive(Debug)]
pub struct BroadcastExec(pub Plan);

/// Runs a broadcast's input. With `is_hashed`, also returns a hash of the rows that ignores their order.
pub async fn collect(
    input: Plan,
    context: Arc<TaskContext>,
    memory: &MemoryReservation,
    is_hashed: bool,
) -> Result<(wire::Rows, u128)> {
    let sum = Arc::new(Mutex::new(0u128));
    let adding = sum.clone();
    let rows = execute_stream(input, context)?.inspect_ok(move |batch| {
        if is_hashed {
            // Rows that cannot be compared must never pass for those of an earlier run.
            let hash = hash_of(batch).unwrap_or_else(|_| uuid::Uuid::new_v4().as_u128());
            let mut sum = adding.lock();
            *sum = sum.wrapping_add(hash);
        }
    });
    let counted = batches::encode(rows).map(|message| {
        message.and_then(|message| memory.try_grow(message.encoded_len()).map(|()| message))
    });
    let messages = counted.try_collect().await?;
    Ok((wire::Rows { messages }, *sum.lock()))
}

fn hash_of(batch: &RecordBatch) -> Result<u128> {
    let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(batch.columns())?;
    Ok(rows
        .iter()
        .map(|row| xxh3_128(row.data()))
        .fold(batch.num_rows() as u128, u128::wrapping_add))
}

impl DisplayAs for BroadcastExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "BroadcastExec: computed on the initiator, and sent to each replica")
    }
}

impl ExecutionPlan for BroadcastExec {
    fn name(&self) -> &str {
        "BroadcastExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
