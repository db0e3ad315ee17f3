//! Keeps data from moving between storages while someone reads them.
//!
//! A reader takes a *ref* on the storages, and a mover takes a *move*. Both are *holds*. Any number
//! of refs may share a storage, and so may any number of moves, but a ref and a move never do. The
//! ledger keeps the queue; this module joins it, and wraps each hold in a guard that gives it up
//! when dropped.
//!
//! Nothing here can stop a holder whose lease has run out. It has to watch [`Hold::in_doubt`] and
//! stop by itself.

use std::fmt;
use std::ops::Deref;
use std::time::{Duration, Instant};

use allot_proto::v1::{self, HoldKind, operation, outcome, read, read_reply};

use crate::error::extract;
use crate::session::{Done, LeaseId, Trust};
use crate::{Client, Error, ErrorKind, Result, millis};

/// How a ref or a move is asked for.
#[derive(Clone, Debug, Default)]
pub struct HoldOptions {
    timeout: Option<Duration>,
    label: String,
}

impl HoldOptions {
    /// Leaves the queue with [`ErrorKind::TimedOut`] after this long. By default it waits for ever.
    /// Set one for a move: while it waits behind a long scan, it soon holds up every new one.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Tells people who is asking, in reports and in others' timeouts. At most 1 KiB.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }
}

/// Dropping any of these futures leaves the queue, and gives back a grant that raced with the drop.
impl Client {
    /// Waits until no move holds any of the storages, and keeps moves out of them all.
    pub async fn hold_ref(
        &self,
        storages: impl IntoIterator<Item = impl Into<String>>,
        options: HoldOptions,
    ) -> Result<Ref> {
        self.queue(HoldKind::Ref, storages.into_iter().map(Into::into).collect(), options)
            .await
            .map(Ref)
    }

    /// Waits until no ref holds any of the storages, and keeps refs out of them all. Other moves
    /// may hold them at the same time.
    pub async fn hold_move(
        &self,
        storages: impl IntoIterator<Item = impl Into<String>>,
        options: HoldOptions,
    ) -> Result<GrantedMove> {
        self.queue(HoldKind::Move, storages.into_iter().map(Into::into).collect(), options)
            .await
            .map(GrantedMove)
    }

    /// Takes over an abandoned move, past the queue, in order to finish it. Of two adopters one wins.
    /// It does not wait, so only the options' label counts.
    pub async fn adopt_move(&self, number: u64, options: HoldOptions) -> Result<Move> {
        let adopt =
            operation::Kind::AdoptMove(v1::AdoptMove { hold: number, label: options.label });
        let adopted = async { self.acquire(adopt).await?.granted().await };
        let adopted = self.link.within(self.request_timeout, adopted).await;
        // An adoption that acts late is abandoned again, with a newer token.
        adopted.map(Move).map_err(|error| match error.kind() {
            ErrorKind::Unavailable => Error::new(ErrorKind::OutcomeUnknown, error.to_string()),
            _ => error,
        })
    }

    /// Ends an abandoned move without finishing it. Do so only once its data is in order.
    pub async fn release_abandoned_move(&self, number: u64) -> Result<()> {
        self.write(operation::Kind::ForceRelease(v1::ForceRelease { hold: number })).await.map(drop)
    }

    async fn queue(
        &self,
        kind: HoldKind,
        storages: Vec<String>,
        options: HoldOptions,
    ) -> Result<Hold> {
        let HoldOptions { timeout, label } = options;
        let request =
            v1::RequestHold { kind: kind.into(), storages, timeout_ms: timeout.map(millis), label };
        let granted =
            async { self.acquire(operation::Kind::RequestHold(request)).await?.granted().await };
        // The ledger's clock, and with it the deadline, stands still during an outage.
        let limit = timeout.unwrap_or(Duration::MAX).saturating_add(self.request_timeout);
        self.link.within(limit, granted).await
    }

    /// The reply is turned into a guard by a task of its own, which a dropped caller does not stop.
    async fn acquire(&self, kind: operation::Kind) -> Result<Hold> {
        let (client, done) = (self.clone(), self.session.submit(None, kind));
        let guarded = tokio::spawn(async move {
            let Done { lease, trust, outcome } = done.await?;
            let standing = extract!(outcome::Kind::Hold, outcome)?;
            Ok(Hold { client, lease, trust, standing, released: false })
        });
        guarded
            .await
            .unwrap_or_else(|error| Err(Error::new(ErrorKind::OutcomeUnknown, error.to_string())))
    }
}

/// What a [`Ref`], a [`GrantedMove`] and a [`Move`] have in common.
pub struct Hold {
    client: Client,
    lease: LeaseId,
    trust: Trust,
    standing: v1::Hold,
    released: bool,
}

impl Hold {
    /// Its number, by which an abandoned move is adopted or released.
    pub fn number(&self) -> u64 {
        self.standing.hold
    }

    /// Higher for every later grant in the cluster. A paused process cannot be told to stop, so a
    /// storage that must be safe from one refuses tokens below the highest move's that it has seen.
    pub fn token(&self) -> u64 {
        self.standing.token()
    }

    /// The hold is certain until then, and each renewal of the lease moves that on. None once the
    /// lease is known to have ended.
    pub fn trusted_until(&self) -> Option<Instant> {
        self.trust.until().map(Into::into)
    }

    /// Whether the lease may have run out, so that others may hold the storages by now.
    pub fn is_in_doubt(&self) -> bool {
        self.trusted_until().is_none_or(|until| until <= Instant::now())
    }

    /// Waits until the hold is [in doubt](Self::is_in_doubt). Stop the work then: a fifth of the
    /// lease is left to do so.
    pub async fn in_doubt(&self) {
        self.trust.clone().lapsed().await;
    }

    async fn granted(mut self) -> Result<Self> {
        while self.standing.token.is_none() {
            let wait = v1::AwaitHold { hold: self.number(), lease: self.lease.0 };
            self.standing = extract!(
                read_reply::Kind::Hold,
                self.client.link.wait(read::Kind::AwaitHold(wait)).await?
            )?;
        }
        // After an outage the grant may be heard of before the next renewal.
        self.trust.confirmed().await?;
        Ok(self)
    }

    async fn write(&self, kind: operation::Kind) -> Result<()> {
        self.client
            .session
            .submit_within(self.client.request_timeout, Some(self.lease), kind)
            .await
            .map(drop)
    }

    async fn release(mut self) -> Result<()> {
        self.write(operation::Kind::ReleaseHold(v1::ReleaseHold { hold: self.number() })).await?;
        self.released = true;
        Ok(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if !self.released {
            let abandon = operation::Kind::AbandonHold(v1::AbandonHold { hold: self.number() });
            drop(self.client.session.submit(Some(self.lease), abandon));
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold")
            .field("number", &self.number())
            .field("token", &self.token())
            .finish()
    }
}

/// Holds storages still. It ends when it is dropped, and with the client's lease.
#[derive(Debug)]
#[must_use = "dropping it lets moves in"]
pub struct Ref(Hold);

impl Ref {
    /// Ends the ref. Only success proves that it held throughout, so trust what was read only then.
    pub async fn release(self) -> Result<()> {
        self.0.release().await
    }
}

impl Deref for Ref {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.0
    }
}

/// A move that holds its storages, but may not change them yet. Dropping it just ends it.
#[derive(Debug)]
#[must_use = "no data may move until it has begun"]
pub struct GrantedMove(Hold);

impl GrantedMove {
    /// Records that data is about to move. The note, of up to 4 KiB, is for whoever may have to
    /// adopt the move: say what it was going to do.
    pub async fn begin(mut self, note: impl Into<String>) -> Result<Move> {
        self.0.standing.note = note.into();
        let begin = v1::BeginMove { hold: self.0.number(), note: self.0.standing.note.clone() };
        self.0.write(operation::Kind::BeginMove(begin)).await?;
        Ok(Move(self.0))
    }
}

impl Deref for GrantedMove {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.0
    }
}

/// A move that has begun. If it is dropped, or the client's lease ends, it is *abandoned*: it keeps
/// everyone out of its storages until it is adopted and finished, or released by an operator.
#[derive(Debug)]
#[must_use = "dropping it abandons the move"]
pub struct Move(Hold);

impl Move {
    /// The note that the move was begun with.
    pub fn note(&self) -> &str {
        &self.0.standing.note
    }

    /// Declares the data to be in order, and ends the move.
    pub async fn finish(self) -> Result<()> {
        self.0.release().await
    }
}

impl Deref for Move {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.0
    }
}
