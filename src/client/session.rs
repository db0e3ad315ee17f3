//! Sends a client's writes so that each acts once, and keeps its lease alive.
//!
//! A *lease* is the client's proof of life: the ledger takes back its tasks and holds when the
//! renewals stop. Each write has the next sequence number of the lease, by which the ledger knows a
//! resent copy. Only one write with operations is in flight at a time. Those that are submitted
//! meanwhile wait, and go together in the next, in order.
//!
//! A write is sent until it is answered, whether or not its callers still wait. The lease is opened
//! on first need, renewed while idle or while a write waits, and replaced after it is lost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use allot_proto::MAX_OPERATIONS;
use allot_proto::v1::{self, operation, outcome, request, response};
use prost::Message;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::extract;
use crate::link::{Answer, Link, PAYLOAD_BYTES, check_size};
use crate::{Error, ErrorKind, Result, millis};

/// How long a dropped client goes on trying to finish its writes and close its lease.
const LINGER: Duration = Duration::from_secs(10);
/// No write with operations has this number, so an empty one can take it at any time.
const RENEWAL_SEQUENCE: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LeaseId(pub u64);

/// Until when a lease certainly lives: its length, less a margin, from the first send of the last
/// write that was answered. The ledger's clock never runs fast, so it cannot expire sooner.
#[derive(Clone)]
pub(crate) struct Trust(watch::Receiver<Instant>);

impl Trust {
    /// None once the lease has ended.
    pub fn until(&self) -> Option<Instant> {
        self.0.has_changed().ok().map(|_| *self.0.borrow())
    }

    pub async fn lapsed(mut self) {
        loop {
            let until = *self.0.borrow_and_update();
            if !matches!(tokio::time::timeout_at(until, self.0.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }

    pub async fn confirmed(&mut self) -> Result<()> {
        self.0.wait_for(|&until| until > Instant::now()).await.map(drop).map_err(|_| expired())
    }
}

pub(crate) struct Done {
    pub lease: LeaseId,
    pub trust: Trust,
    pub outcome: outcome::Kind,
}

struct Submission {
    operation: v1::Operation,
    /// Set if the operation makes sense only under that lease.
    lease: Option<LeaseId>,
    /// Taken by whichever comes first: the session, to send it, or the caller, to withdraw it.
    taken: Arc<AtomicBool>,
    /// Until then it may wait for others to share a write with.
    may_wait_until: Option<Instant>,
    caller: oneshot::Sender<Result<Done>>,
}

pub(crate) struct Session {
    link: Arc<Link>,
    submissions: mpsc::UnboundedSender<Submission>,
    _dropped: DropGuard,
}

impl Session {
    pub fn new(link: Arc<Link>, ttl: Option<Duration>) -> Self {
        let (submissions, inbox) = mpsc::unbounded_channel();
        let dropped = CancellationToken::new();
        let sender = Sender { link: link.clone(), ttl, lease: None, queue: VecDeque::new() };
        let gone = dropped.clone().cancelled_owned();
        tokio::spawn(async move {
            tokio::select! {
                () = sender.run(inbox) => {}
                () = async { gone.await; tokio::time::sleep(LINGER).await } => {}
            }
        });
        Self { link, submissions, _dropped: dropped.drop_guard() }
    }

    /// Queues the operation at once. It is sent also if the future is dropped.
    pub fn submit(
        &self,
        lease: Option<LeaseId>,
        kind: operation::Kind,
    ) -> impl Future<Output = Result<Done>> + use<> {
        self.submit_by(None, lease, kind)
    }

    /// The same, but unless another operation needs a write sooner, none is made for it before that time.
    pub fn submit_by(
        &self,
        time: Option<Instant>,
        lease: Option<LeaseId>,
        kind: operation::Kind,
    ) -> impl Future<Output = Result<Done>> + use<> {
        self.enqueue(lease, kind, Arc::default(), time)
    }

    /// Gives up after a time, and then withdraws the operation if it has not been sent.
    pub async fn submit_within(
        &self,
        limit: Duration,
        lease: Option<LeaseId>,
        kind: operation::Kind,
    ) -> Result<outcome::Kind> {
        let taken = Arc::<AtomicBool>::default();
        match tokio::time::timeout(limit, self.enqueue(lease, kind, taken.clone(), None)).await {
            Ok(done) => Ok(done?.outcome),
            Err(_) if taken.swap(true, Ordering::Relaxed) => {
                Err(unknown(&self.link.describe_outage()))
            }
            Err(_) => Err(Error::new(ErrorKind::Unavailable, self.link.describe_outage())),
        }
    }

    /// For what frees room when the cluster has no lease left. None if its rules do not allow that.
    pub async fn write_without_lease(
        &self,
        kind: operation::Kind,
    ) -> Option<Result<outcome::Kind>> {
        let operations = vec![v1::Operation { kind: Some(kind) }];
        let write = v1::Write { lease: 0, sequence: 1, operations };
        let Answer { reply, resent } = self.link.call(request::Kind::Write(write)).await;
        let outcome = extract!(response::Kind::Write, reply.ok()?).ok()?.outcomes.pop()?.kind?;
        Some(match outcome {
            outcome::Kind::Error(error) if resent => Err(unknown(&error.message)),
            outcome::Kind::Error(error) => Err(Error::refusal(error)),
            outcome => Ok(outcome),
        })
    }

    fn enqueue(
        &self,
        lease: Option<LeaseId>,
        kind: operation::Kind,
        taken: Arc<AtomicBool>,
        may_wait_until: Option<Instant>,
    ) -> impl Future<Output = Result<Done>> + use<> {
        let (caller, done) = oneshot::channel();
        let operation = v1::Operation { kind: Some(kind) };
        match check_size(&operation) {
            Ok(()) if self.submissions.is_closed() => {
                let why = "the runtime that the client was connected on has shut down";
                _ = caller.send(Err(Error::new(ErrorKind::Unavailable, why)));
            }
            Ok(()) => {
                _ = self.submissions.send(Submission {
                    operation,
                    lease,
                    taken,
                    may_wait_until,
                    caller,
                })
            }
            Err(error) => _ = caller.send(Err(error)),
        }
        async { done.await.unwrap_or_else(|_| Err(unknown("the client has stopped"))) }
    }
}

pub(crate) fn unknown(why: &str) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, format!("the request may or may not have acted: {why}"))
}

struct Lease {
    id: LeaseId,
    sequence: u64,
    ttl: Duration,
    /// When the last write was first sent, or a renewal that has passed it.
    sent_at: Instant,
    trusted_until: watch::Sender<Instant>,
}

impl Lease {
    fn renew_at(&self) -> Instant {
        self.sent_at + self.ttl / 4
    }

    /// The margin is for clocks that run apart, and for a holder to stop its work.
    fn confirm(&self) -> Trust {
        self.trusted_until.send_replace(self.sent_at + self.ttl * 4 / 5);
        Trust(self.trusted_until.subscribe())
    }

    /// Never returns. In an overloaded cluster a large write can wait for longer than the lease lasts,
    /// while an empty one passes it.
    async fn renew_meanwhile(&mut self, link: &Arc<Link>) -> Answer {
        loop {
            tokio::time::sleep_until(self.renew_at()).await;
            let (lease, sent_at) = (self.id.0, Instant::now());
            let write = v1::Write { lease, sequence: RENEWAL_SEQUENCE, operations: Vec::new() };
            match link.call(request::Kind::Write(write)).await.reply {
                Err(error) if !error.is_stale_sequence => return std::future::pending().await,
                _ => self.sent_at = sent_at,
            }
            self.confirm();
        }
    }
}

struct Sender {
    link: Arc<Link>,
    ttl: Option<Duration>,
    lease: Option<Lease>,
    queue: VecDeque<Submission>,
}

impl Sender {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Submission>) {
        loop {
            if self.queue.is_empty() {
                let next = match &self.lease {
                    Some(lease) => tokio::time::timeout_at(lease.renew_at(), inbox.recv()).await,
                    None => Ok(inbox.recv().await),
                };
                match next {
                    Ok(Some(submission)) => self.queue.push_back(submission),
                    Ok(None) => break,
                    Err(_) => {
                        self.write(Vec::new()).await;
                        continue;
                    }
                }
            }
            self.await_company(&mut inbox).await;
            self.ensure_lease().await;
            self.queue.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
            let batch = self.next_batch();
            if !batch.is_empty() {
                self.write(batch).await;
            }
        }
        if self.lease.is_some() {
            let operation =
                v1::Operation { kind: Some(operation::Kind::CloseLease(v1::CloseLease {})) };
            let (caller, (lease, taken, may_wait_until)) =
                (oneshot::channel().0, Default::default());
            self.write(vec![Submission { operation, lease, taken, may_wait_until, caller }]).await;
        }
    }

    /// Returns once some operation can wait no longer, or the lease needs a write anyway.
    async fn await_company(&mut self, inbox: &mut mpsc::UnboundedReceiver<Submission>) {
        let sooner = |due: Instant, next: &Submission| Some(due.min(next.may_wait_until?));
        while let Some(lease) = &self.lease
            && let Some(due) = self.queue.iter().try_fold(lease.renew_at(), sooner)
            && let Ok(Some(next)) = tokio::time::timeout_at(due, inbox.recv()).await
        {
            self.queue.push_back(next);
        }
    }

    /// Opens a lease if the next operation needs one. If that is refused, so is the operation.
    async fn ensure_lease(&mut self) {
        while self.lease.is_none()
            && let Some(next) = self.queue.pop_front()
        {
            if next.lease.is_some() || closes_lease(&next.operation) {
                _ = next.caller.send(Err(expired()));
                continue;
            }
            match self.open_lease().await {
                Ok(lease) => {
                    self.lease = Some(lease);
                    self.queue.push_front(next);
                }
                Err(error) => _ = next.caller.send(Err(error)),
            }
        }
    }

    async fn open_lease(&self) -> Result<Lease> {
        let nonce = uuid::Uuid::new_v4().as_bytes().to_vec().into();
        let open = request::Kind::OpenLease(v1::OpenLease { nonce, ttl_ms: self.ttl.map(millis) });
        let sent_at = Instant::now();
        let lease = extract!(response::Kind::Lease, self.link.call(open).await.reply?)?;
        let (id, ttl) = (LeaseId(lease.id), Duration::from_millis(lease.ttl_ms));
        Ok(Lease {
            id,
            sequence: RENEWAL_SEQUENCE,
            ttl,
            sent_at,
            trusted_until: watch::Sender::new(sent_at),
        })
    }

    fn next_batch(&mut self) -> Vec<Submission> {
        let Some(lease) = &self.lease else { return Vec::new() };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < MAX_OPERATIONS
            && let Some(next) = self
                .queue
                .pop_front_if(|next| bytes + next.operation.encoded_len() <= PAYLOAD_BYTES)
        {
            if next.lease.is_some_and(|needed| needed != lease.id) {
                _ = next.caller.send(Err(expired()));
            } else if !next.taken.swap(true, Ordering::Relaxed) {
                bytes += next.operation.encoded_len();
                batch.push(next);
            }
        }
        batch
    }

    async fn write(&mut self, batch: Vec<Submission>) {
        let Some(lease) = &mut self.lease else { return };
        lease.sequence += 1;
        lease.sent_at = Instant::now();
        let id = lease.id;
        let operations: Vec<_> = batch.iter().map(|next| next.operation.clone()).collect();
        let closing = operations.iter().any(closes_lease);
        let write = v1::Write { lease: id.0, sequence: lease.sequence, operations };
        let answer = tokio::select! {
            biased;
            answer = self.link.call(request::Kind::Write(write)) => answer,
            never = lease.renew_meanwhile(&self.link) => never,
        };
        let reply = answer.reply.and_then(|reply| extract!(response::Kind::Write, reply));
        let reply = reply.map(|reply| (reply, lease.confirm()));
        if closing || reply.is_err() {
            self.lease = None;
        }
        match reply {
            Ok((reply, trust)) => {
                for (next, outcome) in batch.into_iter().zip(reply.outcomes) {
                    _ = next.caller.send(match outcome.kind {
                        Some(outcome::Kind::Error(error)) => Err(Error::refusal(error)),
                        Some(outcome) => Ok(Done { lease: id, trust: trust.clone(), outcome }),
                        None => Err(Error::unexpected_reply()),
                    });
                }
            }
            // The write certainly did nothing, so what needs no particular lease can use the next.
            Err(error) if error.kind() == ErrorKind::LeaseExpired && !answer.resent => {
                for next in batch.into_iter().rev() {
                    self.queue.push_front(Submission { taken: Arc::default(), ..next });
                }
            }
            Err(error) => {
                let error = if answer.resent { unknown(&error.to_string()) } else { error };
                batch.into_iter().for_each(|next| _ = next.caller.send(Err(error.clone())));
            }
        }
    }
}

fn closes_lease(operation: &v1::Operation) -> bool {
    matches!(operation.kind, Some(operation::Kind::CloseLease(_)))
}

fn expired() -> Error {
    Error::new(
        ErrorKind::LeaseExpired,
        "the client's lease has ended, and with it all that it held",
    )
}
