//! The *roster* lists the SQL replicas, each with its address and tables.
//!
//! A query has to notice that a replica is down, or it would leave out that one's files in silence.
//! So an entry must outlive its process and its lease. It is stored as a scan, `sql/replica/NAME`,
//! that has no parts and is kept until it is closed. That scan's spec is the [`Card`].

use std::collections::BTreeMap;

use allot_client::{Client, Error, Names, ReplicaOptions, Scan, ScanOptions};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::scans::{discard, find, stop};

const PREFIX: &str = "sql/replica/";

/// It is stored as JSON, and later versions must be able to read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub address: String,
    pub tables: Vec<String>,
}

pub struct Roster<'a>(pub &'a Client);

impl Roster<'_> {
    pub async fn all(&self) -> Result<BTreeMap<String, Card>> {
        let entries = self.0.find_scans(PREFIX).await?;
        entries
            .iter()
            .map(|entry| Ok((entry.id()[PREFIX.len()..].into(), card_of(entry)?)))
            .collect()
    }

    pub async fn get(&self, replica: &str) -> Result<Option<Card>> {
        self.entry(replica).await?.as_ref().map(card_of).transpose()
    }

    pub(crate) async fn put(&self, replica: &str, card: &Card) -> Result<()> {
        let options = ScanOptions::new(1).spec(serde_json::to_vec(card)?).keep_until_closed(true);
        let entry = match self.entry(replica).await? {
            None => self.0.start_scan(&format!("{PREFIX}{replica}"), options).await?,
            // Closing it first would let a query pass in between.
            Some(entry) => {
                stop(&entry).await?;
                entry.resume(options, &[]).await?
            }
        };
        let no_parts = async || Ok::<_, Error>(Vec::new());
        Ok(entry.join(ReplicaOptions::new(replica, Names::Files), no_parts).await.map(drop)?)
    }

    pub async fn remove(&self, replica: &str) -> Result<()> {
        match self.entry(replica).await? {
            Some(entry) => Ok(discard(&entry).await?),
            None => Ok(()),
        }
    }

    async fn entry(&self, replica: &str) -> Result<Option<Scan>, Error> {
        find(self.0, &format!("{PREFIX}{replica}")).await
    }
}

fn card_of(entry: &Scan) -> Result<Card> {
    serde_json::from_slice(entry.spec()).with_context(|| {
        format!(
            "scan {:?} is no entry of a SQL replica. Close it with `allot scan close`",
            entry.id()
        )
    })
}
