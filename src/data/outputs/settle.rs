//! Brings the folder in line with the commits.

use std::collections::{BTreeSet, HashSet};

use allot_client::{Commit, ErrorKind, ScanState};
use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::ScanOutputs;
use super::names::{self, Receipt};
use crate::blocking;

/// How many outputs one blocking call looks for.
const BATCH: usize = 4096;

impl ScanOutputs {
    /// Publishes all that is committed, for good, and removes what can never be. Call it when the scan has
    /// ended. If it has been closed or resumed by then, that is left to whoever works on the next.
    pub async fn settle(&self) -> Result<()> {
        self.folder.renames.close();
        self.folder.renames.wait().await;
        self.publish_and_sweep().await?;
        let folder = self.folder.clone();
        blocking(move || folder.sync_published()).await
    }

    /// The commits whose outputs are missing, or have another size or an earlier time. It settles first.
    pub async fn lost(&self) -> Result<Vec<Commit>> {
        // Each of these is committed before the settling begins, and so is published by it.
        let count = self.scan.report().await?.summary.progress.committed_tasks as usize;
        self.settle().await?;
        let (mut commits, mut lost) = (self.scan.commits(), Vec::new());
        for start in (0..count).step_by(BATCH) {
            let (mut batch, folder) = (Vec::new(), self.folder.clone());
            for _ in start..count.min(start + BATCH) {
                batch.extend(commits.next().await?);
            }
            let is_lost = move |commit: &Commit| {
                !Receipt::of(commit).is_some_and(|receipt| receipt.is_published(&folder.path))
            };
            lost.extend(blocking(move || Vec::from_iter(batch.into_iter().filter(is_lost))).await);
        }
        Ok(lost)
    }

    /// For a scan that is done. Removes the outputs that would count its data a second time: those of an
    /// earlier scan that cut a part elsewhere, and those of other parts that `share_data` with one of its own.
    pub async fn remove_outdated(&self, share_data: Option<fn(&str, &str) -> bool>) -> Result<()> {
        let (mut parts, mut current) = (HashSet::new(), HashSet::new());
        let mut commits = self.scan.commits();
        while let Some(commit) = commits.next().await? {
            current.extend(Receipt::of(&commit).map(|receipt| receipt.file));
            parts.extend(commit.tasks.into_iter().map(|task| task.part));
        }
        let folder = self.folder.clone();
        let remove = move || {
            for entry in WalkDir::new(&folder.path) {
                let entry = entry.with_context(|| folder.cannot("read"))?;
                let Some(name) = entry.path().strip_prefix(&folder.path)?.to_str() else {
                    continue;
                };
                let is_read = |part: &str| {
                    parts.contains(part)
                        || share_data
                            .is_some_and(|shares| parts.iter().any(|own| shares(own, part)))
                };
                let mut possible_parts =
                    [Some(name), names::without_marks(name)].into_iter().flatten();
                if entry.file_type().is_file()
                    && !current.contains(name)
                    && possible_parts.any(is_read)
                {
                    tracing::info!(path = ?entry.path(), "removing an output whose data is now in others");
                    folder.remove(name)?;
                }
            }
            Ok(())
        };
        blocking(remove).await
    }

    pub(super) async fn publish_and_sweep(&self) -> Result<()> {
        // The names come first. One that is made later may belong to a scan that is not known here.
        let folder = self.folder.clone();
        let hidden = blocking(move || folder.hidden_names()).await?;
        if hidden.is_empty() {
            return Ok(());
        }
        let (winners, losers) = match self.judge(hidden).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            judged => judged?,
        };
        let folder = self.folder.clone();
        let act = move || {
            // Backwards, so that an attempt loses first the file by which it would notice.
            losers.iter().rev().try_for_each(|name| folder.remove(name))?;
            winners.iter().try_for_each(|receipt| folder.publish(receipt))
        };
        blocking(act).await
    }

    /// Those that are committed, and those that never will be.
    async fn judge(
        &self,
        mut hidden: BTreeSet<String>,
    ) -> Result<(Vec<Receipt>, BTreeSet<String>), allot_client::Error> {
        let summary = self.scan.report().await?.summary;
        let (mut commits, mut winners) = (self.scan.commits(), Vec::new());
        for _ in 0..summary.progress.committed_tasks {
            let receipt = commits.next().await?.as_ref().and_then(Receipt::of);
            winners.extend(receipt.filter(|receipt| hidden.remove(&receipt.staged)));
        }
        // Until a scan is planned, it may yet inherit any of them.
        let is_planned = summary.progress.tasks > 0 || summary.state == ScanState::Done;
        let may_yet_win = |name: &String| {
            summary.state == ScanState::Running
                && names::scan_of(&self.folder.prefix, name) == Some(summary.number)
        };
        hidden.retain(|name| is_planned && !may_yet_win(name));
        Ok((winners, hidden))
    }
}
