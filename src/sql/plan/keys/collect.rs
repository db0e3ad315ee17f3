//! Notes the keys of a join's first side, as its rows pass.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::bloom::{self, Bloom};
use crate::plan::Plan;

/// A filter of more would cost more to send and to consult than it is likely to save.
const MOST_KEYS: usize = 4 << 20;

/// Those of the join's present execution. A recursive query has one for each round.
#[derive(Clone, Default)]
pub struct Keys(Arc<Mutex<Arc<Round>>>);

#[derive(Default)]
struct Round {
    so_far: Mutex<SoFar>,
    bloom: SetOnce<Arc<Bloom>>,
}

#[derive(Default)]
struct SoFar {
    hashes: Vec<u64>,
    memory: Option<MemoryReservation>,
    begun_partitions: usize,
    ended_partitions: usize,
}

impl Keys {
    pub fn of(bloom: Bloom) -> Self {
        let round = Round { bloom: SetOnce::new_with(Some(bloom.into())), ..Round::default() };
        Self(Arc::new(Mutex::new(round.into())))
    }

    pub async fn wait(&self) {
        self.round().bloom.wait().await;
    }

    /// Until all keys are in, it lets every key pass.
    pub(super) fn bloom(&self) -> Arc<Bloom> {
        self.round().bloom.get().cloned().unwrap_or_default()
    }

    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    fn round(&self) -> Arc<Round> {
        self.0.lock().clone()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Keys")
    }
}

impl Round {
    fn add(&self, keys: &dyn Array) -> Result<()> {
        if self.bloom.initialized() {
            return Ok(());
        }
        let hashes = bloom::hashes(keys)?;
        let mut so_far = self.so_far.lock();
        let has_room = so_far.hashes.len() + keys.len() <= MOST_KEYS
            && so_far.memory.as_ref().is_some_and(|it| it.try_grow(keys.len() * 8).is_ok());
        if has_room {
            so_far.hashes.extend(hashes.iter().flatten());
        } else {
            self.finish(Bloom::default(), &mut so_far);
        }
        Ok(())
    }

    fn end_partition(&self, partitions: usize) {
        let mut so_far = self.so_far.lock();
        so_far.ended_partitions += 1;
        if so_far.ended_partitions == partitions {
            self.finish(Bloom::of(&so_far.hashes), &mut so_far);
        }
    }

    /// Only the first call counts.
    fn finish(&self, bloom: Bloom, so_far: &mut SoFar) {
        _ = self.bloom.set(bloom.into());
        (so_far.hashes, so_far.memory) = Default::default();
    }
}

#[derive(Debug)]
pub struct KeysExec {
    input: Plan,
    column: usize,
    keys: Keys,
}

impl KeysExec {
    pub fn new(input: Plan, column: usize, keys: &Keys) -> Self {
        Self { input, column, keys: keys.clone() }
    }
}

impl DisplayAs for KeysExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "KeysExec: notes {} for may_join", self.input.schema().field(self.column).name())
    }
}

impl ExecutionPlan for KeysExec {
    fn name(&self) -> &str {
        "KeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.column, &self.keys)))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        *self.keys.0.lock() = Arc::default();
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (round, column) = (self.keys.round(), self.column);
        let partitions = self.input.output_partitioning().partition_count();
        {
            let mut so_far = round.so_far.lock();
            so_far.begun_partitions += 1;
            if so_far.begun_partitions == 1 {
                so_far.memory =
                    Some(MemoryConsumer::new("KeysExec").register(context.memory_pool()));
            } else if so_far.begun_partitions > partitions {
                return exec_err!("a plan's state must be reset before it runs again");
            }
        }
        let input = self.input.execute(partition, context)?;
        let rows = stream::try_unfold((input, round), move |(mut input, round)| async move {
            let Some(batch) = input.try_next().await? else {
                round.end_partition(partitions);
                return Ok(None);
            };
            round.add(batch.column(column)).map(|()| Some((batch, (input, round))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
