//! Keeps replicas from sending rows that a join on the initiator would only drop.
//!
//! A hash join reads its first side to the end before it needs its second. [`KeysExec`] notes the
//! first side's keys meanwhile. The scan of the second side waits for them, and sends only the rows
//! whose key may be among them. A row that is sent in vain does no harm, since the join still runs.

mod bloom;
mod collect;
mod may_join;

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary as with_children;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::broadcast::BroadcastExec;
use super::{OnReplicasExec, Plan};
pub use collect::Keys;
use collect::KeysExec;
pub use may_join::MayJoin;

/// The node with such filters, if it is a join on the initiator that can have any.
pub fn filter_join(node: &Plan) -> Result<Option<Plan>> {
    let Some(join) = node.downcast_ref().filter(|join| drops_unmatched(join)) else {
        return Ok(None);
    };
    let (mut first, mut second) = (join.left.clone(), join.right.clone());
    for (first_key, second_key) in &join.on {
        let Some((noted, tested)) = position(first_key).zip(position(second_key)) else { continue };
        if !bloom::can_hold(first.schema().field(noted).data_type()) {
            continue;
        }
        let keys = Keys::default();
        let noting = |input: &Plan| Arc::new(KeysExec::new(input.clone(), noted, &keys)) as Plan;
        // Whichever partition of the join runs must bring all keys, since another may never run.
        let with_keys = match join.mode {
            PartitionMode::CollectLeft => noting(&first),
            _ if first.is::<RepartitionExec>() => {
                with_children(first.clone(), vec![noting(first.children()[0])])?
            }
            _ => continue,
        };
        if let Some(filtered) = filtered(&second, tested, &keys, false)? {
            (first, second) = (with_keys, filtered);
        }
    }
    with_children(node.clone(), vec![first, second]).map(Some)
}

fn drops_unmatched(join: &HashJoinExec) -> bool {
    use JoinType::*;
    let drops = matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi);
    drops && !join.null_aware && !join.left.is::<BroadcastExec>()
}

/// Puts the filter as low as it can go. None if that is not on the replicas.
fn filtered(node: &Plan, column: usize, keys: &Keys, on_replicas: bool) -> Result<Option<Plan>> {
    // The query's own filter costs less for each row.
    let is_low_enough = on_replicas && node.is::<FilterExec>();
    if let Some((input, column)) = origin(node, column).filter(|_| !is_low_enough) {
        let mut inputs = Vec::from_iter(node.children().into_iter().cloned());
        let on_replicas =
            node.is::<OnReplicasExec>() || (on_replicas && !node.is::<BroadcastExec>());
        if let Some(filtered) = filtered(&inputs[input], column, keys, on_replicas)? {
            inputs[input] = filtered;
            return with_children(node.clone(), inputs).map(Some);
        }
    }
    on_replicas.then(|| may_join::above(node.clone(), column, keys)).transpose()
}

/// The input and the column there from which this one is copied, if dropping a value's rows from that input
/// drops just that value's rows from the node.
fn origin(node: &Plan, column: usize) -> Option<(usize, usize)> {
    let chosen = |projection: Option<&[usize]>| projection.map_or(column, |it| it[column]);
    let passes_all = node.is::<OnReplicasExec>()
        || node.is::<BroadcastExec>()
        || node.is::<KeysExec>()
        || node.is::<RepartitionExec>()
        || node.is::<CoalescePartitionsExec>();
    if node.fetch().is_some() {
        None
    } else if passes_all {
        Some((0, column))
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        Some((0, chosen(filter.projection().as_deref())))
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        Some((0, position(&projection.expr()[column].expr)?))
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let groups = Some(aggregate.group_expr()).filter(|groups| groups.is_single())?;
        Some((0, position(&groups.expr().get(column)?.0)?))
    } else {
        let join = node.downcast_ref::<HashJoinExec>()?;
        let (column, on_left) =
            (chosen(join.projection.as_deref()), join.left.schema().fields().len());
        match join.join_type {
            JoinType::Inner | JoinType::LeftSemi if column < on_left => Some((0, column)),
            JoinType::Inner => Some((1, column - on_left)),
            JoinType::RightSemi => Some((1, column)),
            _ => None,
        }
    }
}

fn position(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}
