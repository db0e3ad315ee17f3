//! The network, the disk and the threads that a node runs on.

use std::sync::Arc;

use allot_transport::{Network, Tcp};

use crate::disk::Rocks;
use crate::disk::drive::Drive;
use crate::threads::{SystemThreads, Threads};

/// By default the real one.
#[derive(Clone)]
pub struct Machine {
    /// For every connection, in or out.
    pub network: Arc<dyn Network>,
    /// For the data directory.
    pub drive: Arc<dyn Drive>,
    /// For all work that blocks.
    pub threads: Arc<dyn Threads>,
}

impl Default for Machine {
    fn default() -> Self {
        Self { network: Arc::new(Tcp), drive: Arc::new(Rocks), threads: Arc::new(SystemThreads) }
    }
}
