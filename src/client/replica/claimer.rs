//! The background task that talks to the ledger for one replica.
//!
//! Once the replica's parts are announced, it fetches the *plan*, which lists the tasks cut from
//! them. Then it *claims* tasks whenever the queue runs low, and listens for tasks that another
//! replica has committed first, so that their readers can stop.
//!
//! Granted tasks last only as long as the lease. If that is lost, the claimer drops them all, and
//! starts over under a new one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_proto::v1::{self, ScanState, operation, outcome, read, read_reply};
use tokio_util::sync::CancellationToken;

use super::announcer::{Announced, announce, lost_lease};
use super::patience::Patience;
use super::policy::{Plan, Policy};
use super::state::{Granted, State};
use super::{Shared, grouping, pace};
use crate::error::extract;
use crate::link::READ_WAIT;
use crate::session::LeaseId;
use crate::{Error, Result};

pub(super) async fn run(shared: Arc<Shared>, mut announced: Announced) {
    let end = loop {
        let revoked = shared.left.child_token();
        let Announced { lease, order } = announced;
        let ended = Claimer { shared: &shared, lease, revoked: revoked.clone() }.serve(order).await;
        shared.state.change(|state| state.forget_grants(ended.is_ok()));
        revoked.cancel();
        if !ended.as_ref().is_err_and(lost_lease) {
            break ended;
        }
        tracing::warn!(scan = shared.scan.id(), "the lease ran out; joining the scan again");
        match announce(&shared, true).await {
            Ok(again) => announced = again,
            Err(error) => break Err(error),
        }
    };
    shared.state.change(|state| state.end = Some(end));
}

/// Claims under one lease. When that is lost, another claimer starts under the next.
struct Claimer<'a> {
    shared: &'a Shared,
    lease: LeaseId,
    revoked: CancellationToken,
}

impl Claimer<'_> {
    /// Succeeds when the scan is done.
    async fn serve(&self, order: Vec<u32>) -> Result<()> {
        let Some(plan) = self.fetch_plan(order).await? else { return Ok(()) };
        let policy = Policy::new(&self.shared.options, &self.shared.parts, &plan);
        tokio::select! {
            ended = self.claim_as_needed(policy) => ended,
            ended = self.follow_losses() => ended,
            never = self.give_back_leftovers(), if self.shared.options.just_in_time => match never {},
        }
    }

    /// None if the scan is already done.
    async fn fetch_plan(&self, order: Vec<u32>) -> Result<Option<Plan>> {
        let Shared { scan, options, .. } = self.shared;
        let (mut plan, mut cursor) = (Plan::default(), None);
        loop {
            let get = v1::GetPlan {
                scan: scan.number(),
                replica: options.name.clone(),
                lease: self.lease.0,
                cursor,
                as_spans: true,
            };
            let page = extract!(
                read_reply::Kind::Plan,
                scan.client.link.wait(read::Kind::GetPlan(get)).await?
            )?;
            let state = page.state();
            cursor = page.next;
            plan.add(page, &order)?;
            match state {
                ScanState::Done => return Ok(None),
                ScanState::Running if cursor.is_none() => return Ok(Some(plan)),
                _ => {}
            }
        }
    }

    async fn claim_as_needed(&self, mut policy: Policy<'_>) -> Result<()> {
        let Shared { scan, options, state, .. } = self.shared;
        let mut patience = Patience::new(options, policy.is_short_scan);
        let mut prefetch = false;
        loop {
            let is_needed = |state: &State| match options.just_in_time {
                true => state.starved || (prefetch && pace::runs_low(state)),
                // Prefetching keeps a task ready for each one that is being read.
                false => state.starved || (prefetch && state.queue.len() < state.running.len()),
            };
            state.wait_for(|state| is_needed(state).then_some(())).await;
            let (was_idle, backup, slots, most_tasks) = {
                let mut state = state.lock();
                let most_tasks =
                    options.just_in_time.then(|| pace::wanted(&state, options.prefetch));
                let slots = grouping::slots_for_claim(&mut state);
                (state.starved, patience.wish(&state), slots, most_tasks)
            };
            let (byte_budget, proposals) = policy.next_claim(most_tasks);
            let claim = v1::Claim {
                scan: scan.number(),
                replica: options.name.clone(),
                byte_budget,
                proposals,
                backup,
                most_tasks: most_tasks.unwrap_or_default() as u32,
                slots,
            };
            state.lock().stats.sent_claims += 1;
            let done =
                scan.client.session.submit(Some(self.lease), operation::Kind::Claim(claim)).await?;
            let claimed = extract!(outcome::Kind::Claimed, done.outcome)?;
            if claimed.done {
                return Ok(());
            }
            policy.learn(&claimed);
            self.enqueue(&policy, &claimed)?;
            let got_free_tasks = !claimed.grants.is_empty() && !claimed.backup;
            prefetch = options.prefetch && got_free_tasks && claimed.free_bytes > 0;
            if got_free_tasks {
                patience.restore();
            } else if was_idle && !claimed.backup && self.await_work(&mut patience).await?.done {
                return Ok(());
            }
        }
    }

    fn enqueue(&self, policy: &Policy, claimed: &v1::Claimed) -> Result<()> {
        let granted = |grant: &v1::Grant| {
            Some(Granted::new(policy.task(grant.task)?, grant.token, self.lease, &self.revoked))
        };
        let granted: Option<_> = claimed.grants.iter().map(granted).collect();
        let granted = granted.ok_or_else(Error::unexpected_reply)?;
        self.shared.state.change(|state| {
            state.stats.backups += u64::from(claimed.backup);
            state.enqueue(granted);
        });
        Ok(())
    }

    async fn await_work(&self, patience: &mut Patience<'_>) -> Result<v1::Work> {
        let Shared { scan, options, state, .. } = self.shared;
        let mut since = Instant::now();
        loop {
            let (backup, delay) = {
                let state = state.lock();
                (patience.wish(&state), patience.delay(&state))
            };
            let left = delay.map_or(READ_WAIT, |delay| delay.saturating_sub(since.elapsed()));
            if left.is_zero() {
                patience.run_out();
                since = Instant::now();
                continue;
            }
            let (replica, lease) = (options.name.clone(), self.lease.0);
            let wait = v1::AwaitWork { scan: scan.number(), replica, lease, backup };
            // The cluster counts whole milliseconds.
            let left = READ_WAIT.min(left) + Duration::from_millis(1);
            let work = scan.client.link.read_for(left, read::Kind::AwaitWork(wait)).await?;
            let work = extract!(read_reply::Kind::Work, work)?;
            if work.done || work.claimable {
                return Ok(work);
            }
        }
    }

    async fn give_back_leftovers(&self) -> Infallible {
        let Shared { scan, state, .. } = self.shared;
        loop {
            tokio::time::sleep_until(state.wait_for(pace::next_leftover_at).await.into()).await;
            for token in state.change(pace::take_leftovers) {
                let back = operation::Kind::GiveBack(v1::GiveBack { scan: scan.number(), token });
                drop(scan.client.session.submit(Some(self.lease), back));
            }
        }
    }

    /// Succeeds when the scan is done.
    async fn follow_losses(&self) -> Result<()> {
        let Shared { scan, options, state, .. } = self.shared;
        let mut cursor = 0;
        loop {
            let (replica, lease) = (options.name.clone(), self.lease.0);
            let wait = v1::AwaitLosses { scan: scan.number(), replica, lease, cursor };
            let page = scan.client.link.wait(read::Kind::AwaitLosses(wait)).await?;
            let page = extract!(read_reply::Kind::Losses, page)?;
            if page.done {
                return Ok(());
            }
            cursor += page.tokens.len() as u32;
            state.change(|state| page.tokens.into_iter().for_each(|token| state.lose(token)));
        }
    }
}
