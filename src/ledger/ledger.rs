//! The whole state, and the steps by which a log entry changes it.
//!
//! An entry is a time stamp and a batch of requests. Applying it moves the clock, ends whatever is
//! due by then, and runs the requests in order. After the expiry and after each operation, every
//! ref or move that can be granted is granted, so none waits without a reason. What each operation
//! does is in `operations`.

use std::collections::BTreeSet;

use allot_proto::internal::{Batch, Caller, Command, LedgerState, Limits, command};
use allot_proto::v1::{self, ErrorCode, operation, outcome};

use crate::Result;
use crate::access::{Allowance, Policy};
use crate::capture::Capture;
use crate::clock::Clock;
use crate::consistency;
use crate::holds::Holds;
use crate::ids::{HoldId, LeaseId, ScanNumber, Tokens};
use crate::lease::Leases;
use crate::limits::{changed_limits, default_limits};
use crate::operations::check_admin;
use crate::rules::{UnknownRules, check_known, unknown_kind};
use crate::scan::{Context, Exit, Scan};
use crate::scans::Scans;
use crate::wakeups::{Topic, take_topics};

/// The lease of a write that has none.
const NO_LEASE: u64 = 0;

/// Each lease keeps its last reply, so the text in that must be bounded.
const WORDY_ERRORS_PER_WRITE: u64 = 64;

/// The answer to one request.
pub type Reply = v1::response::Kind;

/// Why a saved state cannot become a ledger.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// It is from a newer version.
    #[error(transparent)]
    UnknownRules(#[from] UnknownRules),
    /// Its records contradict each other, or a limit. The text says which.
    #[error(
        "the saved state is not one that a cluster can have: {0}. Restore from another backup or node"
    )]
    Inconsistent(String),
}

/// What an entry did.
#[derive(Debug, PartialEq)]
pub struct Effects {
    /// One for each command, in order.
    pub replies: Vec<Reply>,
    /// Reads that wait on these may now have another answer.
    pub changed: BTreeSet<Topic>,
    /// How many leases ran out.
    pub expired_leases: u64,
}

/// The whole replicated state.
#[derive(Default)]
pub struct Ledger {
    /// All 0 until the first entry brings them.
    pub(crate) limits: Limits,
    pub(crate) leases: Leases,
    pub(crate) scans: Scans,
    pub(crate) holds: Holds,
    pub(crate) tokens: Tokens,
    pub(crate) policy: Policy,
    /// How many more parts the present write may name by number. This bounds the time that it takes.
    pub(crate) naming_allowance: usize,
    pub(crate) clock: Clock,
    pub(crate) retired_nodes: BTreeSet<u64>,
}

impl Ledger {
    /// Applies the entry that the leader of `term` wrote.
    pub fn apply(&mut self, term: u64, batch: Batch) -> std::result::Result<Effects, UnknownRules> {
        check_known(batch.rules)?;
        if !self.has_limits() {
            self.limits = batch.first_limits.unwrap_or_default();
        }
        if batch.rules > self.rules() {
            self.limits.later_rules = batch.rules;
        }
        self.clock.advance(term, batch.stamp_ms, self.limits.clock_step_ms);
        let expired_leases = self.expire();
        let commands = batch.commands.into_iter();
        let replies =
            commands.map(|command| self.run(command).unwrap_or_else(Reply::Error)).collect();
        let changed = take_topics(&mut self.scans, &mut self.holds, &mut self.policy);
        Ok(Effects { replies, changed, expired_leases })
    }

    /// The version of the rules in force. It never falls.
    pub fn rules(&self) -> u32 {
        self.limits.rules()
    }

    /// Whether a coordinator of this id has been removed, or was about to be.
    pub fn is_retired(&self, node_id: u64) -> bool {
        self.retired_nodes.contains(&node_id)
    }

    /// Whether an entry has brought limits. Until then, each must.
    pub fn has_limits(&self) -> bool {
        self.limits != Limits::default()
    }

    /// The limits in force. Before the first entry, those that it will bring.
    pub fn limits(&self) -> Limits {
        if self.has_limits() { self.limits } else { default_limits() }
    }

    /// How long after the last entry the next is needed to keep the timers true. None if none runs.
    pub fn next_tick_ms(&self) -> Option<u64> {
        let due_ms =
            [self.leases.timers.next_ms(), self.scans.timers.next_ms(), self.holds.next_due_ms()];
        let wait_ms = due_ms.into_iter().flatten().min()?.saturating_sub(self.clock.now_ms());
        Some(wait_ms.min(self.limits.clock_step_ms / 2))
    }

    /// The whole state.
    pub fn save(&self) -> LedgerState {
        self.capture().into_state()
    }

    /// The quick half of [`Self::save`], after which the ledger may change.
    pub fn capture(&self) -> Capture {
        let mut state = LedgerState {
            rules: self.rules(),
            limits: Some(self.limits),
            clock: Some(self.clock.0),
            last_lease: self.leases.last_id,
            last_token: self.tokens.last,
            leases: self.leases.save(),
            retired_nodes: self.retired_nodes.iter().copied().collect(),
            access: self.policy.save(),
            ..LedgerState::default()
        };
        self.scans.save(&mut state);
        self.holds.save(&mut state);
        Capture { state, scans: self.scans.all().map(Scan::capture).collect() }
    }

    /// The ledger that was [saved](Self::save). Only a checksum, which is the caller's business,
    /// can tell whether a state that hangs together is the one that was saved.
    pub fn restore(state: LedgerState) -> std::result::Result<Self, RestoreError> {
        check_known(state.rules)?;
        consistency::check(&state).map_err(RestoreError::Inconsistent)?;
        Self::restore_own(state)
    }

    /// For a snapshot of the cluster's own, which is taken as it is. All nodes have the same, so a check
    /// that was too strict would keep every one of them from starting.
    pub fn restore_own(mut state: LedgerState) -> std::result::Result<Self, RestoreError> {
        check_known(state.rules)?;
        let policy = Policy::restore(state.access.take().unwrap_or_default());
        let mut ledger = Self {
            policy: policy.map_err(|error| RestoreError::Inconsistent(error.message))?,
            scans: Scans::restore(&mut state),
            holds: Holds::restore(&mut state),
            tokens: Tokens { last: state.last_token, allowance: 0 },
            limits: state.limits.unwrap_or_default(),
            clock: Clock(state.clock.unwrap_or_default()),
            retired_nodes: state.retired_nodes.into_iter().collect(),
            ..Self::default()
        };
        ledger.leases.last_id = state.last_lease;
        for lease in state.leases {
            ledger.leases.insert(lease);
        }
        Ok(ledger)
    }

    fn run(&mut self, Command { kind, caller }: Command) -> Result<Reply> {
        self.check_not_revoked(&caller)?;
        match kind.ok_or_else(unknown_kind)? {
            command::Kind::OpenLease(open) => {
                let lease = self.leases.open(open, caller, self.clock.now_ms(), &self.limits);
                return lease.map(Reply::Lease);
            }
            command::Kind::Write(write) => return self.write(write, &caller).map(Reply::Write),
            command::Kind::SetLimits(set) => {
                self.limits = changed_limits(self.limits, &set.values)?
            }
            command::Kind::RetireNode(id) => _ = self.retired_nodes.insert(id),
            command::Kind::AdoptRules(_) => {}
            command::Kind::ChangeAccess(_) if self.rules() < 2 => return Err(unknown_kind()),
            command::Kind::ChangeAccess(change) => {
                check_admin(&caller, "change access")?;
                self.policy.change(change.kind, &caller)?
            }
        }
        Ok(Reply::Write(v1::WriteReply::default()))
    }

    /// Nothing is granted until all that is due has gone, so nothing goes to a waiter that is due too.
    /// Returns how many leases that was.
    fn expire(&mut self) -> u64 {
        let (now_ms, leases) = (self.clock.now_ms(), self.leases.ids().len());
        while let Some(hold) = self.holds.deadlines.first_due(now_ms) {
            self.holds.time_out(hold, now_ms, &self.limits);
        }
        while let Some(lease) = self.leases.timers.first_due(now_ms) {
            self.end_lease(lease, Exit::Death);
        }
        while let Some(number) = self.scans.timers.first_due(now_ms) {
            if self.scans.get(number).is_ok_and(|scan| scan.state.has_ended()) {
                self.scans.forget(number, &self.limits);
            } else {
                self.in_scan(number, |scan, context| scan.time_out(context));
            }
        }
        self.holds.forget_idle_storages(now_ms);
        self.settle();
        (leases - self.leases.ids().len()) as u64
    }

    pub(crate) fn end_lease(&mut self, lease: LeaseId, exit: Exit) {
        self.leases.remove(lease);
        self.holds.end_lease(lease, self.clock.now_ms(), &self.limits);
        for number in self.scans.unlink(lease) {
            self.in_scan(number, |scan, context| scan.leave(lease, None, exit, context));
        }
    }

    fn write(&mut self, write: v1::Write, caller: &Option<Caller>) -> Result<v1::WriteReply> {
        let (count, most) = (write.operations.len() as u64, self.limits.operations_per_write);
        if count > most {
            return Err(ErrorCode::TooLarge
                .because(format!("a write has {count} operations, and the limit is {most}")));
        }
        let needs_lease = write.lease != NO_LEASE || self.rules() < 2;
        if needs_lease
            && let Some(stored) = self.leases.admit(&write, caller, self.clock.now_ms())?
        {
            return Ok(stored);
        }
        let lease = LeaseId(write.lease);
        self.tokens.allowance = self.limits.grants_per_write;
        self.naming_allowance = allot_proto::known_parts::MOST_NAMED;
        let mut text_left = self.limits.error_bytes * WORDY_ERRORS_PER_WRITE;
        let outcomes = write.operations.into_iter().map(|operation| {
            let frees_room = operation.kind.as_ref().is_some_and(operation::Kind::frees_room);
            // An earlier operation of this write may have closed the lease.
            let allowed =
                if frees_room && !needs_lease { Ok(()) } else { self.leases.check_live(lease) };
            let operated = allowed.and_then(|()| self.operate(lease, caller, operation));
            let kind = operated.unwrap_or_else(|mut error| {
                match text_left {
                    0 => error.message = "refused, among too many to say why".into(),
                    _ => text_left = text_left.saturating_sub(error.message.len() as u64),
                }
                outcome::Kind::Error(error)
            });
            self.settle();
            v1::Outcome { kind: Some(kind) }
        });
        let reply = v1::WriteReply { outcomes: outcomes.collect() };
        self.leases.store_reply(lease, write.sequence, &reply);
        Ok(reply)
    }

    /// Changes a scan, if it is open. If that ends it, however it ends, its ref goes too.
    pub(crate) fn in_scan<T>(
        &mut self,
        number: ScanNumber,
        change: impl FnOnce(&mut Scan, &mut Context) -> T,
    ) -> Option<T> {
        let scan = self.policy.is_enabled.then(|| self.scans.get(number).ok()).flatten();
        let allowance =
            scan.map_or(Allowance::BOUNDLESS, |it| self.allowance(&it.owner, it.memory_bytes()));
        let (now_ms, limits) = (self.clock.now_ms(), &self.limits);
        let (tokens, holds) = (&mut self.tokens, &self.holds);
        let (result, spent_ref) = self.scans.update(number, |scan, other_scans_memory_bytes| {
            let result = change(
                scan,
                &mut Context { now_ms, limits, tokens, holds, other_scans_memory_bytes, allowance },
            );
            (result, scan.hold.take_if(|_| scan.state.has_ended()))
        })?;
        if let Some(hold) = spent_ref {
            self.unshare_ref(hold, number);
        }
        Some(result)
    }

    pub(crate) fn unshare_ref(&mut self, hold: HoldId, scan: ScanNumber) {
        let id_of = |owner| self.scans.get(owner).ok().map(|scan| scan.settings.id.clone());
        self.holds.unshare(hold, scan, id_of, self.clock.now_ms(), &self.limits);
    }

    /// Runs after every event, so that no waiter is ever left who could be granted.
    pub(crate) fn settle(&mut self) {
        for number in self.holds.settle(self.clock.now_ms(), &self.limits, &mut self.tokens) {
            self.in_scan(number, |scan, context| scan.admit(context));
        }
    }
}
