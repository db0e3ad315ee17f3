//! Lets an operator see who holds each storage and who waits for it, and set its quotas. The holds
//! themselves are taken in `hold`.

use allot_proto::v1::{self, operation, read, read_reply};

use crate::error::extract;
use crate::report::non_empty;
use crate::{Client, Result};

/// A change of quotas. A quota is how many grants in a row a kind gets while the other kind waits;
/// 0 lets the other kind go first always.
#[derive(Clone, Debug)]
pub struct QuotaChange(v1::SetQuotas);

impl QuotaChange {
    /// Changes one storage's quotas.
    pub fn of_storage(name: impl Into<String>) -> Self {
        Self(v1::SetQuotas { storage: Some(name.into()), ..Default::default() })
    }

    /// Changes those of every storage that has none of its own. They start as 300 refs and 1 move.
    pub fn of_defaults() -> Self {
        Self(v1::SetQuotas::default())
    }

    /// Sets how many refs are granted in a row while a move waits.
    pub fn ref_quota(self, quota: u32) -> Self {
        Self(v1::SetQuotas { ref_quota: Some(quota), ..self.0 })
    }

    /// Sets how many moves are granted in a row while a ref waits.
    pub fn move_quota(self, quota: u32) -> Self {
        Self(v1::SetQuotas { move_quota: Some(quota), ..self.0 })
    }

    /// Makes the storage follow the defaults again, except in what this change sets.
    pub fn reset(self) -> Self {
        Self(v1::SetQuotas { reset: true, ..self.0 })
    }
}

impl Client {
    /// Takes effect at once for waiters, and revokes no hold.
    pub async fn set_quotas(&self, change: QuotaChange) -> Result<()> {
        self.write(operation::Kind::SetQuotas(change.0)).await.map(drop)
    }

    /// The storages that are held, awaited or configured, or lately were.
    pub async fn storages(&self) -> Result<StorageList> {
        let mut storages: Vec<StorageSummary> = Vec::new();
        loop {
            let after = storages.last().map(|last| last.name.clone()).unwrap_or_default();
            let page = self.read(read::Kind::ListStorages(v1::ListStorages { after })).await?;
            let v1::StoragePage { storages: page, default_ref_quota, default_move_quota } =
                extract!(read_reply::Kind::Storages, page)?;
            if page.is_empty() {
                return Ok(StorageList { default_ref_quota, default_move_quota, storages });
            }
            storages.extend(page.into_iter().map(StorageSummary::new));
        }
    }

    /// Who holds a storage and who waits for it. One that the cluster does not know is idle.
    pub async fn storage(&self, name: &str) -> Result<StorageReport> {
        let mut holds: Vec<HoldReport> = Vec::new();
        loop {
            let describe = v1::DescribeStorage {
                storage: name.into(),
                after_hold: holds.last().map_or(0, |last| last.number),
            };
            let page = extract!(
                read_reply::Kind::Storage,
                self.read(read::Kind::DescribeStorage(describe)).await?
            )?;
            if page.holds.is_empty() {
                return Ok(StorageReport {
                    summary: StorageSummary::new(page.summary.unwrap_or_default()),
                    holds,
                });
            }
            holds.extend(page.holds.into_iter().map(HoldReport::new));
        }
    }
}

/// The storages that the cluster knows.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StorageList {
    /// The quota for refs of a storage that has none of its own.
    pub default_ref_quota: u32,
    /// The same for moves.
    pub default_move_quota: u32,
    /// In order of name.
    pub storages: Vec<StorageSummary>,
}

/// A storage at a glance.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StorageSummary {
    /// Its name.
    pub name: String,
    /// Its refs.
    pub refs: Queue,
    /// Its moves.
    pub moves: Queue,
    /// Those of its moves that are abandoned, or adopted and not yet finished. They keep everyone out.
    pub unfinished_moves: u32,
}

impl StorageSummary {
    fn new(summary: v1::StorageSummary) -> Self {
        let [refs, moves] = [summary.refs, summary.moves].map(|queue| {
            let v1::Queue { quota, strike, held, waiting } = queue.unwrap_or_default();
            Queue { quota, strike, held, waiting }
        });
        Self { name: summary.name, refs, moves, unfinished_moves: summary.unfinished_moves }
    }
}

/// One kind's side of a storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Queue {
    /// How many grants in a row it gets while the other kind waits.
    pub quota: u32,
    /// How many it has had.
    pub strike: u64,
    /// How many hold the storage.
    pub held: u32,
    /// How many wait for it.
    pub waiting: u32,
}

/// A storage in detail.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StorageReport {
    /// The storage at a glance.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub summary: StorageSummary,
    /// Its holders and waiters, oldest request first.
    pub holds: Vec<HoldReport>,
}

/// One ref or move.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HoldReport {
    /// Its number.
    pub number: u64,
    /// Whether it is a ref or a move.
    pub kind: HoldKind,
    /// Where it stands.
    pub state: HoldState,
    /// Who asked for it.
    pub label: String,
    /// The name in the certificate that asked for it. None without TLS.
    pub owner: Option<String>,
    /// All that it holds or waits for, as far as this client may see them.
    pub storages: Vec<String>,
    /// None while it waits.
    pub token: Option<u64>,
    /// How many milliseconds it has waited, been held or been abandoned.
    pub for_ms: u64,
    /// The number of its lease. A scan's ref and an abandoned move have none.
    pub lease: Option<u64>,
    /// How many milliseconds that has left, unless it is renewed.
    pub lease_ends_in_ms: Option<u64>,
    /// Why it waits, in words.
    pub waiting_for: Option<String>,
    /// What a move was begun with.
    pub note: Option<String>,
}

impl HoldReport {
    fn new(report: v1::HoldReport) -> Self {
        let state = match report.state() {
            v1::HoldState::Waiting => HoldState::Waiting,
            v1::HoldState::Held => HoldState::Held,
            v1::HoldState::Begun => HoldState::Begun,
            v1::HoldState::Abandoned => HoldState::Abandoned,
            v1::HoldState::Adopted => HoldState::Adopted,
            v1::HoldState::Unspecified => HoldState::Unknown,
        };
        Self {
            number: report.hold,
            kind: match report.kind() {
                v1::HoldKind::Ref => HoldKind::Ref,
                v1::HoldKind::Move => HoldKind::Move,
                v1::HoldKind::Unspecified => HoldKind::Unknown,
            },
            state,
            label: report.label,
            owner: non_empty(report.owner),
            storages: report.storages,
            token: report.token,
            for_ms: report.for_ms,
            lease: report.lease,
            lease_ends_in_ms: report.lease_ends_in_ms,
            waiting_for: non_empty(report.waiting_for),
            note: non_empty(report.note),
        }
    }
}

/// The two ways to hold a storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum HoldKind {
    /// It holds the data still.
    Ref,
    /// It changes the data.
    Move,
    /// A kind newer than this version.
    Unknown,
}

/// Where a ref or move stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum HoldState {
    /// It is in the queue.
    Waiting,
    /// It is granted. A move has not begun.
    Held,
    /// A move that may be changing data.
    Begun,
    /// A move that had begun and has lost its mover.
    Abandoned,
    /// An abandoned move that another mover is finishing.
    Adopted,
    /// A state newer than this version.
    Unknown,
}

display_in_lowercase!(HoldKind, HoldState);
