//! Answers reads, which change nothing and so are not in the log.
//!
//! Some reads ask for something that is not there yet, such as work or a new commit. The ledger
//! never blocks. It gives the present answer together with the [`Topic`] to wait on, and the server
//! does the waiting. Making sure that this node's state is current is also the server's job.

use allot_proto::internal::{Caller, LeaseRecord};
use allot_proto::v1::{self, ErrorCode, ScanState, read, read_reply};

use crate::access::Rights;
use crate::ids::{HoldId, LeaseId, ScanNumber, Token};
use crate::limits::check_sought_name;
use crate::page::fill_page;
use crate::rules::unknown_kind;
use crate::scan::Scan;
use crate::wakeups::Topic;
use crate::{Ledger, Result};

const HOLDS_PER_PAGE: usize = 1000;
const HOLDINGS_NAMED: usize = 5;
/// A scan with this much memory has some hundreds of parts, and its pages are bulk reads.
const LARGE_SCAN_BYTES: u64 = 256 << 10;

/// A read's present answer.
#[derive(Debug, PartialEq)]
pub struct Answer {
    /// What to return if the reader waits no longer.
    pub reply: Result<read_reply::Kind>,
    /// Set while the read's condition does not hold. It cannot come to hold unless this changes, or
    /// [`Topic::Access`] does.
    pub waits_on: Option<Topic>,
}

impl Ledger {
    /// Answers a read from the present state, for a caller that may see everything.
    pub fn read(&self, read: &v1::Read) -> Answer {
        self.read_as(read, &None)
    }

    /// Answers a read from the present state.
    pub fn read_as(&self, read: &v1::Read, caller: &Option<Caller>) -> Answer {
        let reply = self.check_not_revoked(caller).and_then(|()| {
            let (kind, rights) =
                (read.kind.as_ref().ok_or_else(unknown_kind)?, self.policy.rights(caller));
            self.check_may_read(rights, kind)?;
            self.answer(kind, rights)
        });
        let waits_on = read.kind.as_ref().and_then(|kind| waits_on(kind, &reply));
        Answer { reply, waits_on }
    }

    /// Whether the read is one that all replicas of a large scan make at once, and that takes long.
    pub fn is_bulk(&self, read: &v1::Read) -> bool {
        let scan = match &read.kind {
            Some(read::Kind::GetPlan(get)) => get.scan,
            Some(read::Kind::ListKnownParts(list)) => list.scan,
            _ => return false,
        };
        self.scans.get(ScanNumber(scan)).is_ok_and(|scan| scan.memory_bytes() > LARGE_SCAN_BYTES)
    }

    /// For a read that has found nothing: one with the same answer from now on, if that has less to look at.
    pub fn rest_of(&self, read: &v1::Read) -> Option<v1::Read> {
        let Some(read::Kind::ListScans(list)) = &read.kind else { return None };
        // A scan that does not match never will, since its id is fixed and its end is final.
        let after = list.after.max(self.scans.next_number().0 - 1);
        let kind = Some(read::Kind::ListScans(v1::ListScans { after, ..list.clone() }));
        Some(v1::Read { kind, ..*read })
    }

    fn answer(&self, read: &read::Kind, rights: Rights) -> Result<read_reply::Kind> {
        Ok(match read {
            read::Kind::FindScan(find) => read_reply::Kind::Scan(self.find_scan(&find.id)?),
            read::Kind::ListScans(list) => {
                let scans = self
                    .scans
                    .after(ScanNumber(list.after))
                    .filter(|scan| scan.settings.id.starts_with(&list.id_prefix))
                    .filter(|scan| rights.sees(&scan.settings.id))
                    .filter(|scan| !(list.skip_ended && scan.state.has_ended()));
                read_reply::Kind::Scans(v1::ScanPage { scans: fill_page(scans.map(Scan::summary)) })
            }
            read::Kind::DescribeScan(describe) => {
                let scan = self.scans.get(ScanNumber(describe.scan))?;
                let mut description = scan.describe(Token(describe.after_token), &self.holds);
                for replica in &mut description.replicas {
                    replica.lease_ends_in_ms = self.lease_left_ms(replica.lease);
                }
                read_reply::Kind::Description(description)
            }
            read::Kind::GetPlan(get) => {
                read_reply::Kind::Plan(match self.scan_for_replica(get.scan, get.lease)? {
                    Some(scan) => scan.plan_page(get)?,
                    None => v1::PlanPage { state: ScanState::Done.into(), ..Default::default() },
                })
            }
            read::Kind::ListKnownParts(list) => {
                let scan = self.scans.get(ScanNumber(list.scan))?;
                let page = (self.rules() >= 2).then(|| scan.known_parts(list.cursor));
                read_reply::Kind::KnownParts(page.unwrap_or_default())
            }
            read::Kind::AwaitWork(wait) => {
                read_reply::Kind::Work(match self.scan_for_replica(wait.scan, wait.lease)? {
                    Some(scan) => scan.work(wait, &self.limits)?,
                    None => v1::Work { done: true, claimable: false },
                })
            }
            read::Kind::AwaitLosses(wait) => {
                read_reply::Kind::Losses(match self.scan_for_replica(wait.scan, wait.lease)? {
                    Some(scan) => scan.loss_page(wait)?,
                    None => v1::LossPage { done: true, tokens: Vec::new() },
                })
            }
            read::Kind::Collect(collect) => {
                let scan = self.scans.get(ScanNumber(collect.scan))?;
                read_reply::Kind::Commits(scan.commit_page(collect.cursor)?)
            }
            read::Kind::ListFailedTasks(list) => {
                let tasks =
                    fill_page(self.scans.get(ScanNumber(list.scan))?.failed_tasks(list.cursor));
                read_reply::Kind::FailedTasks(v1::FailedTaskPage { tasks })
            }
            read::Kind::AwaitScanRef(wait) => {
                let scan = self.scan_unless_done(wait.scan)?;
                scan.map(Scan::check_sound).transpose()?;
                let queued = scan.is_some_and(|scan| scan.state == ScanState::Queued);
                read_reply::Kind::ScanRef(v1::ScanRef { queued })
            }
            read::Kind::AwaitHold(wait) => {
                self.leases.check_live(LeaseId(wait.lease))?;
                read_reply::Kind::Hold(self.holds.standing(HoldId(wait.hold), LeaseId(wait.lease))?)
            }
            read::Kind::ListStorages(list) => {
                read_reply::Kind::Storages(self.holds.list(&list.after, rights, &self.limits()))
            }
            read::Kind::DescribeStorage(describe) => {
                check_sought_name("the storage's name", &describe.storage)?;
                let mut description = self.holds.describe(
                    &describe.storage,
                    HoldId(describe.after_hold),
                    HOLDS_PER_PAGE,
                    rights,
                    self.clock.now_ms(),
                    &self.limits(),
                );
                for hold in &mut description.holds {
                    hold.lease_ends_in_ms = self.lease_left_ms(hold.lease);
                }
                read_reply::Kind::Storage(description)
            }
            read::Kind::ListLeases(list) => {
                let is_own =
                    |it: &LeaseRecord| it.owner.as_ref().is_some_and(|it| rights.owns(&it.name));
                let leases = self.leases.after(LeaseId(list.after));
                let leases = leases.filter(|lease| rights.sees_all() || is_own(lease));
                let leases = fill_page(leases.map(|lease| self.lease_report(lease)));
                read_reply::Kind::Leases(v1::LeasePage { leases })
            }
            read::Kind::CheckHolder(check) => {
                self.check_holder(check)?;
                read_reply::Kind::HolderAllowed(v1::HolderAllowed {})
            }
        })
    }

    fn lease_left_ms(&self, lease: Option<u64>) -> Option<u64> {
        self.leases.left_ms(LeaseId(lease?), self.clock.now_ms())
    }

    fn lease_report(&self, lease: &LeaseRecord) -> v1::LeaseReport {
        let id = LeaseId(lease.id);
        let in_scans = self.scans.of_lease(id).flat_map(|scan| scan.held_by(id));
        let mut all = self.holds.held_by(id).chain(in_scans);
        let mut holds = Vec::from_iter(all.by_ref().take(HOLDINGS_NAMED));
        holds.extend(all.next().map(|_| "more".into()));
        v1::LeaseReport {
            lease: lease.id,
            ttl_ms: lease.ttl_ms,
            ends_in_ms: self.lease_left_ms(Some(lease.id)).unwrap_or_default(),
            owner: lease.owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default(),
            holds,
        }
    }

    fn find_scan(&self, id: &str) -> Result<v1::ScanSummary> {
        check_sought_name("the scan's id", id)?;
        self.scans.find(id).map(Scan::summary).ok_or_else(|| {
            ErrorCode::NotFound.because(format!(
                "there is no scan {id:?}: it was never started, was closed, or its retention ran out"
            ))
        })
    }

    fn scan_for_replica(&self, number: u64, lease: u64) -> Result<Option<&Scan>> {
        let scan = self.scan_unless_done(number)?;
        if scan.is_some_and(|scan| !scan.state.has_ended()) {
            self.leases.check_live(LeaseId(lease))?;
        }
        Ok(scan)
    }

    /// None if the scan was done and has been closed.
    fn scan_unless_done(&self, number: u64) -> Result<Option<&Scan>> {
        let number = ScanNumber(number);
        self.scans
            .get(number)
            .map(Some)
            .or_else(|_| self.scans.check_was_done(number).map(|()| None))
    }
}

fn waits_on(read: &read::Kind, reply: &Result<read_reply::Kind>) -> Option<Topic> {
    use read_reply::Kind as Reply;
    match (read, reply) {
        (read::Kind::FindScan(_), Err(error)) if error.code() == ErrorCode::NotFound => {
            Some(Topic::NewScan)
        }
        (_, Ok(Reply::Scans(page))) if page.scans.is_empty() => Some(Topic::NewScan),
        (read::Kind::GetPlan(get), Ok(Reply::Plan(page))) => {
            (page.state() == ScanState::Gathering).then_some(Topic::Replicas(get.scan))
        }
        (read::Kind::AwaitWork(wait), Ok(Reply::Work(work))) => {
            (!work.done && !work.claimable).then_some(Topic::Replicas(wait.scan))
        }
        (read::Kind::AwaitLosses(wait), Ok(Reply::Losses(page))) => {
            (!page.done && page.tokens.is_empty()).then_some(Topic::Losses(wait.scan))
        }
        (read::Kind::Collect(collect), Ok(Reply::Commits(page))) => {
            (page.commits.is_empty() && !page.done).then_some(Topic::Commits(collect.scan))
        }
        (read::Kind::AwaitScanRef(wait), Ok(Reply::ScanRef(standing))) => {
            standing.queued.then_some(Topic::Replicas(wait.scan))
        }
        (_, Ok(Reply::Hold(hold))) => hold.token.is_none().then_some(Topic::Hold(hold.hold)),
        _ => None,
    }
}
