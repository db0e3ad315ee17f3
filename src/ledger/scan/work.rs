//! What a replica does in a running scan: claim, commit, give back and fail.

use allot_proto::v1::{self, ErrorCode, ScanState};
use bytes::Bytes;

use super::{Context, Scan};
use crate::Result;
use crate::board::{Board, Grant};
use crate::ids::{LeaseId, Token};
use crate::limits::check_range;
use crate::plan::Task;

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
        let claimed = match &mut self.board {
            Some(board) => board.claim(replica, claim, context.tokens)?,
            None if claim.proposals.is_empty() => v1::Claimed::default(),
            None => return Err(ErrorCode::WrongState.because("the scan has no tasks yet")),
        };
        self.replicas[replica.index()].claims += u64::from(!claimed.grants.is_empty());
        Ok(claimed)
    }

    pub fn commit(&mut self, lease: LeaseId, commit: &v1::Commit, context: &Context) -> Result<()> {
        let (bytes, limit) = (commit.output.len() as u64, context.limits.output_bytes);
        let fits = self.check_memory(bytes, context);
        let (board, grant) = self.held(lease, Token(commit.token))?;
        if bytes > limit {
            let why = format!(
                "its output has {bytes} bytes, and the limit is {limit}. Write a large result \
                 elsewhere and commit where it is"
            );
            self.fail_task(lease, Token(commit.token), &why, context)?;
            return Err(ErrorCode::OutputTooLarge.because(format!("the task failed: {why}")));
        }
        if let Err(why) = fits {
            self.fail(why, context);
            return self.check_sound();
        }
        // A slice would keep its whole log entry in memory.
        board.commit(grant, Bytes::copy_from_slice(&commit.output));
        self.memory_bytes += bytes;
        self.note_progress(context);
        Ok(())
    }

    pub fn give_back(&mut self, lease: LeaseId, token: Token) -> Result<()> {
        let (board, grant) = self.held(lease, token)?;
        board.give_back(grant);
        Ok(())
    }

    pub fn fail_task(
        &mut self,
        lease: LeaseId,
        token: Token,
        error: &str,
        context: &Context,
    ) -> Result<()> {
        let (board, grant) = self.held(lease, token)?;
        let failures = board.fail(grant);
        if failures as u64 >= context.limits.failures_per_task {
            let Task { part, marks } = *board.plan.task(grant.task);
            let part = board.plan.part_name(part).to_owned();
            let why = format!(
                "marks {}..{} of {part:?} failed {failures} times, last on {:?}: {}",
                marks.begin,
                marks.end,
                self.replicas[grant.replica.index()].name,
                &error[..error.floor_char_boundary(context.limits.error_bytes as usize)],
            );
            self.fail(why, context);
        }
        Ok(())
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
            "token {} is no grant that this lease holds in scan {:?}: its task was committed or \
             taken back",
            token.0, self.settings.id
        )))
    }
}
