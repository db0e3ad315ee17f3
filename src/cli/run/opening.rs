//! Finds the scan that a run is to work on: a new one, the next of its job, or one that is under way.

use std::collections::BTreeSet;
use std::time::Duration;

use allot_client::{Client, Commit, ErrorKind, ReplicaReport, Scan};
use allot_data::inputs::Inputs;
use allot_data::outputs::ScanOutputs;
use anyhow::{Context, Result, ensure};

use super::{Args, Job, definition};
use crate::output::note;
use crate::work::kind_of;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub async fn find(client: &Client, args: &Args) -> Result<Option<Scan>> {
    match client.scan(&args.id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found?)),
    }
}

pub async fn drop_record(job: &Job<'_>, client: &Client) -> Result<()> {
    let Some(scan) = find(client, job.args).await?.filter(definition::is_a_job) else {
        return Ok(());
    };
    ensure!(
        !others_are_at_work(job, &scan).await?,
        "others are at work on job {:?}. To join them, leave out --fresh. To stop them, cancel its scan",
        scan.id()
    );
    // It is refused if the scan has ended, and then there is nothing to cancel.
    _ = scan.cancel().await;
    Ok(scan.close().await?)
}

pub async fn open(job: &Job<'_>, client: &Client, inputs: &Inputs) -> Result<Scan> {
    loop {
        let opened = match find(client, job.args).await? {
            None => client
                .start_scan(&job.args.id, definition::scan_options(job.args)?)
                .await
                .map(Some)
                .map_err(Into::into),
            Some(earlier) => resume(job, &earlier, inputs).await,
        };
        match opened {
            Ok(Some(scan)) => return definition::check_same(job.args, &scan).map(|()| scan),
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
async fn resume(job: &Job<'_>, earlier: &Scan, inputs: &Inputs) -> Result<Option<Scan>> {
    definition::check_same(job.args, earlier)?;
    let lost = match job.worker.outputs(earlier, job.args.output_dir.as_ref()).await? {
        Some(outputs) => lost_outputs(job, earlier, &outputs, inputs).await?,
        None => Vec::new(),
    };
    let parts = lost.into_iter().flat_map(|commit| commit.tasks).map(|task| task.part);
    let redo = Vec::from_iter(BTreeSet::from_iter(parts));
    let options = definition::scan_options(job.args)?;
    match earlier.resume(options.clone(), &redo).await {
        Err(error) if error.kind() == ErrorKind::WrongState => {}
        resumed => return Ok(Some(resumed?)),
    }
    if !others_are_at_work(job, earlier).await? {
        return Ok(None);
    }
    if let Some(first) = redo.first() {
        note!(
            "warning: outputs that others have made are not here, such as {first:?}. Do they share the folder?"
        );
    }
    let joined = earlier.resume(options, &[]).await;
    joined.map(Some).context("give every run the same --keep-going, --attempts and --replicas")
}

/// Those that this run must find in its folder. A machine with files of its own answers for its own outputs.
pub async fn lost_outputs(
    job: &Job<'_>,
    scan: &Scan,
    outputs: &ScanOutputs,
    inputs: &Inputs,
) -> Result<Vec<Commit>> {
    let mut lost = outputs.lost().await?;
    lost.retain(|commit| commit.tasks.iter().any(|task| inputs.get(&task.part).is_some()));
    if !job.args.sees_all_files() {
        let replicas = scan.report().await?.replicas;
        lost.retain(|commit| {
            commit.replica == job.replica || replicas.iter().all(|it| it.name != commit.replica)
        });
    }
    Ok(lost)
}

/// A replica that has been killed looks live until its lease ends. This waits for that, or for a sign of life.
pub async fn others_are_at_work(job: &Job<'_>, scan: &Scan) -> Result<bool> {
    let mut earlier: Option<Vec<ReplicaReport>> = None;
    loop {
        let mut others = scan.report().await?.replicas;
        // One that has parts outside the plan is about to leave.
        others.retain(|it| it.live && it.name != job.replica && it.extra_parts == 0);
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
