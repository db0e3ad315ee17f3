//! Founds a cluster, empty or from a backup.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_proto::v1::{self, Member};
use futures::future::try_join_all;
use openraft::errors::{InitializeError, RaftError};
use tonic::Status;
use xxhash_rust::xxh3::Xxh3;

use super::identity::Identity;
use super::line::unavailable;
use super::membership::{Membership, check_can_follow};
use crate::state::backup;
use crate::threads::Threads;
use crate::types::{
    self, Location, Snapshot, SnapshotData, SnapshotMeta, StoredMembership, Vote, locations, log_id,
};

const FEWEST_FOUNDERS: usize = 3;

pub(crate) struct Founder {
    pub identity: Arc<Identity>,
    pub membership: Arc<Membership>,
    pub threads: Arc<dyn Threads>,
}

impl Founder {
    /// The cluster's id is made from the members' and the backup, so a repeat founds the same one.
    /// Only the lowest id founds, so two calls that race cannot give one cluster two beginnings.
    pub async fn found(
        &self,
        members: Vec<Member>,
        backup: Vec<u8>,
    ) -> Result<Option<v1::Restored>, Status> {
        let founders = self.check_founders(&members).await?;
        let members = locations(members);
        let mut hash = Xxh3::new();
        members.values().for_each(|member| hash.update(member.directory_id.as_bytes()));
        let (cluster_id, seed) = self
            .threads
            .blocking(move || {
                hash.update(&backup);
                let seed = (!backup.is_empty()).then(|| backup::refound(&backup));
                Ok((format!("{:032x}", hash.digest128()), seed))
            })
            .await?;
        let seed = seed.transpose().map_err(|error| Status::invalid_argument(error.to_string()))?;
        let rules = seed.as_ref().map_or(1, |seed| seed.rules);
        for founder in &founders {
            check_can_follow(founder, rules).map_err(Status::invalid_argument)?;
        }

        let _changing = self.membership.changing.lock().await;
        if self.membership.statuses.own().is_repairing {
            return Err(Status::already_exists("it is a member whose data is being repaired"));
        }
        let admitted = self.identity.admit(&cluster_id, &self.identity.member.directory_id).await;
        admitted.map_err(|why| match self.identity.cluster_id() {
            Some(_) => Status::already_exists(why),
            None => unavailable(why),
        })?;
        self.membership.leadership.elections.note_founding();
        match seed {
            Some(backup::Seed { state, restored, .. }) => {
                self.begin_from(state, members).await.map(|()| Some(restored))
            }
            None => match self.membership.raft.initialize(members).await {
                Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(None),
                Err(error) => Err(unavailable(error)),
            },
        }
    }

    async fn check_founders(&self, members: &[Member]) -> Result<Vec<v1::NodeStatus>, Status> {
        let count = members.len();
        let ids: BTreeSet<_> = members.iter().map(|member| member.id).collect();
        let addresses: BTreeSet<_> = members.iter().map(|member| &member.address).collect();
        let why = if count < FEWEST_FOUNDERS {
            format!(
                "a cluster needs {FEWEST_FOUNDERS} or more coordinators, not {count}. List them all"
            )
        } else if ids.len() != count || addresses.len() != count {
            "two coordinators have the same id or address".into()
        } else if members.iter().min_by_key(|member| member.id) != Some(&self.identity.member) {
            "the member with the lowest id must found the cluster".into()
        } else {
            // A wrong `advertise` is easy to mend now, and later only by replacing the node.
            return try_join_all(
                members.iter().map(|member| self.membership.check_reachable(member)),
            )
            .await;
        };
        Err(Status::invalid_argument(why))
    }

    /// Takes the state as a snapshot from a first term that never was. This node then wins the
    /// second, as no other knows the members, and sends the snapshot on like any other.
    async fn begin_from(
        &self,
        state: SnapshotData,
        members: BTreeMap<u64, Location>,
    ) -> Result<(), Status> {
        if !self.membership.statuses.own().members.is_empty() {
            return Err(Status::already_exists("the cluster has been restored already"));
        }
        let another = members.keys().next_back().copied().unwrap_or_default();
        let first = Some(log_id(1, 1));
        let membership = types::Membership::new(vec![members.keys().copied().collect()], members);
        let last_membership = StoredMembership::new(first, membership.map_err(unavailable)?);
        let meta = SnapshotMeta { last_log_id: first, last_membership };
        let snapshot = Snapshot { meta, snapshot: state };
        let installed =
            self.membership.raft.install_full_snapshot(Vote::new_committed(1, another), snapshot);
        installed.await.map(drop).map_err(unavailable)
    }
}
