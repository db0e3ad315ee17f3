//! Applies log entries: moves the clock, expires what is due, then runs each request.

use std::collections::BTreeSet;

use allot_proto::internal::{Batch, LedgerState, Limits, command};
use allot_proto::v1::{self, ErrorCode, operation, outcome};

use crate::clock::Clock;
use crate::ids::{LeaseId, ScanNumber, Token};
use crate::lease::Leases;
use crate::scan::{Context, Scan};
use crate::scans::{Scans, not_open};
use crate::{Result, Topic};

/// The version of the rules in this crate. It rises whenever an old entry would apply differently.
pub const RULES: u32 = 1;

/// The answer to one request.
pub type Reply = v1::response::Kind;

/// An entry or snapshot from a newer version. The node must stop, or its state would diverge.
#[derive(Debug, thiserror::Error)]
#[error(
    "the cluster uses version {0} of the ledger's rules, and this binary knows {RULES}. Upgrade it"
)]
pub struct UnknownRules(pub u32);

/// What an entry did.
#[derive(Debug, PartialEq)]
pub struct Applied {
    /// One for each command, in order.
    pub replies: Vec<Reply>,
    /// Reads that wait on these may now have another answer.
    pub changed: BTreeSet<Topic>,
}

/// The whole replicated state.
#[derive(Default)]
pub struct Ledger {
    /// All 0 until the first entry brings them.
    pub(crate) limits: Limits,
    pub(crate) leases: Leases,
    pub(crate) scans: Scans,
    clock: Clock,
    changed: BTreeSet<Topic>,
}

impl Ledger {
    /// Applies the entry that the leader of `term` wrote.
    pub fn apply(&mut self, term: u64, batch: Batch) -> std::result::Result<Applied, UnknownRules> {
        if batch.rules != RULES {
            return Err(UnknownRules(batch.rules));
        }
        if !self.has_limits() {
            self.limits = batch.first_limits.unwrap_or_default();
        }
        self.clock.advance(term, batch.stamp_ms, self.limits.clock_step_ms);
        self.expire();
        let replies = batch.commands.into_iter().map(|command| {
            let reply = match command.kind {
                Some(command::Kind::OpenLease(open)) => {
                    self.leases.open(open, self.clock.now_ms(), &self.limits).map(Reply::Lease)
                }
                Some(command::Kind::Write(write)) => self.write(write).map(Reply::Write),
                None => Err(unknown_kind()),
            };
            reply.unwrap_or_else(Reply::Error)
        });
        Ok(Applied { replies: replies.collect(), changed: std::mem::take(&mut self.changed) })
    }

    /// Whether an entry has brought limits. Until then, each must.
    pub fn has_limits(&self) -> bool {
        self.limits != Limits::default()
    }

    /// How long after the last entry the next is needed to keep the timers true. None if none runs.
    pub fn next_tick_ms(&self) -> Option<u64> {
        let due_ms = self.leases.timers.next_ms().into_iter().chain(self.scans.timers.next_ms());
        let wait_ms = due_ms.min()?.saturating_sub(self.clock.now_ms());
        Some(wait_ms.min(self.limits.clock_step_ms / 2))
    }

    /// The state, for a snapshot.
    pub fn save(&self) -> LedgerState {
        let mut state = LedgerState {
            rules: RULES,
            limits: Some(self.limits),
            clock: Some(self.clock.0),
            last_lease: self.leases.last_id,
            leases: self.leases.save(),
            ..LedgerState::default()
        };
        self.scans.save(&mut state);
        state
    }

    /// The ledger that was [saved](Self::save). The caller must have checked the state's checksum.
    pub fn restore(mut state: LedgerState) -> std::result::Result<Self, UnknownRules> {
        if state.rules != RULES {
            return Err(UnknownRules(state.rules));
        }
        let mut ledger = Self {
            scans: Scans::restore(&mut state),
            limits: state.limits.unwrap_or_default(),
            clock: Clock(state.clock.unwrap_or_default()),
            ..Self::default()
        };
        ledger.leases.last_id = state.last_lease;
        for lease in state.leases {
            ledger.leases.insert(lease);
        }
        Ok(ledger)
    }

    fn expire(&mut self) {
        let now_ms = self.clock.now_ms();
        while let Some(lease) = self.leases.timers.first_due(now_ms) {
            self.end_lease(lease);
        }
        while let Some(number) = self.scans.timers.first_due(now_ms) {
            self.scans.time_out(number, now_ms, &self.limits);
            self.touch(number);
        }
    }

    fn end_lease(&mut self, lease: LeaseId) {
        self.leases.remove(lease);
        for number in self.scans.unlink(lease) {
            self.in_scan(number, |scan, _| scan.leave(lease, None));
            self.touch(number);
        }
    }

    fn write(&mut self, write: v1::Write) -> Result<v1::WriteReply> {
        let (count, most) = (write.operations.len() as u64, self.limits.operations_per_write);
        if count > most {
            return Err(ErrorCode::TooLarge
                .because(format!("a write has {count} operations, and the limit is {most}")));
        }
        if let Some(stored) = self.leases.admit(&write, self.clock.now_ms())? {
            return Ok(stored);
        }
        let lease = LeaseId(write.lease);
        self.scans.tokens.allowance = self.limits.grants_per_write;
        let outcomes = write.operations.into_iter().map(|operation| {
            let kind = self.operate(lease, operation).unwrap_or_else(outcome::Kind::Error);
            v1::Outcome { kind: Some(kind) }
        });
        let reply = v1::WriteReply { outcomes: outcomes.collect() };
        self.leases.store_reply(lease, write.sequence, &reply);
        Ok(reply)
    }

    fn operate(&mut self, lease: LeaseId, operation: v1::Operation) -> Result<outcome::Kind> {
        // An earlier operation of this write may have closed it.
        self.leases.check_live(lease)?;
        match operation.kind.ok_or_else(unknown_kind)? {
            operation::Kind::CloseLease(_) => self.end_lease(lease),
            operation::Kind::StartScan(start) => {
                let number = self.scans.start(start, self.clock.now_ms(), &self.limits)?;
                self.changed.insert(Topic::NewScan);
                return Ok(outcome::Kind::Started(v1::Started { scan: number.0 }));
            }
            operation::Kind::CancelScan(cancel) => {
                self.in_open_scan(cancel.scan, |scan, context| scan.cancel(context))?;
            }
            operation::Kind::CloseScan(close) => {
                self.scans.close(ScanNumber(close.scan), &self.limits)?;
            }
            operation::Kind::Announce(page) => {
                return self.announce(lease, page).map(outcome::Kind::Announced);
            }
            operation::Kind::Leave(leave) => {
                let number = ScanNumber(leave.scan);
                self.in_scan(number, |scan, _| scan.leave(lease, Some(&leave.replica)));
                self.touch(number);
            }
            operation::Kind::Claim(claim) => {
                return self.claim(lease, &claim).map(outcome::Kind::Claimed);
            }
            operation::Kind::Commit(commit) => {
                self.changed.insert(Topic::Commits(commit.scan));
                self.in_open_scan(commit.scan, |scan, context| {
                    scan.commit(lease, &commit, context)
                })
                // A refused commit may have failed its task, and so freed it.
                .inspect_err(|_| self.touch(ScanNumber(commit.scan)))?;
            }
            operation::Kind::GiveBack(back) => {
                self.in_open_scan(back.scan, |scan, _| scan.give_back(lease, Token(back.token)))?;
                self.touch(ScanNumber(back.scan));
            }
            operation::Kind::Fail(fail) => {
                self.in_open_scan(fail.scan, |scan, context| {
                    scan.fail_task(lease, Token(fail.token), &fail.error, context)
                })?;
                self.touch(ScanNumber(fail.scan));
            }
        }
        Ok(outcome::Kind::Accepted(v1::Accepted {}))
    }

    fn announce(&mut self, lease: LeaseId, page: v1::Announce) -> Result<v1::Announced> {
        let number = ScanNumber(page.scan);
        let Some(announced) =
            self.in_scan(number, |scan, context| scan.announce(lease, page, context))
        else {
            return self.scans.check_was_done(number).map(|()| v1::Announced::default());
        };
        self.scans.link(lease, number);
        self.touch(number);
        announced
    }

    fn claim(&mut self, lease: LeaseId, claim: &v1::Claim) -> Result<v1::Claimed> {
        let number = ScanNumber(claim.scan);
        self.in_scan(number, |scan, context| scan.claim(lease, claim, context)).unwrap_or_else(
            || {
                self.scans.check_was_done(number)?;
                Ok(v1::Claimed { done: true, ..v1::Claimed::default() })
            },
        )
    }

    fn in_open_scan(
        &mut self,
        number: u64,
        change: impl FnOnce(&mut Scan, &mut Context) -> Result<()>,
    ) -> Result<()> {
        let number = ScanNumber(number);
        self.in_scan(number, change).unwrap_or_else(|| Err(not_open(number)))
    }

    /// Changes a scan, if it is open, and wakes its readers if that moved it to another state.
    fn in_scan<T>(
        &mut self,
        number: ScanNumber,
        change: impl FnOnce(&mut Scan, &mut Context) -> T,
    ) -> Option<T> {
        let (result, moved) =
            self.scans.update(number, self.clock.now_ms(), &self.limits, |scan, context| {
                let before = scan.state;
                (change(scan, context), scan.state != before)
            })?;
        if moved {
            self.touch(number);
        }
        Some(result)
    }

    fn touch(&mut self, number: ScanNumber) {
        self.changed.extend([Topic::Replicas(number.0), Topic::Commits(number.0)]);
    }
}

pub(crate) fn unknown_kind() -> v1::Error {
    ErrorCode::InvalidArgument.because("the request is empty, or of a kind newer than this cluster")
}
