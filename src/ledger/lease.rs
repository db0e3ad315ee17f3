//! Leases, by which the ledger knows that a client is alive and applies each of its writes once.
//!
//! A client opens a lease for a length of time, and each write renews it. If it runs out, the
//! client is taken for dead. The client also numbers its writes, and the lease keeps the reply to
//! the last. A write that is sent again, because its reply was lost, gets that reply and is not run
//! again.

use std::collections::BTreeMap;
use std::ops::Bound;

use allot_proto::internal::{Caller, LeaseRecord, Limits};
use allot_proto::v1::{self, ErrorCode};
use bytes::Bytes;

use crate::Result;
use crate::clock::Timers;
use crate::ids::LeaseId;
use crate::limits::{check_range, limit};

const NONCE_BYTES: usize = 16;

/// An id is never used twice, so a lease that has ended cannot act again.
#[derive(Default)]
pub(crate) struct Leases {
    pub last_id: u64,
    pub timers: Timers<LeaseId>,
    live: BTreeMap<LeaseId, LeaseRecord>,
    by_nonce: BTreeMap<Bytes, LeaseId>,
}

impl Leases {
    pub fn open(
        &mut self,
        open: v1::OpenLease,
        owner: Option<Caller>,
        now_ms: u64,
        limits: &Limits,
    ) -> Result<v1::Lease> {
        if open.nonce.len() != NONCE_BYTES {
            return Err(ErrorCode::InvalidArgument
                .because(format!("a lease's nonce must be {NONCE_BYTES} random bytes")));
        }
        let ttl_ms = open.ttl_ms.unwrap_or(limits.default_lease_ms);
        check_range("a lease's length in ms", ttl_ms, limits.min_lease_ms..=limits.duration_ms)?;
        if let Some(&id) = self.by_nonce.get(&open.nonce) {
            return Ok(v1::Lease { id: id.0, ttl_ms: self.renew(id, &owner, now_ms)?.ttl_ms });
        }
        if self.live.len() as u64 >= limits.leases {
            return Err(limit!(limits, leases).reached(format!(
                "the cluster has its limit of {} leases; share one client within each process",
                limits.leases
            )));
        }
        self.last_id += 1;
        self.insert(LeaseRecord {
            id: self.last_id,
            nonce: Bytes::copy_from_slice(&open.nonce),
            ttl_ms,
            expires_ms: now_ms + ttl_ms,
            owner: owner.map(|owner| Caller { serial: String::new(), ..owner }),
            ..LeaseRecord::default()
        });
        Ok(v1::Lease { id: self.last_id, ttl_ms })
    }

    /// Renews the lease. Returns the stored reply if the write is a repeat.
    pub fn admit(
        &mut self,
        write: &v1::Write,
        caller: &Option<Caller>,
        now_ms: u64,
    ) -> Result<Option<v1::WriteReply>> {
        check_range("a write's sequence number", write.sequence, 1..=u64::MAX)?;
        let lease = self.renew(LeaseId(write.lease), caller, now_ms)?;
        if write.sequence < lease.sequence {
            return Err(ErrorCode::StaleSequence.because(format!(
                "write {} of lease {} is older than its last, {}",
                write.sequence, lease.id, lease.sequence
            )));
        }
        Ok(lease.last_reply.as_ref().filter(|_| write.sequence == lease.sequence).cloned())
    }

    pub fn store_reply(&mut self, id: LeaseId, sequence: u64, reply: &v1::WriteReply) {
        if let Some(lease) = self.live.get_mut(&id) {
            lease.sequence = sequence;
            lease.last_reply = Some(reply.clone());
        }
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = LeaseId> {
        self.live.keys().copied()
    }

    pub fn after(&self, id: LeaseId) -> impl Iterator<Item = &LeaseRecord> {
        self.live.range((Bound::Excluded(id), Bound::Unbounded)).map(|(_, lease)| lease)
    }

    /// How long a live lease has, unless it is renewed.
    pub fn left_ms(&self, id: LeaseId, now_ms: u64) -> Option<u64> {
        Some(self.live.get(&id)?.expires_ms.saturating_sub(now_ms))
    }

    /// Empty if it has ended, or was opened without TLS.
    pub fn owner_name(&self, id: LeaseId) -> &str {
        self.live.get(&id).and_then(|lease| lease.owner.as_ref()).map_or("", |owner| &owner.name)
    }

    pub fn check_live(&self, id: LeaseId) -> Result<()> {
        if self.live.contains_key(&id) { Ok(()) } else { Err(expired(id)) }
    }

    pub fn insert(&mut self, lease: LeaseRecord) {
        let id = LeaseId(lease.id);
        self.timers.set(id, lease.expires_ms);
        self.by_nonce.insert(lease.nonce.clone(), id);
        self.live.insert(id, lease);
    }

    pub fn remove(&mut self, id: LeaseId) {
        if let Some(lease) = self.live.remove(&id) {
            self.timers.clear(id, lease.expires_ms);
            self.by_nonce.remove(&lease.nonce);
        }
    }

    pub fn save(&self) -> Vec<LeaseRecord> {
        self.live.values().cloned().collect()
    }

    fn renew(&mut self, id: LeaseId, caller: &Option<Caller>, now_ms: u64) -> Result<&LeaseRecord> {
        let lease = self.live.get_mut(&id).ok_or_else(|| expired(id))?;
        if lease.owner.as_ref().map(identity) != caller.as_ref().map(identity) {
            return Err(
                ErrorCode::Denied.because(format!("lease {} belongs to another client", id.0))
            );
        }
        self.timers.clear(id, lease.expires_ms);
        lease.expires_ms = now_ms + lease.ttl_ms;
        self.timers.set(id, lease.expires_ms);
        Ok(lease)
    }
}

/// It outlasts the renewal of a certificate.
fn identity(caller: &Caller) -> (&str, bool) {
    (&caller.name, caller.admin)
}

fn expired(id: LeaseId) -> v1::Error {
    ErrorCode::LeaseExpired
        .because(format!("lease {} has ended, and with it all that it held", id.0))
}
