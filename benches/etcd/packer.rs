//! Does for etcd what a session does in Allot's client: one request is in flight, and all that
//! waits meanwhile goes into the next.

use anyhow::{Context, Result, anyhow};
use tokio::sync::{mpsc, oneshot};

use super::{Connection, Txn};

type Submission = (Txn, oneshot::Sender<Result<Option<i64>>>);

/// Clones share it. Several can share a connection.
#[derive(Clone)]
pub struct Packer(mpsc::UnboundedSender<Submission>);

impl Packer {
    pub fn new(connection: Connection) -> Self {
        let (submissions, inbox) = mpsc::unbounded_channel();
        tokio::spawn(keep_sending(connection, inbox));
        Self(submissions)
    }

    /// Returns its revision if it succeeded.
    pub async fn run(&self, txn: Txn) -> Result<Option<i64>> {
        let (caller, outcome) = oneshot::channel();
        _ = self.0.send((txn, caller));
        outcome.await.context("etcd left a transaction unanswered")?
    }
}

async fn keep_sending(connection: Connection, mut inbox: mpsc::UnboundedReceiver<Submission>) {
    let mut waiting = Vec::new();
    while inbox.recv_many(&mut waiting, usize::MAX).await > 0 {
        let (txns, callers): (_, Vec<_>) = waiting.drain(..).unzip();
        match connection.run_each(txns).await {
            Ok(outcomes) => {
                callers.into_iter().zip(outcomes).for_each(|(caller, it)| _ = caller.send(Ok(it)));
            }
            Err(error) => {
                callers.into_iter().for_each(|caller| _ = caller.send(Err(anyhow!("{error:#}"))));
            }
        }
    }
}
