//! Replicas joining and leaving a scan, and the end of gathering.
//!
//! A replica joins by announcing its parts, perhaps in several pages. Until the last page the list
//! is a *draft*, and the replica has not joined. Gathering ends when all expected replicas have
//! joined, or a grace time after the least number has, and the plan is made from their lists. A
//! *latecomer*, which joins after that, can take tasks but adds none.
//!
//! A replica is known by its name, and one lease has that name at a time. A process with a newer
//! lease takes the name over, which is how a restarted replica comes back.

use std::mem::{replace, take};

use allot_proto::v1::{self, ErrorCode, Names, ScanState, Verdict};
use bytes::Bytes;
use fixedbitset::FixedBitSet;

use super::resume::inherits_nothing;
use super::{Context, Draft, Exit, Replica, Scan};
use crate::Result;
use crate::announcement::{check_page, memory_bytes};
use crate::board::Board;
use crate::catalog::{Announcement, Catalog};
use crate::cover::Cover;
use crate::ids::{LeaseId, ListedId, ReplicaId};
use crate::limits::{check_name, limit};
use crate::memory::{board_bytes, record_bytes, seat_bytes};
use crate::plan::Plan;

const EXCUSES_KEPT: usize = 5;

/// What a page of an announcement may come with.
pub(crate) enum Extra {
    None,
    /// What the replica's outputs mean.
    Terms(String),
    /// Parts of the catalog, which come before those of the page.
    Known {
        ids: Vec<ListedId>,
        digest: Bytes,
    },
}

impl Scan {
    pub fn announce(
        &mut self,
        lease: LeaseId,
        mut page: v1::Announce,
        extra: Extra,
        context: &Context,
    ) -> Result<v1::Announced> {
        self.check_sound()?;
        let names = page.names();
        check_name("the replica's name", &page.replica, context.limits)?;
        let parts = check_page(take(&mut page.parts), names, context.limits)?;
        self.check_may_join(&page, lease, context)?;
        let (terms, known) = match extra {
            Extra::None => (None, Vec::new()),
            Extra::Terms(terms) => {
                self.check_terms(&page.replica, &terms, context)?;
                (Some(terms), Vec::new())
            }
            Extra::Known { ids, digest } => {
                self.catalog.check_meant(&ids, &digest, names)?;
                (None, ids)
            }
        };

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
            self.catalog.check_distinct(earlier.iter().chain(&known).copied(), &parts)?;
        }
        let bytes = self.replica_bytes(&key.1) + Catalog::most_bytes(&known, &parts);
        if let Err(why) = self.check_memory(bytes, context) {
            // Without a gathered replica the answer would be partial. Without a latecomer it is not.
            if self.state == ScanState::Gathering {
                self.fail(why.clone(), context);
                self.check_sound()?;
            }
            return Err(ErrorCode::LimitReached.because(format!("cannot join the scan: {why}")));
        }

        // The draft that is dropped next may be the only list that has them.
        known.iter().for_each(|&id| self.catalog.mention(id));
        if page.offset == 0 {
            self.drop_draft(&key);
            self.own_bytes += record_bytes(&key.1);
        }
        let cover = self.board.as_ref().map(|board| &board.plan.cover);
        let draft = self.drafts.entry(key.clone()).or_insert(Draft { names, parts: Vec::new() });
        draft.parts.extend(known);
        draft.parts.extend(parts.into_iter().map(|listed| self.catalog.add(listed, cover)));
        if page.more {
            // A replica must not be left out because its list is long.
            let renewed_ms = self.deadline_ms.min(context.now_ms + self.settings.grace_ms());
            self.grace_ends_ms = self.grace_ends_ms.map(|ends_ms| ends_ms.max(renewed_ms));
            return Ok(v1::Announced::default());
        }
        let parts = self.take_draft(&key);
        // Those of the other kind can never be finished.
        let strays = self.drafts.iter().filter(|(_, draft)| draft.names != names);
        for key in Vec::from_iter(strays.map(|(key, _)| key.clone())) {
            self.drop_draft(&key);
        }
        self.names = names;
        self.terms = terms.or(self.terms.take());
        let id = self.join(key.1, lease, parts, context);
        self.check_sound()?;
        Ok(v1::Announced { extra_parts: self.replicas[id.index()].extra_parts })
    }

    pub fn excuse(&mut self, mut excuse: v1::Excuse, context: &Context) -> Result<()> {
        check_name("the replica's name", &excuse.replica, context.limits)?;
        let kept = excuse.reason.floor_char_boundary(context.limits.error_bytes as usize);
        excuse.reason = excuse.reason[..kept].into();
        self.excuses.retain(|earlier| earlier.replica != excuse.replica);
        self.excuses.insert(0, excuse);
        self.excuses.truncate(EXCUSES_KEPT);
        Ok(())
    }

    /// Takes the lease out of the scan: under one name, or under all that it has.
    pub fn leave(&mut self, lease: LeaseId, only: Option<&str>, exit: Exit, context: &Context) {
        let how = if only.is_some() { "left" } else { "lost its lease" };
        let named = |name: &str| only.is_none_or(|only| only == name);
        let drafts = self.drafts.keys().filter(|(owner, name)| *owner == lease && named(name));
        for key in drafts.cloned().collect::<Vec<_>>() {
            self.drop_draft(&key);
        }
        for index in 0..self.replicas.len() {
            let replica = &self.replicas[index];
            if replica.lease == Some(lease) && named(&replica.name) {
                // A fleet of short-lived latecomers would fill the scan's memory with their lists.
                let is_crowded = self.replicas.len() as u64 > context.limits.replicas_per_scan;
                let keeps_list = replica.gathered || !is_crowded || context.limits.rules() < 2;
                if keeps_list {
                    self.await_return(ReplicaId::at(index), context);
                }
                self.unseat(ReplicaId::at(index), how, exit, context);
                self.review(None, context);
                if !keeps_list {
                    self.catalog.release(take(&mut self.replicas[index].announced));
                }
            }
        }
    }

    /// The leases whose end would change this scan.
    pub fn leases(&self) -> impl Iterator<Item = LeaseId> {
        let drafting = self.drafts.keys().map(|&(lease, _)| lease);
        drafting.chain(self.replicas.iter().filter_map(|replica| replica.lease))
    }

    pub fn live_replicas(&self) -> u64 {
        self.replicas.iter().filter(|replica| replica.lease.is_some()).count() as u64
    }

    /// Those that the scan names, and that have not announced.
    pub(super) fn missing_replicas(&self) -> impl Iterator<Item = &String> {
        self.options.replica_names.iter().filter(|name| !self.replica_ids.contains_key(*name))
    }

    pub(super) fn end_gathering(&mut self, context: &Context) {
        self.grace_ends_ms = None;
        let announcements = self.replicas.iter().flat_map(|replica| {
            [(&replica.announced, replica.lease.is_some()), (&replica.superseded, false)]
                .map(|(parts, held)| Announcement { replica: &replica.name, parts, held })
        });
        let planned = Cover::choose(self.names, self.catalog.sightings(announcements))
            .and_then(|cover| Plan::cut(cover, self.settings.task_size, context.limits))
            .and_then(|plan| self.lay_out(plan, context));
        let board = match planned {
            Ok(board) => board,
            Err(why) => return self.fail(why, context),
        };
        self.catalog.release(self.replicas.iter_mut().flat_map(|it| take(&mut it.superseded)));
        self.catalog.place_in(&board.plan.cover);
        (self.board, self.state) = (Some(board), ScanState::Running);
        for id in (0..self.replicas.len()).map(ReplicaId::at) {
            if self.replicas[id.index()].lease.is_none() {
                self.await_return(id, context);
            }
            self.seat(id);
        }
        self.note_progress(context);
        self.review(None, context);
    }

    /// Makes the board, with what it inherits. If that does not fit, the heritage stays for another try.
    fn lay_out(&mut self, plan: Plan, context: &Context) -> std::result::Result<Board, String> {
        let parts = plan.cover.parts.iter().map(|listed| memory_bytes(&listed.part));
        let mut bytes = parts.sum::<u64>()
            + board_bytes(plan.tasks(), plan.cover.parts.len(), self.replicas.len());
        let freed_bytes = self.heritage.as_ref().map_or(0, |heritage| heritage.memory_bytes);
        self.check_memory(bytes.saturating_sub(freed_bytes), context)?;
        let mut board = Board::new(plan, self.options.attempts(context.limits));
        if let Some(heritage) = &self.heritage {
            let (resumption, inherited_bytes) = match heritage.names == self.names {
                true => board.inherit(heritage, &self.redo),
                false => (inherits_nothing("its parts have another kind of names"), 0),
            };
            bytes += inherited_bytes;
            self.check_memory(bytes.saturating_sub(freed_bytes), context)?;
            self.resumption = Some(resumption);
        }
        self.own_bytes = self.own_bytes + bytes - freed_bytes - self.redo_bytes();
        (self.heritage, self.redo) = Default::default();
        Ok(board)
    }

    fn await_return(&mut self, id: ReplicaId, context: &Context) {
        if let Some(board) = self.board.as_mut().filter(|_| context.limits.rules() >= 2) {
            board.await_return(id, context.now_ms);
        }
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
        let limit = limit!(context.limits, replicas_per_scan);
        let is_full = || match limit.rules {
            1 => self.replicas.len() as u64 >= limit.value,
            _ => self.live_replicas() >= limit.value && !self.options.replica_names.contains(name),
        };
        match self.replica_ids.get(name).map(|id| self.replicas[id.index()].lease) {
            None if is_full() => {
                Err(limit
                    .reached(format!("scan {scan:?} has its limit of {} replicas", limit.value)))
            }
            Some(Some(holder)) if holder == lease => Err(ErrorCode::AlreadyExists
                .because(format!("this client is already replica {name:?} of scan {scan:?}"))),
            Some(Some(holder)) if holder > lease || page.rejoin => {
                self.seated(name, lease).map(drop)
            }
            _ => Ok(()),
        }
    }

    fn check_terms(&self, replica: &str, terms: &str, context: &Context) -> Result<()> {
        check_name("the replica's terms", terms, context.limits)?;
        let is_bound = || {
            let mut boards = self.board.iter().chain(self.heritage.iter().map(|it| &it.board));
            boards.any(|board| board.commits.len() > 0)
                || self.replicas.iter().any(|other| other.lease.is_some() && other.name != replica)
        };
        match &self.terms {
            Some(kept) if kept != terms && is_bound() => {
                Err(ErrorCode::InvalidArgument.because(format!(
                    "replica {replica:?} would commit {terms:?}, and the others of scan {:?} commit \
                     {kept:?}. Start all replicas alike",
                    self.settings.id
                )))
            }
            _ => Ok(()),
        }
    }

    fn join(
        &mut self,
        name: String,
        lease: LeaseId,
        parts: Vec<ListedId>,
        context: &Context,
    ) -> ReplicaId {
        self.excuses.retain(|excuse| excuse.replica != name);
        let known = self.replica_ids.get(&name).copied();
        let id = known.unwrap_or_else(|| self.add_replica(name));
        // A replica that keeps crashing and coming back must not keep the scan alive for ever.
        if !self.state.has_ended() && (known.is_none() || !self.rejoined) {
            self.note_progress(context);
            self.rejoined = known.is_some();
        }
        if self.replicas[id.index()].lease.is_some() {
            self.unseat(id, "was replaced by another process", Exit::Death, context);
        }
        let replica = &mut self.replicas[id.index()];
        let earlier = replace(&mut replica.announced, parts);
        match self.state {
            ScanState::Gathering => {
                self.catalog.release(replica.supersede(earlier));
                (replica.lease, replica.gathered) = (Some(lease), true);
                self.count_gathered(context);
            }
            ScanState::Running => {
                self.catalog.release(earlier);
                replica.lease = Some(lease);
                self.board.iter_mut().for_each(|board| board.welcome(id));
                self.seat(id);
                self.review(None, context);
            }
            // There is no work left, but the scan still reports that a latecomer had more.
            _ => {
                self.seat(id);
                self.catalog.release(take(&mut self.replicas[id.index()].announced));
            }
        }
        id
    }

    fn add_replica(&mut self, name: String) -> ReplicaId {
        let id = ReplicaId::at(self.replicas.len());
        self.own_bytes += self.replica_bytes(&name);
        self.replica_ids.insert(name.clone(), id);
        self.replicas.push(Replica { name, ..Replica::default() });
        id
    }

    fn replica_bytes(&self, name: &str) -> u64 {
        record_bytes(name)
            + self.board.as_ref().map_or(0, |board| seat_bytes(board.plan.cover.parts.len()))
    }

    fn count_gathered(&mut self, context: &Context) {
        let gathered = self.replicas.len() as u32;
        let is_whole = match self.options.replica_names.is_empty() {
            true => gathered == self.settings.replicas,
            false => self.missing_replicas().next().is_none(),
        };
        if is_whole {
            self.end_gathering(context);
        } else if self.settings.min_replicas == Some(gathered) {
            self.grace_ends_ms.get_or_insert(context.now_ms + self.settings.grace_ms());
        }
    }

    /// Gives a replica its place at the board, by what became of its parts.
    fn seat(&mut self, id: ReplicaId) {
        let Some(board) = &mut self.board else { return };
        let replica = &mut self.replicas[id.index()];
        (replica.extra_parts, replica.differing_parts) = (0, 0);
        let held = replica.announced.iter().filter_map(|&part| {
            let placed = self.catalog.placement(part);
            replica.extra_parts += u32::from(placed.is_extra);
            replica.differing_parts += u32::from(placed.verdict == Verdict::Differs);
            placed.read()
        });
        board.seat(id, held, replica.lease.is_some());
    }

    fn take_draft(&mut self, key: &(LeaseId, String)) -> Vec<ListedId> {
        let Some(draft) = self.drafts.remove(key) else { return Vec::new() };
        self.own_bytes -= record_bytes(&key.1);
        draft.parts
    }

    fn drop_draft(&mut self, key: &(LeaseId, String)) {
        let parts = self.take_draft(key);
        self.catalog.release(parts);
    }
}

impl Replica {
    /// A replica that comes back with less must not shrink the answer, so its earlier parts stay.
    /// Returns those that need not, since it has announced them again.
    fn supersede(&mut self, earlier: Vec<ListedId>) -> Vec<ListedId> {
        self.superseded.extend(earlier);
        if self.superseded.is_empty() {
            return Vec::new();
        }
        let again = FixedBitSet::from_iter(self.announced.iter().map(|id| id.index()));
        self.superseded.extract_if(.., |id| again.contains(id.index())).collect()
    }
}
