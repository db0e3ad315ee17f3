//! The cluster and its clients in one run, and the ways to tell whether they work.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_chaos::actors::{self, Data, Orders, Role};
use allot_chaos::history::{Event, Facts, Micros};
use allot_client::{Client, ClientOptions, cluster};
use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::disk::Disk;
use crate::network::{self, CLIENTS, Host, NODES};
use crate::process::Process;
use crate::recorder::Recorder;
use crate::sandbox::{SCRATCH, Trial};

const HARNESS: &str = "harness";
/// What takes longer than this, with no fault in its way, has hung.
pub const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Well below the silence that starts an election.
const STALL: Duration = Duration::from_millis(200);
const SNAPSHOT_ENTRIES: u32 = 100;
/// Words of a problem in the status that the faults cause on purpose, and that outlasts them.
const FREQUENT_ELECTIONS: &str = "elections within";

/// A fault locks the process that it strikes, so two on one process take turns.
pub struct Node {
    pub host: Host,
    /// It changes when the node is replaced.
    pub id: Rc<Cell<u64>>,
    pub process: Mutex<Process>,
    /// There if some fault needs it.
    pub disk: Option<Disk>,
}

pub struct World {
    pub recorder: Arc<Recorder>,
    pub nodes: Vec<Node>,
    pub clients: Vec<(Role, Mutex<Process>)>,
    /// Held while a member is replaced or repaired. The loss of a second one then would be for good.
    pub changing: Mutex<()>,
}

impl World {
    pub async fn create(trial: &Trial) -> Result<Self> {
        let recorder = Arc::new(Recorder::create(&trial.dir)?);
        recorder.note(HARNESS, Event::Began { seed: trial.seed, workload: trial.workload });
        tokio::spawn(note_stalls(recorder.clone()));
        network::create().await?;
        let nodes = NODES.iter().map(|&host| Node::start(host, trial, &recorder));
        let mut world = Self {
            nodes: nodes.collect::<Result<_>>()?,
            recorder,
            clients: Vec::new(),
            changing: Mutex::default(),
        };
        world.found().await.with_context(|| format!("see the logs in {}", trial.dir.display()))?;
        let data = Data(Path::new(SCRATCH).join("data"));
        actors::prepare(&Self::connect().await?, &data).await?;

        for (position, role) in actors::cast(trial.workload).into_iter().enumerate() {
            let (seed, clock) = (trial.seed, world.recorder.clock);
            let (name, program) = (client_name(&role, position), std::env::current_exe()?);
            let (own_name, own_role, data) = (name.clone(), role.clone(), data.clone());
            let process = Process::spawn(name, &world.recorder, move |start| {
                let (name, role) = (own_name.clone(), own_role.clone());
                let (endpoints, data) = (NODES.map(Host::endpoint).into(), data.clone());
                let orders =
                    Orders { name, start, role, seed, position, endpoints, data, leisure: 1 };
                let mut command = CLIENTS[position % CLIENTS.len()].command();
                command
                    .arg(&program)
                    .arg("client")
                    .arg(serde_json::json!((orders, clock)).to_string());
                command
            })?;
            world.clients.push((role, Mutex::new(process)));
        }
        Ok(world)
    }

    async fn found(&self) -> Result<()> {
        let are_up_or_down = async || {
            self.check_alive().await.ok()?;
            let nodes = Self::status().await?.nodes;
            let are_up = nodes.iter().all(|node| node.role == cluster::Role::Uninitialized);
            (are_up || self.facts(|facts| facts.is_broken)).then_some(())
        };
        poll(PATIENCE, are_up_or_down).await;
        Self::admin()?.init().await.context("the cluster did not start")
    }

    pub fn note(&self, event: Event) {
        self.recorder.note(HARNESS, event);
    }

    pub fn facts<T>(&self, read: impl FnOnce(&Facts) -> T) -> T {
        read(&self.recorder.facts.lock())
    }

    /// Waits until each client in this role has succeeded with a call invoked after this time.
    pub async fn served_after(&self, role: &Role, time: Micros) -> bool {
        let clients = self.clients.iter().enumerate().filter(|(_, (own, _))| own == role);
        let names: Vec<_> = clients.map(|(position, _)| client_name(role, position)).collect();
        let are_served = |facts: &Facts| {
            names.iter().all(|name| facts.served_from.get(name).is_some_and(|&from| from > time))
        };
        poll(PATIENCE, async || self.facts(are_served).then_some(())).await.is_some()
    }

    pub async fn status() -> Option<cluster::Status> {
        Some(Self::admin().ok()?.status().await)
    }

    pub fn admin() -> Result<cluster::Admin> {
        Ok(cluster::Admin::new(NODES.map(Host::endpoint), ClientOptions::default().insecure(true))?)
    }

    async fn connect() -> Result<Client> {
        let options = ClientOptions::default().insecure(true).connect_timeout(PATIENCE);
        Ok(Client::connect_with(NODES.map(Host::endpoint), options).await?)
    }

    /// Waits until clients are served, and every node has all that any had applied.
    pub async fn recover(&self) {
        let now = self.recorder.clock.now();
        for role in [Role::Prober, Role::Reader] {
            if !self.served_after(&role, now).await {
                return self.hang(&format!("a {} to be served", role.name()));
            }
        }
        let applied = async || {
            let is_well = |status: &cluster::Status| {
                status.problems.iter().all(|problem| problem.contains(FREQUENT_ELECTIONS))
            };
            let status = Self::status().await.filter(is_well)?;
            status.nodes.iter().map(|node| node.applied_index).collect::<Option<Vec<_>>>()
        };
        let mut goal = None;
        let caught_up = async || {
            let applied = applied().await?;
            let goal = goal.get_or_insert(*applied.iter().max()?);
            applied.iter().all(|index| index >= goal).then_some(())
        };
        if poll(PATIENCE, caught_up).await.is_none() {
            self.hang(&format!("the nodes to catch up: {:?}", Self::status().await));
        }
    }

    pub async fn check_alive(&self) -> Result<()> {
        let clients = self.clients.iter().map(|(_, process)| process);
        for process in self.nodes.iter().map(|node| &node.process).chain(clients) {
            process.lock().await.check_alive().await?;
        }
        Ok(())
    }

    pub async fn finish(&self) -> Result<()> {
        self.check_alive().await?;
        let finishing = self.clients.iter().filter(|(role, _)| role.finishes());
        try_join_all(finishing.map(|(_, process)| self.let_finish(process))).await?;
        if self.facts(|facts| facts.is_broken) {
            return Ok(());
        }
        let (client, mut left) = (Self::connect().await?, Vec::new());
        let is_idle = async || {
            left = actors::unfinished_work(&client).await.ok()?;
            left.is_empty().then_some(())
        };
        if poll(PATIENCE, is_idle).await.is_none() {
            self.hang(&format!("the end of {}", left.join(", ")));
        }
        self.recover().await;
        self.check_alive().await?;
        self.note(Event::Settled);
        Ok(())
    }

    async fn let_finish(&self, process: &Mutex<Process>) -> Result<()> {
        let mut process = process.lock().await;
        let limit = if self.facts(|facts| facts.is_broken) { PATIENCE / 10 } else { PATIENCE };
        match timeout(limit, process.wait()).await.ok().transpose()? {
            None => self.hang(&format!("{} to finish its work", process.name)),
            Some(ended) if !ended.0.success() => process.note_crash(ended),
            Some(_) => {}
        }
        Ok(())
    }

    pub fn hang(&self, waiting_for: &str) {
        self.note(Event::Hung { waiting_for: waiting_for.into() });
    }
}

impl Node {
    fn start(host: Host, trial: &Trial, recorder: &Arc<Recorder>) -> Result<Self> {
        let dir = Path::new(SCRATCH).join(host.name());
        fs::create_dir(&dir)?;
        let needs_fuse = trial.faults.iter().any(|kind| kind.needs_fuse());
        let disk = needs_fuse.then(|| Disk::mount(&dir)).transpose()?;
        let (id, allot) = (Rc::new(Cell::new(host.0.into())), trial.allot.clone());
        let own_id = id.clone();
        let process = Process::spawn(host.name(), recorder, move |_| {
            let (mut command, id) = (host.command(), own_id.get());
            command.arg(&allot).args(["serve", "--listen", &host.endpoint(), "--insecure"]);
            command.arg(format!("--id={id}")).arg("--data-dir").arg(dir.join(data_dir(id)));
            command.arg(format!("--snapshot-entries={SNAPSHOT_ENTRIES}"));
            command.env("ALLOT_LOG", "info,openraft=off,allot_server::state_machine=debug");
            command.env("ALLOT_LOG_DIGESTS", "true");
            command
        })?;
        Ok(Self { host, id, process: Mutex::new(process), disk })
    }
}

/// Its name on the node's disk.
pub fn data_dir(member: u64) -> String {
    format!("data{member}")
}

fn client_name(role: &Role, position: usize) -> String {
    format!("{}{position}", role.name())
}

async fn note_stalls(recorder: Arc<Recorder>) {
    loop {
        let before = Instant::now();
        sleep(POLL_INTERVAL).await;
        if before.elapsed() > STALL {
            recorder.note(HARNESS, Event::MachineStalled);
        }
    }
}

/// None if the check has found nothing within the limit.
pub async fn poll<T>(limit: Duration, mut check: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let polling = async {
        loop {
            match check().await {
                Some(found) => return found,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    };
    timeout(limit, polling).await.ok()
}
