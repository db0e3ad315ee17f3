//! Asks the replicas which files they hold. Each lists them once for the whole run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use allot_client::Client;
use anyhow::{Result, bail};
use futures::future::join_all;

use super::peer::Peer;
use super::{LOCAL_REPLICA, QueryOptions, SILENT_WAIT};
use crate::errors::some_of;
use crate::flight::is_refusal;
use crate::roster::{Card, Roster};
use crate::wire::{self, Describe, Listing, Run, Snapshot};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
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
    /// In a takeover, whether a new run would see other files or replicas.
    has_news: bool,
}

impl Survey {
    /// Waits for the replicas that the options ask for.
    pub async fn of_all(client: &Client, run: Run, options: &QueryOptions) -> Result<Self> {
        let tables = options.tables.iter().cloned().collect();
        let request = Describe { run, tables, is_takeover: false };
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
        let tables = options.tables.iter().cloned().collect();
        let request = Describe { run, tables, is_takeover: true };
        let known = cards(client, options).await?;
        let has_new_holder = |table: &wire::TableSnapshot| {
            let serving = known.iter().filter(|(_, card)| card.tables.contains(&table.name));
            let mut serving = serving.map(|(name, _)| name);
            serving.any(|it| !table.holders.contains_key(it) && !snapshot.left_out.contains(it))
        };
        let has_news = snapshot.tables.iter().any(has_new_holder);
        let gone = Card { address: NO_ADDRESS.into(), tables: Vec::new() };
        let card_of = |name: &String| (name.clone(), known.get(name).unwrap_or(&gone).clone());
        let cards = snapshot.holders().into_iter().map(card_of).collect();
        let mut survey = Self { has_news, ..Self::default() };
        survey.ask(cards, &request, options).await.map(|()| survey)
    }

    /// Whether a repeat is called for. It would fail while a replica is missing, and then only the
    /// initiator's own tables are reason enough.
    pub fn has_outgrown(&self, snapshot: &Snapshot) -> bool {
        let changed = snapshot.tables.iter().flat_map(|table| {
            table.stamps.iter().filter(|(holder, stamps)| {
                let listing = self.listings.get(&table.name).and_then(|all| all.get(*holder));
                listing.is_none_or(|listing| wire::stamps(&listing.files) != **stamps)
            })
        });
        let changed = Vec::from_iter(changed.map(|(holder, _)| holder.as_str()));
        let all_are_there = self.absent().all(|name| self.peers[name].link().address == NO_ADDRESS);
        changed.contains(&LOCAL_REPLICA)
            || (all_are_there && (self.has_news || !changed.is_empty()))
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
                    self.has_news |= description.has_other_files;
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
            (Some(table), ..) if !served.contains(table) => {
                Some(format!("no replica serves a table {table:?}. {}", advice(table, served)))
            }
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

fn advice(unknown: &str, served: &BTreeSet<String>) -> String {
    match served.iter().find(|table| table.to_lowercase() == unknown) {
        Some(table) => format!("Put {table:?} in double quotes, to keep its capitals"),
        None if served.is_empty() => "Start one with `allot-sql serve`".into(),
        None => format!("They serve {}", some_of(served.iter().map(String::as_str))),
    }
}

async fn cards(client: &Client, options: &QueryOptions) -> Result<BTreeMap<String, Card>> {
    let mut cards = Roster(client).all().await?;
    if let Some(own) = &options.extras.local_replica {
        for table in own.tables.iter().filter(|table| options.tables.contains(*table)) {
            if let Some((name, _)) = cards.iter().find(|(_, card)| card.tables.contains(table)) {
                bail!(
                    "replica {name:?} serves a table {table:?} too. Give this --table another name"
                );
            }
        }
        cards.insert(LOCAL_REPLICA.into(), own.clone());
    }
    Ok(cards)
}
