//! Asks the replicas which files they hold. Each lists them once for the whole run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use allot_client::Client;
use anyhow::{Result, bail};
use futures::future::join_all;

use super::peer::Peer;
use super::{LOCAL_REPLICA, QueryOptions};
use crate::errors::some_of;
use crate::flight::is_refusal;
use crate::roster::{Card, Roster};
use crate::wire::{self, Describe, Listing, Run, Snapshot};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A shorter wait is not worth a word.
const SILENT_WAIT: Duration = Duration::from_secs(1);
/// For a replica that has left the roster since a run began. Nothing listens there.
const NO_ADDRESS: &str = "127.0.0.1:0";

/// By replica.
pub type Listings = BTreeMap<String, Listing>;

#[derive(Default)]
pub struct Survey {
    pub peers: BTreeMap<String, Peer>,
    /// By table.
    pub listings: BTreeMap<String, Listings>,
    /// Of each replica that has answered.
    pub jobs: BTreeMap<String, u32>,
    refusers: BTreeSet<String>,
}

impl Survey {
    /// Waits for the replicas that the options ask for.
    pub async fn of_all(client: &Client, run: Run, options: &QueryOptions) -> Result<Self> {
        let request = Describe { run, tables: options.tables.iter().cloned().collect() };
        let (mut survey, began, mut has_told) = (Self::default(), Instant::now(), false);
        loop {
            let mut cards = cards(client, options).await?;
            let served = BTreeSet::from_iter(cards.values().flat_map(|card| card.tables.clone()));
            cards.retain(|_, card| card.tables.iter().any(|table| options.tables.contains(table)));
            survey
                .peers
                .retain(|name, _| cards.contains_key(name) || survey.jobs.contains_key(name));
            survey.ask(cards, &request, options).await?;
            let Some(lack) = survey.lack(options, &served) else { return Ok(survey) };
            if began.elapsed() >= options.wait || survey.is_hopeless(options) {
                bail!(lack);
            }
            if began.elapsed() >= SILENT_WAIT && !std::mem::replace(&mut has_told, true) {
                let most = humantime::format_duration(options.wait);
                tracing::info!(?lack, "waiting up to {most}");
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// For a takeover. A replica that is missing may have done its share already, so none is waited for.
    pub async fn of_holders(
        client: &Client,
        run: Run,
        options: &QueryOptions,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let request = Describe { run, tables: options.tables.iter().cloned().collect() };
        let (mut survey, known) = (Self::default(), cards(client, options).await?);
        let gone = Card { address: NO_ADDRESS.into(), tables: Vec::new() };
        let holders = snapshot.tables.iter().flat_map(|table| table.holders.keys());
        let cards = holders.map(|name| (name.clone(), known.get(name).unwrap_or(&gone).clone()));
        survey.ask(cards.collect(), &request, options).await.map(|()| survey)
    }

    /// Whether all replicas are there, and some no longer have the snapshot's files.
    pub fn has_outgrown(&self, snapshot: &Snapshot) -> bool {
        let has_changed = |table: &wire::TableSnapshot| {
            table.holders.iter().any(|(holder, &digest)| {
                let listing = self.listings.get(&table.name).and_then(|all| all.get(holder));
                listing.is_none_or(|listing| wire::digest(&listing.files) != digest)
            })
        };
        self.absent().next().is_none() && snapshot.tables.iter().any(has_changed)
    }

    pub fn absent(&self) -> impl Iterator<Item = &String> {
        self.peers.keys().filter(|name| !self.jobs.contains_key(*name))
    }

    /// Asks those that have not answered yet.
    async fn ask(
        &mut self,
        mut cards: BTreeMap<String, Card>,
        request: &Describe,
        options: &QueryOptions,
    ) -> Result<()> {
        cards.retain(|name, _| !self.jobs.contains_key(name));
        for (name, card) in &cards {
            self.peers.insert(name.clone(), Peer::new(name, &card.address, &options.transport)?);
        }
        let links = Vec::from_iter(cards.keys().map(|name| self.peers[name].link()));
        let answers = join_all(links.iter().map(|link| link.describe(request))).await;
        for (name, answer) in cards.into_keys().zip(answers) {
            match answer {
                Ok(description) => {
                    for listing in description.listings {
                        let listings = self.listings.entry(listing.table.clone()).or_default();
                        listings.insert(name.clone(), listing);
                    }
                    self.jobs.insert(name, description.jobs);
                }
                Err(status) => {
                    self.peers[&name].note_failure(&status);
                    self.refusers.extend(is_refusal(&status).then_some(name));
                }
            }
        }
        Ok(())
    }

    /// Why the query cannot begin yet.
    fn lack(&self, options: &QueryOptions, served: &BTreeSet<String>) -> Option<String> {
        let answered = self.jobs.keys().filter(|name| *name != LOCAL_REPLICA).count();
        let first_absence = self.absent().min_by_key(|name| !self.refusers.contains(*name));
        let why = first_absence.and_then(|name| self.peers[name].absence());
        let unserved = options.tables.iter().find(|table| !self.listings.contains_key(*table));
        match (unserved, why, options.replicas) {
            (Some(table), ..) if !served.contains(table) => Some(match served.is_empty() {
                true => {
                    format!("no replica serves a table {table:?}. Start one with `allot-sql serve`")
                }
                false => format!(
                    "no replica serves a table {table:?}. They serve {}",
                    some_of(served.iter().map(String::as_str))
                ),
            }),
            (_, Some(why), _) if self.is_hopeless(options) => Some(why),
            (_, why, Some(needed)) if answered < needed => Some(format!(
                "only {answered} of the {needed} replicas that the query needs are there{}",
                why.map(|why| format!(": {why}")).unwrap_or_default()
            )),
            (Some(table), why, Some(_)) => {
                Some(format!("no replica of table {table:?} is there: {}", why.unwrap_or_default()))
            }
            (_, Some(why), None) => Some(format!(
                "{why}. The answer could lack files that only {} would have. Start it again, remove it with \
                 `allot-sql forget --replica`, or accept a partial answer with --replicas {}",
                some_of(self.absent().map(String::as_str)),
                answered.max(1)
            )),
            (Some(table), None, None) => {
                Some(format!("no replica serves table {table:?} any more"))
            }
            (None, ..) => None,
        }
    }

    fn is_hopeless(&self, options: &QueryOptions) -> bool {
        let is_needed = |name: &&String| options.replicas.is_none() || *name == LOCAL_REPLICA;
        self.absent().filter(is_needed).any(|name| self.refusers.contains(name))
    }
}

async fn cards(client: &Client, options: &QueryOptions) -> Result<BTreeMap<String, Card>> {
    let mut cards = Roster(client).all().await?;
    cards.extend(options.extras.local_replica.clone().map(|card| (LOCAL_REPLICA.into(), card)));
    Ok(cards)
}
