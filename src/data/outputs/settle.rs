//! Finishes what dead or slow workers left in the folder of the outputs.
//!
//! Each hidden file is judged by the scan's commits. One that a commit names is published, and one
//! that can never be committed is removed. The rest are left, since their attempts may yet win. Any
//! process may do this, and do it again.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use allot_client::{Commit, ErrorKind, ScanState};
use anyhow::{Result, bail};

use super::ScanOutputs;
use super::destination::Destination;
use super::names::{self, Receipt};
use super::uploads::Uploads;
use crate::blocking;

/// How many outputs one blocking call looks for.
const BATCH: usize = 4096;

/// What a sweep of a bucket could not put right.
#[derive(Default)]
pub(super) struct Leftovers {
    /// The final names of the winners whose uploads are lost.
    lost: Vec<String>,
    /// The hidden and the final name of each loser whose upload is not known.
    unknown: Vec<(String, String)>,
}

impl ScanOutputs {
    /// Publishes all that is committed, for good, and removes what can never be. Call it when the scan has
    /// ended. If it has been closed or resumed by then, that is left to whoever works on the next.
    pub async fn settle(&self) -> Result<()> {
        let lost = self.settle_what_is_there().await?;
        if let Some(first) = lost.first() {
            bail!(
                "the uploads of {} outputs were lost after their commits, such as that of \
                 {first:?}. Name their parts to `scan resume --redo`",
                lost.len()
            );
        }
        Ok(())
    }

    /// Returns the final names of the winners whose uploads are lost.
    async fn settle_what_is_there(&self) -> Result<BTreeSet<String>> {
        let folder = self.destination.folder().clone();
        folder.renames.close();
        folder.renames.wait().await;
        // These need no ledger, which may have closed the scan by now.
        let overdue = std::mem::take(&mut *folder.overdue.lock());
        let mut all_lost = BTreeSet::from_iter(self.destination.publish(overdue).await?);
        let Destination::Bucket(uploads) = &self.destination else {
            self.publish_and_sweep().await?;
            return blocking(move || folder.sync_published()).await.map(|()| all_lost);
        };
        let had_ended = self.has_ended().await?;
        let Leftovers { lost, unknown } = self.publish_and_sweep().await?;
        for (staged, name) in unknown.iter().filter(|_| had_ended) {
            self.abort_all(uploads, staged, name).await?;
        }
        all_lost.extend(lost);
        Ok(all_lost)
    }

    /// For a name whose winner has been published, if it has one.
    async fn abort_all(&self, uploads: &Uploads, staged: &str, name: &str) -> Result<()> {
        let ids = uploads.unfinished(name).await;
        // If no later scan has begun by now, none of these can be its own.
        if self.has_ended().await? {
            for id in ids {
                uploads.abort(name, &id).await?;
            }
            uploads.delete(staged).await?;
        }
        Ok(())
    }

    /// False also once it has been closed or resumed.
    async fn has_ended(&self) -> Result<bool> {
        use ScanState::{Cancelled, Done, Failed};
        match self.scan.report().await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            report => Ok(matches!(report?.summary.state, Done | Failed | Cancelled)),
        }
    }

    /// The commits whose outputs are missing, or have another size or an earlier time. It settles first.
    pub async fn lost(&self) -> Result<Vec<Commit>> {
        // Each of these is committed before the settling begins, and so is published by it.
        let count = self.scan.report().await?.summary.progress.committed_tasks as usize;
        self.settle_what_is_there().await?;
        let inventory = Arc::new(self.destination.inventory().await?);
        let (mut commits, mut lost) = (self.scan.commits(), Vec::new());
        for start in (0..count).step_by(BATCH) {
            let (mut batch, inventory) = (Vec::new(), inventory.clone());
            for _ in start..count.min(start + BATCH) {
                batch.extend(commits.next().await?);
            }
            let is_lost = move |commit: &Commit| !inventory.shows(commit);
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
        let is_outdated = move |name: &str| {
            let is_read = |part: &str| {
                parts.contains(part)
                    || share_data.is_some_and(|shares| parts.iter().any(|own| shares(own, part)))
            };
            let mut possible_parts = [Some(name), names::without_marks(name)].into_iter().flatten();
            !current.contains(name) && possible_parts.any(is_read)
        };
        self.destination.remove_outdated(is_outdated).await
    }

    pub(super) async fn publish_and_sweep(&self) -> Result<Leftovers> {
        // The names come first. One that is made later may belong to a scan that is not known here.
        let hidden = self.destination.hidden_names().await?;
        if hidden.is_empty() {
            return Ok(Leftovers::default());
        }
        let (winners, losers) = match self.judge(hidden).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Leftovers::default()),
            judged => judged?,
        };
        let unknown = self.destination.discard(losers).await?;
        Ok(Leftovers { lost: self.destination.publish(winners).await?, unknown })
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
                && names::scan_of(&self.destination.folder().prefix, name) == Some(summary.number)
        };
        hidden.retain(|name| is_planned && !may_yet_win(name));
        Ok((winners, hidden))
    }
}
