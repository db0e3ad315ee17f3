//! Refs and moves, together called *holds*, with their keepers, deadlines and tokens.
//!
//! A *ref* keeps the data of some storages in place while it is read. A *move* is the right to
//! change where that data is. A storage may have many holders of one kind, but never both kinds at
//! once. Which waiter is granted next is left to `scheduler`.
//!
//! A hold ends with its *keeper*, which is a lease or a set of scans. The exception is a move that has
//! begun, since its data may be half moved. It stays as *abandoned*, and lets nobody new in until
//! another client adopts and finishes it, or an admin releases it.

mod report;
mod snapshot;
mod storages;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode, HoldKind, HoldState};

use crate::Result;
use crate::access::{Allowance, MemoryByOwner};
use crate::clock::Timers;
use crate::ids::{HoldId, LeaseId, ScanNumber, Token, Tokens};
use crate::limits::{check_count, check_name, check_range, check_size, limit};
use crate::scheduler::{Kind, Name, Scheduler};

/// A hold's record with the message of its timeout, without its label and note.
const HOLD_BYTES: u64 = 2048;
/// Its entries in one storage's queues, without the name.
const ENTRY_BYTES: u64 = 128;

#[derive(PartialEq)]
pub(crate) enum Keeper {
    Lease(LeaseId),
    Scans(BTreeSet<ScanNumber>),
    /// Only an abandoned move.
    Nobody,
}

struct Hold {
    kind: Kind,
    state: HoldState,
    storages: Arc<[Name]>,
    keeper: Keeper,
    /// The name of the client that asked for it, if that is known.
    owner: String,
    label: String,
    note: String,
    token: Option<Token>,
    /// When it began to wait, was granted, abandoned or adopted.
    since_ms: u64,
    deadline_ms: Option<u64>,
    /// Why it timed out. It is then out of the scheduler, and stays only to tell its keeper.
    timeout: Option<String>,
    memory_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Holds {
    pub deadlines: Timers<HoldId>,
    /// The holds that have stopped waiting or have ended, until `wakeups` takes them.
    pub changes: Vec<HoldId>,
    scheduler: Scheduler,
    holds: BTreeMap<HoldId, Hold>,
    by_lease: BTreeSet<(LeaseId, HoldId)>,
    last_id: u64,
    pub memory_bytes: u64,
    pub memory_by_owner: MemoryByOwner,
    pub waiters: BTreeSet<HoldId>,
    /// When each idle storage is forgotten, indexed both ways.
    forget_ms: BTreeMap<Name, u64>,
    forgetting: Timers<Name>,
}

impl Holds {
    /// Queues the request. The next [`Self::settle`] may grant it.
    pub fn request(
        &mut self,
        request: v1::RequestHold,
        keeper: Keeper,
        owner: &str,
        allowance: Allowance,
        now_ms: u64,
        limits: &Limits,
    ) -> Result<HoldId> {
        let kind = match request.kind() {
            HoldKind::Ref => Kind::Ref,
            HoldKind::Move => Kind::Move,
            HoldKind::Unspecified => {
                return Err(ErrorCode::InvalidArgument.because("a hold must be a ref or a move"));
            }
        };
        check_size("the label", request.label.len(), limit!(limits, name_bytes))?;
        check_range("the timeout in ms", request.timeout_ms(), 0..=limits.duration_ms)?;
        let names: BTreeSet<&str> = request.storages.iter().map(String::as_str).collect();
        check_count(
            "the number of storages",
            names.len() as u64,
            limit!(limits, storages_per_hold),
        )?;
        names.iter().try_for_each(|name| check_name("a storage's name", name, limits))?;
        self.check_room_for(names.iter().copied(), limits)?;
        let must_wait = |name: &&str| {
            self.scheduler.storages.get(*name).is_some_and(|storage| !storage.admits(kind, None))
        };
        if self.waiters.len() as u64 >= limits.waiters && names.iter().any(must_wait) {
            return Err(limit!(limits, waiters).reached(format!(
                "the cluster has its limit of {} refs and moves that wait",
                limits.waiters
            )));
        }
        // A move pays now for what it may add later, so that beginning or adopting it cannot fail.
        let text_bytes = match kind {
            Kind::Ref => request.label.len() as u64,
            Kind::Move => limits.name_bytes + limits.note_bytes,
        };
        let entry_bytes = names.iter().map(|name| ENTRY_BYTES + name.len() as u64).sum::<u64>();
        let memory_bytes = HOLD_BYTES + text_bytes + entry_bytes;
        if self.memory_bytes + memory_bytes > limits.hold_memory_bytes {
            return Err(limit!(limits, hold_memory_bytes).reached(format!(
                "the cluster has its limit of {} bytes in refs and moves, held or waiting",
                limits.hold_memory_bytes
            )));
        }
        allowance.check(owner, memory_bytes)?;

        self.last_id += 1;
        let id = HoldId(self.last_id);
        let hold = Hold {
            kind,
            state: HoldState::Waiting,
            storages: names.into_iter().map(Name::from).collect(),
            keeper,
            owner: owner.into(),
            label: request.label,
            note: String::new(),
            token: None,
            since_ms: now_ms,
            deadline_ms: request.timeout_ms.map(|timeout_ms| now_ms + timeout_ms),
            timeout: None,
            memory_bytes,
        };
        self.insert(id, hold);
        self.review_idleness(&self.holds[&id].storages.clone(), now_ms, limits);
        Ok(id)
    }

    /// Grants what the scheduler allows. Returns the scans that now have their ref.
    pub fn settle(&mut self, now_ms: u64, limits: &Limits, tokens: &mut Tokens) -> Vec<ScanNumber> {
        let mut scans = Vec::new();
        for id in self.scheduler.settle(storages::default_quotas(limits)) {
            let hold = self.stop_waiting(id);
            (hold.state, hold.token, hold.since_ms) =
                (HoldState::Held, Some(tokens.next()), now_ms);
            if let Keeper::Scans(keepers) = &hold.keeper {
                scans.extend(keepers);
            }
        }
        scans
    }

    /// For a waiter whose deadline has come.
    pub fn time_out(&mut self, id: HoldId, now_ms: u64, limits: &Limits) {
        let why = format!("timed out waiting for {}", self.waiting_for(id));
        self.stop_waiting(id).timeout = Some(why);
        self.scheduler.remove(id);
        self.review_idleness(&self.holds[&id].storages.clone(), now_ms, limits);
    }

    /// What the keeper is told of its hold.
    pub fn standing(&self, id: HoldId, lease: LeaseId) -> Result<v1::Hold> {
        let hold = self.owned(id, lease)?;
        match &hold.timeout {
            Some(why) => Err(ErrorCode::TimedOut.because(why)),
            None => Ok(v1::Hold {
                hold: id.0,
                token: hold.token.map(|token| token.0),
                note: hold.note.clone(),
            }),
        }
    }

    pub fn begin(&mut self, lease: LeaseId, begin: v1::BeginMove, limits: &Limits) -> Result<()> {
        check_size("the note", begin.note.len(), limit!(limits, note_bytes))?;
        let id = HoldId(begin.hold);
        let hold = self.owned(id, lease)?;
        if (hold.kind, hold.state) != (Kind::Move, HoldState::Held) {
            return Err(ErrorCode::WrongState
                .because("only a move that has been granted can begin, and only once"));
        }
        let hold = self.hold(id);
        (hold.state, hold.note) = (HoldState::Begun, begin.note);
        Ok(())
    }

    pub fn release(
        &mut self,
        id: HoldId,
        lease: LeaseId,
        now_ms: u64,
        limits: &Limits,
    ) -> Result<()> {
        self.owned(id, lease)?;
        self.remove(id, now_ms, limits);
        Ok(())
    }

    pub fn abandon(
        &mut self,
        id: HoldId,
        lease: LeaseId,
        now_ms: u64,
        limits: &Limits,
    ) -> Result<()> {
        if !matches!(self.owned(id, lease)?.state, HoldState::Begun | HoldState::Adopted) {
            return self.release(id, lease, now_ms, limits);
        }
        self.by_lease.remove(&(lease, id));
        self.scheduler.seal(id);
        let hold = self.hold(id);
        (hold.state, hold.keeper, hold.since_ms) = (HoldState::Abandoned, Keeper::Nobody, now_ms);
        Ok(())
    }

    pub fn end_lease(&mut self, lease: LeaseId, now_ms: u64, limits: &Limits) {
        for id in self.of_lease(lease).collect::<Vec<_>>() {
            _ = self.abandon(id, lease, now_ms, limits);
        }
    }

    /// The move stays sealed, since its data is half moved until the adopter has finished.
    pub fn adopt(
        &mut self,
        lease: LeaseId,
        adopt: v1::AdoptMove,
        now_ms: u64,
        limits: &Limits,
        tokens: &mut Tokens,
    ) -> Result<v1::Hold> {
        check_size("the label", adopt.label.len(), limit!(limits, name_bytes))?;
        let id = self.abandoned(adopt.hold)?;
        self.by_lease.insert((lease, id));
        let hold = self.hold(id);
        (hold.state, hold.keeper, hold.label) =
            (HoldState::Adopted, Keeper::Lease(lease), adopt.label);
        (hold.token, hold.since_ms) = (Some(tokens.next()), now_ms);
        self.standing(id, lease)
    }

    pub fn force_release(&mut self, number: u64, now_ms: u64, limits: &Limits) -> Result<()> {
        self.remove(self.abandoned(number)?, now_ms, limits);
        Ok(())
    }

    /// Adds a scan to the keepers of another's ref. Returns whether that is granted.
    pub fn share(&mut self, id: HoldId, scan: ScanNumber) -> bool {
        let hold = self.hold(id);
        if let Keeper::Scans(keepers) = &mut hold.keeper {
            keepers.insert(scan);
        }
        hold.token.is_some()
    }

    /// Takes a scan off the keepers of its ref, which ends with the last. The oldest of the others
    /// gives the ref its label.
    pub fn unshare(
        &mut self,
        id: HoldId,
        scan: ScanNumber,
        id_of: impl FnOnce(ScanNumber) -> Option<String>,
        now_ms: u64,
        limits: &Limits,
    ) {
        let Hold { keeper: Keeper::Scans(keepers), label, .. } = self.hold(id) else { return };
        keepers.remove(&scan);
        match keepers.first().map(|&oldest| id_of(oldest)) {
            Some(Some(oldest)) => *label = oldest,
            // It is about to start, in the place of the one that it resumes.
            Some(None) => {}
            None => self.remove(id, now_ms, limits),
        }
    }

    /// None if there is no such hold.
    pub fn owner_name(&self, id: HoldId) -> Option<&str> {
        self.holds.get(&id).map(|hold| &*hold.owner)
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.deadlines.next_ms().into_iter().chain(self.forgetting.next_ms()).min()
    }

    fn of_lease(&self, lease: LeaseId) -> impl Iterator<Item = HoldId> {
        self.by_lease.range((lease, HoldId(0))..=(lease, HoldId(u64::MAX))).map(|&(_, id)| id)
    }

    fn owned(&self, id: HoldId, lease: LeaseId) -> Result<&Hold> {
        self.holds.get(&id).filter(|hold| hold.keeper == Keeper::Lease(lease)).ok_or_else(|| {
            ErrorCode::NotFound.because(format!(
                "this lease has no ref or move {}: it was released or abandoned",
                id.0
            ))
        })
    }

    fn abandoned(&self, number: u64) -> Result<HoldId> {
        let id = HoldId(number);
        match self.holds.get(&id).filter(|hold| hold.kind == Kind::Move) {
            Some(hold) if hold.state == HoldState::Abandoned => Ok(id),
            Some(hold) => Err(ErrorCode::WrongState.because(format!(
                "move {number} is not abandoned: it belongs to {:?}",
                hold.label
            ))),
            None => Err(ErrorCode::NotFound
                .because(format!("there is no move {number}: it has ended, or never was"))),
        }
    }

    fn hold(&mut self, id: HoldId) -> &mut Hold {
        self.holds.get_mut(&id).expect("timers, scans and the scheduler name only holds that exist")
    }

    fn stop_waiting(&mut self, id: HoldId) -> &mut Hold {
        self.changes.push(id);
        self.waiters.remove(&id);
        if let Some(deadline_ms) = self.hold(id).deadline_ms.take() {
            self.deadlines.clear(id, deadline_ms);
        }
        self.hold(id)
    }

    fn insert(&mut self, id: HoldId, hold: Hold) {
        if let Keeper::Lease(lease) = hold.keeper {
            self.by_lease.insert((lease, id));
        }
        if let Some(deadline_ms) = hold.deadline_ms {
            self.deadlines.set(id, deadline_ms);
        }
        if hold.timeout.is_none() {
            self.scheduler.enqueue(id, hold.kind, hold.storages.clone());
            self.waiters.extend((hold.state == HoldState::Waiting).then_some(id));
        }
        self.memory_bytes += hold.memory_bytes;
        self.memory_by_owner.resize(&hold.owner, 0, hold.memory_bytes);
        self.holds.insert(id, hold);
    }

    fn remove(&mut self, id: HoldId, now_ms: u64, limits: &Limits) {
        self.stop_waiting(id);
        let Some(hold) = self.holds.remove(&id) else { return };
        if let Keeper::Lease(lease) = hold.keeper {
            self.by_lease.remove(&(lease, id));
        }
        self.memory_bytes -= hold.memory_bytes;
        self.memory_by_owner.resize(&hold.owner, hold.memory_bytes, 0);
        self.scheduler.remove(id);
        self.review_idleness(&hold.storages, now_ms, limits);
    }
}
