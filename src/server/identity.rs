//! Who this node is, and how it comes to belong to a cluster.
//!
//! A data directory gets a random id when it is made, and the cluster's members are recorded with
//! those ids. A node joins the first cluster that calls it by that id. A wiped node has a new one,
//! so it can neither vote as its former self nor be talked to as if it still had its log.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, OnceLock};

use allot_proto::internal as wire;
use allot_proto::v1::{self, ErrorCode, Member};
use openraft::errors::{InitializeError, RaftError};

use crate::raft::{Raft, locations};
use crate::storage::{Disk, blocking};

const KEY: &str = "identity";
const FEWEST_MEMBERS: usize = 3;

pub(crate) struct Identity {
    pub member: Member,
    cluster_id: OnceLock<String>,
    admitting: parking_lot::Mutex<()>,
    disk: Arc<Disk>,
}

impl Identity {
    /// Blocks.
    pub fn open(disk: Arc<Disk>, node_id: u64, address: String) -> io::Result<Self> {
        let stored = match disk.get::<wire::Identity>(KEY)? {
            Some(stored) => stored,
            None => {
                let directory_id = uuid::Uuid::new_v4().simple().to_string();
                let new = wire::Identity { node_id, directory_id, cluster_id: String::new() };
                disk.put_synced(KEY, &new)?;
                new
            }
        };
        if stored.node_id != node_id {
            return Err(io::Error::other(format!(
                "it belongs to node {}, and this is node {node_id}",
                stored.node_id
            )));
        }
        let admitted = !stored.cluster_id.is_empty();
        Ok(Self {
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

    /// Checks that a caller means this node, and joins its cluster if the node has none.
    pub async fn admit(
        self: &Arc<Self>,
        cluster_id: &str,
        directory_id: &str,
    ) -> Result<(), String> {
        let id = self.member.id;
        if directory_id != self.member.directory_id || cluster_id.is_empty() {
            return Err(format!(
                "node {id} does not have the data directory that joined the cluster"
            ));
        }
        if self.cluster_id().is_none() {
            let (this, cluster_id) = (self.clone(), cluster_id.to_owned());
            let joined = blocking(move || this.join(cluster_id)).await;
            joined.map_err(|error| format!("node {id} cannot record its cluster: {error}"))?;
        }
        if self.cluster_id() != Some(cluster_id) {
            return Err(format!("node {id} belongs to another cluster"));
        }
        Ok(())
    }

    /// Founds a cluster. Its id is made from the members', so a repeat, also on another of them,
    /// founds the same one.
    pub async fn found(
        self: &Arc<Self>,
        raft: &Raft,
        members: Vec<Member>,
    ) -> Result<(), v1::Error> {
        let invalid = |message: String| ErrorCode::InvalidArgument.because(message);
        let count = members.len();
        let addresses = members.iter().map(|member| &member.address).collect::<BTreeSet<_>>().len();
        if count < FEWEST_MEMBERS {
            return Err(invalid(format!(
                "a cluster needs {FEWEST_MEMBERS} or more coordinators, not {count}. List them all"
            )));
        }
        if !members.contains(&self.member) {
            return Err(invalid(
                "the node that founds a cluster must be one of its members".into(),
            ));
        }
        let members = locations(members);
        if members.len() != count || addresses != count {
            return Err(invalid("two coordinators have the same id or address".into()));
        }
        let directories: String = members.values().map(|member| &*member.directory_id).collect();
        let cluster_id = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(directories.as_bytes()));
        let admitted = self.admit(&cluster_id, &self.member.directory_id).await;
        admitted.map_err(|why| ErrorCode::WrongState.because(why))?;
        match raft.initialize(members).await {
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
            Err(error) => Err(ErrorCode::Unavailable.because(error.to_string())),
        }
    }

    fn join(&self, cluster_id: String) -> io::Result<()> {
        let _admitting = self.admitting.lock();
        if self.cluster_id().is_none() {
            let (node_id, directory_id) = (self.member.id, self.member.directory_id.clone());
            let stored = wire::Identity { node_id, directory_id, cluster_id };
            self.disk.put_synced(KEY, &stored)?;
            tracing::info!(cluster = stored.cluster_id, "joined a cluster");
            self.cluster_id.get_or_init(|| stored.cluster_id);
        }
        Ok(())
    }
}
