//! Works on a job until it ends. A *round* is a run's part in one scan: it joins as a replica, does
//! tasks, follows the commits, and at last checks that the outputs are in place.
//!
//! Another round follows if someone resumes the scan meanwhile, or if the scan turns out to be
//! outdated: it has other inputs than the run has, or outputs that it inherited are gone.

use std::convert::Infallible;
use std::time::Duration;

use allot_client::{
    Client, Commit, ErrorKind, Names, ReplicaOptions, Scan, ScanOptions, ScanReport, ScanState,
};
use anyhow::{Result, bail, ensure};

use super::{Assignment, Run, Runner, kind_of, successor};
use crate::inputs::Inputs;
use crate::outputs::ScanOutputs;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

enum End {
    Final(Box<ScanReport>),
    /// The scan has other inputs than this run, or their outputs are gone, and nobody else needs it.
    Outdated,
}

struct Round<'a> {
    run: &'a Run,
    scan: &'a Scan,
    inputs: &'a Inputs,
    may_redo: bool,
}

impl Run {
    /// Starts or resumes the job, works on it, and returns the report of its end. If that says that
    /// it is done, every output is in its place.
    pub async fn until_the_end(
        &self,
        client: &Client,
        mut inputs: Inputs,
        runner: &impl Runner,
    ) -> Result<ScanReport> {
        if self.fresh {
            self.drop_record(client).await?;
        }
        let (mut scan, mut may_redo) = (self.open(client, &inputs, runner, true).await?, true);
        loop {
            let round = Round { run: self, scan: &scan, inputs: &inputs, may_redo };
            match round.take_part(runner).await {
                Ok(End::Final(report)) => return Ok(*report),
                Ok(End::Outdated) => {
                    (scan, may_redo) = (self.open(client, &inputs, runner, false).await?, false)
                }
                Err(error) => {
                    scan = successor(&scan, error).await?;
                    self.definition.check_same(&scan)?;
                    inputs = runner.list().await?;
                }
            }
        }
    }
}

impl Round<'_> {
    async fn take_part(&self, runner: &impl Runner) -> Result<End> {
        let Self { run, scan, inputs, .. } = *self;
        let sees_all = run.replicas.see_all_inputs();
        let outputs = run.worker.outputs(scan, run.output_dir.as_ref()).await?;
        let assignment = Assignment::new(scan, inputs, outputs.as_ref());
        let options =
            ReplicaOptions::new(&run.replica, Names::Files).just_in_time(true).backups(false);
        let parts = async || {
            let mut parts = inputs.parts();
            parts.extend(inputs.snapshot_part().filter(|_| !sees_all));
            Ok::<_, allot_client::Error>(parts)
        };
        let joined = scan.join(options, parts);
        let replica = match joined.await {
            Err(error) if error.kind() == ErrorKind::ScanFailed => {
                runner.follow(&assignment, scan.report().await?.summary.progress).await?;
                return self.conclude(outputs).await;
            }
            joined => joined?,
        };
        let report = scan.report().await?;
        let own = report.replicas.iter().find(|replica| replica.name == run.replica);
        if let Some(count @ 1..) = own.map(|own| own.extra_parts) {
            drop(replica);
            return self.check_is_deserted(count).await.map(|()| End::Outdated);
        }
        // All its inputs are in the scan, so a larger one has files that have been deleted, or never were here.
        let is_larger = report.summary.progress.bytes
            > inputs.all().iter().map(|input| input.bytes().max(input.marks())).sum();
        if is_larger && sees_all {
            if !run.others_are_at_work(scan).await? {
                return Ok(End::Outdated);
            }
            runner.note(&format!(
                "warning: job {:?}, as it is under way elsewhere, has inputs that are not here",
                scan.id()
            ));
        }
        if let Some(awaited) =
            report.waiting_for.as_ref().filter(|_| report.summary.state == ScanState::Gathering)
        {
            runner.note(&format!("waiting for {awaited}"));
        }
        let work = async {
            match runner.serve(&replica, &assignment).await {
                Err(error) if kind_of(&error) == Some(ErrorKind::ScanFailed) => Ok(()),
                served => served,
            }
        };
        let worked =
            async { tokio::try_join!(work, runner.follow(&assignment, report.summary.progress)) };
        tokio::select! {
            worked = worked => worked?,
            never = self.resume_if_stuck(), if !run.is_alone && sees_all => match never {},
        };
        drop(replica);
        self.conclude(outputs).await
    }

    /// For a run with so many inputs that the scan does not read.
    async fn check_is_deserted(&self, count: u32) -> Result<()> {
        ensure!(
            !self.run.others_are_at_work(self.scan).await?,
            "{count} of the files here are not in job {:?} as it is under way elsewhere, or differ \
             from those there. If the machines hold different files, give each of them --replicas \
             with their number. If files were added or changed, run it again after its end",
            self.scan.id()
        );
        Ok(())
    }

    /// The scan may have files that only a run that has died since could see. If it
    /// has none, the ledger leaves it as it is.
    async fn resume_if_stuck(&self) -> Infallible {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if let Ok(ScanReport { summary, .. }) = self.scan.report().await
                && (summary.state, summary.progress.held_tasks) == (ScanState::Running, 0)
            {
                _ = self.scan.resume(ScanOptions::unchanged(), &[]).await;
            }
        }
    }

    /// For a scan that is done or has failed. Success needs every output to be in its place.
    async fn conclude(&self, outputs: Option<ScanOutputs>) -> Result<End> {
        let (report, run) = (self.scan.report().await?, self.run);
        let Some(outputs) = outputs else { return Ok(End::Final(report.into())) };
        let lost = run.lost_outputs(self.scan, &outputs, self.inputs).await?;
        match lost.first().filter(|_| report.summary.state == ScanState::Done) {
            None => {}
            Some(_)
                if self.may_redo
                    && run.replicas.see_all_inputs()
                    && lost.iter().all(|it| it.inherited) =>
            {
                return Ok(End::Outdated);
            }
            Some(Commit { tasks, replica, .. }) => bail!(
                "{} outputs are missing or have been changed, such as that of {:?}, which {replica:?} made. \
                 Machines that see the same inputs must share --output-dir. To make them here, run it \
                 again, on this machine first",
                lost.len(),
                tasks[0].part,
            ),
        }
        if run.definition.reads_parquet && report.summary.state == ScanState::Done {
            outputs.remove_outdated(None).await?;
        }
        Ok(End::Final(report.into()))
    }
}
