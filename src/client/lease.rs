//! Lets an operator list the cluster's leases, and end that of a dead client. A client's own lease
//! is kept by `session`.

use allot_proto::v1::{self, operation, read, read_reply};

use crate::error::extract;
use crate::report::non_empty;
use crate::{Client, Result};

/// One client's lease.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LeaseReport {
    /// A number that the cluster gives to no other lease.
    pub number: u64,
    /// How many milliseconds it lasts after each renewal.
    pub length_ms: u64,
    /// How many are left, unless it is renewed.
    pub ends_in_ms: u64,
    /// The name in the certificate that opened it. None without TLS.
    pub owner: Option<String>,
    /// Its first few refs, moves and places in scans, in words.
    pub holds: Vec<String>,
}

impl Client {
    /// Every live lease, oldest first.
    pub async fn leases(&self) -> Result<Vec<LeaseReport>> {
        let mut leases: Vec<LeaseReport> = Vec::new();
        loop {
            let list = v1::ListLeases { after: leases.last().map_or(0, |last| last.number) };
            let read = || self.read(read::Kind::ListLeases(list));
            let page = self.with_rules(2, "listing leases", read).await?;
            let page = extract!(read_reply::Kind::Leases, page)?.leases;
            if page.is_empty() {
                return Ok(leases);
            }
            leases.extend(page.into_iter().map(|lease| LeaseReport {
                number: lease.lease,
                length_ms: lease.ttl_ms,
                ends_in_ms: lease.ends_in_ms,
                owner: non_empty(lease.owner),
                holds: lease.holds,
            }));
        }
    }

    /// Ends the lease of a client that is dead, as if it had run out. With TLS it needs an admin's
    /// certificate.
    ///
    /// A client that is alive learns of it only at its next renewal, up to a quarter of the lease's
    /// length later. Until then it goes on reading or moving data that others are let in to.
    pub async fn end_lease(&self, number: u64) -> Result<()> {
        let end = || self.write(operation::Kind::EndLease(v1::EndLease { lease: number }));
        self.with_rules(2, "ending a lease", end).await.map(drop)
    }
}
