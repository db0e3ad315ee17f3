//! The clients. Each is a process that uses only the client crate, and prints every call that it
//! makes and how that ended.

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
use crate::history::{Call, Clock, Event, Outcome, Record, Reply, Workload};
use crate::network::{Host, NODES};

/// Short, so that faults outlast it.
pub const LEASE: Duration = Duration::from_secs(3);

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
pub async fn prepare(client: &Client) -> Result<()> {
    data::create()?;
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
    pub clock: Clock,
}

struct Actor {
    orders: Orders,
    client: Client,
    dice: RefCell<fastrand::Rng>,
    calls: Cell<u64>,
    /// Fires when standard input closes.
    closing_time: CancellationToken,
}

pub async fn act(orders: Orders) -> Result<()> {
    let mut endpoints = NODES.map(Host::endpoint);
    endpoints.rotate_left(orders.position % NODES.len());
    let options = ClientOptions::default()
        .insecure(true)
        .lease(LEASE)
        .connect_timeout(Duration::from_secs(600));
    let client = Client::connect_with(endpoints, options).await?;
    let closing_time = CancellationToken::new();
    let closes = closing_time.clone().drop_guard();
    std::thread::spawn(move || {
        (std::io::copy(&mut std::io::stdin(), &mut std::io::sink()), drop(closes))
    });
    let seed =
        orders.seed.rotate_left(32) ^ (orders.position as u64) << 16 ^ u64::from(orders.start);
    let dice = RefCell::new(fastrand::Rng::with_seed(seed));
    let actor = Actor { orders, client, dice, calls: Cell::new(0), closing_time };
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

impl Actor {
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
        self.print(Event::Invoked { op: self.calls.get(), call });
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
        self.print(Event::Returned { op, outcome });
    }

    fn print(&self, event: Event) {
        let record = Record { at: self.orders.clock.now(), process: self.process(), event };
        println!("{}", serde_json::json!(record));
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
        tokio::time::sleep(Duration::from_millis(self.roll(millis))).await;
    }
}

fn done<T>(_: &T) -> Reply {
    Reply::Done
}
