//! Shows and changes who may do what.

use allot_proto::v1::change_access_request::Kind as Change;
use allot_proto::v1::{self, admin_client::AdminClient};

use super::{Admin, CALL_TIMEOUT};
use crate::dialer::within;
use crate::report::non_empty;
use crate::{Error, ErrorKind, Result};

/// Above the largest policy.
const REPLY_BYTES: usize = 64 << 20;

/// Who may do what. A client is known by the common name in its certificate.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Access {
    /// Permits and quotas count only while this is set. Revocations always do.
    pub enabled: bool,
    /// By name, and then by prefix.
    pub permits: Vec<Permit>,
    /// For each name that has a quota or uses memory.
    pub quotas: Vec<MemoryQuota>,
    /// The certificates that are shut out.
    pub revoked: Vec<Revoked>,
}

/// A client's role for the scan ids and storage names that begin with a prefix.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Permit {
    /// `*` stands for every client.
    pub name: String,
    /// If it is empty, the permit is for all scans and storages.
    pub prefix: String,
    /// What the client may do there.
    pub role: AccessRole,
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum AccessRole {
    /// Sees scans with their specs and outputs, and storages.
    Reader,
    /// Takes part in scans as a replica, and takes refs.
    Worker,
    /// Starts scans and takes moves. It resumes, cancels, closes and adopts only those of its own name.
    Owner,
    /// A role newer than this version. It cannot be given.
    Unknown,
}

display_in_lowercase!(AccessRole);

/// The memory that the scans, refs and moves of one name take together.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MemoryQuota {
    /// `*` stands for each name that has no quota of its own.
    pub name: String,
    /// The most that they may take. None if there is no limit.
    pub bytes: Option<u64>,
    /// What they take now.
    pub used_bytes: u64,
}

/// One certificate, or all of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Revoked {
    /// Its common name.
    pub name: String,
    /// Its serial number, in lower-case hexadecimal with no leading 0. None for every certificate of the
    /// name, also those that are made later.
    pub serial: Option<String>,
}

impl Admin {
    /// Who may do what. A client that is no admin sees only what applies to its own name.
    pub async fn access(&self) -> Result<Access> {
        let get = |leader: AdminClient<_>| async move {
            let mut leader = leader.max_decoding_message_size(REPLY_BYTES);
            within(CALL_TIMEOUT, leader.get_access(v1::GetAccessRequest {})).await
        };
        self.on_leader(get).await.map(Access::new).map_err(explain_old_leader)
    }

    /// While access control is enabled, a client that is no admin may do only what its permits allow.
    pub async fn enable_access_control(&self, is_enabled: bool) -> Result<Access> {
        self.change_access(Change::Enable(is_enabled)).await
    }

    /// Replaces the permit of this name and prefix. With no role, it removes that.
    pub async fn permit(
        &self,
        name: &str,
        prefix: &str,
        role: Option<AccessRole>,
    ) -> Result<Access> {
        let role = match role {
            None => v1::AccessRole::Unspecified,
            Some(AccessRole::Reader) => v1::AccessRole::Reader,
            Some(AccessRole::Worker) => v1::AccessRole::Worker,
            Some(AccessRole::Owner) => v1::AccessRole::Owner,
            Some(AccessRole::Unknown) => {
                return Err(Error::new(
                    ErrorKind::InvalidArgument,
                    "an unknown role cannot be given",
                ));
            }
        };
        let permit = v1::Permit { name: name.into(), prefix: prefix.into(), role: role.into() };
        self.change_access(Change::Permit(permit)).await
    }

    /// With no bytes, it removes the name's quota. What is past a lowered one already stays.
    pub async fn set_memory_quota(&self, name: &str, bytes: Option<u64>) -> Result<Access> {
        let quota = v1::MemoryQuota { name: name.into(), bytes, used_bytes: 0 };
        self.change_access(Change::Quota(quota)).await
    }

    /// Shuts out a certificate, as [`Revoked`] describes it, and closes its connections.
    pub async fn revoke(&self, name: &str, serial: Option<&str>) -> Result<Access> {
        self.change_access(Change::Revoke(certificate(name, serial))).await
    }

    /// Takes back the [revocation](Self::revoke) that had the same arguments.
    pub async fn reinstate(&self, name: &str, serial: Option<&str>) -> Result<Access> {
        self.change_access(Change::Reinstate(certificate(name, serial))).await
    }

    async fn change_access(&self, change: Change) -> Result<Access> {
        let request = &v1::ChangeAccessRequest { kind: Some(change) };
        let change = |leader: AdminClient<_>| async move {
            let mut leader = leader.max_decoding_message_size(REPLY_BYTES);
            within(CALL_TIMEOUT, leader.change_access(request.clone())).await
        };
        self.on_leader(change).await.map(Access::new).map_err(explain_old_leader)
    }
}

fn certificate(name: &str, serial: Option<&str>) -> v1::Certificate {
    v1::Certificate { name: name.into(), serial: serial.unwrap_or_default().into() }
}

fn explain_old_leader(error: Error) -> Error {
    let why =
        "access control needs version 2 of the rules. `allot status` says which nodes to upgrade";
    if error.kind() == ErrorKind::Protocol {
        Error::new(ErrorKind::NeedsUpgrade, why)
    } else {
        error
    }
}

impl Access {
    fn new(v1::Access { enabled, permits, quotas, revoked }: v1::Access) -> Self {
        let permit = |permit: v1::Permit| Permit {
            role: match permit.role() {
                v1::AccessRole::Reader => AccessRole::Reader,
                v1::AccessRole::Worker => AccessRole::Worker,
                v1::AccessRole::Owner => AccessRole::Owner,
                v1::AccessRole::Unspecified => AccessRole::Unknown,
            },
            name: permit.name,
            prefix: permit.prefix,
        };
        let quota =
            |v1::MemoryQuota { name, bytes, used_bytes }| MemoryQuota { name, bytes, used_bytes };
        let certificate =
            |v1::Certificate { name, serial }| Revoked { name, serial: non_empty(serial) };
        Self {
            enabled,
            permits: permits.into_iter().map(permit).collect(),
            quotas: quotas.into_iter().map(quota).collect(),
            revoked: revoked.into_iter().map(certificate).collect(),
        }
    }
}

impl crate::Client {
    /// For `allot-sql`, whose replicas have a port of their own. It is refused if the holder of that
    /// certificate would get no ref on the storages.
    #[doc(hidden)]
    pub async fn check_holder(
        &self,
        name: &str,
        serial: &str,
        admin: bool,
        storages: Vec<String>,
    ) -> Result<()> {
        let check =
            v1::CheckHolder { certificate: Some(certificate(name, Some(serial))), admin, storages };
        match self.read(v1::read::Kind::CheckHolder(check)).await {
            // A node that does not know the question keeps its cluster from having access control.
            Err(error) if error.is_unknown_kind() => Ok(()),
            answer => answer.map(drop),
        }
    }
}
