//! The initiator's side of a query.
//!
//! It first starts the [`root`], a scan whose ref keeps the tables' files from moving. Then it asks
//! each replica for its files, in a [`survey`]. Their union is the [`snapshot`], which fixes what
//! the query sees. Each [`reading`] of a table is one more scan, over exactly the snapshot's files.

mod delivery;
mod options;
mod peer;
mod reading;
mod root;
mod schema;
mod snapshot;
mod survey;
mod table;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use allot_client::{Client, Scan};
use anyhow::Context;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_datafusion_err};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::errors::to_datafusion;
use crate::scans::QueryName;
use crate::spool::Room;
use crate::wire;
pub use options::{Extras, QueryOptions};
use peer::Peer;
pub use reading::{Partials, Work};
use root::{Past, Root};
use survey::Survey;
pub use table::Table;
pub use tally::Tally;

/// The replica inside an initiator that has tables of its own.
pub const LOCAL_REPLICA: &str = "(initiator)";

/// A shorter wait is not worth a word.
const SILENT_WAIT: Duration = Duration::from_secs(1);
/// The replicas clear up what an initiator leaves, so it need not wait out an outage to do so.
const ENDING_TIMEOUT: Duration = Duration::from_secs(5);

/// One query's hold on its tables. All reads through it see the same files, and nothing moves meanwhile.
///
/// End it with [`finish`](Self::finish). Dropping it is like the initiator's death: a query with an
/// [id](QueryOptions::id) goes on, and waits for another initiator.
pub struct Query {
    client: Client,
    name: QueryName,
    options: QueryOptions,
    root: Root,
    opened: Option<Opened>,
}

struct Opened {
    shared: Arc<Shared>,
    snapshot: wire::Snapshot,
    tables: BTreeMap<String, Arc<Table>>,
}

/// What a query's readings have in common.
struct Shared {
    client: Client,
    name: QueryName,
    options: QueryOptions,
    root: Scan,
    peers: BTreeMap<String, Peer>,
    /// Woken when a replica stops answering.
    absences: Notify,
    /// Those of all replicas together.
    jobs: u64,
    room: Room,
    /// That of the query's start. DataFusion may keep the threads of another too busy for pings.
    runtime: Handle,
    readings: TaskTracker,
    ids_in_use: Mutex<BTreeSet<String>>,
    /// Whether no reading has failed. None until one has ended.
    went_well: Mutex<Option<bool>>,
    ending: Arc<Ending>,
}

#[derive(Default)]
struct Ending {
    has_begun: CancellationToken,
    /// Why this process is no longer the query's initiator, if that was not its own doing.
    loss: OnceLock<String>,
}

impl Query {
    /// Enters the query in the ledger, which queues it for a ref on its tables' names. If a query with its
    /// id is under way, it will take that over.
    pub async fn start(client: &Client, options: QueryOptions) -> Result<Self> {
        let name = options.id.as_deref().map_or(Ok(QueryName::anonymous()), QueryName::of_id);
        let name = name.map_err(to_datafusion)?;
        let root = Root::open(client, &name, &options).await.map_err(to_datafusion)?;
        Ok(Self { client: client.clone(), name, options, root, opened: None })
    }

    /// One of the tables that it was started with. The first call waits for the ref and the replicas, and
    /// fails by name if one of those is missing.
    pub async fn table(&mut self, name: &str) -> Result<Arc<dyn TableProvider>> {
        let opened = match self.opened.take() {
            Some(opened) => opened,
            None => self.open().await.map_err(to_datafusion)?,
        };
        let table = self.opened.insert(opened).tables.get(name).cloned();
        let table = table
            .ok_or_else(|| plan_datafusion_err!("the query was not started with table {name:?}"))?;
        Ok(Arc::new(table::Provider(table)))
    }

    /// When its first initiator began, once a [table](Self::table) is open. Make it DataFusion's `now()`, or
    /// an initiator that takes over has another plan, and reads again.
    pub fn started(&self) -> Option<SystemTime> {
        Some(self.opened.as_ref()?.snapshot.started())
    }

    /// The replicas whose files the answer may lack, since [fewer](QueryOptions::replicas) were enough.
    pub fn left_out(&self) -> &[String] {
        self.opened.as_ref().map_or(&[], |opened| &opened.snapshot.left_out)
    }

    /// Stops whatever is still being read, and gives up the ref. Call it after an error too. What a query with
    /// an id has read stays for a day, for a repeat.
    pub async fn finish(mut self) {
        self.end(false).await;
    }

    /// Like [`finish`](Self::finish), but nothing stays for a repeat.
    pub async fn cancel(mut self) {
        self.end(true).await;
    }

    async fn open(&mut self) -> anyhow::Result<Opened> {
        let Self { client, name, options, root, .. } = self;
        let (survey, snapshot) = loop {
            let run = wire::Run { query: name.to_string(), number: root.scan.number() };
            match root.take_seat().await? {
                Past::None => {
                    let survey = Survey::of_all(client, run, options).await?;
                    let snapshot = snapshot::of(&survey, &options.tables)?;
                    if !name.is_anonymous() {
                        root.record(&snapshot).await.context("cannot record the query's tables")?;
                    }
                    break (survey, snapshot);
                }
                Past::Recorded(earlier) if has_enough_replicas(&earlier, options) => {
                    let survey = Survey::of_holders(client, run, options, &earlier).await?;
                    if !survey.has_outgrown(&earlier) {
                        let began = humantime::format_rfc3339_seconds(earlier.started());
                        tracing::info!(%began, "taking over, with the files that there were then");
                        break (survey, earlier);
                    }
                }
                _ => {}
            }
            // The run's answer is not the one that is asked for, so this is a repeat.
            crate::scans::discard(&root.scan).await?;
            *root = Root::open(client, name, options).await?;
        };
        root.attend();
        let Survey { peers, mut listings, .. } = survey;
        let shared = Arc::new(Shared {
            client: client.clone(),
            name: name.clone(),
            options: options.clone(),
            root: root.scan.clone(),
            peers,
            absences: Notify::new(),
            jobs: snapshot.jobs,
            room: Room::new(options.buffer_bytes, options.extras.scratch.clone()),
            runtime: Handle::current(),
            readings: TaskTracker::new(),
            ids_in_use: Mutex::default(),
            went_well: Mutex::default(),
            ending: root.ending.clone(),
        });
        let mut tables = BTreeMap::new();
        for table in &snapshot.tables {
            let listings = listings.remove(&table.name).unwrap_or_default();
            tables.insert(
                table.name.clone(),
                Table::new(shared.clone(), table.clone(), listings)?.into(),
            );
        }
        Ok(Opened { shared, snapshot, tables })
    }

    async fn end(&mut self, forgets: bool) {
        let Self { client, name, root, opened, .. } = self;
        let readings =
            opened.as_ref().map_or_else(TaskTracker::new, |it| it.shared.readings.clone());
        readings.close();
        let ended = async {
            let (was_ours, ()) = tokio::join!(root.close(name, forgets), readings.wait());
            let went_well =
                opened.as_ref().is_some_and(|it| *it.shared.went_well.lock() == Some(true));
            match was_ours? {
                true if forgets => name.forget(client).await.map(drop),
                true if !name.is_anonymous() => {
                    name.clear_up(client, root.scan.number(), went_well).await
                }
                _ => Ok(()),
            }
        };
        let ended = tokio::time::timeout(ENDING_TIMEOUT, ended).await;
        if let Err(error) = ended.context("the coordinators do not answer").flatten() {
            tracing::warn!(query = ?name.root_id(), error = format!("{error:#}"), "cannot end the query's scans");
        }
    }
}

/// A partial answer is only for a command that accepts it.
fn has_enough_replicas(snapshot: &wire::Snapshot, options: &QueryOptions) -> bool {
    let holders = snapshot.holders().into_iter().filter(|name| *name != LOCAL_REPLICA).count();
    options.replicas.map_or(snapshot.left_out.is_empty(), |needed| holders >= needed)
}

impl Drop for Query {
    fn drop(&mut self) {
        self.root.ending.has_begun.cancel();
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query").field(&self.root.scan).finish()
    }
}
