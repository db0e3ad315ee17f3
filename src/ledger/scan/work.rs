//! What a replica does with tasks in a running scan.
//!
//! It *claims* tasks, and gets a *grant* of each, named by a token. It ends a grant by *committing*
//! the task's output, by giving the task back, or by reporting that it failed. Before it sends rows
//! that cannot be taken back, it *pins* the grant. Nobody else can then have the task, and the scan
//! fails if that grant ends without a commit.
//!
//! This module checks that the caller holds the grant, and applies the scan's limits. The
//! bookkeeping of tasks is in `board`.

use allot_proto::v1::{self, ErrorCode, ScanState};
use bytes::Bytes;

use super::report::marks_in_words;
use super::{Context, Exit, Scan};
use crate::Result;
use crate::board::{Board, Grant};
use crate::ids::{LeaseId, ReplicaId, TaskId, Token};
use crate::limits::{check_range, limit};

impl Scan {
    pub fn claim(
        &mut self,
        lease: LeaseId,
        claim: &v1::Claim,
        context: &mut Context,
    ) -> Result<v1::Claimed> {
        check_range("the byte budget", claim.byte_budget, 1..=context.limits.data_bytes)?;
        self.check_sound()?;
        if self.state == ScanState::Done {
            return Ok(v1::Claimed { done: true, ..v1::Claimed::default() });
        }
        let replica = self.seated(&claim.replica, lease)?;
        let Some(board) = &mut self.board else {
            return match claim.proposals.is_empty() {
                true => Ok(v1::Claimed::default()),
                false => Err(ErrorCode::WrongState.because("the scan has no tasks yet")),
            };
        };
        let claimed = board.claim(replica, claim, context.limits, context.tokens)?;
        let replica = &mut self.replicas[replica.index()];
        replica.claims += u64::from(!claimed.grants.is_empty());
        replica.rival_grants += u64::from(claimed.backup);
        Ok(claimed)
    }

    pub fn pin(&mut self, lease: LeaseId, token: Token) -> Result<()> {
        let (board, grant) = self.held(lease, token)?;
        board.pin(grant);
        Ok(())
    }

    pub fn commit(&mut self, lease: LeaseId, commit: &v1::Commit, context: &Context) -> Result<()> {
        let (bytes, limit) = (commit.output.len() as u64, limit!(context.limits, output_bytes));
        let fits = self.check_memory(bytes, context);
        let (board, grant) = self.held(lease, Token(commit.token))?;
        if bytes > limit.value {
            let why = limit.advise(format!(
                "its output has {bytes} bytes, and the limit is {}. Write a large result elsewhere \
                 and commit where it is",
                limit.value
            ));
            self.fail_task(lease, Token(commit.token), &why, context)?;
            return Err(ErrorCode::OutputTooLarge.because(format!("the task failed: {why}")));
        }
        if let Err(why) = fits {
            self.fail(why, context);
            return self.check_sound();
        }
        // A slice would keep its whole log entry in memory.
        board.commit(grant, Bytes::copy_from_slice(&commit.output), context.now_ms);
        self.own_bytes += bytes;
        self.note_progress(context);
        Ok(())
    }

    pub fn give_back(&mut self, lease: LeaseId, token: Token, context: &Context) -> Result<()> {
        let (board, grant) = self.held(lease, token)?;
        match board.pins.contains(&token) {
            true => self.lose_pin(grant, "gave them back", context),
            false => board.give_back(grant),
        }
        self.review(Some(grant.task), context);
        Ok(())
    }

    pub fn fail_task(
        &mut self,
        lease: LeaseId,
        token: Token,
        error: &str,
        context: &Context,
    ) -> Result<()> {
        let error = &error[..error.floor_char_boundary(context.limits.error_bytes as usize)];
        let has_memory = self.check_memory(error.len() as u64, context).is_ok();
        let (board, grant) = self.held(lease, token)?;
        if board.pins.contains(&token) {
            self.lose_pin(grant, &format!("failed ({error})"), context);
            return Ok(());
        }
        if context.limits.rules() >= 2 {
            let error = if has_memory { error } else { "(the scan has no memory left for it)" };
            self.own_bytes += board.fail(grant, error, context.now_ms) as u64;
            self.review(Some(grant.task), context);
            return Ok(());
        }
        let failures = board.fail_outright(grant);
        // Failed rivals must not end a scan whose first attempt may yet succeed.
        if failures as u64 >= context.limits.failures_per_task && !board.is_held(grant.task) {
            let (marks, replica) = self.in_words(grant);
            self.fail(
                format!("{marks} failed {failures} times, last on {replica:?}: {error}"),
                context,
            );
        }
        Ok(())
    }

    /// Sets aside what has used up its attempts: this task, or any. That may end the scan.
    pub(super) fn review(&mut self, task: Option<TaskId>, context: &Context) {
        let Some(board) = self.board.as_mut().filter(|_| context.limits.rules() >= 2) else {
            return;
        };
        match task {
            Some(task) => board.review(task),
            None => board.review_all(),
        }
        self.end_if_through(context);
    }

    /// `how` completes the sentence "The replica".
    pub(super) fn unseat(&mut self, id: ReplicaId, how: &str, exit: Exit, context: &Context) {
        let replica = &mut self.replicas[id.index()];
        replica.lease = None;
        self.departures += 1;
        let Some(board) = &mut self.board else { return };
        let tokens = &board.seats[id.index()].tokens;
        if let Some(pin) = tokens.iter().find(|token| board.pins.contains(token)) {
            let grant = board.grants[pin];
            return self.lose_pin(grant, how, context);
        }
        if exit == Exit::Death && context.limits.rules() >= 2 {
            board.suspect_tasks_of(id, &replica.name);
        }
        board.unseat(id);
    }

    fn lose_pin(&mut self, grant: Grant, how: &str, context: &Context) {
        let (marks, replica) = self.in_words(grant);
        let why = format!(
            "replica {replica:?} pinned {marks} and then {how}. It may have sent some of their \
             rows, so no other replica can take over. Rerun the scan"
        );
        self.fail(why, context);
    }

    /// A grant's marks, and its replica.
    fn in_words(&self, grant: Grant) -> (String, String) {
        let marks = self.board.as_ref().map(|board| marks_in_words(board, grant.task));
        (marks.unwrap_or_default(), self.replicas[grant.replica.index()].name.clone())
    }

    /// The grant with this token, if the lease holds it.
    fn held(&mut self, lease: LeaseId, token: Token) -> Result<(&mut Board, Grant)> {
        self.check_sound()?;
        if let Some(board) = &mut self.board
            && let Some(&grant) = board.grants.get(&token)
            && self.replicas[grant.replica.index()].lease == Some(lease)
        {
            return Ok((board, grant));
        }
        Err(ErrorCode::StaleToken.because(format!(
            "token {} is no grant that this lease holds in scan {:?}: its task was committed, \
             pinned by another, or taken back",
            token.0, self.settings.id
        )))
    }
}
