//! The [`Client`], which connects to a cluster, and starts and finds scans.
//!
//! A client has two layers under it. Its `link` gets each request to a coordinator, and is all that
//! a read needs. A write goes through its `session` first, which numbers it so that a resent copy
//! does not act twice.

use std::collections::VecDeque;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::v1::{self, operation, outcome, read, read_reply};
use tokio::time::timeout;

use crate::dialer::{self, Dialer};
use crate::error::extract;
use crate::link::Link;
use crate::session::{Session, unknown};
use crate::{ErrorKind, Result, Scan, ScanOptions, ScanSummary};

/// How a [`Client`] connects and how long it waits.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    lease: Option<Duration>,
    pub(crate) dialer: Dialer,
}

impl Default for ClientOptions {
    fn default() -> Self {
        let (connect_timeout, request_timeout) = (Duration::from_secs(4), Duration::from_secs(15));
        Self { connect_timeout, request_timeout, lease: None, dialer: Dialer::default() }
    }
}

impl ClientOptions {
    /// How long connecting looks for a leader. 4 s by default.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// How long a call that does not wait for anything is retried. 15 s by default.
    pub fn request_timeout(self, request_timeout: Duration) -> Self {
        Self { request_timeout, ..self }
    }

    /// How long after this client's death its tasks and refs are freed, and its moves abandoned.
    /// 10 s by default.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: Some(lease), ..self }
    }

    /// Uses mutual TLS, with the `ca.crt`, `tls.crt` and `tls.key` in this folder. They are read
    /// for each new connection, so a renewed certificate needs no restart.
    pub fn tls_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dialer.tls_dir = Some(dir.into());
        self
    }

    /// Without TLS, allows addresses off loopback. They are refused by default.
    pub fn insecure(mut self, insecure: bool) -> Self {
        self.dialer.insecure = insecure;
        self
    }

    /// Lets this client take one of the few connections that each coordinator keeps beyond its
    /// limit. It is for an operator's short commands, and never for a client that stays.
    pub fn reserved_connection(mut self, may_use: bool) -> Self {
        self.dialer.may_use_reserve = may_use;
        self
    }

    /// For Allot's own simulation. It is no part of the API.
    #[doc(hidden)]
    pub fn network(mut self, network: Arc<dyn allot_transport::Network>) -> Self {
        self.dialer.network = network;
        self
    }
}

/// A connection to a cluster, with one lease. Clones share both, and one serves a whole process.
#[derive(Clone)]
pub struct Client {
    pub(crate) link: Arc<Link>,
    pub(crate) session: Arc<Session>,
    pub(crate) request_timeout: Duration,
}

impl Client {
    /// Connects through any of the `host:port` addresses, and learns the other coordinators' from it.
    pub async fn connect(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::connect_with(endpoints, ClientOptions::default()).await
    }

    /// Like [`connect`](Self::connect), with options.
    pub async fn connect_with(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        options: ClientOptions,
    ) -> Result<Self> {
        options.dialer.security()?;
        let link =
            Link::connect(dialer::addresses(endpoints)?, options.dialer, options.connect_timeout)
                .await?;
        let session = Arc::new(Session::new(link.clone(), options.lease));
        Ok(Self { link, session, request_timeout: options.request_timeout })
    }

    /// Starts a scan under an id that is not in use. The scan outlives this client.
    pub async fn start_scan(&self, id: &str, options: ScanOptions) -> Result<Scan> {
        let (start, options) = options.into_start(id);
        let (spec, has_ref) = (start.spec.clone(), start.r#ref.is_some());
        let started = if options.is_empty() {
            self.write(operation::Kind::StartScan(start)).await?
        } else {
            let deed = match options[0].kind {
                Some(v1::scan_option::Kind::ReplicaNames(_)) => "naming a scan's replicas",
                _ => "setting a scan's attempts, or keeping it going or open",
            };
            let kind =
                operation::Kind::StartScanWith(v1::StartScanWith { start: Some(start), options });
            self.with_rules(2, deed, || self.write(kind.clone())).await?
        };
        let scan = extract!(outcome::Kind::Started, started)?.scan;
        Ok(Scan::new(
            self,
            v1::ScanSummary { scan, id: id.into(), spec, has_ref, ..Default::default() },
        ))
    }

    /// The scan with this id. This is how one initiator takes over from another.
    pub async fn scan(&self, id: &str) -> Result<Scan> {
        let found = self.read(read::Kind::FindScan(v1::FindScan { id: id.into() })).await?;
        Ok(Scan::new(self, extract!(read_reply::Kind::Scan, found)?))
    }

    /// Waits until a scan has this id.
    pub async fn wait_for_scan(&self, id: &str) -> Result<Scan> {
        loop {
            match self.link.wait(read::Kind::FindScan(v1::FindScan { id: id.into() })).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                found => return Ok(Scan::new(self, extract!(read_reply::Kind::Scan, found?)?)),
            }
        }
    }

    /// Follows the scans whose ids have this prefix: those under way, and those to come.
    pub fn watch_scans(&self, id_prefix: &str) -> ScanWatch {
        let list = v1::ListScans { id_prefix: id_prefix.into(), after: 0, skip_ended: true };
        ScanWatch { client: self.clone(), list, unseen: VecDeque::new() }
    }

    /// Every scan that has not been closed, oldest first.
    pub async fn scans(&self) -> Result<Vec<ScanSummary>> {
        Ok(self.list_scans("").await?.into_iter().map(ScanSummary::new).collect())
    }

    /// The scans whose ids have this prefix and that have not been closed, oldest first.
    pub async fn find_scans(&self, id_prefix: &str) -> Result<Vec<Scan>> {
        Ok(self.list_scans(id_prefix).await?.into_iter().map(|it| Scan::new(self, it)).collect())
    }

    /// Ends the lease, which frees at once whatever it holds. Call it before the process exits,
    /// after dropping any [`Replica`](crate::Replica). If it fails, the lease runs out by itself.
    pub async fn close(self) {
        let close = operation::Kind::CloseLease(v1::CloseLease {});
        _ = self
            .session
            .submit_within(self.request_timeout.min(Duration::from_secs(2)), None, close)
            .await;
    }

    async fn list_scans(&self, id_prefix: &str) -> Result<Vec<v1::ScanSummary>> {
        let mut scans: Vec<v1::ScanSummary> = Vec::new();
        loop {
            let after = scans.last().map_or(0, |summary| summary.scan);
            let list = v1::ListScans { id_prefix: id_prefix.into(), after, skip_ended: false };
            let page = self.read(read::Kind::ListScans(list)).await?;
            let page = extract!(read_reply::Kind::Scans, page)?.scans;
            if page.is_empty() {
                return Ok(scans);
            }
            scans.extend(page);
        }
    }

    pub(crate) async fn read(&self, kind: read::Kind) -> Result<read_reply::Kind> {
        self.link.within(self.request_timeout, self.link.read(kind)).await
    }

    pub(crate) async fn write(&self, kind: operation::Kind) -> Result<outcome::Kind> {
        let spare = kind.frees_room().then(|| kind.clone());
        match (self.session.submit_within(self.request_timeout, None, kind).await, spare) {
            (Err(full), Some(kind)) if full.kind() == ErrorKind::LimitReached => {
                let written = timeout(self.request_timeout, self.session.write_without_lease(kind));
                written
                    .await
                    .map_err(|_| unknown(&self.link.describe_outage()))?
                    .unwrap_or(Err(full))
            }
            (written, _) => written,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// Scans with a common prefix, each once, in the order in which they started.
#[derive(Debug)]
pub struct ScanWatch {
    client: Client,
    list: v1::ListScans,
    unseen: VecDeque<v1::ScanSummary>,
}

impl ScanWatch {
    /// Waits for the next scan that has not ended. Safe to cancel.
    pub async fn next(&mut self) -> Result<Scan> {
        loop {
            if let Some(summary) = self.unseen.pop_front() {
                self.list.after = summary.scan;
                return Ok(Scan::new(&self.client, summary));
            }
            let page = self.client.link.wait(read::Kind::ListScans(self.list.clone())).await?;
            self.unseen = extract!(read_reply::Kind::Scans, page)?.scans.into();
        }
    }
}
