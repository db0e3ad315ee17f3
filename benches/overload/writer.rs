//! A client with a connection and a lease of its own, whose writes leave nothing in the ledger.

use std::ops::Range;
use std::time::{Duration, Instant};

use allot_client::{Client, ErrorKind, QuotaChange};
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};

use crate::allot::Allot;
use crate::filler;

/// More would be an overload of its own.
const JOINING_AT_ONCE: usize = 1000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Size {
    /// A change of a quota
    Small,
    /// The start of a scan with a spec of 64 KiB
    Large,
}

impl Size {
    pub fn name(self) -> &'static str {
        match self {
            Self::Small => "small",
            Self::Large => "64 KiB",
        }
    }
}

#[derive(Clone)]
pub struct Writer {
    client: Client,
    size: Size,
}

pub struct Write {
    pub span: Range<Instant>,
    /// Whether its caller was told of a success, which is all that counts as useful.
    pub served: bool,
}

impl Write {
    pub fn time(&self) -> Duration {
        self.span.end - self.span.start
    }
}

impl Writer {
    /// Returns once it is connected and has its lease.
    pub async fn join(allot: &Allot, size: Size) -> Result<Self> {
        let client = allot.connect().await.context("a client could not connect")?;
        client.set_quotas(small_change()).await.context("a client got no lease")?;
        Ok(Self { client, size })
    }

    pub async fn join_many(allot: &Allot, size: Size, count: usize) -> Result<Vec<Self>> {
        let joins = stream::iter(0..count).map(|_| Self::join(allot, size));
        joins.buffer_unordered(JOINING_AT_ONCE).try_collect().await
    }

    /// A client that is only dropped would go on calling, and disturb the next cluster.
    pub async fn leave_all(writers: impl IntoIterator<Item = Self>) {
        let leave = async |writer: Self| _ = writer.client.close().await;
        stream::iter(writers).for_each_concurrent(JOINING_AT_ONCE, leave).await;
    }

    /// Fails only with an error that load does not explain.
    pub async fn write(&self) -> Result<Write> {
        let began = Instant::now();
        let written = match self.size {
            Size::Small => self.client.set_quotas(small_change()).await,
            Size::Large => filler::write(&self.client).await,
        };
        use ErrorKind::{LeaseExpired, OutcomeUnknown, Unavailable};
        match written {
            Err(error) if !matches!(error.kind(), Unavailable | OutcomeUnknown | LeaseExpired) => {
                Err(error.into())
            }
            written => Ok(Write { span: began..Instant::now(), served: written.is_ok() }),
        }
    }
}

fn small_change() -> QuotaChange {
    QuotaChange::of_storage("probe").ref_quota(1)
}
