//! Any requests at all, valid or not. Numbers are mostly small, so that many of them hit something.

use allot_ledger::{Ledger, RULES, Reply, UnknownRules, default_limits};
use allot_proto::internal::{Batch, Caller, Command, LedgerState, Limits, command};
use allot_proto::known_parts::{digest, fingerprint, from_runs};
use allot_proto::v1::start_scan::{Ref, TaskSize};
use allot_proto::v1::{self, ErrorCode, operation::Kind as Op, outcome, read};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::driver::{self, Driver};
use crate::wakeups::Waiting;

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant)]
pub enum Step {
    Open(Option<u64>),
    Operate(u64, Op),
    /// The digest is that of the parts which the runs name by then.
    Recognize(u64, v1::Announce, Vec<u32>),
    Raw(Vec<Command>),
    Stamp(u64),
    Elect,
    /// From here on the entries name the newest rules.
    Upgrade,
}

/// Usually in the range, and now and then a value at an edge.
fn number(usual: std::ops::Range<u64>) -> impl Strategy<Value = u64> {
    let edges = vec![0, 1, 1 << 40, 1 << 60, u32::MAX.into(), u64::MAX - 1, u64::MAX];
    prop_oneof![30 => usual, 1 => select(edges)]
}

fn text(usual: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop_oneof![40 => select(usual).prop_map(String::from), 1 => ".{0,4}", 1 => Just("é".repeat(600))]
}

fn scan() -> impl Strategy<Value = u64> {
    prop_oneof![5 => number(1..3), 1 => Just(3)]
}

fn replica() -> impl Strategy<Value = String> {
    text(&["a", "b"])
}

pub fn part() -> impl Strategy<Value = v1::Part> {
    const NAMES: &[&str] = &[
        "all_1_1_0",
        "all_2_2_0",
        "all_1_2_1",
        "all_2_3_1",
        "all_1_1_0_4",
        "all_1_1_999999999",
        "x_-9223372036854775808_9223372036854775807_0",
        "patch-0-all_1_1_0",
    ];
    let range = (number(0..2), number(2..5), number(1..500));
    let ranges =
        vec(range.prop_map(|(begin, end, bytes)| v1::MarkRange { begin, end, bytes }), 0..3);
    let odd = (text(NAMES), number(4..6), select(&["", "x"][..]), ranges).prop_map(
        |(name, marks, checksum, ranges)| v1::Part {
            name,
            marks,
            checksum: checksum.into(),
            ranges,
        },
    );
    prop_oneof![3 => select(NAMES).prop_map(|name| driver::part(name, 4)), 1 => odd]
}

fn start() -> impl Strategy<Value = v1::StartScan> {
    let size = prop_oneof![
        number(1..3).prop_map(TaskSize::TaskMarks),
        number(50..300).prop_map(TaskSize::TaskBytes)
    ];
    let time = |usual| option::weighted(0.3, number(usual));
    (
        text(&["q", "r"]),
        number(1..3),
        option::of(number(1..2)),
        option::of(size),
        time(0..900),
        time(1..3000),
        time(1..3000),
    )
        .prop_map(|(id, replicas, least, task_size, grace_ms, stall_ms, retention_ms)| {
            v1::StartScan {
                id,
                replicas: replicas as u32,
                min_replicas: least.map(|least| least as u32),
                task_size,
                grace_ms,
                stall_ms,
                retention_ms,
                spec: "query".into(),
                r#ref: None,
            }
        })
}

fn storages() -> impl Strategy<Value = Vec<String>> {
    prop_oneof![20 => vec(text(&["s", "t"]), 1..3), 1 => Just(vec![])]
}

fn scan_ref() -> impl Strategy<Value = Ref> {
    prop_oneof![
        storages().prop_map(|names| Ref::Storages(v1::Storages { names })),
        scan().prop_map(Ref::ShareWith)
    ]
}

fn hold_operation() -> impl Strategy<Value = Op> {
    let (hold, quota) =
        (|| number(1..6), || option::of(number(0..3).prop_map(|quota| quota as u32)));
    let kind = prop_oneof![20 => 1..3, 1 => 0..4];
    let request = (kind, storages(), option::of(number(0..900)), text(&["me"])).prop_map(
        |(kind, storages, timeout_ms, label)| v1::RequestHold { kind, storages, timeout_ms, label },
    );
    let quotas = (option::of(text(&["s"])), quota(), quota(), any::<bool>()).prop_map(
        |(storage, ref_quota, move_quota, reset)| v1::SetQuotas {
            storage,
            ref_quota,
            move_quota,
            reset,
        },
    );
    prop_oneof![
        3 => request.prop_map(Op::RequestHold),
        1 => quotas.prop_map(Op::SetQuotas),
        6 => (hold(), text(&["note"])).prop_map(|(hold, note)| Op::BeginMove(v1::BeginMove { hold, note })),
        2 => hold().prop_map(|hold| Op::ReleaseHold(v1::ReleaseHold { hold })),
        4 => hold().prop_map(|hold| Op::AbandonHold(v1::AbandonHold { hold })),
        3 => (hold(), text(&["heir"])).prop_map(|(hold, label)| Op::AdoptMove(v1::AdoptMove { hold, label })),
        1 => hold().prop_map(|hold| Op::ForceRelease(v1::ForceRelease { hold })),
        1 => scan().prop_map(|scan| Op::ReleaseScanRef(v1::ReleaseScanRef { scan })),
    ]
}

fn options() -> impl Strategy<Value = Vec<v1::ScanOption>> {
    use v1::scan_option::Kind;
    let kind = prop_oneof![
        vec(replica(), 0..3).prop_map(|names| Kind::ReplicaNames(v1::ReplicaNames { names })),
        any::<bool>().prop_map(Kind::KeepGoing),
        number(1..4).prop_map(|attempts| Kind::Attempts(attempts as u32)),
        any::<bool>().prop_map(Kind::KeepUntilClosed),
    ];
    vec(option::weighted(0.95, kind).prop_map(|kind| v1::ScanOption { kind }), 0..3)
}

fn resume() -> impl Strategy<Value = v1::ResumeScan> {
    let unchanged = text(&["q", "r"]).prop_map(|id| v1::StartScan { id, ..Default::default() });
    let changes = (prop_oneof![4 => unchanged, 1 => start()], option::weighted(0.2, scan_ref()));
    let (redo, rarely) =
        (vec(text(&["all_1_1_0", "all_2_2_0"]), 0..2), || prop::bool::weighted(0.1));
    (scan(), changes, options(), redo, rarely(), rarely()).prop_map(
        |(scan, (changes, r#ref), options, redo, changes_spec, more)| {
            let changes = Some(v1::StartScan { r#ref, ..changes });
            v1::ResumeScan { scan, changes, changes_spec, options, redo, more }
        },
    )
}

fn page() -> impl Strategy<Value = v1::Announce> {
    let names = prop_oneof![12 => Just(2), 1 => 0..4];
    let offset = prop_oneof![6 => Just(0), 1 => 0..4u32];
    (scan(), replica(), names, offset, vec(part(), 0..4), proptest::bool::weighted(0.2)).prop_map(
        |(scan, replica, names, offset, parts, more)| v1::Announce {
            scan,
            replica,
            names,
            offset,
            parts,
            more,
            rejoin: offset == 1,
        },
    )
}

fn runs() -> impl Strategy<Value = Vec<u32>> {
    let small = || number(0..3).prop_map(|count| count as u32);
    prop_oneof![3 => Just(vec![0, 1]), 3 => vec(small(), 2), 1 => vec(small(), 0..5)]
}

fn operation() -> impl Strategy<Value = Op> {
    let token = || number(1..12);
    let backup = option::of((number(0..2), any::<bool>()))
        .prop_map(|wish| wish.map(|(spare, again)| v1::Backup { spare: spare as u32, again }));
    let terms = option::weighted(0.3, text(&["sum x", "sum y"]));
    prop_oneof![
        1 => Just(Op::CloseLease(v1::CloseLease {})),
        8 => (start(), option::weighted(0.4, scan_ref())).prop_map(|(start, r#ref)| Op::StartScan(v1::StartScan { r#ref, ..start })),
        4 => (start(), options()).prop_map(
            |(start, options)| Op::StartScanWith(v1::StartScanWith { start: Some(v1::StartScan { min_replicas: None, ..start }), options })
        ),
        1 => number(1..4).prop_map(|lease| Op::EndLease(v1::EndLease { lease })),
        12 => resume().prop_map(Op::ResumeScan),
        1 => (scan(), replica(), text(&["no disk"])).prop_map(|(scan, replica, reason)| Op::Excuse(v1::Excuse { scan, replica, reason })),
        50 => hold_operation(),
        1 => scan().prop_map(|scan| Op::CancelScan(v1::CancelScan { scan })),
        2 => scan().prop_map(|scan| Op::CloseScan(v1::CloseScan { scan })),
        20 => (page(), terms).prop_map(|(page, terms)| match terms {
            Some(terms) => Op::AnnounceOnTerms(v1::AnnounceOnTerms { page: Some(page), terms }),
            None => Op::Announce(page),
        }),
        2 => (scan(), replica()).prop_map(|(scan, replica)| Op::Leave(v1::Leave { scan, replica })),
        30 => (scan(), replica(), number(1..600), vec(number(0..4).prop_map(|task| task as u32), 0..3), backup, number(0..3), number(0..3)).prop_map(
            |(scan, replica, byte_budget, proposals, backup, most, slots)| Op::Claim(v1::Claim { scan, replica, byte_budget, proposals, backup, most_tasks: most as u32, slots: slots as u32 })
        ),
        6 => (scan(), token()).prop_map(|(scan, token)| Op::Pin(v1::Pin { scan, token })),
        40 => (scan(), token(), select(&[0, 10, 1500, 3000][..]))
            .prop_map(|(scan, token, bytes)| Op::Commit(v1::Commit { scan, token, output: vec![7; bytes].into() })),
        8 => (scan(), token()).prop_map(|(scan, token)| Op::GiveBack(v1::GiveBack { scan, token })),
        20 => (scan(), token(), text(&["oops"])).prop_map(|(scan, token, error)| Op::Fail(v1::Fail { scan, token, error })),
    ]
}

fn raw_command() -> impl Strategy<Value = Command> {
    let operation = option::weighted(0.9, operation()).prop_map(|kind| v1::Operation { kind });
    let write = (number(0..4), number(1..60), vec(operation, 0..6))
        .prop_map(|(lease, sequence, operations)| v1::Write { lease, sequence, operations });
    let open = (select(&[0, 16][..]), option::of(number(400..900)))
        .prop_map(|(bytes, ttl_ms)| v1::OpenLease { nonce: vec![0xff; bytes].into(), ttl_ms });
    let names: Vec<_> =
        Ledger::default().limit_list().limits.into_iter().map(|limit| limit.name).collect();
    let value = (select(names), select(&[0, 1, 2, 16, 4096, 1 << 19, 1 << 36, u64::MAX][..]));
    let set = vec(value.prop_map(|(name, value)| v1::LimitValue { name, value }), 0..3);
    let kind = prop_oneof![
        2 => write.prop_map(command::Kind::Write),
        2 => open.prop_map(command::Kind::OpenLease),
        1 => set.prop_map(|values| command::Kind::SetLimits(v1::SetLimitsRequest { values })),
        1 => number(1..4).prop_map(command::Kind::RetireNode),
    ];
    let caller =
        any::<bool>().prop_map(|admin| Caller { name: "other".into(), admin, ..Caller::default() });
    (option::weighted(0.9, kind), option::weighted(0.2, caller))
        .prop_map(|(kind, caller)| Command { kind, caller })
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        1 => option::of(number(500..3000)).prop_map(Step::Open),
        60 => (number(1..4), operation()).prop_map(|(lease, operation)| Step::Operate(lease, operation)),
        6 => (number(1..4), page(), runs()).prop_map(|(lease, page, runs)| Step::Recognize(lease, page, runs)),
        1 => vec(raw_command(), 0..3).prop_map(Step::Raw),
        6 => number(0..700).prop_map(Step::Stamp),
        1 => Just(Step::Elect),
        2 => Just(Step::Upgrade),
    ];
    vec(step, 0..200).prop_map(|steps| [vec![Step::Open(None); 2], steps].concat())
}

/// Small enough to be hit.
pub fn driver() -> Driver {
    let mut driver = crate::replay::recorded_driver();
    driver.rules = 1;
    driver.limits = Limits {
        leases: 4,
        operations_per_write: 4,
        grants_per_write: 4,
        closed_scans: 1,
        replicas_per_scan: 3,
        tasks_per_scan: 30,
        failures_per_task: 2,
        output_bytes: 2000,
        error_bytes: 101,
        scan_memory_bytes: 6000,
        admission_memory_bytes: 6000,
        total_memory_bytes: 9000,
        storages: 3,
        hold_memory_bytes: 30_000,
        storage_idle_ms: 1000,
        ..default_limits()
    };
    driver
}

pub fn commands(driver: &mut Driver, step: Step) -> Vec<Command> {
    let kind = match step {
        Step::Open(ttl_ms) => {
            let nonce = u128::from(driver.ledger.save().last_lease).to_le_bytes().to_vec().into();
            command::Kind::OpenLease(v1::OpenLease { nonce, ttl_ms })
        }
        Step::Operate(lease, operation) => {
            command::Kind::Write(driver.next_write(lease, vec![operation]))
        }
        Step::Recognize(lease, page, runs) => {
            let scan = driver.ledger.save().scans.into_iter().find(|it| it.number == page.scan);
            let catalog = scan.map(|scan| scan.catalog).unwrap_or_default();
            let named = from_runs(&runs, 100)
                .into_iter()
                .flatten()
                .filter_map(|at| catalog.get(at as usize));
            let digest = digest(named.map(fingerprint)).to_vec().into();
            let known = Op::AnnounceKnown(v1::AnnounceKnown { page: Some(page), runs, digest });
            command::Kind::Write(driver.next_write(lease, vec![known]))
        }
        Step::Raw(commands) => return commands,
        Step::Stamp(ms) => {
            driver.stamp_ms = driver.stamp_ms.wrapping_add(ms);
            return vec![];
        }
        Step::Elect => {
            driver.term += 1;
            return vec![];
        }
        Step::Upgrade => {
            driver.rules = RULES;
            return vec![];
        }
    };
    vec![Command { kind: Some(kind), caller: None }]
}

pub fn all_reads() -> Vec<v1::Read> {
    let mut kinds = vec![
        read::Kind::FindScan(v1::FindScan { id: "q".into() }),
        read::Kind::ListScans(v1::ListScans { after: 1, skip_ended: true, ..Default::default() }),
        read::Kind::ListScans(v1::ListScans { after: u64::MAX, ..Default::default() }),
    ];
    kinds.push(read::Kind::ListLeases(v1::ListLeases { after: 1 }));
    kinds.push(read::Kind::ListStorages(v1::ListStorages::default()));
    for (storage, after_hold) in [("s", 0), ("t", 0), ("s", u64::MAX)] {
        kinds.push(read::Kind::DescribeStorage(v1::DescribeStorage {
            storage: storage.into(),
            after_hold,
        }));
    }
    kinds.extend(
        (2..12).map(|n| read::Kind::AwaitHold(v1::AwaitHold { hold: n / 2, lease: 1 + n % 2 })),
    );
    for scan in 1..4 {
        kinds.push(read::Kind::ListFailedTasks(v1::ListFailedTasks {
            scan,
            cursor: scan as u32 - 1,
        }));
        kinds.push(read::Kind::AwaitScanRef(v1::AwaitScanRef { scan }));
        for cursor in [0, 1, u32::MAX] {
            kinds.push(read::Kind::Collect(v1::Collect { scan, cursor }));
            kinds.push(read::Kind::ListKnownParts(v1::ListKnownParts { scan, cursor }));
        }
        for after_token in [0, u64::MAX] {
            kinds.push(read::Kind::DescribeScan(v1::DescribeScan { scan, after_token }));
        }
        for (replica, lease) in [("a", 1), ("a", 2), ("b", 1), ("b", 2)] {
            for wish in [None, Some((1, false)), Some((1, true)), Some((0, true))] {
                let backup = wish.map(|(spare, again)| v1::Backup { spare, again });
                let wait = v1::AwaitWork { scan, replica: replica.into(), lease, backup };
                kinds.push(read::Kind::AwaitWork(wait));
            }
            for cursor in [0, u32::MAX] {
                let wait = v1::AwaitLosses { scan, replica: replica.into(), lease, cursor };
                kinds.push(read::Kind::AwaitLosses(wait));
            }
            let cursor = (lease == 2).then_some(v1::PlanCursor { part: 0, task: u32::MAX });
            for as_spans in [false, true] {
                let get = v1::GetPlan { scan, replica: replica.into(), lease, cursor, as_spans };
                kinds.push(read::Kind::GetPlan(get));
            }
        }
    }
    kinds.into_iter().map(|kind| v1::Read { wait_ms: 0, kind: Some(kind) }).collect()
}

/// The error of a write with one operation, unless it is of a kind that is meant to have an effect.
fn plain_refusal(reply: &Reply) -> Option<&v1::Error> {
    let error = match reply {
        Reply::Error(error) => error,
        Reply::Write(write) => match &write.outcomes[..] {
            [v1::Outcome { kind: Some(outcome::Kind::Error(error)) }] => error,
            _ => return None,
        },
        _ => return None,
    };
    (![ErrorCode::ScanFailed, ErrorCode::OutputTooLarge].contains(&error.code())).then_some(error)
}

/// A refused request still renews its lease, and has its reply stored.
fn without_leases(driver: &Driver) -> LedgerState {
    LedgerState { leases: vec![], ..driver.ledger.save() }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn nothing_panics_and_a_refusal_changes_nothing(steps in steps()) {
        let mut driver = driver();
        for step in steps {
            let commands = commands(&mut driver, step);
            driver.apply(vec![]);
            let before = without_leases(&driver);
            if let [reply] = &driver.apply(commands).replies[..] && let Some(error) = plain_refusal(reply) {
                prop_assert!(!error.message.is_empty());
                prop_assert_eq!(without_leases(&driver), before);
            }
        }
    }

    #[test]
    fn no_move_overlaps_a_ref_and_no_scan_reads_without_its_own(steps in steps()) {
        let mut driver = driver();
        for step in steps {
            let commands = commands(&mut driver, step);
            driver.apply(commands);
            let LedgerState { holds, scans, .. } = driver.ledger.save();
            let held = || holds.iter().filter(|hold| hold.token.is_some());
            for (one, other) in held().flat_map(|one| held().map(move |other| (one, other))) {
                prop_assert!(one.kind == other.kind || !one.storages.iter().any(|name| other.storages.contains(name)));
            }
            for scan in scans.iter().filter(|scan| scan.has_ref) {
                let is_held = held().any(|hold| hold.scans.contains(&scan.number));
                prop_assert!(is_held == (scan.state() == v1::ScanState::Gathering) || scan.state() == v1::ScanState::Running);
            }
        }
    }

    #[test]
    fn a_restored_ledger_gives_the_same_replies(steps in steps(), period in 1..20usize) {
        let (mut steady, mut restarted, reads) = (driver(), driver(), all_reads());
        for (index, step) in steps.into_iter().enumerate() {
            if index % period == 0 {
                restarted.restart();
            }
            let commands = [commands(&mut steady, step.clone()), commands(&mut restarted, step)];
            let [first, second] = commands;
            prop_assert_eq!(steady.apply(first).replies, restarted.apply(second).replies);
            prop_assert_eq!(steady.ledger.next_tick_ms(), restarted.ledger.next_tick_ms());
            for read in &reads {
                prop_assert_eq!(steady.ledger.read(read), restarted.ledger.read(read));
            }
        }
        prop_assert_eq!(steady.ledger.save(), restarted.ledger.save());
    }

    #[test]
    fn every_state_that_a_ledger_saves_is_restored_also_after_refounding(steps in steps()) {
        let mut driver = driver();
        for step in steps {
            let mut founder = Ledger::restore(driver.ledger.save())?;
            founder.refound(1000);
            Ledger::restore(founder.save())?;
            let commands = commands(&mut driver, step);
            driver.apply(commands);
        }
    }

    #[test]
    fn no_waiting_read_misses_its_wake_up(steps in steps()) {
        let (mut driver, reads) = (driver(), all_reads());
        for step in steps {
            let waiting = Waiting::of(&driver.ledger, reads.clone());
            let commands = commands(&mut driver, step);
            let changed = driver.apply(commands).changed;
            waiting.check_none_is_missed(&driver.ledger, &changed);
        }
    }
}

#[test]
fn unknown_rules_halt_the_ledger() {
    let batch = Batch { rules: RULES + 1, ..Batch::default() };
    assert_eq!(Ledger::default().apply(1, batch).unwrap_err().0, RULES + 1);
    let mut state = Ledger::default().save();
    state.rules = RULES + 1;
    let refusal = Ledger::restore(state).err().unwrap();
    assert_eq!(refusal.to_string(), UnknownRules(RULES + 1).to_string());
}

#[test]
fn limits_come_from_the_log_once() {
    let mut driver = driver();
    driver.apply(vec![]);
    driver.limits = default_limits();
    driver.apply(vec![]);
    assert_eq!(driver.ledger.save().limits.unwrap().leases, 4);
}

#[test]
fn a_repeated_open_gets_the_same_lease() {
    let mut driver = driver();
    let open = command::Kind::OpenLease(v1::OpenLease { nonce: vec![1; 16].into(), ttl_ms: None });
    let first = driver.send(open.clone()).unwrap();
    driver.restart();
    assert_eq!(driver.send(open).unwrap(), first);
}
