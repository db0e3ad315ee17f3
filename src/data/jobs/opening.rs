//! Finds the scan that a run is to work on.
//!
//! If the job has none, the run starts one. If others are at work on one, the run joins them.
//! Otherwise it resumes the last, and names the inputs whose outputs have gone missing, so that
//! those are done again. Runs may race to do this, and one that loses just looks again.
//!
//! A client that does not own the scan may not resume it. It can still join one that has not ended.

use std::collections::BTreeSet;
use std::time::Duration;

use allot_client::{Client, Commit, ErrorKind, ReplicaReport, Scan, ScanState};
use anyhow::{Context, Result, ensure};

use super::{Run, Runner, is_a_job, kind_of};
use crate::inputs::Inputs;
use crate::outputs::ScanOutputs;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

impl Run {
    /// The scan that has the job's id, if there is one.
    pub async fn find(&self, client: &Client) -> Result<Option<Scan>> {
        match client.scan(&self.id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub(super) async fn drop_record(&self, client: &Client) -> Result<()> {
        let Some(scan) = self.find(client).await?.filter(is_a_job) else { return Ok(()) };
        ensure!(
            !self.others_are_at_work(&scan).await?,
            "others are at work on job {:?}. To join them, leave out --fresh. To stop them, cancel its scan",
            scan.id()
        );
        // It is refused if the scan has ended, and then there is nothing to cancel.
        _ = scan.cancel().await;
        Ok(scan.close().await?)
    }

    /// `may_stay` is whether the present scan will do, if this client may not replace it.
    pub(super) async fn open(
        &self,
        client: &Client,
        inputs: &Inputs,
        runner: &impl Runner,
        may_stay: bool,
    ) -> Result<Scan> {
        loop {
            let opened = match self.find(client).await? {
                None => client
                    .start_scan(&self.id, self.scan_options()?)
                    .await
                    .map(Some)
                    .map_err(Into::into),
                Some(earlier) => match self.resume(&earlier, inputs, runner).await {
                    Err(error) if kind_of(&error) == Some(ErrorKind::Denied) => {
                        join_as_it_is(earlier, may_stay, error).await.map(Some)
                    }
                    resumed => resumed,
                },
            };
            match opened {
                Ok(Some(scan)) => return self.definition.check_same(&scan).map(|()| scan),
                // Another run has been quicker.
                Err(error)
                    if matches!(
                        kind_of(&error),
                        Some(ErrorKind::AlreadyExists | ErrorKind::NotFound)
                    ) => {}
                Err(error) => return Err(error),
                Ok(None) => tokio::time::sleep(CHECK_INTERVAL).await,
            }
        }
    }

    /// None if it is worth another try.
    async fn resume(
        &self,
        earlier: &Scan,
        inputs: &Inputs,
        runner: &impl Runner,
    ) -> Result<Option<Scan>> {
        self.definition.check_same(earlier)?;
        let lost = match self.worker.outputs(earlier, self.output_dir.as_ref()).await? {
            Some(outputs) => self.lost_outputs(earlier, &outputs, inputs).await?,
            None => Vec::new(),
        };
        let parts = lost.into_iter().flat_map(|commit| commit.tasks).map(|task| task.part);
        let redo = Vec::from_iter(BTreeSet::from_iter(parts));
        let options = self.scan_options()?;
        match earlier.resume(options.clone(), &redo).await {
            Err(error) if error.kind() == ErrorKind::WrongState => {}
            resumed => return Ok(Some(resumed?)),
        }
        if !self.others_are_at_work(earlier).await? {
            return Ok(None);
        }
        if let Some(first) = redo.first() {
            runner.note(&format!(
                "warning: outputs that others have made are not here, such as {first:?}. Do they share the folder?"
            ));
        }
        let joined = earlier.resume(options, &[]).await;
        joined.map(Some).context("give every run the same --keep-going, --attempts and --replicas")
    }

    /// Those that this run must find in its folder. A machine with files of its own answers for its own outputs.
    pub(super) async fn lost_outputs(
        &self,
        scan: &Scan,
        outputs: &ScanOutputs,
        inputs: &Inputs,
    ) -> Result<Vec<Commit>> {
        let mut lost = outputs.lost().await?;
        lost.retain(|commit| commit.tasks.iter().any(|task| inputs.get(&task.part).is_some()));
        if !self.replicas.see_all_inputs() {
            let replicas = scan.report().await?.replicas;
            lost.retain(|commit| {
                commit.replica == self.replica
                    || replicas.iter().all(|it| it.name != commit.replica)
            });
        }
        Ok(lost)
    }

    /// A replica that has been killed looks live until its lease ends. This waits for that, or for a sign of life.
    pub async fn others_are_at_work(&self, scan: &Scan) -> Result<bool> {
        let mut earlier: Option<Vec<ReplicaReport>> = None;
        loop {
            let mut others = scan.report().await?.replicas;
            // One that has parts outside the plan is about to leave.
            others.retain(|it| it.live && it.name != self.replica && it.extra_parts == 0);
            let is_as_it_was = |now: &ReplicaReport, before: &ReplicaReport| {
                (now.lease, now.committed_tasks) == (before.lease, before.committed_tasks)
                    && now.lease_ends_in_ms <= before.lease_ends_in_ms
            };
            let has_stirred =
                |now| earlier.iter().any(|all| !all.iter().any(|before| is_as_it_was(now, before)));
            if others.is_empty() || others.iter().any(has_stirred) {
                return Ok(!others.is_empty());
            }
            earlier = Some(others);
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

async fn join_as_it_is(scan: Scan, may_stay: bool, denial: anyhow::Error) -> Result<Scan> {
    let why = match scan.report().await?.summary.state {
        _ if !may_stay => "has other inputs than this run, or lacks outputs here",
        ScanState::Queued | ScanState::Gathering | ScanState::Running => return Ok(scan),
        _ => "has ended",
    };
    Err(denial.context(format!("job {:?} {why}, and this client cannot resume it", scan.id())))
}
