//! An operator's calls: founding a cluster, asking for its status, changing its members, its limits
//! and who may do what, and saving a backup file.

mod access;
mod rules;
mod status;
mod survey;

use std::time::Duration;

use allot_proto::v1::{self, admin_client::AdminClient};
use futures::stream;
use prost::bytes::Bytes;
use tokio::time::{Instant, sleep};
use tonic::transport::Channel;

use crate::dialer::{self, failure, within};
use crate::{Client, ClientOptions, Error, ErrorKind, Result};
pub use access::{Access, AccessRole, MemoryQuota, Permit, Revoked};
pub use status::{Member, Node, Role, Status};
use survey::Survey;

/// For a call that may carry or copy the whole ledger. Pings end it sooner if the node is gone.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_ELECTION_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const PIECE_BYTES: usize = 1 << 20;

/// Talks to each coordinator by itself, and holds no connection or lease between calls.
///
/// With TLS, all calls but [`status`](Self::status), [`limits`](Self::limits) and
/// [`access`](Self::access) need an admin's certificate. One that fails as [`Unavailable`](ErrorKind::Unavailable) may have acted, in whole
/// or in part, and can be repeated. If `init` or `restore` had acted, the repeat says so with
/// [`AlreadyExists`](ErrorKind::AlreadyExists).
#[derive(Clone, Debug)]
pub struct Admin {
    addresses: Vec<String>,
    options: ClientOptions,
}

/// One of the limits that an admin can change.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Limit {
    /// It ends in `_bytes` for a size. The others are counts.
    pub name: String,
    /// The limit.
    pub value: u64,
    /// None for a limit on the size of one request or value. For a limit on each node or on each
    /// scan, it is the most that any uses.
    pub used: Option<u64>,
    /// Below `value` if some node allows less.
    pub in_force: u64,
    /// Why it allows less, and what to do, in words.
    pub cause: Option<String>,
}

impl Limit {
    /// Adds what the nodes say of those that each applies for itself.
    fn list(list: v1::LimitList, survey: &Survey) -> Vec<Self> {
        let limit = |v1::Limit { name, value, used, .. }| {
            let of_nodes = || {
                survey.insiders().flat_map(|(_, node)| &node.limits).filter(|own| own.name == name)
            };
            let lowered = of_nodes().filter_map(|own| own.lowered.clone());
            let lowest = lowered.filter(|it| it.value < value).min_by_key(|it| it.value);
            Self {
                used: of_nodes().filter_map(|own| own.used).chain(used).max(),
                in_force: lowest.as_ref().map_or(value, |lowered| lowered.value),
                cause: lowest.map(|lowered| lowered.cause),
                name,
                value,
            }
        };
        list.limits.into_iter().map(limit).collect()
    }
}

/// What became of a backup's contents in the cluster that was founded from it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Restored {
    /// The scans that were under way.
    pub failed_scans: u64,
    /// The moves that had begun.
    pub abandoned_moves: u64,
    /// Every token of the new cluster is higher.
    pub token_floor: u64,
}

impl Admin {
    /// Checks the `host:port` addresses and the TLS files, and connects to nothing yet.
    pub fn new(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        options: ClientOptions,
    ) -> Result<Self> {
        options.dialer.security()?;
        Ok(Self { addresses: dialer::addresses(endpoints)?, options })
    }

    /// Asks the endpoints, and every member that they know of, how they are. It needs no quorum.
    ///
    /// A follower is behind if after 1.5 s it still lacks what the leader had at the start.
    pub async fn status(&self) -> Status {
        let mut survey = self.survey().await;
        survey.let_followers_catch_up(&self.options.dialer).await;
        survey.status()
    }

    /// Founds a cluster of all the endpoints, none of which may belong to one. Returns once it has
    /// a leader.
    pub async fn init(&self) -> Result<()> {
        self.found(Bytes::new()).await.map(drop)
    }

    /// Like [`init`](Self::init), from a [backup](Self::backup). The new cluster has a new id and
    /// no leases, and knows nothing of the moves since the backup.
    pub async fn restore(&self, backup: Vec<u8>) -> Result<Restored> {
        if backup.is_empty() {
            return Err(Error::new(ErrorKind::InvalidArgument, "the backup is empty"));
        }
        let restored = self.found(backup.into()).await?.ok_or_else(Error::unexpected_reply)?;
        let v1::Restored { failed_scans, abandoned_moves, token_floor } = restored;
        Ok(Restored { failed_scans, abandoned_moves, token_floor })
    }

    /// The bytes of a backup file, with every write that was acknowledged before the call.
    pub async fn backup(&self) -> Result<Vec<u8>> {
        self.on_leader(|mut leader| async move {
            let mut pieces =
                within(CALL_TIMEOUT, leader.save_backup(v1::SaveBackupRequest {})).await?;
            let mut file = Vec::new();
            while let Some(piece) = pieces.message().await.map_err(failure)? {
                file.extend_from_slice(&piece.data);
            }
            match allot_proto::backup_file::unseal(&file) {
                Some(_) => Ok(file),
                None => Err(Error::new(ErrorKind::Unavailable, "the backup arrived damaged")),
            }
        })
        .await
    }

    /// Makes the running, empty node at this address a member. Returns once it has caught up and votes.
    pub async fn add_member(&self, address: &str) -> Result<()> {
        self.change_members(Some(address), None).await
    }

    /// Refuses if the members that stay would have no quorum.
    pub async fn remove_member(&self, id: u64) -> Result<()> {
        self.change_members(None, Some(id)).await
    }

    /// Adds and removes in one step. The new node may have the old one's address, but not its id.
    pub async fn replace_member(&self, id: u64, address: &str) -> Result<()> {
        self.change_members(Some(address), Some(id)).await
    }

    /// Makes another member the leader: this one, or else the best placed. Returns its id.
    pub async fn hand_over(&self, to: Option<u64>) -> Result<u64> {
        let hand_over = |mut leader: AdminClient<_>| async move {
            within(CALL_TIMEOUT, leader.hand_over(v1::HandOverRequest { to })).await
        };
        Ok(self.on_leader(hand_over).await?.leader)
    }

    /// The limits that can be changed.
    pub async fn limits(&self) -> Result<Vec<Limit>> {
        let get = |mut leader: AdminClient<_>| async move {
            within(CALL_TIMEOUT, leader.get_limits(v1::GetLimitsRequest {})).await
        };
        Ok(Limit::list(self.on_leader(get).await?, &self.survey().await))
    }

    /// Sets all of them, or none, and returns every limit. What is past a lowered one already stays.
    pub async fn set_limits(
        &self,
        values: impl IntoIterator<Item = (impl Into<String>, u64)>,
    ) -> Result<Vec<Limit>> {
        let values =
            values.into_iter().map(|(name, value)| v1::LimitValue { name: name.into(), value });
        let request = &v1::SetLimitsRequest { values: values.collect() };
        let set = |mut leader: AdminClient<_>| async move {
            within(CALL_TIMEOUT, leader.set_limits(request.clone())).await
        };
        Ok(Limit::list(self.on_leader(set).await?, &self.survey().await))
    }

    async fn change_members(&self, add: Option<&str>, remove: Option<u64>) -> Result<()> {
        let add = add.map(|address| dialer::addresses([address])).transpose()?;
        let request = &v1::ChangeMembersRequest { add: add.and_then(|mut one| one.pop()), remove };
        let change = |mut leader: AdminClient<_>| async move {
            within(CALL_TIMEOUT, leader.change_members(request.clone())).await
        };
        while !self.on_leader(change).await?.done {
            tracing::info!("the new node is catching up");
        }
        Ok(())
    }

    async fn found(&self, backup: Bytes) -> Result<Option<v1::Restored>> {
        let mut nodes = self.survey().await.founders()?;
        nodes.sort_by_key(|(_, member)| member.id);
        let mut founder = AdminClient::new(self.options.dialer.channel(&nodes[0].0)?);
        let members = nodes.into_iter().map(|(_, member)| member).collect();
        let mut requests = vec![v1::InitClusterRequest { members, backup: Bytes::new() }];
        requests.extend(backup.chunks(PIECE_BYTES).map(|piece| v1::InitClusterRequest {
            members: Vec::new(),
            backup: backup.slice_ref(piece),
        }));
        let founded = within(CALL_TIMEOUT, founder.init_cluster(stream::iter(requests))).await?;
        let options = self.options.clone().connect_timeout(FIRST_ELECTION_TIMEOUT);
        Client::connect_with(&self.addresses, options).await?;
        Ok(founded.restored)
    }

    async fn on_leader<T, F>(&self, call: impl Fn(AdminClient<Channel>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = Instant::now() + self.options.request_timeout;
        loop {
            let result = match self.survey().await.leader_address() {
                Ok(address) => call(AdminClient::new(self.options.dialer.channel(&address)?)).await,
                Err(error) => Err(error),
            };
            match result {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && Instant::now() < deadline => {}
                result => return result,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn survey(&self) -> Survey {
        Survey::take(&self.options.dialer, &self.addresses).await
    }
}
