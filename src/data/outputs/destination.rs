//! Gives a local folder and a bucket one set of operations on outputs, so that their callers need
//! not tell the two apart.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use allot_client::Commit;
use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::folder::Folder;
use super::names::Receipt;
use super::uploads::{Listing, Uploads};
use crate::{blocking, for_each_at_once};

const CHANGES_AT_ONCE: usize = 32;

#[derive(Clone)]
pub(super) enum Destination {
    Folder(Arc<Folder>),
    Bucket(Arc<Uploads>),
}

/// Tells which outputs are in their place. Of a bucket, it is one listing.
pub struct Inventory(pub(super) Stock);

pub(super) enum Stock {
    Folder(PathBuf),
    Bucket(Listing),
}

impl Inventory {
    /// Whether it has the output of a commit, under its final name or still hidden. Blocks.
    pub fn has(&self, commit: &Commit) -> bool {
        let is_staged = |receipt: Receipt| match &self.0 {
            Stock::Folder(dir) => dir.join(receipt.staged).exists(),
            Stock::Bucket(listing) => listing.has(&receipt.staged),
        };
        self.shows(commit) || Receipt::of(commit).is_some_and(is_staged)
    }

    /// The same, under its final name. Blocks.
    pub(super) fn shows(&self, commit: &Commit) -> bool {
        Receipt::of(commit).is_some_and(|receipt| match &self.0 {
            Stock::Folder(dir) => receipt.is_published(dir),
            Stock::Bucket(listing) => listing.shows(&receipt),
        })
    }
}

impl Destination {
    /// Where attempts write.
    pub fn folder(&self) -> &Arc<Folder> {
        match self {
            Self::Folder(folder) => folder,
            Self::Bucket(uploads) => &uploads.spool,
        }
    }

    pub async fn inventory(&self) -> Result<Inventory> {
        Ok(Inventory(match self {
            Self::Folder(folder) => Stock::Folder(folder.path.clone()),
            Self::Bucket(uploads) => Stock::Bucket(uploads.list("").await?),
        }))
    }

    pub async fn hidden_names(&self) -> Result<BTreeSet<String>> {
        match self.clone() {
            Self::Folder(folder) => blocking(move || folder.hidden_names()).await,
            Self::Bucket(uploads) => uploads.hidden_names().await,
        }
    }

    /// Returns the final names of those whose uploads are lost.
    pub async fn publish(&self, winners: Vec<Receipt>) -> Result<Vec<String>> {
        match self.clone() {
            Self::Folder(folder) => {
                blocking(move || winners.iter().try_for_each(|it| folder.publish(it))).await?;
                Ok(Vec::new())
            }
            Self::Bucket(uploads) => {
                let uploads = &uploads;
                let publish = |it: Receipt| async move {
                    Ok((!uploads.publish(&it).await?).then_some(it.file))
                };
                let lost = for_each_at_once(winners, CHANGES_AT_ONCE, publish).await?;
                Ok(lost.into_iter().flatten().collect())
            }
        }
    }

    /// Returns the hidden and the final name of each whose upload is not known.
    pub async fn discard(&self, losers: BTreeSet<String>) -> Result<Vec<(String, String)>> {
        match self.clone() {
            Self::Folder(folder) => {
                // Backwards, so that an attempt loses first the file by which it would notice.
                blocking(move || losers.iter().rev().try_for_each(|it| folder.remove(it))).await?;
                Ok(Vec::new())
            }
            Self::Bucket(uploads) => {
                let uploads = &uploads;
                let discard = |it: String| async move {
                    Ok(uploads.discard(&it).await?.map(|name| (it, name)))
                };
                let unknown = for_each_at_once(losers, CHANGES_AT_ONCE, discard).await?;
                Ok(unknown.into_iter().flatten().collect())
            }
        }
    }

    pub async fn remove_outdated(
        &self,
        is_outdated: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<()> {
        let is_outdated = move |name: &str| {
            let is_outdated = is_outdated(name);
            if is_outdated {
                tracing::info!(name, "removing an output whose data is now in others");
            }
            is_outdated
        };
        match self.clone() {
            Self::Folder(folder) => blocking(move || remove_from(&folder, is_outdated)).await,
            Self::Bucket(uploads) => {
                let listing = uploads.list("").await?;
                let outdated = listing.names().filter(|name| is_outdated(name));
                for_each_at_once(outdated, CHANGES_AT_ONCE, |it| uploads.delete(it)).await.map(drop)
            }
        }
    }
}

fn remove_from(folder: &Folder, is_outdated: impl Fn(&str) -> bool) -> Result<()> {
    for entry in WalkDir::new(&folder.path) {
        let entry = entry.with_context(|| folder.cannot("read"))?;
        let name = entry.path().strip_prefix(&folder.path)?.to_str();
        if let Some(name) = name.filter(|name| entry.file_type().is_file() && is_outdated(name)) {
            folder.remove(name)?;
        }
    }
    Ok(())
}
