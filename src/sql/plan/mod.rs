//! The plan nodes that split a query between the initiator and the replicas.
//!
//! ```text
//! AggregateExec (final)            on the initiator
//!   OnReplicasExec                 one scan; what is below is its *fragment*, and runs once for each task
//!     AggregateExec (partial)
//!       HashJoinExec
//!         BroadcastExec            runs first, on the initiator, and its rows go to every replica
//!           OnReplicasExec ...
//!         ReadExec                 the task's row groups
//! ```
//!
//! To DataFusion's operators a task is one more partition of their input. So a fragment may hold only what
//! is right however the rows are partitioned.

mod broadcast;
pub mod codec;
mod keys;
mod on_replicas;
mod read;
mod rule;

pub use on_replicas::OnReplicasExec;
pub use read::{ReadExec, TaskSource};
pub use rule::RunOnReplicas;

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
