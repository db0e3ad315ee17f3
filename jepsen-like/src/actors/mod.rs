//! The clients. Each plays one role with nothing but the client crate, and records every call that it
//! makes and how that ended. None repeats a call, so a refusal that smells of a repeat is the cluster's fault.

mod counter;
mod data;
mod holds;
mod initiator;
mod replica;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use allot_client::{Client, ClientOptions, Error, ErrorKind, QuotaChange};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::checkers::quotas::{MOVE_QUOTA, REF_QUOTA, STORAGE as CONTENDED};
use crate::history::{Call, Event, Micros, Outcome, Record, Reply, Workload};
pub use data::Data;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Prober,
    Reader,
    Initiator(Workload),
    /// It is named after the storage that it reads.
    Replica(String),
    /// Takes refs and moves on overlapping storages, and moves files.
    Mover,
    /// Keeps one storage under so many refs that only its quota lets a move in.
    Crowd,
    /// Finishes abandoned moves.
    Adopter,
}

impl Role {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Prober => "prober",
            Self::Reader => "reader",
            Self::Initiator(_) => "initiator",
            Self::Replica(_) => "replica",
            Self::Mover => "mover",
            Self::Crowd => "crowd",
            Self::Adopter => "adopter",
        }
    }

    pub fn is_struck(&self) -> bool {
        matches!(self, Self::Initiator(_) | Self::Replica(_) | Self::Mover | Self::Adopter)
    }

    /// Whether it brings new work, and so must end before the others can run out of it.
    pub fn finishes(&self) -> bool {
        matches!(self, Self::Initiator(_) | Self::Mover | Self::Crowd)
    }
}

/// The prober comes first, which puts it on the first host.
pub fn cast(workload: Workload) -> Vec<Role> {
    let mut cast = vec![Role::Prober, Role::Reader, Role::Reader];
    let kinds_of_scan = [Workload::Scans, Workload::Moving].into_iter();
    cast.extend(kinds_of_scan.filter(|&kind| workload.has(kind)).map(Role::Initiator));
    if workload.has_scans() {
        cast.extend(data::STORAGES.map(|name| Role::Replica(name.into())));
    }
    if workload.has_moves() {
        cast.extend([Role::Mover, Role::Mover, Role::Mover, Role::Adopter, Role::Adopter]);
    }
    cast.extend(workload.has(Workload::Holds).then_some(Role::Crowd));
    cast
}

/// Makes the files and sets the quotas, before any client starts.
pub async fn prepare(client: &Client, data: &Data) -> Result<()> {
    data.create()?;
    let quotas = |change: QuotaChange| change.ref_quota(REF_QUOTA).move_quota(MOVE_QUOTA);
    client.set_quotas(quotas(QuotaChange::of_defaults())).await?;
    client.set_quotas(quotas(QuotaChange::of_storage(CONTENDED))).await?;
    Ok(client.set_quotas(counter::set_to(0)).await?)
}

/// The scans that have not ended, and the storages that are held or awaited, in words.
pub async fn unfinished_work(client: &Client) -> Result<Vec<String>> {
    let mut left = Vec::new();
    for scan in client.scans().await? {
        let waiting_for = client.scan(&scan.id).await?.report().await?.waiting_for;
        left.extend(waiting_for.map(|what| format!("scan {}, which waits for {what}", scan.id)));
    }
    for storage in client.storages().await?.storages {
        left.extend(
            client.storage(&storage.name).await?.holds.iter().map(|hold| format!("{hold:?}")),
        );
    }
    Ok(left)
}

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub name: String,
    /// How often a process of this name has been started.
    pub start: u32,
    pub role: Role,
    pub seed: u64,
    pub position: usize,
    pub endpoints: Vec<String>,
    pub data: Data,
    /// Its pauses last this many times as long as usual.
    pub leisure: u32,
}

/// Where a client's records go, and the clock that all the run's records share.
pub trait Witness {
    fn now(&self) -> Micros;

    fn record(&self, record: Record);
}

struct Actor<'a> {
    orders: Orders,
    client: Client,
    witness: &'a dyn Witness,
    dice: RefCell<fastrand::Rng>,
    calls: Cell<u64>,
    closing_time: CancellationToken,
}

/// At closing time a role that brings new work finishes what it has begun, and returns.
pub async fn act(
    orders: Orders,
    options: ClientOptions,
    witness: &dyn Witness,
    closing_time: CancellationToken,
) -> Result<()> {
    let mut endpoints = orders.endpoints.clone();
    endpoints.rotate_left(orders.position % orders.endpoints.len());
    let options = options.insecure(true).connect_timeout(Duration::from_secs(600));
    let client = Client::connect_with(endpoints, options).await?;
    let seed =
        orders.seed.rotate_left(32) ^ (orders.position as u64) << 16 ^ u64::from(orders.start);
    let dice = RefCell::new(fastrand::Rng::with_seed(seed));
    let actor = Actor { orders, client, witness, dice, calls: Cell::new(0), closing_time };
    match &actor.orders.role {
        Role::Prober => actor.count_up().await,
        Role::Reader => actor.read_counter().await,
        Role::Initiator(workload) => actor.initiate(*workload).await,
        Role::Replica(storage) => actor.serve_scans(storage).await?,
        Role::Mover => actor.hold_and_move().await?,
        Role::Crowd => actor.crowd().await?,
        Role::Adopter => actor.adopt_moves().await?,
    }
    actor.client.close().await;
    Ok(())
}

impl Actor<'_> {
    /// `making` must do nothing until it is awaited.
    async fn call<T>(
        &self,
        call: Call,
        making: impl Future<Output = Result<T, Error>>,
        describe: impl FnOnce(&T) -> Reply,
    ) -> Result<T, Error> {
        let op = self.invoke(call);
        let result = making.await;
        self.complete(op, result.as_ref().map(describe));
        result
    }

    fn invoke(&self, call: Call) -> u64 {
        self.calls.update(|calls| calls + 1);
        self.record(Event::Invoked { op: self.calls.get(), call });
        self.calls.get()
    }

    fn complete(&self, op: u64, result: Result<Reply, &Error>) {
        let outcome = match result {
            Ok(reply) => Outcome::Succeeded(reply),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Outcome::Unknown,
            Err(error) => {
                Outcome::Failed { kind: format!("{:?}", error.kind()), why: error.to_string() }
            }
        };
        self.record(Event::Returned { op, outcome });
    }

    fn record(&self, event: Event) {
        self.witness.record(Record { at: self.witness.now(), process: self.process(), event });
    }

    fn process(&self) -> String {
        format!("{}.{}", self.orders.name, self.orders.start)
    }

    fn is_open(&self) -> bool {
        !self.closing_time.is_cancelled()
    }

    fn roll(&self, range: Range<u64>) -> u64 {
        self.dice.borrow_mut().u64(range)
    }

    async fn pause(&self, millis: Range<u64>) {
        tokio::time::sleep(Duration::from_millis(self.roll(millis)) * self.orders.leisure).await;
    }
}

fn done<T>(_: &T) -> Reply {
    Reply::Done
}
