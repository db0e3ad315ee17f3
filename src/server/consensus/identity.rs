//! Who this node is, and how it comes to belong to a cluster.
//!
//! A data directory gets a random id when it is made, and the cluster's members are recorded with
//! those ids. A node joins the first cluster that calls it by that id. A wiped node has a new one,
//! so it can neither vote as its former self nor be talked to as if it still had its log.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use allot_proto::internal;
use allot_proto::v1::Member;

use crate::disk::Disk;
use crate::error::{REPLACE_IT, RESTORE_IT};

/// Clear of the ids that people choose, and short enough to read. A cluster refuses one that it has had.
const PICKED_IDS: Range<u64> = 100_000_000..1_000_000_000;

pub(crate) struct Identity {
    pub member: Member,
    cluster_id: OnceLock<String>,
    /// Whether a cluster has taken it for a member that it is not.
    is_mistaken: AtomicBool,
    admitting: parking_lot::Mutex<()>,
    disk: Arc<Disk>,
}

impl Identity {
    /// Blocks. With no id given, the node takes that of its data directory, or picks one for it.
    pub fn open(disk: Arc<Disk>, given_id: Option<u64>, address: String) -> io::Result<Self> {
        let stored = match disk.identity()? {
            Some(stored) => stored,
            None => {
                let node_id = given_id.unwrap_or_else(|| fastrand::u64(PICKED_IDS));
                let directory_id = uuid::Uuid::new_v4().simple().to_string();
                let new = internal::Identity { node_id, directory_id, ..Default::default() };
                disk.set_identity(&new)?;
                new
            }
        };
        let node_id = given_id.unwrap_or(stored.node_id);
        if stored.node_id != node_id {
            return Err(io::Error::other(format!(
                "it belongs to node {}, and this is node {node_id}. A node cannot start from another's \
                 data. Mend `id` or `data_dir`, or {REPLACE_IT}",
                stored.node_id
            )));
        }
        let admitted = !stored.cluster_id.is_empty();
        // A copy that ran beside the original would vote a second time under its id.
        if admitted && stored.address != address {
            return Err(io::Error::other(format!(
                "it belongs to the member at {}, and this node advertises {address}. To move one \
                 member, point its host name at the new machine, or {REPLACE_IT}. That needs a \
                 quorum, so if most members have new addresses, {RESTORE_IT}",
                stored.address
            )));
        }
        Ok(Self {
            is_mistaken: AtomicBool::new(false),
            member: Member { id: node_id, address, directory_id: stored.directory_id },
            cluster_id: if admitted { stored.cluster_id.into() } else { OnceLock::new() },
            admitting: parking_lot::Mutex::new(()),
            disk,
        })
    }

    /// None until the node is admitted.
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(String::as_str)
    }

    /// For a node that has no cluster.
    pub fn why_outside(&self) -> &'static str {
        match self.is_mistaken.load(Ordering::Relaxed) {
            true => "it lacks the data directory of the member at its address. See `allot status`",
            false => {
                "it belongs to no cluster yet. Run `allot cluster init`, or `allot member add`"
            }
        }
    }

    /// Checks that a caller means this node, and joins its cluster if the node has none.
    pub async fn admit(
        self: &Arc<Self>,
        cluster_id: &str,
        directory_id: &str,
    ) -> Result<(), String> {
        let id = self.member.id;
        if directory_id != self.member.directory_id || cluster_id.is_empty() {
            // A call from its own cluster has only gone astray, and this node's data is as it should be.
            let is_astray = self.cluster_id() == Some(cluster_id);
            if !is_astray && !self.is_mistaken.swap(true, Ordering::Relaxed) {
                tracing::warn!(
                    "a cluster has a member at this address, whose data directory this is not. To \
                     take that member's place, a node needs a new id, an empty data directory and \
                     `allot member replace`"
                );
            }
            return Err(format!(
                "node {id} does not have the data directory that joined the cluster"
            ));
        }
        if self.cluster_id().is_none() {
            let (this, cluster_id) = (self.clone(), cluster_id.to_owned());
            let joined = self.disk.blocking(move |_| this.join(cluster_id)).await;
            joined.map_err(|error| format!("node {id} cannot record its cluster: {error}"))?;
        }
        if self.cluster_id() != Some(cluster_id) {
            return Err(format!("node {id} belongs to another cluster"));
        }
        Ok(())
    }

    fn join(&self, cluster_id: String) -> io::Result<()> {
        let _admitting = self.admitting.lock();
        if self.cluster_id().is_none() {
            let Member { id: node_id, address, directory_id } = self.member.clone();
            let stored = internal::Identity { node_id, directory_id, cluster_id, address };
            self.disk.set_identity(&stored)?;
            tracing::info!(cluster = stored.cluster_id, "joined a cluster");
            self.cluster_id.get_or_init(|| stored.cluster_id);
        }
        Ok(())
    }
}
