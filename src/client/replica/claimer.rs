//! The background task of a replica: announces, fetches the plan, claims, and watches for the end.

use std::sync::Arc;

use allot_proto::MAX_REQUEST_BYTES;
use allot_proto::v1::{self, ScanState, operation, outcome, read, read_reply};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::policy::Policy;
use super::{Granted, Member};
use crate::error::extract;
use crate::session::LeaseId;
use crate::{Error, ErrorKind, Result};

const PAGE_BYTES: usize = MAX_REQUEST_BYTES / 4;

pub(super) async fn run(member: Arc<Member>, mut lease: LeaseId) {
    let end = loop {
        let revoked = member.left.child_token();
        let ended = Seat { member: &member, lease, revoked: revoked.clone() }.serve().await;
        member.state.send_modify(|state| state.queue.clear());
        revoked.cancel();
        if !ended.as_ref().is_err_and(lost_lease) {
            break ended;
        }
        tracing::warn!(scan = member.scan.id(), "the lease ran out; joining the scan again");
        match announce(&member, true).await {
            Ok(renewed) => lease = renewed,
            Err(error) => break Err(error),
        }
    };
    member.state.send_modify(|state| state.end = Some(end));
}

/// Returns the lease under which the whole announcement was accepted.
pub(super) async fn announce(member: &Member, rejoin: bool) -> Result<LeaseId> {
    loop {
        match announce_pages(member, rejoin).await {
            Err(error) if lost_lease(&error) => {}
            announced => return announced,
        }
    }
}

async fn announce_pages(member: &Member, rejoin: bool) -> Result<LeaseId> {
    let (mut lease, mut offset) = (None, 0);
    loop {
        let mut bytes = 0;
        let fits = |part: &&v1::Part| {
            let first = bytes == 0;
            bytes += part.encoded_len() + 1;
            first || bytes <= PAGE_BYTES
        };
        let parts: Vec<_> = member.parts[offset..].iter().take_while(fits).cloned().collect();
        let end = offset + parts.len();
        let page = v1::Announce {
            scan: member.scan.number(),
            replica: member.options.name.clone(),
            names: member.options.names.to_request().into(),
            offset: offset as u32,
            parts,
            rejoin,
            more: end < member.parts.len(),
        };
        let done = member.scan.client.session.submit(lease, operation::Kind::Announce(page)).await;
        let done = done.inspect_err(|error| {
            // There is nothing to leave, and the name may be another `Replica`'s in this client.
            if offset == 0 && !lost_lease(error) {
                member.left.cancel();
            }
        })?;
        let extra_parts = extract!(outcome::Kind::Announced, done.outcome)?.extra_parts;
        if extra_parts > 0 {
            let scan = member.scan.id();
            tracing::warn!(
                scan,
                extra_parts,
                "joined after the plan was made, with data that it omits"
            );
        }
        if end == member.parts.len() {
            return Ok(done.lease);
        }
        (lease, offset) = (Some(done.lease), end);
    }
}

/// Whatever an unanswered request did was undone when its lease ended.
fn lost_lease(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::LeaseExpired | ErrorKind::OutcomeUnknown)
}

/// The replica's place in the scan under one lease.
struct Seat<'a> {
    member: &'a Member,
    lease: LeaseId,
    revoked: CancellationToken,
}

impl Seat<'_> {
    /// Succeeds when the scan is done.
    async fn serve(&self) -> Result<()> {
        let Some(policy) = self.fetch_plan().await? else { return Ok(()) };
        tokio::select! {
            ended = self.claim_as_needed(policy) => ended,
            ended = self.await_work(false) => ended.map(drop),
        }
    }

    /// None if the scan is already done.
    async fn fetch_plan(&self) -> Result<Option<Policy>> {
        let Member { scan, options, .. } = self.member;
        let (mut parts, mut cursor) = (Vec::new(), None);
        loop {
            let get = v1::GetPlan {
                scan: scan.number(),
                replica: options.name.clone(),
                lease: self.lease.0,
                cursor,
            };
            let mut page = extract!(
                read_reply::Kind::Plan,
                scan.client.link.wait(read::Kind::GetPlan(get)).await?
            )?;
            parts.append(&mut page.parts);
            cursor = page.next;
            match page.state() {
                ScanState::Done => return Ok(None),
                ScanState::Running if cursor.is_none() => {
                    return Ok(Some(Policy::new(options, parts, page.bytes, page.replicas.len())));
                }
                _ => {}
            }
        }
    }

    async fn claim_as_needed(&self, mut policy: Policy) -> Result<()> {
        let Member { scan, options, state, .. } = self.member;
        let mut changes = state.subscribe();
        loop {
            // Prefetching keeps a task ready for each one that is being read.
            _ = changes
                .wait_for(|state| {
                    state.starved || (options.prefetch && state.queue.len() < state.running)
                })
                .await;
            let (byte_budget, proposals) = policy.next_claim();
            let claim = v1::Claim {
                scan: scan.number(),
                replica: options.name.clone(),
                byte_budget,
                proposals,
            };
            let done =
                scan.client.session.submit(Some(self.lease), operation::Kind::Claim(claim)).await?;
            let claimed = extract!(outcome::Kind::Claimed, done.outcome)?;
            if claimed.done {
                return Ok(());
            }
            policy.learn(&claimed);
            self.enqueue(&policy, &claimed.grants)?;
            if (claimed.grants.is_empty() || claimed.free_bytes == 0)
                && self.await_work(true).await?.done
            {
                return Ok(());
            }
        }
    }

    fn enqueue(&self, policy: &Policy, grants: &[v1::Grant]) -> Result<()> {
        let granted = |grant: &v1::Grant| {
            let task =
                policy.task(grant.task).filter(|task| task.part < self.member.parts.len())?;
            Some(Granted {
                task,
                token: grant.token,
                lease: self.lease,
                revoked: self.revoked.clone(),
            })
        };
        let granted: Vec<_> = grants
            .iter()
            .map(granted)
            .collect::<Option<_>>()
            .ok_or_else(Error::unexpected_reply)?;
        self.member.state.send_modify(|state| {
            state.starved &= granted.is_empty();
            state.queue.extend(granted);
        });
        Ok(())
    }

    async fn await_work(&self, until_claimable: bool) -> Result<v1::Work> {
        let Member { scan, options, .. } = self.member;
        let wait = v1::AwaitWork {
            scan: scan.number(),
            replica: options.name.clone(),
            lease: self.lease.0,
            until_claimable,
        };
        loop {
            let work = scan.client.link.wait(read::Kind::AwaitWork(wait.clone())).await?;
            let work = extract!(read_reply::Kind::Work, work)?;
            if work.done || (until_claimable && work.claimable) {
                return Ok(work);
            }
        }
    }
}
