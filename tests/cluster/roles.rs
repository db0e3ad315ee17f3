//! Each operation and read, by each role, at the leader and through a follower.

use std::collections::BTreeSet;

use allot_client::cluster::AccessRole;
use allot_proto::v1::start_scan::{Ref, TaskSize};
use allot_proto::v1::{self, ErrorCode, HoldKind, operation, outcome, read, request, response};
use tonic::transport::Channel;

use crate::support::*;

/// The columns of the table. All scans, and the abandoned moves, are made by "maker".
const CLIENTS: [(&str, Option<(AccessRole, &str)>); 7] = [
    ("nobody", None),
    ("outsider", Some((AccessRole::Owner, "other/"))),
    ("reader", Some((AccessRole::Reader, "team/"))),
    ("worker", Some((AccessRole::Worker, "team/"))),
    ("colleague", Some((AccessRole::Owner, "team/"))),
    ("maker", Some((AccessRole::Owner, "team/"))),
    ("ops", None),
];

/// A letter is a success, and a dash is a denial.
const ANYONE: &str = "norwcma";
const READERS: &str = "--rwcma";
const WORKERS: &str = "---wcma";
const OWNERS: &str = "----cma";
const MAKER: &str = "-----ma";
const ADMIN: &str = "------a";

#[derive(Debug)]
enum Request {
    Write(operation::Kind),
    Read(read::Kind),
}

/// What one client got before access control was enabled, for one cell of the table.
#[derive(Clone, Default)]
struct Stage {
    /// Begins the names of all of it.
    name: String,
    lease: u64,
    /// It has a ref, and the client is its replica "r", with the grant `token`.
    running: u64,
    token: u64,
    cancelled: u64,
    own_move: u64,
    abandoned_move: u64,
    makers_lease: u64,
    makers_ref: u64,
}

#[rustfmt::skip]
fn table(stage: &Stage) -> Vec<(&'static str, Request)> {
    use {Request::*, operation::Kind as Op, read::Kind as Ask};
    let &Stage { running: scan, token, lease, own_move: hold, abandoned_move, .. } = stage;
    let (name, replica) = (|end| format!("{}/{end}", stage.name), || "r".to_owned());
    let new_scan = |r#ref| v1::StartScan { r#ref, ..scan_of(name("new")) };
    let resume = |scan, id| v1::ResumeScan { scan, changes: Some(v1::StartScan { id: name(id), ..Default::default() }), ..Default::default() };
    let page = || v1::Announce { replica: "late".into(), ..announcement(scan) };
    let no_parts = allot_proto::known_parts::digest(std::iter::empty()).to_vec().into();
    vec![
        (OWNERS,  Write(Op::StartScan(new_scan(None)))),
        (OWNERS,  Write(Op::StartScan(new_scan(Some(ref_on(name("free"))))))),
        (ADMIN,   Write(Op::StartScan(new_scan(Some(ref_on("elsewhere".into())))))),
        (OWNERS,  Write(Op::StartScan(new_scan(Some(Ref::ShareWith(scan)))))),
        (ADMIN,   Write(Op::StartScan(v1::StartScan { r#ref: Some(Ref::ShareWith(scan)), ..scan_of(format!("other/{}", stage.name)) }))),
        (OWNERS,  Write(Op::StartScanWith(v1::StartScanWith { start: Some(new_scan(None)), options: vec![] }))),
        (WORKERS, Write(Op::ResumeScan(resume(scan, "running")))),
        (MAKER,   Write(Op::ResumeScan(resume(stage.cancelled, "cancelled")))),
        (ADMIN,   Write(Op::ResumeScan(v1::ResumeScan { changes: Some(v1::StartScan { r#ref: Some(ref_on("elsewhere".into())), ..scan_of(name("cancelled")) }), ..resume(stage.cancelled, "") }))),
        (MAKER,   Write(Op::CancelScan(v1::CancelScan { scan }))),
        (MAKER,   Write(Op::CloseScan(v1::CloseScan { scan: stage.cancelled }))),
        (MAKER,   Write(Op::ReleaseScanRef(v1::ReleaseScanRef { scan }))),
        (WORKERS, Write(Op::Announce(page()))),
        (WORKERS, Write(Op::AnnounceOnTerms(v1::AnnounceOnTerms { page: Some(page()), terms: "sums".into() }))),
        (WORKERS, Write(Op::AnnounceKnown(v1::AnnounceKnown { page: Some(page()), runs: vec![], digest: no_parts }))),
        (WORKERS, Write(Op::Excuse(v1::Excuse { scan, replica: "late".into(), reason: "no disk".into() }))),
        (WORKERS, Write(Op::Claim(claim(scan)))),
        (WORKERS, Write(Op::Pin(v1::Pin { scan, token }))),
        (WORKERS, Write(Op::Commit(v1::Commit { scan, token, ..Default::default() }))),
        (WORKERS, Write(Op::GiveBack(v1::GiveBack { scan, token }))),
        (WORKERS, Write(Op::Fail(v1::Fail { scan, token, error: "oops".into() }))),
        (ANYONE,  Write(Op::Leave(v1::Leave { scan, replica: replica() }))),
        (WORKERS, Write(hold_on(HoldKind::Ref, [name("free")]))),
        (OWNERS,  Write(hold_on(HoldKind::Move, [name("free")]))),
        (ADMIN,   Write(hold_on(HoldKind::Move, [name("free"), "elsewhere".into()]))),
        (ANYONE,  Write(Op::BeginMove(v1::BeginMove { hold, ..Default::default() }))),
        (ANYONE,  Write(Op::ReleaseHold(v1::ReleaseHold { hold }))),
        (ANYONE,  Write(Op::AbandonHold(v1::AbandonHold { hold }))),
        (MAKER,   Write(Op::AdoptMove(v1::AdoptMove { hold: abandoned_move, ..Default::default() }))),
        (ADMIN,   Write(Op::ForceRelease(v1::ForceRelease { hold: abandoned_move }))),
        (ADMIN,   Write(Op::SetQuotas(v1::SetQuotas { storage: Some(name("free")), ref_quota: Some(1), ..Default::default() }))),
        (ADMIN,   Write(Op::EndLease(v1::EndLease { lease: stage.makers_lease }))),
        (ANYONE,  Write(Op::CloseLease(v1::CloseLease {}))),

        (READERS, Read(Ask::FindScan(v1::FindScan { id: name("running") }))),
        (READERS, Read(Ask::ListScans(v1::ListScans { id_prefix: name(""), ..Default::default() }))),
        (ADMIN,   Read(Ask::ListScans(v1::ListScans { id_prefix: "te".into(), ..Default::default() }))),
        (ANYONE,  Read(Ask::ListScans(v1::ListScans::default()))),
        (READERS, Read(Ask::DescribeScan(v1::DescribeScan { scan, after_token: 0 }))),
        (READERS, Read(Ask::Collect(v1::Collect { scan, cursor: 0 }))),
        (READERS, Read(Ask::ListFailedTasks(v1::ListFailedTasks { scan, cursor: 0 }))),
        (READERS, Read(Ask::AwaitScanRef(v1::AwaitScanRef { scan }))),
        (WORKERS, Read(Ask::GetPlan(v1::GetPlan { scan, replica: replica(), lease, ..Default::default() }))),
        (WORKERS, Read(Ask::ListKnownParts(v1::ListKnownParts { scan, cursor: 0 }))),
        (WORKERS, Read(Ask::AwaitWork(v1::AwaitWork { scan, replica: replica(), lease, backup: None }))),
        (WORKERS, Read(Ask::AwaitLosses(v1::AwaitLosses { scan, replica: replica(), lease, cursor: 0 }))),
        (ANYONE,  Read(Ask::AwaitHold(v1::AwaitHold { hold, lease }))),
        (MAKER,   Read(Ask::AwaitHold(v1::AwaitHold { hold: stage.makers_ref, lease: stage.makers_lease }))),
        (ANYONE,  Read(Ask::ListStorages(v1::ListStorages::default()))),
        (READERS, Read(Ask::DescribeStorage(v1::DescribeStorage { storage: name("read"), after_hold: 0 }))),
        (ANYONE,  Read(Ask::ListLeases(v1::ListLeases::default()))),
        (ANYONE,  Read(Ask::CheckHolder(v1::CheckHolder { admin: true, ..Default::default() }))),
    ]
}

fn scan_of(id: String) -> v1::StartScan {
    v1::StartScan { id, replicas: 1, task_size: Some(TaskSize::TaskMarks(1)), ..Default::default() }
}

fn ref_on(storage: String) -> Ref {
    Ref::Storages(v1::Storages { names: vec![storage] })
}

fn hold_on(kind: HoldKind, storages: impl Into<Vec<String>>) -> operation::Kind {
    let (kind, storages) = (kind.into(), storages.into());
    operation::Kind::RequestHold(v1::RequestHold { kind, storages, ..Default::default() })
}

fn announcement(scan: u64) -> v1::Announce {
    let ranges = vec![v1::MarkRange { begin: 0, end: 2, bytes: 200 }];
    let parts = vec![v1::Part { name: "p".into(), marks: 2, ranges, ..Default::default() }];
    let names = v1::Names::Files.into();
    v1::Announce { scan, replica: "r".into(), names, parts, ..Default::default() }
}

fn claim(scan: u64) -> v1::Claim {
    v1::Claim { scan, replica: "r".into(), byte_budget: 1, ..Default::default() }
}

struct Session {
    channel: Channel,
    lease: raw::Lease,
    writes: u64,
}

impl Session {
    async fn open(channel: &Channel) -> Self {
        Self { lease: raw::Lease::open_another(channel).await, channel: channel.clone(), writes: 0 }
    }

    async fn ask(&mut self, request: Request) -> Result<response::Kind, v1::Error> {
        self.writes += 1;
        let request = match request {
            Request::Write(operation) => self.lease.write(self.writes, operation),
            Request::Read(read) => {
                self.lease.request(request::Kind::Read(v1::Read { wait_ms: 0, kind: Some(read) }))
            }
        };
        match raw::answer(&self.channel, request).await.kind.unwrap() {
            response::Kind::Error(error) => Err(error),
            response::Kind::Write(reply) => match &reply.outcomes[0].kind {
                Some(outcome::Kind::Error(error)) => Err(error.clone()),
                _ => Ok(response::Kind::Write(reply)),
            },
            reply => Ok(reply),
        }
    }

    /// Returns the number of the scan, hold or grant that it has made, if any.
    async fn make(&mut self, operation: operation::Kind) -> u64 {
        let Ok(response::Kind::Write(mut reply)) = self.ask(Request::Write(operation)).await else {
            panic!("it was refused while access control was disabled")
        };
        match reply.outcomes.remove(0).kind.unwrap() {
            outcome::Kind::Started(started) => started.scan,
            outcome::Kind::Hold(hold) => hold.hold,
            outcome::Kind::Claimed(claimed) => claimed.grants[0].token,
            _ => 0,
        }
    }
}

async fn set_stage(name: String, maker: &Channel, client: &mut Session) -> Stage {
    use operation::Kind::*;
    let (mut maker, named) = (Session::open(maker).await, |end| format!("{name}/{end}"));
    let with_ref =
        v1::StartScan { r#ref: Some(ref_on(named("read"))), ..scan_of(named("running")) };
    let running = maker.make(StartScan(with_ref)).await;
    let cancelled = maker.make(StartScan(scan_of(named("cancelled")))).await;
    maker.make(CancelScan(v1::CancelScan { scan: cancelled })).await;
    let hold = maker.make(hold_on(HoldKind::Move, [named("abandoned")])).await;
    maker.make(BeginMove(v1::BeginMove { hold, ..Default::default() })).await;
    maker.make(AbandonHold(v1::AbandonHold { hold })).await;
    client.make(Announce(announcement(running))).await;
    Stage {
        makers_ref: maker.make(hold_on(HoldKind::Ref, [named("read")])).await,
        own_move: client.make(hold_on(HoldKind::Move, [named("moved")])).await,
        token: client.make(Claim(claim(running))).await,
        lease: client.lease.id,
        makers_lease: maker.lease.id,
        abandoned_move: hold,
        running,
        cancelled,
        name,
    }
}

#[tokio::test]
async fn each_role_may_do_just_what_the_table_says() {
    let cluster = Cluster::with_tls().await;
    let names = CLIENTS.map(|(name, _)| name);
    cluster.run(&format!("certs --client {}", names[..6].join(","))).succeeds().await;
    let (admin, leader) = (cluster.admin(), cluster.leader().await);
    for (name, permit) in CLIENTS {
        if let Some((role, prefix)) = permit {
            admin.permit(name, prefix, Some(role)).await.unwrap();
        }
    }

    let (rows, maker) = (table(&Stage::default()), cluster.channel_as(leader, "maker"));
    let lines = [leader, (leader + 1) % 3].into_iter().flat_map(|node| {
        let channels = names.map(|name| cluster.channel_as(node, name));
        (0..rows.len()).map(move |row| (node, row, channels.clone()))
    });
    let lines = lines.map(async |(node, row, channels)| {
        let mut cells = Vec::new();
        for (name, channel) in names.iter().zip(&channels) {
            let mut client = Session::open(channel).await;
            let stage = set_stage(format!("team/{node}.{row}.{name}"), &maker, &mut client).await;
            cells.push((stage, client));
        }
        (node, row, cells)
    });
    let lines = futures::future::join_all(lines).await;

    admin.enable_access_control(true).await.unwrap();
    for (node, row, cells) in lines {
        let ((expected, request), mut found) = (&rows[row], String::new());
        for ((stage, mut client), letter) in cells.into_iter().zip(ANYONE.chars()) {
            let answer = client.ask(table(&stage).remove(row).1).await;
            // Neither a list nor a refusal may show what is another's, unless the request has named it.
            let (asked, shown) = (format!("{request:?}"), format!("{answer:?}"));
            let secrets: &[_] = match asked.contains("ListLeases") {
                true => &["owner: \"maker"],
                false => &["/running", "/read", "/abandoned"],
            };
            if "no".contains(letter) && !asked.contains("\"/") {
                assert!(!secrets.iter().any(|secret| shown.contains(secret)), "{asked}: {shown}");
            }
            found.push(match answer {
                Ok(_) => letter,
                Err(error) if error.code() == ErrorCode::Denied => '-',
                Err(error) => panic!("{request:?} by {letter}: {error:?}"),
            });
        }
        assert_eq!(found, *expected, "{request:?} at node {node}");
    }
}

#[test]
fn the_table_has_every_operation_and_read_of_the_protocol() {
    let protocol = std::fs::read_to_string("proto/allot/v1/coordinator.proto").unwrap();
    let kinds = ["Operation", "Read"].into_iter().flat_map(|message| {
        let fields = protocol.split(&format!("message {message} {{")).nth(1).unwrap();
        let kinds = fields.split("oneof kind {\n").nth(1).unwrap().lines();
        kinds.map_while(|line| line.trim().split_once(' ').map(|(kind, _)| kind.to_owned()))
    });
    let kind_of = |(_, request)| format!("{request:?}").split('(').nth(1).unwrap().to_owned();
    let tested = BTreeSet::from_iter(table(&Stage::default()).into_iter().map(kind_of));
    assert_eq!(tested, kinds.collect());
}
