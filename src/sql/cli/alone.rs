//! The coordinator that `query` has inside it when it has tables of its own and is given no cluster.

use std::path::Path;
use std::time::Duration;

use allot_client::{Client, ClientOptions};
use allot_server::Node;
use anyhow::{Context, Result};
use tokio::sync::oneshot;

/// A cluster's defaults protect its other users, and this one has none.
const LIMITS: &[(&str, u64)] = &[
    ("scan_memory_bytes", 8 << 30),
    ("admission_memory_bytes", 8 << 30),
    ("total_memory_bytes", 8 << 30),
    ("output_bytes", 512 << 10),
    ("name_bytes", 2 << 10),
];
/// The next start ends it, so it never has to run out.
const LEASE: Duration = Duration::from_secs(24 * 60 * 60);

pub async fn with_client(
    data_dir: &Path,
    work: impl AsyncFnOnce(&Client) -> Result<()>,
) -> Result<()> {
    let cannot = || format!("cannot keep the query's record in {data_dir:?}");
    let (node, address) = Node::start_alone(data_dir.into(), LIMITS).await.with_context(cannot)?;
    let client = Client::connect_with([address.to_string()], ClientOptions::default().lease(LEASE));
    let (stop, stopped) = oneshot::channel::<()>();
    let mut node = tokio::spawn(node.run(async { _ = stopped.await }));
    let worked = tokio::select! {
        worked = async { work(&client.await?).await } => worked,
        ended = &mut node => return ended?.with_context(cannot),
    };
    drop(stop);
    worked.and(node.await?.with_context(cannot))
}
