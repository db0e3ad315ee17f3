//! Finds the scan that a run is to work on: a new one, the next of its job, or one that is under way.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use allot_client::{Client, ErrorKind, ReplicaReport, Scan};
use anyhow::{Context, Result, ensure};

use super::{Args, Job, definition};
use crate::output::note;
use crate::work::inputs::Inputs;
use crate::work::kind_of;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A lease whose end has moved by this much has been renewed. The ledger's clock moves in smaller steps.
const RENEWAL: Duration = Duration::from_secs(1);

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
    let lost = match job.worker.outputs(earlier, job.args.output_dir.as_deref()).await? {
        Some(outputs) => outputs.lost().await?,
        None => Vec::new(),
    };
    let parts = lost.into_iter().flat_map(|commit| commit.tasks).map(|task| task.part);
    let redo = Vec::from_iter(BTreeSet::from_iter(parts.filter(|part| inputs.contains_key(part))));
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

/// A replica that has been killed looks live until its lease ends. This waits for that, or for a renewal.
pub async fn others_are_at_work(job: &Job<'_>, scan: &Scan) -> Result<bool> {
    let mut first_end = None;
    loop {
        let replicas = scan.report().await?.replicas;
        let is_other = |it: &&ReplicaReport| it.name != job.replica;
        let left_ms = replicas.iter().filter(is_other).filter_map(|it| it.lease_ends_in_ms).max();
        let Some(left_ms) = left_ms else { return Ok(false) };
        let end = Instant::now() + Duration::from_millis(left_ms);
        if end > *first_end.get_or_insert(end) + RENEWAL {
            return Ok(true);
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
