//! `allot run --dry-run`.

use std::collections::HashMap;
use std::io::{BufWriter, Write};

use allot_client::{Scan, ScanState};
use allot_data::inputs::Inputs;
use anyhow::Result;

use super::Job;
use crate::output::{self, clean, note};

/// What the record has of one input.
#[derive(Default)]
struct Past {
    checksum: String,
    marks: u64,
    lacks_output: bool,
    has_failed: bool,
}

pub async fn print(job: &Job<'_>, scan: Option<Scan>, inputs: &Inputs) -> Result<()> {
    let mut pasts = match scan.filter(|_| !job.args.fresh) {
        Some(scan) => read_record(job, &scan).await?,
        None => HashMap::new(),
    };
    job.progress.clear();
    let mut due = Vec::new();
    for input in inputs.all().iter().filter(|input| input.marks() > 0) {
        let name = input.name();
        let why = match pasts.remove(name) {
            None => "not done",
            Some(past) if past.has_failed => "failed",
            Some(past) if past.checksum != input.checksum() => "changed",
            Some(past) if past.lacks_output => "output missing",
            Some(past) if past.marks < input.marks() => "not done",
            Some(_) => continue,
        };
        due.push((name, why));
    }
    output::print(|stdout| {
        let mut stdout = BufWriter::new(stdout);
        due.iter().try_for_each(|(name, why)| writeln!(stdout, "{}\t{why}", clean(name)))?;
        stdout.flush()
    })?;
    let (id, kept) = (clean(&job.args.id), inputs.all().len() - due.len());
    note!(
        "{id}: would do {} and keep {kept}. {} are gone since the last run",
        due.len(),
        pasts.len()
    );
    Ok(())
}

async fn read_record(job: &Job<'_>, scan: &Scan) -> Result<HashMap<String, Past>> {
    job.run.definition.check_same(scan)?;
    let (report, mut pasts) = (scan.report().await?, HashMap::<_, Past>::new());
    let progress = report.summary.progress;
    if report.resumption.is_some() && progress.tasks == 0 && report.summary.state != ScanState::Done
    {
        note!(
            "warning: the last run ended before it had a plan. What the runs before it did is kept, but does not show here"
        );
    }
    let inventory = match &job.args.output_dir {
        Some(dir) => Some(job.run.worker.publisher.inventory(dir).await?),
        None => None,
    };
    let mut commits = scan.commits();
    for _ in 0..progress.committed_tasks {
        let Some(commit) = commits.next().await? else { break };
        let lacks_output = inventory.as_ref().is_some_and(|outputs| !outputs.has(&commit));
        for task in commit.tasks {
            let past = pasts.entry(task.part).or_default();
            past.checksum = commit.checksum.clone().unwrap_or_default();
            past.marks += task.end - task.begin;
            past.lacks_output |= lacks_output;
        }
    }
    report
        .failed_tasks
        .into_iter()
        .for_each(|task| pasts.entry(task.part).or_default().has_failed = true);
    Ok(pasts)
}
