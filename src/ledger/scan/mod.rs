//! One scan, from its start to its end.
//!
//! A scan that needs a ref is *queued* until that is granted. It is then *gathering*, while
//! replicas announce their parts. Once enough have, it is planned and *running*, and replicas claim
//! and commit its tasks. It ends as *done*, when every task is committed, or as *failed* or
//! *cancelled*. An ended scan never runs again, though a new one may resume it.
//!
//! A scan fails if nothing happens for its stall time, so none waits for ever for a replica. After
//! its end it keeps its commits until it is closed, or its retention time runs out.

mod gather;
mod map;
mod pages;
mod plan_pages;
mod report;
mod resume;
mod settings;
mod snapshot;
mod work;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;

use allot_proto::internal::Limits;
use allot_proto::v1::{self, ErrorCode, Names, ScanState};
use bytes::Bytes;

use crate::Result;
use crate::access::Allowance;
use crate::board::{Board, Events, Heritage};
use crate::catalog::Catalog;
use crate::clock::NEVER;
use crate::holds::Holds;
use crate::ids::{HoldId, LeaseId, ListedId, PartId, ReplicaId, ScanNumber, Tokens};
use crate::limits::limit;
use crate::memory::names_bytes;
pub(crate) use gather::Extra;
pub use map::{Cell, ScanMap};
pub(crate) use resume::Succession;
use settings::Options;
pub(crate) use settings::{check_settings, check_task_size};

/// What a scan needs from the rest of the ledger.
pub(crate) struct Context<'a> {
    pub now_ms: u64,
    pub limits: &'a Limits,
    pub tokens: &'a mut Tokens,
    pub holds: &'a Holds,
    pub other_scans_memory_bytes: u64,
    pub allowance: Allowance,
}

/// How a replica came to be away.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    Farewell,
    /// One of its tasks may have been the cause.
    Death,
}

/// A few numbers that show what a change did to a scan, by how they differ before and after it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Tally {
    pub state: ScanState,
    pub departures: u64,
    pub commits: u64,
    pub events: Events,
    pub has_troubles: bool,
}

pub(crate) struct Scan {
    pub number: ScanNumber,
    /// The name of the client that began its line, if that is known.
    pub owner: String,
    /// With the defaults for times filled in.
    pub settings: v1::StartScan,
    options: Options,
    /// What its replicas have said that their outputs mean.
    terms: Option<String>,
    pub state: ScanState,
    /// Its ref, until it ends or gives that up.
    pub hold: Option<HoldId>,
    /// What that is or was on. Rules 1 did not keep it.
    storages: Vec<String>,
    /// Its memory, apart from the catalog.
    own_bytes: u64,
    has_ref: bool,
    error: String,
    /// Fixed by the first whole announcement.
    names: Names,
    /// When it has stalled or, once it has ended, when it is forgotten.
    deadline_ms: u64,
    grace_ends_ms: Option<u64>,
    /// Whether the last sign of progress was only a replica coming back.
    rejoined: bool,
    /// Whether its deadline was put off since the last sign of progress, for a task that was running.
    was_busy: bool,
    excuses: Vec<v1::Excuse>,
    catalog: Catalog,
    /// Announcements that are not whole yet, by lease and replica name.
    drafts: BTreeMap<(LeaseId, String), Draft>,
    replicas: Vec<Replica>,
    /// How often a replica has left or was replaced. Like the board's events, it is not saved.
    departures: u64,
    /// Only looked up, so its order cannot differ between nodes to any effect.
    replica_ids: HashMap<String, ReplicaId>,
    /// There from the end of gathering.
    board: Option<Board>,
    /// If it resumes another: the first scan of its line, and what it did not take over.
    first_scan: Option<ScanNumber>,
    resumption: Option<v1::Resumption>,
    /// There until the end of gathering.
    heritage: Option<Box<Heritage>>,
    /// Parts whose commits are not to be passed on: by its heritage, or once it is planned, by itself.
    redo: BTreeSet<String>,
}

struct Draft {
    names: Names,
    parts: Vec<ListedId>,
}

#[derive(Default)]
struct Replica {
    name: String,
    /// None while it is away.
    lease: Option<LeaseId>,
    gathered: bool,
    extra_parts: u32,
    differing_parts: u32,
    claims: u64,
    rival_grants: u64,
    /// Its parts, until the scan ends.
    announced: Vec<ListedId>,
    /// Until there is a cover, what earlier leases announced under its name and the last did not.
    superseded: Vec<ListedId>,
}

impl Replica {
    fn parts_in_cover(&self, catalog: &Catalog) -> impl Iterator<Item = PartId> {
        self.announced.iter().filter_map(|&id| catalog.placement(id).read())
    }
}

impl Scan {
    pub fn start(
        number: ScanNumber,
        mut settings: v1::StartScan,
        options: Vec<v1::ScanOption>,
        now_ms: u64,
        limits: &Limits,
    ) -> Result<Self> {
        settings.grace_ms.get_or_insert(limits.default_grace_ms);
        settings.stall_ms.get_or_insert(limits.default_stall_ms);
        settings.retention_ms.get_or_insert(limits.default_retention_ms);
        check_settings(&settings, limits)?;
        let options = Options::default().changed(&settings, options, limits)?;
        Ok(Self::new(number, settings, options, now_ms))
    }

    fn new(number: ScanNumber, mut settings: v1::StartScan, options: Options, now_ms: u64) -> Self {
        let names_bytes = names_bytes(&options.replica_names);
        // A slice would keep its whole log entry in memory.
        settings.spec = Bytes::copy_from_slice(&settings.spec);
        // The ledger's holds keep what the ref is on.
        let has_ref = settings.r#ref.take().is_some();
        Self {
            number,
            owner: String::new(),
            state: if has_ref { ScanState::Queued } else { ScanState::Gathering },
            own_bytes: (1024 + 2 * settings.id.len() + settings.spec.len()) as u64 + names_bytes,
            options,
            terms: None,
            error: String::new(),
            names: Names::Unspecified,
            deadline_ms: now_ms + settings.stall_ms(),
            grace_ends_ms: None,
            rejoined: false,
            was_busy: false,
            excuses: Vec::new(),
            has_ref,
            hold: None,
            storages: Vec::new(),
            catalog: Catalog::default(),
            drafts: BTreeMap::new(),
            replicas: Vec::new(),
            departures: 0,
            replica_ids: HashMap::new(),
            board: None,
            first_scan: None,
            resumption: None,
            heritage: None,
            redo: BTreeSet::new(),
            settings,
        }
    }

    pub fn take_ref(&mut self, hold: HoldId, holds: &Holds, limits: &Limits) {
        self.hold = Some(hold);
        if limits.rules() >= 2 {
            self.storages = holds.storages_of(hold);
            self.own_bytes += self.storages.iter().map(|name| 32 + name.len() as u64).sum::<u64>();
        }
    }

    /// An estimate, which is what the memory limits count.
    pub fn memory_bytes(&self) -> u64 {
        self.own_bytes + self.catalog.memory_bytes
    }

    pub fn tally(&self) -> Tally {
        let board = self.board.as_ref();
        Tally {
            state: self.state,
            departures: self.departures,
            commits: board.map_or(0, |board| board.commits.len() as u64),
            events: board.map(|board| board.events).unwrap_or_default(),
            has_troubles: board.is_some_and(Board::has_troubles),
        }
    }

    pub fn due_ms(&self) -> u64 {
        let alarm_ms = self.board.as_ref().and_then(Board::next_alarm_ms);
        self.grace_ends_ms.unwrap_or(self.deadline_ms).min(alarm_ms.unwrap_or(NEVER))
    }

    /// For a scan that has not ended, when [`Self::due_ms`] has come.
    pub fn time_out(&mut self, context: &Context) {
        let is_busy =
            context.limits.rules() >= 2 && self.board.as_ref().is_some_and(Board::is_busy);
        if self.grace_ends_ms.is_some() {
            self.end_gathering(context);
        } else if let Some(board) =
            self.board.as_mut().filter(|_| context.now_ms < self.deadline_ms)
        {
            board.ring_alarms(context.now_ms);
            self.end_if_through(context);
        } else if is_busy || self.was_busy {
            // The second leaves a whole stall time after the end of a long task that was not committed.
            self.was_busy = is_busy;
            self.deadline_ms = context.now_ms + self.settings.stall_ms();
        } else {
            let stall = humantime::format_duration(std::time::Duration::from_millis(
                self.settings.stall_ms(),
            ));
            let why = format!(
                "nothing happened for {stall} while it waited for {}",
                self.waiting_for(context.holds)
            );
            self.fail(why, context);
        }
    }

    /// Its ref has been granted.
    pub fn admit(&mut self, context: &Context) {
        self.state = ScanState::Gathering;
        self.note_progress(context);
    }

    /// Returns the ref, if it still had it.
    pub fn give_up_ref(&mut self) -> Result<Option<HoldId>> {
        let refusal = match self.state {
            _ if !self.has_ref => "was started without a ref",
            ScanState::Queued | ScanState::Gathering => {
                "needs its ref until every replica has listed its parts"
            }
            _ => return Ok(self.hold.take()),
        };
        Err(ErrorCode::WrongState.because(format!("scan {:?} {refusal}", self.settings.id)))
    }

    pub fn cancel(&mut self, context: &Context) -> Result<()> {
        match self.state {
            ScanState::Cancelled => {}
            ScanState::Done | ScanState::Failed => {
                return Err(ErrorCode::WrongState.because(format!(
                    "scan {:?} has already ended; close it to free its id",
                    self.settings.id
                )));
            }
            _ => self.end(ScanState::Cancelled, context),
        }
        Ok(())
    }

    /// Refuses a scan that has failed or was cancelled.
    pub fn check_sound(&self) -> Result<()> {
        let id = &self.settings.id;
        match self.state {
            ScanState::Failed => {
                Err(ErrorCode::ScanFailed.because(format!("scan {id:?} failed: {}", self.error)))
            }
            ScanState::Cancelled => {
                Err(ErrorCode::ScanCancelled.because(format!("scan {id:?} was cancelled")))
            }
            _ => Ok(()),
        }
    }

    /// The replica of this name, if the lease has that name now.
    fn seated(&self, name: &str, lease: LeaseId) -> Result<ReplicaId> {
        let scan = &self.settings.id;
        let id = self.replica_ids.get(name).copied();
        match id.map(|id| (id, self.replicas[id.index()].lease)) {
            Some((id, holder)) if holder == Some(lease) => Ok(id),
            Some(_) => Err(ErrorCode::Replaced.because(format!(
                "another process has joined scan {scan:?} as replica {name:?}, or this one has \
                 left. Give each replica a name of its own"
            ))),
            None => Err(ErrorCode::WrongState.because(format!(
                "no replica of this name has announced its parts to scan {scan:?}"
            ))),
        }
    }

    /// The error says which limit the scan would pass.
    fn check_memory(&self, more_bytes: u64, context: &Context) -> std::result::Result<(), String> {
        let own = limit!(context.limits, scan_memory_bytes);
        let total = limit!(context.limits, total_memory_bytes);
        let needed = self.memory_bytes() + more_bytes;
        if needed > own.value {
            Err(own.advise(format!(
                "its parts, tasks and outputs need more than a scan's {} bytes of memory. Use \
                 larger tasks or smaller outputs",
                own.value
            )))
        } else if context.other_scans_memory_bytes + needed > total.value {
            Err(total.advise(format!(
                "all scans together need more than the cluster's {} bytes of memory. Close the \
                 scans that have been collected",
                total.value
            )))
        } else {
            context.allowance.check(&self.owner, needed).map_err(|refusal| refusal.message)
        }
    }

    fn note_progress(&mut self, context: &Context) {
        self.deadline_ms = context.now_ms + self.settings.stall_ms();
        (self.rejoined, self.was_busy) = (false, false);
        self.end_if_through(context);
    }

    fn end_if_through(&mut self, context: &Context) {
        let Some(board) = self.board.as_ref().filter(|_| !self.state.has_ended()) else { return };
        if board.set_aside.is_empty() {
            if board.is_through() {
                self.end(ScanState::Done, context);
            }
        } else if board.is_through() || !self.options.keep_going {
            self.fail(self.why_set_aside(board), context);
        }
    }

    pub fn fail(&mut self, why: String, context: &Context) {
        self.error = why;
        self.end(ScanState::Failed, context);
    }

    fn end(&mut self, state: ScanState, context: &Context) {
        self.state = state;
        self.deadline_ms = match self.options.keep_until_closed {
            true => NEVER,
            false => context.now_ms + self.settings.retention_ms(),
        };
        self.grace_ends_ms = None;
        self.catalog.release(self.replicas.iter_mut().flat_map(|replica| {
            replica.lease = None;
            take(&mut replica.announced).into_iter().chain(take(&mut replica.superseded))
        }));
        if let Some(board) = &mut self.board {
            board.freeze();
        }
    }
}
