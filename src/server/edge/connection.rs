//! What the node knows of one open connection: whose it is, and how much of the node it holds.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use allot_proto::internal::Caller;
use allot_transport::Holder;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::budget::{Budget, Charge, Held, Ticket};

/// Each has buffers that the budget does not count.
pub(super) const CALLS_PER_CONNECTION: usize = 128;

pub(super) struct Connection {
    /// None without TLS.
    pub holder: Option<Holder>,
    /// Set once it has shown itself to be a peer's, an admin's or that of a client with a ticket.
    pub is_known: Arc<AtomicBool>,
    pub ticket: Mutex<Option<Ticket>>,
    pub calls: Arc<Semaphore>,
    /// Lets one request arrive for which there is no room.
    pub arrival_pass: Arc<Semaphore>,
    held: Arc<Held>,
}

impl Connection {
    pub fn new(holder: Option<Holder>, is_known: Arc<AtomicBool>) -> Self {
        let calls = Arc::new(Semaphore::new(CALLS_PER_CONNECTION));
        let (arrival_pass, ticket) = (Arc::new(Semaphore::new(1)), Mutex::new(None));
        Self { holder, is_known, ticket, calls, arrival_pass, held: Arc::default() }
    }

    pub fn of<T>(request: &tonic::Request<T>) -> Arc<Self> {
        request.extensions().get::<Arc<Self>>().expect("every call passes the gate").clone()
    }

    pub fn caller(&self) -> Option<Caller> {
        self.holder.as_ref().map(caller_of)
    }

    /// It starts at nothing.
    pub fn charge(&self, budget: &Budget) -> Charge {
        Charge::new(&self.held, budget)
    }
}

pub(super) fn caller_of(holder: &Holder) -> Caller {
    Caller { name: holder.name.clone(), admin: holder.is_admin, serial: holder.serial.clone() }
}
