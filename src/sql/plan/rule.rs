//! The optimizer rule that moves work from the initiator to the replicas. It takes the steps above
//! a read of a table one by one, for as long as running them for each task alone keeps the answer.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary as with_children;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use super::broadcast::BroadcastExec;
use super::codec::is_portable;
use super::{OnReplicasExec, Plan, keys};

/// Runs filters, projections, partial aggregates, limits, top-k and joins with a small table on the
/// replicas, and has them hold back rows that other joins would drop. Add it as the last physical optimizer rule.
///
/// A table is small for a join if it is below DataFusion's `hash_join_single_partition_threshold`. What calls
/// a volatile function, or one that DataFusion does not come with, stays on the initiator.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RunOnReplicas;

impl PhysicalOptimizerRule for RunOnReplicas {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let mut small_joins = Vec::new();
        // A finished fragment has no statistics, so the sizes are taken first.
        let mut note_size = |node: Plan| {
            small_joins.push(node.downcast_ref().is_some_and(|join| has_small_side(join, config)));
            Ok(Transformed::no(node))
        };
        let plan = plan.transform_up(&mut note_size)?.data;
        let mut small_joins = small_joins.into_iter();
        let pushed = plan.transform_up(|node| {
            let is_small_join = small_joins.next() == Some(true);
            Ok(push(&node, is_small_join)?.map_or(Transformed::no(node), Transformed::yes))
        });
        let filtered = pushed?.data.transform_up(|node| {
            Ok(keys::filter_join(&node)?.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(filtered?.data)
    }

    fn name(&self) -> &str {
        "RunOnReplicas"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// What takes the node's place, if its last input is a scan that can do all or some of its work.
fn push(node: &Plan, is_small_join: bool) -> Result<Option<Plan>> {
    if let Some(scan) = node.downcast_ref::<OnReplicasExec>() {
        return Ok(Some(scan.with_fragment(scan.fragment().clone())));
    }
    let inputs = node.children();
    let Some(scan) = inputs.last().and_then(|it| it.downcast_ref::<OnReplicasExec>()) else {
        return Ok(None);
    };
    let below = scan.fragment().clone();
    let is_partial = |it: &AggregateExec| *it.mode() == AggregateMode::Partial;
    let (fragment, stays_too) = match node.fetch() {
        _ if node.is::<FilterExec>()
            || node.is::<ProjectionExec>()
            || node.downcast_ref().is_some_and(is_partial) =>
        {
            (with_children(node.clone(), vec![below])?, false)
        }
        _ if is_small_join => {
            let small = Arc::new(BroadcastExec(inputs[0].clone()));
            (with_children(node.clone(), vec![small, below])?, false)
        }
        Some(_) if node.is::<SortExec>() => (with_children(node.clone(), vec![below])?, true),
        Some(rows) if node.is::<LocalLimitExec>() || node.is::<CoalescePartitionsExec>() => {
            (Arc::new(LocalLimitExec::new(below, rows)) as Plan, true)
        }
        _ => return Ok(None),
    };
    // Partial results arrive in any order, and in any partition.
    let promises_more = node.output_ordering().is_some()
        || !matches!(node.output_partitioning(), Partitioning::UnknownPartitioning(_));
    if (promises_more && !stays_too) || !is_portable(&fragment) {
        return Ok(None);
    }
    let scan = scan.with_fragment(fragment);
    Ok(Some(match node.fetch() {
        _ if stays_too => with_children(node.clone(), vec![scan])?,
        // The node's limit was one for each partition, and is now one for each task.
        Some(rows) => Arc::new(LocalLimitExec::new(scan, rows)),
        None => scan,
    }))
}

fn has_small_side(join: &HashJoinExec, config: &ConfigOptions) -> bool {
    use JoinType::*;
    // The other kinds tell which rows of the small side had a match, and no one task knows that.
    let is_by_row = matches!(join.join_type, Inner | Right | RightSemi | RightAnti | RightMark);
    if join.mode != PartitionMode::CollectLeft || !is_by_row || join.null_aware {
        return false;
    }
    let Ok(size) = StatisticsContext::new().compute(&*join.left, &StatisticsArgs::new()) else {
        return false;
    };
    let limits = &config.optimizer;
    match (size.total_byte_size.get_value(), size.num_rows.get_value()) {
        (Some(&bytes), _) => bytes < limits.hash_join_single_partition_threshold,
        (None, rows) => {
            rows.is_some_and(|&it| it < limits.hash_join_single_partition_threshold_rows)
        }
    }
}
