//! The cluster and its clients in one run, and the ways to tell whether they work.

mod node;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use allot_chaos::actors::{self, Data, Orders, Role};
use allot_chaos::history::{Event, Micros};
use allot_client::{Client, ClientOptions, ScanOptions, cluster};
use anyhow::{Context, Result};
use fastrand::Rng;
use futures::FutureExt;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::journal::{self, Scribe, facts};
use crate::machine::Interface;
use crate::machine::clock::now;
use crate::machine::network::{Host, Network};
use crate::machine::process::Process;
use crate::machine::scheduler::Scheduler;
use crate::setting::Setting;
pub use node::{Node, Target};
pub use waits::{HARNESS, PATIENCE, hang, holds_within, is_broken, patiently, wait_for};

pub const HARNESS_HOST: Host = 0;
const STATUS_INTERVAL: Duration = Duration::from_millis(100);
/// Together they are two chunks of a snapshot and a little more.
const BALLAST_SCANS: usize = 36;
const BALLAST_BYTES: usize = 60_000;

pub struct World {
    pub setting: Setting,
    pub network: Network,
    pub nodes: Vec<Node>,
    pub clients: Vec<(Role, Target)>,
    pub admin: cluster::Admin,
    /// Held while a member is replaced or repaired. The loss of a second one then could be for good.
    pub changing: Mutex<()>,
}

impl World {
    pub async fn create(
        scheduler: &Scheduler,
        setting: Setting,
        data: Data,
        dice: &mut Rng,
    ) -> Result<Self> {
        let network = scheduler.network.clone();
        let nodes = (1..=setting.nodes).map(|host| Node::start(scheduler, &setting, host, dice));
        let mut world = Self {
            nodes: nodes.collect(),
            admin: cluster::Admin::new(endpoints(&setting), options(&network, HARNESS_HOST))?,
            clients: Vec::new(),
            changing: Mutex::default(),
            network,
            setting,
        };
        let are_up = || facts(|facts| facts.started_at.len()) == world.nodes.len();
        wait_for("the nodes to start", are_up).await;
        if world.nodes.len() > 1 {
            world.admin.init().await.context("the cluster did not start")?;
        }
        let client = world.connect().await?;
        actors::prepare(&client, &data).await?;
        for number in 0..BALLAST_SCANS * usize::from(world.setting.has_ballast) {
            let options = ScanOptions::new(1).spec(vec![number as u8; BALLAST_BYTES]);
            client.start_scan(&format!("ballast{number}"), options).await?.cancel().await?;
            sleep(STATUS_INTERVAL).await;
        }
        client.close().await;
        for (position, role) in actors::cast(world.setting.workload).into_iter().enumerate() {
            let process = world.client(position, role.clone(), data.clone());
            world.clients.push((role, Target::new(scheduler.start(process))));
        }
        Ok(world)
    }

    fn client(&self, position: usize, role: Role, data: Data) -> Process {
        let Setting { seed, nodes, leisure, lease, .. } = self.setting;
        let (name, host) = (format!("{}{position}", role.name()), nodes + 1 + position as Host);
        let (endpoints, options) =
            (endpoints(&self.setting), options(&self.network, host).lease(lease));
        Process::new(name.clone(), host, move |start, closing_time| {
            let (name, role, endpoints, data) =
                (name.clone(), role.clone(), endpoints.clone(), data.clone());
            let orders = Orders { name, start, role, seed, position, endpoints, data, leisure };
            actors::act(orders, options.clone(), &Scribe, closing_time).boxed_local()
        })
    }

    async fn connect(&self) -> Result<Client> {
        let options = options(&self.network, HARNESS_HOST).connect_timeout(PATIENCE);
        Ok(Client::connect_with(endpoints(&self.setting), options).await?)
    }

    /// Whether a client in this role has succeeded with a call that it made after this time.
    pub fn is_served_after(&self, role: &Role, time: Micros) -> bool {
        let mut clients = self.clients.iter().filter(|(own, _)| own == role);
        facts(|facts| clients.any(|(_, it)| facts.served_from.get(&it.process.name) > Some(&time)))
    }

    /// Waits until a write and a read have been served. A follower may still lag, and meet the next fault so.
    pub async fn recover(&self) {
        let healed = now();
        let is_served =
            || [Role::Prober, Role::Reader].iter().all(|it| self.is_served_after(it, healed));
        wait_for("a write and a read to be served", is_served).await;
    }

    /// Waits until every node is well, and has all that any had applied.
    pub async fn catch_up(&self) {
        let (mut goal, mut last) = (None, None);
        let waiting = async {
            loop {
                let status = last.insert(self.admin.status().await);
                let is_well = status.problems.iter().all(|it| it.contains("elections within"));
                let applied = status.nodes.iter().map(|node| node.applied_index);
                if is_well && applied.clone().min() >= *goal.get_or_insert(applied.max()) {
                    return;
                }
                sleep(STATUS_INTERVAL).await;
            }
        };
        // A node that is alone gives out no address, which a status takes for a problem.
        if self.nodes.len() > 1 && patiently(waiting).await.is_none() {
            hang(&format!("the nodes to catch up: {last:?}"));
        }
    }

    /// Lets all work end.
    pub async fn finish(&self) -> Result<()> {
        let finishing =
            || self.clients.iter().filter(|(role, _)| role.finishes()).map(|it| &it.1.process);
        finishing().for_each(|process| process.ask_to_stop());
        wait_for("the clients to finish", || finishing().all(|it| !it.is_running())).await;
        let (client, mut left) = (self.connect().await?, Vec::new());
        let idle = async {
            loop {
                match actors::unfinished_work(&client).await {
                    Ok(work) if work.is_empty() => return,
                    work => left = work.unwrap_or_else(|error| vec![error.to_string()]),
                }
                sleep(STATUS_INTERVAL).await;
            }
        };
        if patiently(idle).await.is_none() {
            hang(&format!("the end of {}", left.join(", ")));
        }
        self.catch_up().await;
        if !is_broken() {
            journal::note(HARNESS, Event::Settled);
        }
        Ok(())
    }
}

fn endpoints(setting: &Setting) -> Vec<String> {
    (1..=setting.nodes).map(|host| Interface::address_of(host).to_string()).collect()
}

fn options(network: &Network, host: Host) -> ClientOptions {
    ClientOptions::default().network(Arc::new(Interface { network: network.clone(), host }))
}
