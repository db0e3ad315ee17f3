//! A coordinator on its simulated machine.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use allot_server::seams::Machine;
use anyhow::Result;
use fastrand::Rng;
use futures::FutureExt;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::machine::Interface;
use crate::machine::disk::Disk;
use crate::machine::network::{Harm, Host, Hosts, Network};
use crate::machine::process::Process;
use crate::machine::scheduler::Scheduler;
use crate::machine::threads::Tasks;
use crate::setting::Setting;

/// A fault takes the turn of a process that it strikes, so that two on one process do not mix.
pub struct Target {
    pub process: Rc<Process>,
    pub turn: Mutex<()>,
}

pub struct Node {
    pub target: Target,
    pub disk: Disk,
    /// What it starts with next.
    pub settings: Rc<NodeSettings>,
}

pub struct NodeSettings {
    pub id: Cell<u64>,
    pub holds_rules: Cell<bool>,
}

impl Target {
    pub(super) fn new(process: Rc<Process>) -> Self {
        Self { process, turn: Mutex::default() }
    }
}

impl Node {
    pub(super) fn start(
        scheduler: &Scheduler,
        setting: &Setting,
        host: Host,
        dice: &mut Rng,
    ) -> Self {
        let disk = Disk::new(setting.sync_time, setting.wal_records, dice.fork());
        let machine = Machine {
            network: Arc::new(Interface { network: scheduler.network.clone(), host }),
            drive: Arc::new(disk.clone()),
            threads: Arc::new(Tasks(disk.clone())),
        };
        let (id, holds_rules) = (Cell::new(host.into()), setting.holds_rules.into());
        let settings = Rc::new(NodeSettings { id, holds_rules });
        let (own, setting, network) =
            (settings.clone(), setting.clone(), scheduler.network.clone());
        let process = Process::new(format!("node{host}"), host, move |_, stop| {
            let address = Interface::address_of(host).to_string();
            let mut config = allot_server::Config::new(own.id.get(), "data".into(), address);
            config.election_timeout = setting.election_timeout;
            (config.snapshot_entries, config.thresholds) =
                (setting.snapshot_entries, setting.thresholds);
            (config.hold_rules, config.log_digests) = (own.holds_rules.get().then_some(1), true);
            let unlisted = (setting.nodes == 1).then(|| Unlisted::new(&network, host));
            serve(machine.clone(), config, unlisted, stop).boxed_local()
        });
        Self { target: Target::new(scheduler.start(process)), disk, settings }
    }

    pub fn name(&self) -> &str {
        &self.target.process.name
    }

    pub fn host(&self) -> Host {
        self.target.process.host
    }
}

/// A node that is alone takes a new port, and names it only once it has ended the leases of earlier clients.
/// Here its port is known and those clients live on, so they are refused until this is dropped.
struct Unlisted(Network);

impl Unlisted {
    /// No fault has this number.
    const RULE: u64 = u64::MAX;

    fn new(network: &Network, host: Host) -> Self {
        network.harm(Self::RULE, Hosts::ALL, Hosts::of([host]), Harm::Refusal);
        Self(network.clone())
    }
}

impl Drop for Unlisted {
    fn drop(&mut self) {
        self.0.heal(Self::RULE);
    }
}

/// A node that is alone comes with `unlisted`.
async fn serve(
    machine: Machine,
    config: allot_server::Config,
    unlisted: Option<Unlisted>,
    stop: CancellationToken,
) -> Result<()> {
    let node = match unlisted {
        Some(_until_started) => allot_server::Node::start_alone_on(machine, config, &[]).await?.0,
        None => allot_server::Node::start_on(machine, config).await?,
    };
    Ok(node.run(stop.cancelled()).await?)
}
