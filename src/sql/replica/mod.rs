//! A replica that stays up, and takes part in each query on its tables.
//!
//! It trusts an initiator to compute, and with nothing else: a request names a table, never a path.

mod columns;
mod listing;
mod parquet;
mod runs;
mod shelves;
mod task;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use allot_client::{Client, ErrorKind, Executor, ExecutorOptions};
use allot_data::Scratch;
use allot_transport::Holder;
use anyhow::{Context, Result, bail, ensure};
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use futures::future::try_join_all;
use object_store::memory::InMemory;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::flight::{Link, Transport, answer_calls};
use crate::roster::{Card, Roster};
use crate::spool::Room;
use crate::wire::{Describe, Description, Health};
use listing::Source;
use shelves::Shelves;

const ROSTER_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct Settings {
    pub name: String,
    /// Where each table's files are.
    pub tables: BTreeMap<String, OsString>,
    pub hashes_contents: bool,
    pub allows_empty: bool,
    pub jobs: usize,
    /// A quarter is for results that wait to be fetched, and the rest for DataFusion.
    pub memory_bytes: usize,
    /// Added to each task, for demonstrations and tests.
    pub pace: Duration,
    pub transport: Transport,
    pub scratch: Scratch,
    /// Where tasks run, so that they delay no ping and no renewal of the lease.
    pub compute: Handle,
}

/// Dropping it stops the replica.
pub struct Server {
    host: Arc<Host>,
    address: SocketAddr,
    _stop: DropGuard,
}

pub(crate) struct Host {
    pub settings: Settings,
    pub shelves: Shelves,
    client: Client,
    sources: BTreeMap<String, Source>,
    executor: Executor,
    engine: Arc<RuntimeEnv>,
    network: Handle,
    runs: Mutex<HashMap<u64, Arc<runs::Run>>>,
    /// By the scan's number.
    scans: Mutex<HashMap<u64, work::Progress>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Server {
    pub async fn start(client: &Client, listener: TcpListener, settings: Settings) -> Result<Self> {
        let address = listener.local_addr()?;
        settings.transport.check_may_listen(address)?;
        let source =
            |(name, place): (&String, _)| Ok((name.clone(), Source::new(name, place, &settings)?));
        let engine = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(GreedyMemoryPool::new(settings.memory_bytes / 4 * 3)))
            .with_disk_manager_builder(DiskManager::builder().with_mode(DiskManagerMode::Disabled))
            .build_arc()?;
        // Files are read through `allot-data`. DataFusion is left with no way to the disk.
        engine.register_object_store(
            ObjectStoreUrl::local_filesystem().as_ref(),
            Arc::new(InMemory::new()),
        );
        let host = Arc::new(Host {
            shelves: Shelves::new(Room::new(settings.memory_bytes / 4, settings.scratch.clone())),
            client: client.clone(),
            sources: settings.tables.iter().map(source).collect::<Result<_>>()?,
            executor: Executor::new(
                ExecutorOptions::default().slots(settings.jobs).threads_per_slot(1),
            )?,
            engine,
            network: Handle::current(),
            runs: Mutex::default(),
            scans: Mutex::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            settings,
        });
        host.spawn(answer_calls(listener, host.clone()));
        Ok(Self { _stop: host.stop.clone().drop_guard(), host, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn card(&self, address: String) -> Card {
        Card { address, tables: self.host.sources.keys().cloned().collect() }
    }

    /// Shows a mistyped folder at once, and reads the footers before the first query needs them.
    pub async fn list_tables(&self) -> Result<()> {
        try_join_all(self.host.sources.values().map(Source::list)).await.map(drop)
    }

    /// Enters the roster, unless its entry there is that of a process that answers, or has more tables.
    pub async fn enrol(&self, card: &Card) -> Result<()> {
        let (Settings { name, transport, .. }, roster) =
            (&self.host.settings, Roster(&self.host.client));
        if let Some(Card { address, tables }) = roster.get(name).await? {
            ensure!(
                address == card.address
                    || Link::new(name, &address, transport)?.health().await.is_err(),
                "replica {name:?} is already running, at {address}. Give each replica a name of its own"
            );
            if let Some(table) = tables.iter().find(|table| !card.tables.contains(table)) {
                bail!(
                    "replica {name:?} has served table {table:?}, and queries would lack its files. Give that \
                     --table again, or first run `allot-sql forget --replica`"
                );
            }
        }
        roster.put(name, card).await.context("cannot enter the roster of replicas")
    }

    /// Enters it again if the entry is lost, as with a backup that is restored. Returns if another process has
    /// taken the name.
    pub async fn stay_enrolled(&self, card: &Card) -> Result<()> {
        let (name, roster) = (&self.host.settings.name, Roster(&self.host.client));
        loop {
            tokio::time::sleep(ROSTER_CHECK_INTERVAL).await;
            match roster.get(name).await {
                Ok(None) => _ = roster.put(name, card).await,
                Ok(Some(other)) if other != *card => match self.enrol(card).await {
                    Err(error) if error.downcast_ref::<allot_client::Error>().is_none() => {
                        bail!("another process, at {}, has taken the name {name:?}", other.address)
                    }
                    _ => {}
                },
                _ => {}
            }
        }
    }

    /// Gives its tasks back. It stays in the roster, so that queries miss it.
    pub async fn stop(self) {
        self.host.stop.cancel();
        self.host.tasks.close();
        self.host.tasks.wait().await;
    }
}

impl Host {
    pub fn health(&self) -> Health {
        Health { scans: self.scans.lock().len() as u64, held_bytes: self.shelves.bytes() }
    }

    pub async fn describe(
        self: &Arc<Self>,
        request: Describe,
        caller: &Option<Holder>,
    ) -> Result<Description, Status> {
        self.check_may_read(caller, &request.tables).await?;
        let run = self.run(&request.run);
        let served = request.tables.iter().filter(|table| self.sources.contains_key(*table));
        let listings = Vec::from_iter(served.map(|table| run.listing(self, table)));
        let listings = try_join_all(listings).await?;
        let mut has_other_files = false;
        for listing in listings.iter().filter(|_| request.is_takeover) {
            let present = self.sources[&listing.described.table].list().await;
            has_other_files |= present.is_ok_and(|present| present.differs_from(listing));
        }
        let listings = listings.iter().map(|listing| listing.described.clone()).collect();
        Ok(Description { listings, jobs: self.settings.jobs as u32, has_other_files })
    }

    /// A table is read under a ref on its name, so whoever may take that may read it.
    async fn check_may_read(
        &self,
        caller: &Option<Holder>,
        tables: &[String],
    ) -> Result<(), Status> {
        let Some(Holder { name, serial, is_admin, .. }) = caller else { return Ok(()) };
        let checked = self.client.check_holder(name, serial, *is_admin, tables.into()).await;
        checked.map_err(|error| match error.kind() {
            ErrorKind::Denied => Status::permission_denied(error.to_string()),
            _ => Status::unavailable(error.to_string()),
        })
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }
}
