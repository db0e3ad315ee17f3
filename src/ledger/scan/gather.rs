//! Replicas joining and leaving a scan, and the end of gathering.

use std::collections::BTreeMap;

use allot_proto::v1::{self, ErrorCode, Names, Part, ScanState};

use super::{Context, Draft, Replica, Scan};
use crate::Result;
use crate::announcement::{check_distinct, check_page, memory_bytes};
use crate::board::Board;
use crate::cover::{Announcement, Cover};
use crate::ids::{LeaseId, ReplicaId};
use crate::limits::check_name;
use crate::plan::Plan;

/// A replica's record or a draft, without its name and parts.
const RECORD_BYTES: u64 = 256;
/// A placement, and the part's entries in the board's indexes.
const PLACEMENT_BYTES: u64 = 32;
/// A task with its grant or commit, without the output.
const TASK_BYTES: u64 = 112;

impl Scan {
    pub fn announce(
        &mut self,
        lease: LeaseId,
        mut page: v1::Announce,
        context: &Context,
    ) -> Result<v1::Announced> {
        self.check_sound()?;
        let names = page.names();
        check_name("the replica's name", &page.replica, context.limits)?;
        check_page(&mut page.parts, names, context.limits)?;
        self.check_may_join(&page, lease, context)?;

        let key = (lease, page.replica);
        let earlier = match self.drafts.get(&key) {
            _ if page.offset == 0 => &[][..],
            Some(draft) if draft.names == names && draft.parts.len() == page.offset as usize => {
                &draft.parts
            }
            _ => {
                return Err(ErrorCode::InvalidArgument.because(format!(
                    "the page at offset {} does not continue an announcement",
                    page.offset
                )));
            }
        };
        if !page.more {
            check_distinct(earlier.iter().chain(&page.parts))?;
        }
        if let Err(why) = self.check_memory(draft_bytes(&key.1, &page.parts), context) {
            // Without a gathered replica the answer would be partial. Without a latecomer it is not.
            if self.state == ScanState::Gathering {
                self.fail(why.clone(), context);
                self.check_sound()?;
            }
            return Err(ErrorCode::LimitReached.because(format!("cannot join the scan: {why}")));
        }

        if page.offset == 0 {
            self.take_draft(&key);
            self.memory_bytes += draft_bytes(&key.1, &[]);
        }
        self.memory_bytes += memory_bytes(&page.parts);
        let draft = self.drafts.entry(key.clone()).or_insert(Draft { names, parts: Vec::new() });
        draft.parts.append(&mut page.parts);
        if page.more {
            return Ok(v1::Announced::default());
        }
        let parts = self.take_draft(&key);
        self.names = names;
        let id = self.join(key.1, lease, parts, context);
        self.check_sound()?;
        Ok(v1::Announced { extra_parts: self.replicas[id.index()].extra_parts })
    }

    /// Takes the lease out of the scan: under one name, or under all that it has.
    pub fn leave(&mut self, lease: LeaseId, only: Option<&str>, context: &Context) {
        let how = if only.is_some() { "left" } else { "lost its lease" };
        let named = |name: &str| only.is_none_or(|only| only == name);
        let drafts = self.drafts.keys().filter(|(owner, name)| *owner == lease && named(name));
        for key in drafts.cloned().collect::<Vec<_>>() {
            self.take_draft(&key);
        }
        for index in 0..self.replicas.len() {
            let replica = &self.replicas[index];
            if replica.lease == Some(lease) && named(&replica.name) {
                self.unseat(ReplicaId::at(index), how, context);
            }
        }
    }

    /// The leases whose end would change this scan.
    pub fn leases(&self) -> impl Iterator<Item = LeaseId> {
        let drafting = self.drafts.keys().map(|&(lease, _)| lease);
        drafting.chain(self.replicas.iter().filter_map(|replica| replica.lease))
    }

    pub(super) fn end_gathering(&mut self, context: &Context) {
        self.grace_ends_ms = None;
        let announcements = self.replicas.iter().flat_map(|replica| {
            [(&replica.announced, replica.lease.is_some()), (&replica.superseded, false)]
                .map(|(parts, held)| Announcement { replica: &replica.name, parts, held })
        });
        let plan = Cover::choose(self.names, announcements)
            .and_then(|cover| Plan::cut(cover, self.settings.task_size, context.limits));
        let announced = self.drop_announced();
        let planned = plan.and_then(|plan| {
            let plan_bytes =
                2 * memory_bytes(&plan.cover.parts) + TASK_BYTES * plan.tasks.len() as u64;
            let placements = announced.iter().map(|parts| parts.len() as u64).sum::<u64>();
            self.check_memory(plan_bytes + PLACEMENT_BYTES * placements, context)?;
            self.memory_bytes += plan_bytes;
            Ok(plan)
        });
        match planned {
            Ok(plan) => self.board = Some(Board::new(plan)),
            Err(why) => return self.fail(why, context),
        }
        self.state = ScanState::Running;
        for (index, parts) in announced.iter().enumerate() {
            self.place(ReplicaId::at(index), parts);
        }
        self.note_progress(context);
    }

    /// Takes each replica's list of parts off the scan's books.
    pub(super) fn drop_announced(&mut self) -> Vec<Vec<Part>> {
        let take = |replica: &mut Replica| {
            self.memory_bytes -= replica.announced_bytes();
            replica.superseded = Vec::new();
            std::mem::take(&mut replica.announced)
        };
        self.replicas.iter_mut().map(take).collect()
    }

    fn check_may_join(&self, page: &v1::Announce, lease: LeaseId, context: &Context) -> Result<()> {
        let (scan, name, names) = (&self.settings.id, &page.replica, page.names());
        if self.state == ScanState::Queued {
            return Err(ErrorCode::WrongState.because(format!(
                "scan {scan:?} does not hold its ref yet. List the parts only once it does"
            )));
        }
        if self.names != Names::Unspecified && self.names != names {
            let kind = if self.names == Names::Files { "files" } else { "MergeTree parts" };
            return Err(ErrorCode::InvalidArgument.because(format!(
                "the first replica of scan {scan:?} announced {kind}, and all must do so"
            )));
        }
        let most = context.limits.replicas_per_scan;
        match self.replica_ids.get(name).map(|id| self.replicas[id.index()].lease) {
            None if self.replicas.len() as u64 >= most => Err(ErrorCode::LimitReached
                .because(format!("scan {scan:?} has its limit of {most} replicas"))),
            Some(Some(holder)) if holder == lease => Err(ErrorCode::AlreadyExists
                .because(format!("this client is already replica {name:?} of scan {scan:?}"))),
            Some(Some(holder)) if holder > lease || page.rejoin => {
                self.seated(name, lease).map(drop)
            }
            _ => Ok(()),
        }
    }

    fn join(
        &mut self,
        name: String,
        lease: LeaseId,
        parts: Vec<Part>,
        context: &Context,
    ) -> ReplicaId {
        let known = self.replica_ids.get(&name).copied();
        let id = known.unwrap_or_else(|| self.add_replica(name));
        // A replica that keeps crashing and coming back must not keep the scan alive for ever.
        if !self.state.has_ended() && (known.is_none() || !self.rejoined) {
            self.note_progress(context);
            self.rejoined = known.is_some();
        }
        if self.replicas[id.index()].lease.is_some() {
            self.unseat(id, "was replaced by another process", context);
        }
        let replica = &mut self.replicas[id.index()];
        match self.state {
            ScanState::Gathering => {
                self.memory_bytes -= replica.announced_bytes();
                replica.replace_announced(parts);
                self.memory_bytes += replica.announced_bytes();
                (replica.lease, replica.gathered) = (Some(lease), true);
                self.count_gathered(context);
            }
            ScanState::Running => {
                replica.lease = Some(lease);
                self.place(id, &parts);
            }
            // There is no work left, but the scan still reports that a latecomer had more.
            _ => self.place(id, &parts),
        }
        id
    }

    fn add_replica(&mut self, name: String) -> ReplicaId {
        let id = ReplicaId::at(self.replicas.len());
        self.memory_bytes += draft_bytes(&name, &[]);
        self.replica_ids.insert(name.clone(), id);
        self.replicas.push(Replica { name, ..Replica::default() });
        id
    }

    fn count_gathered(&mut self, context: &Context) {
        let gathered = self.replicas.len() as u32;
        if gathered == self.settings.replicas {
            self.end_gathering(context);
        } else if self.settings.min_replicas == Some(gathered) {
            self.grace_ends_ms.get_or_insert(context.now_ms + self.settings.grace_ms());
        }
    }

    /// Matches a replica's parts against the cover.
    fn place(&mut self, id: ReplicaId, parts: &[Part]) {
        let Some(board) = &mut self.board else { return };
        let replica = &mut self.replicas[id.index()];
        let (placements, extra): (Vec<_>, Vec<_>) =
            parts.iter().map(|part| board.plan.cover.place(part)).unzip();
        self.memory_bytes += PLACEMENT_BYTES * placements.len() as u64;
        self.memory_bytes -= PLACEMENT_BYTES * replica.placements.len() as u64;
        replica.placements = placements;
        replica.extra_parts = extra.into_iter().filter(|&extra| extra).count() as u32;
        let held = replica.parts_in_cover().filter(|_| replica.lease.is_some());
        board.seat(id, held.collect());
    }

    fn take_draft(&mut self, key: &(LeaseId, String)) -> Vec<Part> {
        let Some(draft) = self.drafts.remove(key) else { return Vec::new() };
        self.memory_bytes -= draft_bytes(&key.1, &draft.parts);
        draft.parts
    }
}

impl Replica {
    /// A replica that comes back with less must not shrink the answer.
    fn replace_announced(&mut self, parts: Vec<Part>) {
        self.superseded.append(&mut self.announced);
        if !self.superseded.is_empty() {
            let by_name: BTreeMap<_, _> = parts.iter().map(|part| (&part.name, part)).collect();
            self.superseded.retain(|part| by_name.get(&part.name) != Some(&part));
        }
        self.announced = parts;
    }

    fn announced_bytes(&self) -> u64 {
        memory_bytes(&self.announced) + memory_bytes(&self.superseded)
    }
}

fn draft_bytes(name: &str, parts: &[Part]) -> u64 {
    RECORD_BYTES + 2 * name.len() as u64 + memory_bytes(parts)
}
