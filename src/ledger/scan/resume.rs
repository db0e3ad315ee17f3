//! Decides what a request to resume a scan does.
//!
//! Resuming replaces a scan by an *heir*, a new scan of the same id that keeps the commits of
//! unchanged parts, except those that the request says to *redo*. Many workers may ask at once, so
//! an heir is made only if the scan asked for has ended, has work that no live replica can do, or
//! is deserted and differs from what is asked. Otherwise the caller is pointed to the present scan,
//! or is refused if it wants a different one. Which commits carry over is decided in
//! `board::heritage`.

use std::collections::BTreeSet;

use allot_proto::internal::Limits;
use allot_proto::v1::start_scan::Ref;
use allot_proto::v1::{self, ErrorCode, ScanState};

use super::{Context, Options, Scan, check_settings};
use crate::Result;
use crate::board::{Board, Heritage, Suspects};
use crate::ids::ScanNumber;
use crate::limits::{check_sought_name, limit};
use crate::memory::names_bytes;

pub(crate) enum Succession {
    /// The scan stays. It may have to keep the parts to redo.
    None { takes_redo: bool },
    /// The new scan, and the ref that it needs.
    By(Box<Scan>, Option<Ref>),
}

impl Scan {
    /// Scans of one id follow each other, so all between the first of a line and its last belong to it.
    pub fn is_or_resumes(&self, other: ScanNumber) -> bool {
        (self.first_scan.unwrap_or(self.number)..=self.number).contains(&other)
    }

    /// Changes nothing.
    pub fn succession(
        &self,
        request: v1::ResumeScan,
        redo: &[String],
        next: ScanNumber,
        now_ms: u64,
        limits: &Limits,
    ) -> Result<Succession> {
        let (id, is_asked_for) = (&self.settings.id, request.scan == self.number.0);
        let is_only_a_page = request.more;
        let (mut settings, options) = self.changed(request, limits)?;
        redo.iter().try_for_each(|part| check_sought_name("a part's name", part))?;
        if is_asked_for {
            self.check_has_parts(redo)?;
        }
        let memory = limit!(limits, scan_memory_bytes);
        if !redo.is_empty() && self.redo_bytes() + names_bytes(redo) > memory.value {
            return Err(memory.reached("the parts to redo need more than a scan's memory".into()));
        }

        let wanted_ref = settings.r#ref.take();
        let has_same_ref = match &wanted_ref {
            None => true,
            Some(Ref::Storages(it)) => {
                BTreeSet::from_iter(&it.names) == BTreeSet::from_iter(&self.storages)
            }
            Some(Ref::ShareWith(_)) => self.has_ref,
        };
        let is_same = settings == self.settings && options == self.options && has_same_ref;
        let keeps_too_much = self.has_commit_in(redo, is_asked_for);
        let is_stuck = self.board.as_ref().is_some_and(|board| board.orphans().next().is_some());
        let is_deserted = self.leases().next().is_none();
        let may_go =
            self.state.has_ended() || is_stuck || (is_deserted && (keeps_too_much || !is_same));
        if !(is_asked_for && may_go) {
            if is_same && !keeps_too_much {
                return Ok(Succession::None { takes_redo: self.heritage.is_some() });
            }
            let lack = if is_same { "a commit that was to be redone" } else { "other settings" };
            return Err(ErrorCode::WrongState.because(match is_asked_for {
                true => format!(
                    "scan {id:?} is under way, and has {lack}. Wait for it, or cancel it first"
                ),
                false => format!("scan {id:?} has just been resumed by another, and has {lack}"),
            }));
        }
        if is_only_a_page {
            return Ok(Succession::None { takes_redo: true });
        }

        let own_ref = || Ref::Storages(v1::Storages { names: self.storages.clone() });
        if wanted_ref.is_none() && self.has_ref && self.storages.is_empty() {
            return Err(ErrorCode::WrongState.because(format!(
                "scan {id:?} took its ref under rules 1, which kept no record of it. Name its storages again"
            )));
        }
        settings.r#ref = wanted_ref.or(self.has_ref.then(own_ref));
        let wanted_ref = settings.r#ref.clone();
        // The default size grows with the scan, and other cuts would fit no commit.
        let earlier_size = self.earlier_board().map(|board| board.plan.task_size);
        settings.task_size = settings.task_size.or(earlier_size);
        Ok(Succession::By(Self::new(next, settings, options, now_ms).into(), wanted_ref))
    }

    /// Ends it for the sake of its heir, if it has not ended.
    pub fn cut_short(&mut self, context: &Context) -> Suspects {
        let suspects = self.board.as_ref().map(Board::suspects).unwrap_or_default();
        if !self.state.has_ended() {
            self.end(ScanState::Cancelled, context);
        }
        suspects
    }

    pub fn succeed(&mut self, earlier: Scan, suspects: Suspects, redo: Vec<String>) {
        self.first_scan = Some(earlier.first_scan.unwrap_or(earlier.number));
        if earlier.settings.spec != self.settings.spec {
            self.resumption = Some(inherits_nothing("its spec is another"));
            return;
        }
        let Scan { board, heritage, names, replicas, own_bytes, terms, .. } = earlier;
        let replicas = replicas.into_iter().map(|replica| replica.name).collect();
        let planned = board.map(|board| Heritage {
            board,
            names,
            replicas,
            suspects,
            memory_bytes: own_bytes,
        });
        // One that ended before it was planned passes on what it was given.
        self.heritage = planned.map(Box::new).or(heritage);
        self.resumption = Some(v1::Resumption::default());
        if let Some(heritage) = &self.heritage {
            self.own_bytes += heritage.memory_bytes;
            self.terms = terms;
            self.add_redo(earlier.redo.into_iter().chain(redo));
        }
    }

    pub fn add_redo(&mut self, parts: impl IntoIterator<Item = String>) {
        self.own_bytes -= self.redo_bytes();
        self.redo.extend(parts);
        self.own_bytes += self.redo_bytes();
    }

    pub(super) fn redo_bytes(&self) -> u64 {
        names_bytes(&self.redo)
    }

    /// Its settings and options as the request would have them. The ref is only there if it is given.
    fn changed(
        &self,
        request: v1::ResumeScan,
        limits: &Limits,
    ) -> Result<(v1::StartScan, Options)> {
        let (changes, own) = (request.changes.unwrap_or_default(), &self.settings);
        let (mut options, counts_anew) = (self.options.clone(), changes.replicas > 0);
        if counts_anew {
            options.replica_names.clear();
        }
        let settings = v1::StartScan {
            replicas: if counts_anew { changes.replicas } else { own.replicas },
            min_replicas: changes.min_replicas.or(own.min_replicas.filter(|_| !counts_anew)),
            grace_ms: changes.grace_ms.or(own.grace_ms),
            spec: if request.changes_spec { changes.spec } else { own.spec.clone() },
            task_size: changes.task_size.or(own.task_size),
            stall_ms: changes.stall_ms.or(own.stall_ms),
            retention_ms: changes.retention_ms.or(own.retention_ms),
            ..changes
        };
        check_settings(&settings, limits)?;
        let options = options.changed(&settings, request.options, limits)?;
        Ok((settings, options))
    }

    /// The board whose commits an heir would be given.
    fn earlier_board(&self) -> Option<&Board> {
        self.board.as_ref().or(self.heritage.as_ref().map(|heritage| &heritage.board))
    }

    /// A mistyped name would leave the commit that was meant in place.
    fn check_has_parts(&self, names: &[String]) -> Result<()> {
        let mut unknown = BTreeSet::from_iter(names.iter().map(String::as_str));
        let parts = self.earlier_board().into_iter().flat_map(|board| &board.plan.cover.parts);
        parts.take_while(|_| !names.is_empty()).for_each(|it| _ = unknown.remove(&*it.part.name));
        unknown.first().map_or(Ok(()), |name| {
            let id = &self.settings.id;
            Err(ErrorCode::NotFound.because(format!("scan {id:?} has no part {name:?} to redo")))
        })
    }

    /// A caller that has not seen this scan can mean only what it has inherited.
    fn has_commit_in(&self, parts: &[String], was_seen: bool) -> bool {
        let Some(board) = self.board.as_ref().filter(|_| !parts.is_empty()) else { return false };
        let parts = BTreeSet::from_iter(parts.iter().map(String::as_str));
        let count = if was_seen { board.commits.len() } else { board.inherited };
        let mut tasks = board.commits.grants().take(count).map(|grant| grant.task);
        tasks.any(|task| parts.contains(board.plan.part_name(board.plan.part_of(task))))
    }
}

pub(super) fn inherits_nothing(why: &str) -> v1::Resumption {
    v1::Resumption { why_nothing: why.into(), ..v1::Resumption::default() }
}
