//! DataFusion's settings on the initiator.

use std::sync::Arc;

use allot_data::Scratch;
use allot_sql::RunOnReplicas;
use anyhow::Result;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

/// Sending a join's small side to every replica costs less than fetching the large side from them, up to
/// sizes at which one process would rather partition both.
const MOST_BROADCAST_BYTES: usize = 128 << 20;
const BYTES_PER_BROADCAST_ROW: usize = 64;
const MEMORY_PER_BATCH_ROW: usize = 16 << 10;

pub async fn build(memory_bytes: usize, jobs: usize, scratch: Scratch) -> Result<SessionState> {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)))
        .with_temp_file_path(scratch.path().await?)
        .build_arc()?;
    // With one partition DataFusion would plan as if all rows were in one place.
    let partitions = jobs.max(2);
    // A sort can spill only if several of its batches fit.
    let batch_rows = (memory_bytes / partitions / MEMORY_PER_BATCH_ROW).clamp(128, 8192);
    let mut config =
        SessionConfig::new().with_target_partitions(partitions).with_batch_size(batch_rows);
    let options = config.options_mut();
    let broadcast_bytes = MOST_BROADCAST_BYTES.min(memory_bytes / 16);
    options.optimizer.hash_join_single_partition_threshold = broadcast_bytes;
    options.optimizer.hash_join_single_partition_threshold_rows =
        broadcast_bytes / BYTES_PER_BROADCAST_ROW;
    let merge_bytes = &mut options.execution.sort_spill_reservation_bytes;
    *merge_bytes = (memory_bytes / partitions / 4).min(*merge_bytes);
    let builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features();
    let mut session =
        builder.with_physical_optimizer_rule(Arc::new(RunOnReplicas::default())).build();
    session.mark_start_execution();
    Ok(session)
}
