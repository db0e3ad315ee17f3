//! Talks to object stores: S3, Google Cloud Storage and Azure.
//!
//! A request whose failure may pass is tried again for a while. That while is shorter if the store
//! has never answered, since its address is then more likely wrong. No error holds a secret.

mod connect;
mod failure;
mod object;
mod uploads;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use backon::{ExponentialBuilder, Retryable};
use object_store::list::PaginatedListOptions;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::location::{Cloud, Url};
use connect::Client;
pub(crate) use connect::Purpose;
pub(crate) use failure::Failure;
pub(crate) use object::Object;

/// The most requests that are under way to one bucket, for inputs and again for outputs. Each takes a socket.
pub const REQUESTS_AT_ONCE: usize = 128;

const FETCHED_BYTES: usize = 128 << 20;

/// A store that has never answered is more likely mistyped than away.
const FIRST_PATIENCE: Duration = Duration::from_secs(8);
/// It is longer, so that a failure with a known cause comes first.
const FIRST_SILENCE: Duration = Duration::from_secs(12);
const PATIENCE: Duration = Duration::from_secs(600);
const QUIET_WAIT: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// The buckets that have been opened. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Buckets(Arc<Mutex<HashMap<BucketId, Arc<Bucket>>>>);

type BucketId = (Cloud, String, Purpose);

impl Buckets {
    /// It sends no request.
    pub fn of(&self, url: &Url, purpose: Purpose) -> Result<Arc<Bucket>> {
        let (id, mut open) = ((url.cloud, url.bucket.clone(), purpose), self.0.lock());
        if let Some(bucket) = open.get(&id) {
            return Ok(bucket.clone());
        }
        let root = url.at("");
        let client = Client::new(&root, purpose)
            .map_err(|error| Failure::of(&error, root.cloud))
            .with_context(|| format!("cannot open {root}"))?;
        let (has_answered, last_warning) = Default::default();
        let sockets = Semaphore::new(REQUESTS_AT_ONCE);
        let room = Semaphore::new(FETCHED_BYTES);
        let bucket = Arc::new(Bucket { root, client, sockets, room, has_answered, last_warning });
        Ok(open.entry(id).or_insert(bucket).clone())
    }
}

pub(crate) struct Bucket {
    pub root: Url,
    client: Client,
    sockets: Semaphore,
    /// In bytes, for what is fetched ahead of its readers.
    room: Semaphore,
    has_answered: AtomicBool,
    last_warning: Mutex<Option<Instant>>,
}

/// How much of what begins with a prefix is listed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    All,
    /// The keys with no further `/`.
    OneLevel,
    /// At most so many, from the first.
    First(usize),
}

impl Bucket {
    pub async fn list(
        &self,
        prefix: &str,
        reach: Reach,
        mut take: impl FnMut(ObjectMeta),
    ) -> Result<()> {
        let mut options = PaginatedListOptions::default();
        match reach {
            Reach::All => {}
            Reach::OneLevel => options.delimiter = Some("/".into()),
            Reach::First(count) => options.max_keys = Some(count),
        }
        let start = Some(prefix).filter(|it| !it.is_empty());
        loop {
            let page = self.ask(|| self.client.lists.list_paginated(start, options.clone())).await;
            let page = page.with_context(|| format!("cannot list {}", self.root.at(prefix)))?;
            let is_enough = matches!(reach, Reach::First(_)) && !page.result.objects.is_empty();
            page.result.objects.into_iter().for_each(&mut take);
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if is_enough || options.page_token.is_none() {
                return Ok(());
            }
        }
    }

    /// None if there is no such object.
    pub async fn head(&self, key: &str) -> Result<Option<ObjectMeta>> {
        let path = parse_key(key)?;
        let found = unless_missing(self.ask(|| self.client.objects.head(&path)).await);
        found.with_context(|| format!("cannot read {}", self.root.at(key)))
    }

    /// Makes the request again for as long as its failure may pass.
    async fn ask<T, F>(&self, request: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let _socket = self.sockets.acquire().await;
        let began = Instant::now();
        let has_answered = || self.has_answered.load(Ordering::Relaxed);
        let may_pass = |error: &object_store::Error| {
            let failure = Failure::of(error, self.root.cloud);
            self.has_answered.fetch_or(failure.status.is_some(), Ordering::Relaxed);
            if failure.may_pass && began.elapsed() > QUIET_WAIT {
                self.warn_of(&failure);
            }
            failure.may_pass
                && began.elapsed() < if has_answered() { PATIENCE } else { FIRST_PATIENCE }
        };
        let rests = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times();
        let mut asking = pin!(request.retry(rests).when(may_pass));
        let answer = match tokio::time::timeout(FIRST_SILENCE, &mut asking).await {
            Ok(answer) => answer,
            Err(_) if has_answered() => asking.await,
            Err(_) => return Err(Failure::of_silence(FIRST_SILENCE, self.root.cloud)),
        };
        self.has_answered.fetch_or(answer.is_ok(), Ordering::Relaxed);
        answer.map_err(|error| Failure::of(&error, self.root.cloud))
    }

    fn warn_of(&self, failure: &Failure) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(cause = ?failure.cause, "waiting for {}", self.root);
        }
    }
}

/// `Key::from` would encode what it takes for special, and so name another object.
pub(crate) fn parse_key(key: &str) -> Result<Key> {
    let parsed = Key::parse(key).ok().filter(|parsed| parsed.as_ref() == key);
    parsed.with_context(|| format!("the key {key:?} is not supported: {}", failure::KEY_RULE))
}

fn unless_missing<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.is_missing() => Ok(None),
        result => result.map(Some),
    }
}
