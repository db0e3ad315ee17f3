//! Names the scans that make up a query, and clears them away.
//!
//! A query's *root*, `sql/query/NAME`, holds the ref that keeps its files from moving. Each read of
//! a table is a scan `sql/read/NAME/...`, which shares that ref. If the query has an id, its reads
//! stay after its end, so that running it again can resume them. Scan numbers only rise, so the
//! reads of the present run are those with a higher number than its root.

use std::fmt;

use allot_client::{Client, Error, ErrorKind, Scan, ScanState};
use anyhow::{Result, ensure};
use futures::future::join_all;

const MOST_ID_BYTES: usize = 200;
/// No id that a user gives begins with it.
const ANONYMOUS: char = '~';

/// A query's id, or a random name if it has none.
#[derive(Clone, Debug)]
pub struct QueryName(String);

impl QueryName {
    pub fn anonymous() -> Self {
        Self(format!("{ANONYMOUS}{}", uuid::Uuid::new_v4().simple()))
    }

    pub fn of_id(id: &str) -> Result<Self> {
        ensure!(
            (1..=MOST_ID_BYTES).contains(&id.len())
                && !id.contains('/')
                && !id.starts_with(ANONYMOUS),
            "the id {id:?} will not do. It must have 1 to {MOST_ID_BYTES} bytes and no /, and cannot \
             begin with {ANONYMOUS}"
        );
        Ok(Self(id.into()))
    }

    pub(crate) fn of_run(run: &crate::wire::Run) -> Self {
        Self(run.query.clone())
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.0.starts_with(ANONYMOUS)
    }

    pub(crate) fn root_id(&self) -> String {
        format!("sql/query/{self}")
    }

    pub(crate) fn reads_prefix(&self) -> String {
        format!("sql/read/{self}/")
    }

    /// Stops the query, and drops all that it has read. Returns whether there was anything.
    pub async fn forget(&self, client: &Client) -> Result<bool> {
        // With the root gone, no read can start.
        let root = find(client, &self.root_id()).await?;
        if let Some(root) = &root {
            discard(root).await?;
        }
        let reads = client.find_scans(&self.reads_prefix()).await?;
        join_all(reads.iter().map(discard)).await.into_iter().collect::<Result<(), _>>()?;
        Ok(root.is_some() || !reads.is_empty())
    }

    /// Stops the reads of a run whose root has ended, so that its ref is free. If it went well, the reads of
    /// earlier runs that it had no use for are dropped.
    pub(crate) async fn clear_up(&self, client: &Client, run: u64, went_well: bool) -> Result<()> {
        if self.is_anonymous() {
            return self.forget(client).await.map(drop);
        }
        let reads = client.find_scans(&self.reads_prefix()).await?;
        let next_run = find(client, &self.root_id()).await?.map(|root| root.number());
        let end = next_run.filter(|&next| next > run).unwrap_or(u64::MAX);
        let clear = async |read: &Scan| match read.number() {
            number if number < run && went_well => match discard(read).await {
                // Another client has used the same id.
                Err(error) if error.kind() == ErrorKind::Denied => Ok(()),
                discarded => discarded,
            },
            number if (run..end).contains(&number) => stop(read).await,
            _ => Ok(()),
        };
        Ok(join_all(Vec::from_iter(reads.iter().map(clear)))
            .await
            .into_iter()
            .collect::<Result<(), _>>()?)
    }
}

impl fmt::Display for QueryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub async fn find(client: &Client, id: &str) -> Result<Option<Scan>, Error> {
    match client.scan(id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

pub fn has_ended(state: ScanState) -> bool {
    matches!(state, ScanState::Done | ScanState::Failed | ScanState::Cancelled)
}

/// Cancels it, unless it has ended or is gone.
pub async fn stop(scan: &Scan) -> Result<(), Error> {
    unless_too_late(scan.cancel().await)
}

/// Cancels and closes it. A client's writes keep their order, so both can travel together.
pub async fn discard(scan: &Scan) -> Result<(), Error> {
    unless_too_late(tokio::join!(biased; scan.cancel(), scan.close()).1)
}

fn unless_too_late(done: Result<(), Error>) -> Result<(), Error> {
    match done {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WrongState) => Ok(()),
        done => done,
    }
}
