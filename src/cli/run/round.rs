//! A run's part in one scan, and in those that resume it meanwhile.

use std::convert::Infallible;
use std::time::Duration;

use allot_client::{
    Client, Commit, ErrorKind, Names, ReplicaOptions, Scan, ScanOptions, ScanReport, ScanState,
};
use allot_data::inputs::Inputs;
use allot_data::outputs::ScanOutputs;
use anyhow::{Result, bail, ensure};

use super::printer::Printer;
use super::summary::Summary;
use super::{Job, definition, opening};
use crate::output::{clean, note};
use crate::scan::successor;
use crate::work::kind_of;
use crate::work::spec::Spec;
use crate::work::worker::Assignment;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

enum End {
    Final(Box<ScanReport>),
    /// The scan has other inputs than this run, or their outputs are gone, and nobody else needs it.
    Outdated,
}

struct Round<'a> {
    job: &'a Job<'a>,
    scan: &'a Scan,
    inputs: &'a Inputs,
    may_redo: bool,
}

pub async fn until_the_end(job: &Job<'_>, client: &Client, mut inputs: Inputs) -> Result<()> {
    let (mut printer, mut summary) = (Printer::default(), Summary::new(job));
    if job.args.fresh && !job.is_embedded {
        opening::drop_record(job, client).await?;
    }
    let (mut scan, mut may_redo) = (opening::open(job, client, &inputs).await?, true);
    loop {
        let round = Round { job, scan: &scan, inputs: &inputs, may_redo };
        match round.take_part(&mut printer, &mut summary).await {
            Ok(End::Final(report)) => return summary.conclude(&report),
            Ok(End::Outdated) => {
                (scan, may_redo) = (opening::open(job, client, &inputs).await?, false)
            }
            Err(error) => {
                scan = successor(&scan, error).await?;
                definition::check_same(job.args, &scan)?;
                inputs = job.list().await?;
            }
        }
    }
}

impl Round<'_> {
    async fn take_part(&self, printer: &mut Printer, summary: &mut Summary<'_>) -> Result<End> {
        let Self { job, scan, inputs, .. } = *self;
        let outputs = job.worker.outputs(scan, job.args.output_dir.as_ref()).await?;
        let options =
            ReplicaOptions::new(&job.replica, Names::Files).just_in_time(true).backups(false);
        let parts = async || {
            let mut parts = inputs.parts();
            parts.extend(inputs.snapshot_part().filter(|_| !job.args.sees_all_files()));
            Ok::<_, allot_client::Error>(parts)
        };
        let joined = scan.join(options, parts);
        let replica = match joined.await {
            Err(error) if error.kind() == ErrorKind::ScanFailed => {
                self.follow(&scan.report().await?, printer).await?;
                return self.conclude(outputs).await;
            }
            joined => joined?,
        };
        let report = scan.report().await?;
        let own = report.replicas.iter().find(|replica| replica.name == job.replica);
        if let Some(count @ 1..) = own.map(|own| own.extra_parts) {
            drop(replica);
            return self.check_is_deserted(count).await.map(|()| End::Outdated);
        }
        // All its inputs are in the scan, so a larger one has files that have been deleted, or never were here.
        let is_larger = report.summary.progress.bytes
            > inputs.all().iter().map(|input| input.bytes().max(input.marks())).sum();
        if is_larger && job.args.sees_all_files() {
            if !opening::others_are_at_work(job, scan).await? {
                return Ok(End::Outdated);
            }
            note!(
                "warning: job {:?}, as it is under way elsewhere, has inputs that are not here",
                scan.id()
            );
        }
        if let Some(awaited) =
            report.waiting_for.as_ref().filter(|_| report.summary.state == ScanState::Gathering)
        {
            note!("waiting for {}", clean(awaited));
        }
        summary.begin_round();

        // The job's spec is the COMMAND itself, which has no use for it.
        let spec = Spec::new(scan.id(), b"")?;
        let assignment = Assignment::new(inputs, &spec, outputs.as_ref());
        let work = async {
            match job.worker.serve(&replica, &assignment).await {
                Err(error) if kind_of(&error) == Some(ErrorKind::ScanFailed) => Ok(()),
                served => served,
            }
        };
        let worked = async { tokio::try_join!(work, self.follow(&report, printer)) };
        tokio::select! {
            worked = worked => worked?,
            never = self.resume_if_stuck(), if !job.is_embedded && job.args.sees_all_files() => match never {},
        };
        drop(replica);
        self.conclude(outputs).await
    }

    /// For a run with so many inputs that the scan does not read.
    async fn check_is_deserted(&self, count: u32) -> Result<()> {
        ensure!(
            !opening::others_are_at_work(self.job, self.scan).await?,
            "{count} of the files here are not in job {:?} as it is under way elsewhere, or differ \
             from those there. If the machines hold different files, give each of them --replicas \
             with their number. If files were added or changed, run it again after its end",
            self.scan.id()
        );
        Ok(())
    }

    /// Shows the progress and prints the outputs, until the scan ends.
    async fn follow(&self, report: &ScanReport, printer: &mut Printer) -> Result<()> {
        let (prints, begun) = (self.job.args.output_dir.is_none(), report.summary.progress);
        self.job.progress.show(begun);
        let mut order = printer.begin(self.inputs, begun.tasks as usize);
        let mut commits = self.scan.commits_after(if prints { 0 } else { begun.committed_tasks });
        loop {
            match commits.next().await {
                Ok(Some(commit)) if prints => order.take(commit).await?,
                Ok(Some(_)) => {}
                Ok(None) => return order.finish().await,
                Err(error) if error.kind() == ErrorKind::ScanFailed => return order.finish().await,
                Err(error) => return Err(error.into()),
            }
            self.job.progress.show(commits.progress());
        }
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
        let (report, args) = (self.scan.report().await?, self.job.args);
        let Some(outputs) = outputs else { return Ok(End::Final(report.into())) };
        let lost = opening::lost_outputs(self.job, self.scan, &outputs, self.inputs).await?;
        match lost.first().filter(|_| report.summary.state == ScanState::Done) {
            None => {}
            Some(_)
                if self.may_redo && args.sees_all_files() && lost.iter().all(|it| it.inherited) =>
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
        if args.reads_parquet() && report.summary.state == ScanState::Done {
            outputs.remove_outdated(None).await?;
        }
        Ok(End::Final(report.into()))
    }
}
