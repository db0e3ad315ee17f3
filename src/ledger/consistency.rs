//! Checks that a saved state hangs together, before a ledger is built from it.
//!
//! A checksum shows only that a backup file is as it was written, and anyone can write one. The rest
//! of the crate trusts its own state: it indexes by saved positions, subtracts saved sizes, and loops
//! until saved timers are gone. This module tests what that code relies on, in one pass over the
//! records. Every state that a ledger saves must pass. What is merely untrue, such as a wrong output
//! or a wrong count in a report, is not noticed.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use allot_proto::MergeTreeName;
use allot_proto::internal::{
    BoardRecord, DeathsRecord, FailureRecord, HeritageRecord, HoldRecord, LedgerState, Limits,
    OutputBlock, ReplicaRecord, ScanRecord, StandingRecord,
};
use allot_proto::v1::start_scan::TaskSize;
use allot_proto::v1::{HoldKind, HoldState, Names, Part, ScanState};
use fixedbitset::FixedBitSet;

use crate::announcement::check_part;
use crate::limits::{are_workable, widest};
use crate::memory::{board_bytes, names_bytes, record_bytes};
use crate::plan::count_tasks;
use crate::scan::{check_settings, check_task_size};

/// No ledger counts this far, and one that starts below it cannot overflow.
const MOST_U64: u64 = u64::MAX / 2;
const MOST_U32: u32 = u32::MAX / 2;

/// The error says what is wrong.
type Check<T = ()> = Result<T, String>;

pub(crate) fn check(state: &LedgerState) -> Check {
    let limits = state.limits.unwrap_or_default();
    require(limits.rules() == state.rules, "it names two versions of the rules")?;
    let is_unused = Limits { later_rules: 0, ..limits } == Limits::default()
        && state.leases.is_empty()
        && state.storages.is_empty();
    require(is_unused || are_workable(&limits), "a limit is out of range")?;
    let now_ms = state.clock.unwrap_or_default().now_ms;
    let LedgerState { last_lease, last_scan, last_token, last_hold, last_turn, .. } = *state;
    let strikes = state.storages.iter().flat_map(|it| [it.ref_strike, it.move_strike]);
    let memory = state.scans.iter().map(|scan| scan.own_bytes);
    let memory = memory.chain(state.holds.iter().map(|hold| hold.memory_bytes));
    let memory_bytes = memory.fold(0, u64::saturating_add);
    let counters = [now_ms, last_lease, last_scan, last_token, last_hold, last_turn, memory_bytes];
    require(strikes.chain(counters).all(|count| count <= MOST_U64), "a counter is too high")?;

    let (scans, closed) = (|| state.scans.iter().map(|it| it.number), state.closed_scans.iter());
    let all_scans = || scans().chain(closed.clone().map(|it| it.number));
    require(
        are_issued(state.leases.iter().map(|it| it.id), last_lease)
            && are_issued(state.holds.iter().map(|it| it.id), last_hold)
            && are_issued(scans(), last_scan)
            && all_scans().all(|number| number <= last_scan)
            && are_distinct(all_scans()),
        "a lease, hold or scan has a number that is repeated or was never given out",
    )?;
    let ids = state.scans.iter().map(|scan| scan.settings.as_ref().map(|it| &it.id));
    require(are_distinct(ids), "two scans have one id")?;
    require(ascend(state.storages.iter().map(|it| &it.name)), "its storages are out of order")?;
    let lengths = 1..=limits.duration_ms;
    require(
        state.leases.iter().all(|it| lengths.contains(&it.ttl_ms)),
        "a lease's length is out of range",
    )?;

    let mut checker = Checker::new(state, widest(limits));
    for hold in &state.holds {
        checker.hold(hold).map_err(|fault| format!("in hold {}, {fault}", hold.id))?;
    }
    for scan in &state.scans {
        checker.scan(scan).map_err(|fault| format!("in scan number {}, {fault}", scan.number))?;
    }
    require(checker.scan_refs.is_empty(), "a ref belongs to a scan that does not exist")
}

struct Checker<'a> {
    state: &'a LedgerState,
    /// A limit may have been lowered after something was admitted under it, so these are the highest.
    limits: Limits,
    leases: HashSet<u64>,
    idle_storages: HashSet<&'a str>,
    /// The kind that holds each storage, among the holds so far.
    held_by: HashMap<&'a str, HoldKind>,
    /// By the number of its owner. Each is taken out when that scan is checked.
    scan_refs: HashMap<u64, &'a HoldRecord>,
    /// A few bytes can describe a huge plan, so all boards together must fit in a cluster's memory.
    boards_bytes: u64,
}

/// What a board that has passed tells of itself.
struct Tasks {
    committed: FixedBitSet,
    memory_bytes: u64,
}

impl<'a> Checker<'a> {
    fn new(state: &'a LedgerState, limits: Limits) -> Self {
        let idle = state.storages.iter().filter(|storage| storage.forget_ms.is_some());
        Self {
            state,
            limits,
            leases: state.leases.iter().map(|lease| lease.id).collect(),
            idle_storages: idle.map(|storage| &*storage.name).collect(),
            held_by: HashMap::new(),
            scan_refs: HashMap::new(),
            boards_bytes: 0,
        }
    }

    fn hold(&mut self, hold: &'a HoldRecord) -> Check {
        use HoldState::{Abandoned, Adopted, Begun, Held, Waiting};
        let is_owned_aright = match (hold.kind(), hold.state(), hold.lease, &hold.scans[..]) {
            (HoldKind::Ref, Waiting | Held, Some(lease), [])
            | (HoldKind::Move, Waiting | Held | Begun | Adopted, Some(lease), []) => {
                self.leases.contains(&lease)
            }
            (HoldKind::Ref, Waiting | Held, None, scans @ [_, ..]) => {
                scans.iter().all(|&scan| self.scan_refs.insert(scan, hold).is_none())
            }
            (HoldKind::Move, Abandoned, None, []) => true,
            _ => false,
        };
        require(is_owned_aright, "the kind, state and owner do not go together")?;
        let waits = hold.state() == Waiting;
        let timers = usize::from(hold.deadline_ms.is_some()) + usize::from(hold.timeout.is_some());
        require(
            waits == hold.token.is_none() && timers <= usize::from(waits && hold.lease.is_some()),
            "the token or the deadline does not fit the state",
        )?;
        require(
            hold.since_ms <= self.state.clock.unwrap_or_default().now_ms
                && hold.token() <= self.state.last_token
                && hold.turn() <= self.state.last_turn,
            "a time, token or turn lies in the future",
        )?;
        require(
            !hold.storages.is_empty() && ascend(&hold.storages),
            "the storages are missing or out of order",
        )?;
        for name in hold.storages.iter().filter(|_| hold.timeout.is_none()) {
            require(!self.idle_storages.contains(&**name), "a storage in use is taken for idle")?;
            let is_shared =
                !waits && *self.held_by.entry(name).or_insert(hold.kind()) != hold.kind();
            require(!is_shared, "a ref and a move hold one storage")?;
        }
        Ok(())
    }

    fn scan(&mut self, scan: &ScanRecord) -> Check {
        let settings = scan.settings.as_ref().ok_or("the settings are missing")?;
        check_settings(settings, &self.limits).map_err(|error| error.message)?;
        let (state, replicas) = (scan.state(), &scan.replicas);
        let hold = self.scan_refs.remove(&scan.number);
        require(
            hold.map(|hold| hold.id) == scan.hold
                && hold.is_some_and(|hold| hold.token.is_none()) == (state == ScanState::Queued),
            "the ref is another's, or does not fit the state",
        )?;
        let fits_state = match state {
            ScanState::Unspecified => false,
            ScanState::Queued => replicas.is_empty(),
            ScanState::Gathering => {
                let lacks_some =
                    replicas.len() < settings.replicas as usize || !scan.replica_names.is_empty();
                lacks_some && scan.board.is_none()
            }
            ScanState::Running => scan.board.is_some(),
            ScanState::Done | ScanState::Failed | ScanState::Cancelled => {
                let has_gone = |it: &ReplicaRecord| {
                    it.lease.is_none() && it.announced.is_empty() && it.superseded.is_empty()
                };
                hold.is_none() && replicas.iter().all(has_gone)
            }
        };
        require(
            fits_state
                && replicas.is_empty() == (scan.names() == Names::Unspecified)
                && (scan.grace_ends_ms.is_none()
                    || (state == ScanState::Gathering && !replicas.is_empty()))
                && (scan.board.is_none() || (scan.heritage.is_none() && !replicas.is_empty())),
            "the replicas, plan or timers do not fit the state",
        )?;
        let leases = replicas.iter().filter_map(|it| it.lease);
        let mut leases = leases.chain(scan.drafts.iter().map(|it| it.lease));
        require(
            leases.all(|lease| self.leases.contains(&lease)),
            "a replica's lease does not exist",
        )?;
        require(
            are_distinct(replicas.iter().map(|it| &it.name))
                && ascend(scan.drafts.iter().map(|it| (it.lease, &it.replica))),
            "a replica is there twice",
        )?;
        require(
            replicas.iter().all(|it| it.claims.max(it.backups) <= MOST_U64),
            "a counter is too high",
        )?;
        self.catalog(scan)?;

        let drafts_bytes: u64 = scan.drafts.iter().map(|it| record_bytes(&it.replica)).sum();
        let mut least_bytes = drafts_bytes + names_bytes(&scan.redo);
        let mut is_complete = false;
        if let Some(board) = &scan.board {
            let is_live = Vec::from_iter(replicas.iter().map(|it| it.lease.is_some()));
            let tasks = self.board(board, scan.names(), &is_live)?;
            least_bytes += tasks.memory_bytes;
            is_complete = tasks.committed.is_full();
        }
        require(
            is_complete || state != ScanState::Done,
            "it is done, but tasks are not committed",
        )?;
        if let Some(heritage) = &scan.heritage {
            self.heritage(heritage)
                .map_err(|fault| format!("in the scan that it resumes, {fault}"))?;
            least_bytes = least_bytes.saturating_add(heritage.memory_bytes);
        }
        require(scan.own_bytes >= least_bytes, "more is kept than its memory accounts for")
    }

    fn catalog(&self, scan: &ScanRecord) -> Check {
        let of_replicas = scan.replicas.iter().flat_map(|it| [&it.announced, &it.superseded]);
        let of_drafts = scan.drafts.iter().map(|it| (&it.parts, it.names()));
        let mut kinds = vec![None; scan.catalog.len()];
        for (list, names) in of_replicas.map(|list| (list, scan.names())).chain(of_drafts) {
            let is_listed = |&id: &u32| {
                kinds.get_mut(id as usize).is_some_and(|kind| *kind.get_or_insert(names) == names)
            };
            require(
                names != Names::Unspecified
                    && [Names::Unspecified, names].contains(&scan.names())
                    && list.iter().all(is_listed),
                "a replica lists a part that is missing, or of another kind",
            )?;
        }
        let mut seen = HashSet::with_capacity(kinds.len());
        for (part, kind) in scan.catalog.iter().zip(kinds) {
            let Part { name, marks, checksum, ranges } = part;
            require(
                name.is_empty() == kind.is_none(),
                "the catalog and the replicas' lists differ",
            )?;
            if let Some(names) = kind {
                self.part(part, names)?;
                require(
                    seen.insert((names, name, marks, checksum, ranges)),
                    "the catalog has a part twice",
                )?;
            }
        }
        Ok(())
    }

    fn part(&self, part: &Part, names: Names) -> Check<Option<MergeTreeName>> {
        check_part(part, names, &self.limits)
            .map_err(|error| format!("part {:.60}: {}", part.name, error.message))
    }

    fn heritage(&mut self, heritage: &HeritageRecord) -> Check {
        let board = heritage.board.as_ref().ok_or("the plan is missing")?;
        let tasks = self.board(board, heritage.names(), &vec![false; heritage.replicas.len()])?;
        require(
            heritage.memory_bytes >= tasks.memory_bytes,
            "more is kept than its memory accounts for",
        )?;
        let mut suspects = heritage.suspects.iter();
        require(
            suspects.all(|it| is_open(&tasks.committed, it.task) && are_countable(it.deaths)),
            "a record of deaths is out of range",
        )
    }

    /// Returns how many tasks the board has.
    fn plan(&self, board: &BoardRecord, names: Names) -> Check<usize> {
        let size =
            board.task_marks.map_or(TaskSize::TaskBytes(board.task_bytes), TaskSize::TaskMarks);
        check_task_size(size, &self.limits).map_err(|error| error.message)?;
        let (mut tasks, mut previous) = (0, None::<(&Part, Option<MergeTreeName>)>);
        for part in &board.cover {
            let blocks = self.part(part, names)?;
            let follows = match (&previous, &blocks) {
                (Some((_, Some(last))), Some(next)) => {
                    (&last.partition, last.max_block) < (&next.partition, next.min_block)
                }
                (Some((last, _)), _) => last.name < part.name,
                (None, _) => true,
            };
            require(follows, "the parts to read overlap, or are out of order")?;
            tasks += count_tasks(part, size);
            require(tasks <= self.limits.tasks_per_scan, "there are too many tasks")?;
            previous = Some((part, blocks));
        }
        let bytes = board.cover.iter().flat_map(|part| &part.ranges).map(|range| range.bytes);
        require(
            bytes.fold(0, u64::saturating_add) <= self.limits.data_bytes,
            "there is too much data",
        )?;
        let parses = |name: &String| name.parse::<MergeTreeName>().is_ok();
        require(board.drop_ranges.iter().all(parses), "a drop range has no MergeTree name")?;
        Ok(tasks as usize)
    }

    /// `is_live` has an item for each replica.
    fn board(&mut self, board: &BoardRecord, names: Names, is_live: &[bool]) -> Check<Tasks> {
        let (tasks, seats) = (self.plan(board, names)?, is_live.len());
        let memory_bytes = board_bytes(tasks, board.cover.len(), seats);
        self.boards_bytes += memory_bytes;
        require(
            self.boards_bytes <= self.limits.total_memory_bytes,
            "the plan needs more memory than a cluster may have",
        )?;

        let (inherited, mut committed) =
            (board.inherited as usize, FixedBitSet::with_capacity(tasks));
        for (position, commit) in board.commits.iter().enumerate() {
            let authors = if position < inherited { board.authors.len() } else { seats };
            require(
                (commit.replica as usize) < authors,
                "a commit is by a replica that does not exist",
            )?;
            require(
                close(&mut committed, commit.task),
                "a task is committed twice, or does not exist",
            )?;
        }
        let is_whole = |block: &OutputBlock| {
            block.lengths.iter().map(|&length| u64::from(length)).sum::<u64>()
                == block.outputs.len() as u64
        };
        let outputs: usize = board.outputs.iter().map(|block| block.lengths.len()).sum();
        require(
            outputs == board.commits.len()
                && inherited <= outputs
                && board.outputs.iter().all(is_whole),
            "the commits and their outputs do not match",
        )?;
        let mut at_rest = committed.clone();
        require(
            board.set_aside.iter().all(|it| close(&mut at_rest, it.task)),
            "a task is set aside twice, is also committed, or does not exist",
        )?;
        let lives = |replica: u32| is_live.get(replica as usize).copied();
        require(
            board
                .grants
                .iter()
                .all(|it| is_open(&at_rest, it.task) && lives(it.replica) == Some(true))
                && are_issued(board.grants.iter().map(|it| it.token), self.state.last_token),
            "a grant has no open task, no live replica or no token of its own",
        )?;
        let is_sound = |it: &FailureRecord| {
            is_open(&committed, it.task)
                && it.replicas.iter().all(|&on| lives(on).is_some())
                && are_countable(it.deaths)
        };
        require(
            ascend(board.failures.iter().map(|it| it.task)) && board.failures.iter().all(is_sound),
            "a record of failures is repeated or out of range",
        )?;
        let is_sound = |it: &StandingRecord| {
            lives(it.replica).is_some_and(|lives| !lives || it.awaited_until_ms.is_none())
                && it.disproved <= MOST_U32
        };
        require(
            ascend(board.standings.iter().map(|it| it.replica))
                && board.standings.iter().all(is_sound),
            "a replica's standing is repeated or out of range",
        )?;
        Ok(Tasks { committed, memory_bytes })
    }
}

fn require(holds: bool, fault: &str) -> Check {
    if holds { Ok(()) } else { Err(fault.into()) }
}

/// Strictly, so none is repeated.
fn ascend<T: PartialOrd>(items: impl IntoIterator<Item = T>) -> bool {
    items.into_iter().is_sorted_by(|one, next| one < next)
}

fn are_distinct<T: Eq + Hash>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.all(|item| seen.insert(item))
}

/// Whether a counter that started at 1 and has reached `last` gave them out in this order.
fn are_issued(numbers: impl Iterator<Item = u64>, last: u64) -> bool {
    ascend([0].into_iter().chain(numbers).chain([last + 1]))
}

fn are_countable(deaths: Option<DeathsRecord>) -> bool {
    deaths.is_none_or(|deaths| deaths.count.max(deaths.alone) <= MOST_U32)
}

/// Whether the task exists, and is not among the closed.
fn is_open(closed: &FixedBitSet, task: u32) -> bool {
    (task as usize) < closed.len() && !closed.contains(task as usize)
}

/// Returns whether it was open.
fn close(closed: &mut FixedBitSet, task: u32) -> bool {
    (task as usize) < closed.len() && !closed.put(task as usize)
}
