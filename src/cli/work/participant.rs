//! Takes `allot work` through one scan: lists its parts, joins as a replica, reads tasks until the
//! scan ends, and puts the outputs in place.
//!
//! A worker that cannot join tells the scan why, so that the initiator sees the reason too.

use std::time::Duration;

use allot_client::{ErrorKind, Names, Part, Replica, ReplicaOptions, ReplicaStats, Scan};
use allot_data::inputs::{Inputs, Lister};
use allot_data::jobs::{Assignment, Worker, is_a_job, kind_of};
use allot_data::{Location, outputs};
use allot_proto::MergeTreeName;
use anyhow::{Context, Result};
use bytesize::ByteSize;
use futures::FutureExt;

use super::Args;
use super::reader::Reader;
use super::spec::Spec;
use crate::options::with;
use crate::output::note;

/// How long the wait for a ref lasts before it is worth a word.
const QUIET_WAIT: Duration = Duration::from_millis(500);

pub struct Participant<'a> {
    pub args: &'a Args,
    pub worker: Worker,
    pub reader: Reader,
    pub lister: Lister,
}

impl Participant<'_> {
    pub async fn serve(&self, scan: &Scan) -> Result<()> {
        let (spec, mut inputs) = (Spec::of(scan)?, Inputs::default());
        let joined = async {
            let outputs = self.worker.outputs(scan, self.output_dir(scan)?.as_ref()).await?;
            anyhow::Ok((self.join(scan, &spec, &mut inputs).await?, outputs))
        };
        let (replica, outputs) = match joined.await {
            Ok((replica, outputs)) => (SummedUp(replica, &self.args.replica), outputs),
            Err(error) => {
                // Its own log may be on a machine that the initiator never looks at.
                _ = scan.excuse(&self.args.replica, &format!("{error:#}")).await;
                return Err(error);
            }
        };
        let assignment = Assignment::new(scan, &inputs, outputs.as_ref());
        let served = self.reader.serve(&self.worker, &replica.0, &assignment, &spec).await;
        drop(replica);
        let Some(outputs) = outputs else { return served };
        served.and(outputs.settle().await)?;
        if self.args.source.has_only_whole_files() {
            return Ok(());
        }
        let is_merge_tree = self.args.source.names() == Names::MergeTree;
        match outputs.remove_outdated(is_merge_tree.then_some(share_blocks)).await {
            Err(error) if kind_of(&error) == Some(ErrorKind::NotFound) => Ok(()),
            removed => removed,
        }
    }

    fn output_dir(&self, scan: &Scan) -> Result<Option<Location>> {
        match (&self.args.output_dir, &self.args.prefix) {
            (Some(dir), Some(_)) => {
                outputs::check_name(scan.id()).context("the scan's id cannot name a folder")?;
                Ok(Some(dir.join(scan.id())))
            }
            (dir, _) => Ok(dir.clone()),
        }
    }

    async fn join(&self, scan: &Scan, spec: &Spec, inputs: &mut Inputs) -> Result<Replica> {
        let Args { source, command, tuning, replica, sum, output_dir, .. } = self.args;
        source.check_fits(scan)?;
        // Nothing would check that this worker's outputs are those of the job's COMMAND.
        anyhow::ensure!(
            !is_a_job(scan),
            "scan {:?} is a job of `allot run` or of a Python function. Join it as it was started",
            scan.id()
        );
        if command.is_empty() && !scan.spec().is_empty() {
            note!("warning: the scan has a spec, which only a COMMAND can use. Every row is read");
        }
        // A sum of 0 from a worker that was not told the column would pass for part of the total.
        let terms = match sum {
            Some(column) => Some(format!("rows, and --sum {column}")),
            None => command.is_empty().then(|| "rows, with no --sum".into()),
        };
        let options = tuning.replica(replica, source.names(), !command.is_empty());
        let hint = tokio::time::sleep(QUIET_WAIT);
        let id = scan.id().to_owned();
        let hint = tokio::spawn(hint.map(move |()| note!("waiting for the ref of scan {id:?}")));
        let list = async || {
            hint.abort();
            let parts = source.list(&self.lister, spec, inputs).await?;
            let mut named = parts.iter().map(Part::name).filter(|_| output_dir.is_some());
            named.try_for_each(outputs::check_name).map(|()| parts)
        };
        let joined = scan.join(with(options, ReplicaOptions::terms, terms), list).await;
        hint.abort();
        joined
    }
}

fn share_blocks(one: &str, other: &str) -> bool {
    matches!((one.parse::<MergeTreeName>(), other.parse()), (Ok(one), Ok(other)) if one.overlaps(&other))
}

/// Says what the replica did, however the work ends.
struct SummedUp<'a>(Replica, &'a str);

impl Drop for SummedUp<'_> {
    fn drop(&mut self) {
        let ReplicaStats {
            committed_tasks,
            committed_bytes,
            failed_tasks,
            sent_claims,
            backups,
            races_lost,
            ..
        } = self.0.stats();
        note!(
            "replica {:?}: tasks {committed_tasks}, bytes {committed_bytes} ({}), claims {sent_claims}, \
             backups {backups}, races lost {races_lost}, failures {failed_tasks}",
            self.1,
            ByteSize(committed_bytes),
        );
    }
}
