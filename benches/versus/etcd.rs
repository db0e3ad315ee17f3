//! etcd's side: a claim is a transaction that puts keys under a lease if they are absent, and a commit
//! is one that puts an output if the claim's key is still the one that was put.
//!
//! The callers of a connection are dealt among its packers, each of which has one request in flight.
//! A request nests at most 32 transactions of 32 keys, which etcd's default limits allow.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;

use super::claims::{self, Caller, Load, OUTPUT, Run, Side};
use crate::etcd::{Connection, Etcd, Packer, Put, Txn};
use crate::hosts::Hosts;
use crate::servers::Servers;

/// It outlasts a run, which spares etcd the renewals.
const LEASE_SECONDS: i64 = 3600;
const REFUSED: &str = "a claim was refused";
const TRIAL: Duration = Duration::from_secs(2);

struct Packed {
    etcd: Etcd,
    requests_in_flight: usize,
}

struct Client {
    connection: Connection,
    packers: Vec<Packer>,
    lease: i64,
}

struct Claimer {
    connection: Connection,
    /// A caller that has a request to itself does without.
    packer: Option<Packer>,
    lease: i64,
    round: String,
    name: String,
    next_task: u64,
}

pub async fn run(load: Load, requests_in_flight: usize, time: Duration) -> Result<Run> {
    let etcd = Etcd::start(Hosts::Loopback, "").await?;
    claims::run(Packed { etcd, requests_in_flight }, load, time).await
}

/// For each connection. The most that it tries is one for each caller, which packs nothing.
pub async fn best_requests_in_flight(load: Load) -> Result<usize> {
    let callers = load.callers / load.connections;
    if callers == 1 {
        return Ok(1);
    }
    let (mut best, mut best_rate) = (1, 0.0);
    for requests in [1, 2, 4, 8].into_iter().filter(|&it| it < callers).chain([callers]) {
        let rate = run(load, requests, TRIAL).await?.tasks_per_second();
        if rate > best_rate {
            (best, best_rate) = (requests, rate);
        }
    }
    Ok(best)
}

impl Side for Packed {
    type Connection = Client;
    type Caller = Claimer;

    fn servers(&self) -> &Servers {
        &self.etcd.servers
    }

    /// To the leader, where Allot's clients go too.
    async fn connect(&self) -> Result<Client> {
        let connection = self.etcd.connect(self.etcd.leader().await?)?;
        let lease = connection.open_lease(LEASE_SECONDS).await?;
        let packers = (0..self.requests_in_flight).map(|_| Packer::new(connection.clone()));
        Ok(Client { packers: packers.collect(), connection, lease })
    }

    async fn begin_round(clients: &[Client], load: Load, round: &str) -> Result<Vec<Claimer>> {
        let claimer = |caller: usize| {
            let Client { connection, packers, lease } = &clients[caller % clients.len()];
            let is_shared = packers.len() * clients.len() < load.callers;
            Claimer {
                connection: connection.clone(),
                packer: is_shared.then(|| packers[caller / clients.len() % packers.len()].clone()),
                lease: *lease,
                round: round.into(),
                name: caller.to_string(),
                next_task: 0,
            }
        };
        Ok((0..load.callers).map(claimer).collect())
    }

    async fn end_round(mut claimers: Vec<Claimer>, load: Load, tasks: u64) -> Result<()> {
        claimers.retain(|claimer| claimer.next_task > 0);
        // All at once, so that the conditions are checked where they are nested too.
        let again = claimers.iter_mut().map(|claimer| {
            claimer.next_task = 0;
            claimer.claim(load)
        });
        for claimed in join_all(again).await {
            let is_refused = claimed.is_err_and(|error| error.to_string() == REFUSED);
            ensure!(is_refused, "a second claim was not refused");
        }
        let Claimer { connection, round, .. } = claimers.first().context("no claim")?;
        for (folder, expected) in [("held", tasks), ("done", if load.commits { tasks } else { 0 })]
        {
            let keys = connection.count(&format!("{folder}{round}")).await?;
            ensure!(keys == expected, "etcd has {keys} keys in {folder}, and not {expected}");
        }
        Ok(())
    }
}

impl Claimer {
    async fn send(&self, txn: Txn) -> Result<Option<i64>> {
        match &self.packer {
            Some(packer) => packer.run(txn).await,
            None => Ok(self.connection.run_each(vec![txn]).await?[0]),
        }
    }
}

impl Caller for Claimer {
    async fn claim(&mut self, load: Load) -> Result<()> {
        let tasks = self.next_task..self.next_task + load.tasks_per_claim;
        self.next_task = tasks.end;
        let Self { lease, round, name, .. } = &*self;
        let keys = |folder: &'static str| {
            tasks.clone().map(move |task| format!("{folder}{round}/{name}/{task}"))
        };
        let claims = keys("held").map(|key| Put { key, value: name.clone().into(), lease: *lease });
        let claimed = self.send(Txn::put_if_created(keys("held"), 0, claims)).await?;
        let revision = claimed.context(REFUSED)?;
        if load.commits {
            let outputs = keys("done").map(|key| Put { key, value: OUTPUT.into(), lease: 0 });
            let committed = self.send(Txn::put_if_created(keys("held"), revision, outputs)).await?;
            committed.context("a commit was refused")?;
        }
        Ok(())
    }
}
