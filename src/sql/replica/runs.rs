//! Keeps track of the queries under way on this replica.
//!
//! A query's files are listed once, so that all its reads of a table see the same ones. When the
//! query is over, the replica drops that listing and stops the query's scans, since its initiator
//! may have died.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allot_client::{Client, ErrorKind};
use tokio::sync::OnceCell;
use tonic::Status;

use super::Host;
use super::listing::Listing;
use crate::scans::{QueryName, find, has_ended};
use crate::wire;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Run {
    listings: HashMap<String, OnceCell<Arc<Listing>>>,
}

impl Run {
    /// The same for each read of the run, whatever files arrive meanwhile.
    pub async fn listing(&self, host: &Host, table: &str) -> Result<Arc<Listing>, Status> {
        let Some((cell, source)) = self.listings.get(table).zip(host.sources.get(table)) else {
            return Err(Status::failed_precondition(format!(
                "it does not serve a table {table:?}"
            )));
        };
        let listing = cell.get_or_try_init(|| source.list()).await;
        listing.cloned().map_err(|error| Status::invalid_argument(format!("{error:#}")))
    }
}

impl Host {
    pub(super) fn run(self: &Arc<Self>, run: &wire::Run) -> Arc<Run> {
        let start = || {
            let (host, name, number) = (self.clone(), QueryName::of_run(run), run.number);
            self.spawn(async move {
                let is_denied = |error: allot_client::Error| error.kind() == ErrorKind::Denied;
                while !is_over(&host.client, &name, number).await.unwrap_or_else(is_denied) {}
                host.runs.lock().remove(&number);
                while let Err(error) = name.clear_up(&host.client, number, false).await {
                    tracing::debug!(%error, "cannot clear up after a query");
                    // The scans are another client's, and are left to their stall and retention times.
                    if error.downcast_ref().map(allot_client::Error::kind)
                        == Some(ErrorKind::Denied)
                    {
                        break;
                    }
                    tokio::time::sleep(CHECK_INTERVAL).await;
                }
            });
            let listings = self.sources.keys().map(|table| (table.clone(), OnceCell::new()));
            Arc::new(Run { listings: listings.collect() })
        };
        self.runs.lock().entry(run.number).or_insert_with(start).clone()
    }
}

/// Nobody can take over a query that has no id, so it is over when its initiator is.
async fn is_over(client: &Client, name: &QueryName, run: u64) -> Result<bool, allot_client::Error> {
    tokio::time::sleep(CHECK_INTERVAL).await;
    let Some(root) = find(client, &name.root_id()).await?.filter(|root| root.number() == run)
    else {
        return Ok(true);
    };
    match root.report().await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        report => report.map(|report| {
            let is_deserted = name.is_anonymous() && report.replicas.iter().all(|it| !it.live);
            is_deserted || has_ended(report.summary.state)
        }),
    }
}
