//! `allot scan wait`.

use std::time::Duration;

use allot_client::{Commit, Commits, Excuse, Progress, ReplicaReport, Scan, TaskRange};
use anyhow::Result;
use base64::Engine;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::output::{self, Format, clean, note};
use crate::stderr;

const EXCUSE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct CommitLine<'a> {
    replica: &'a str,
    tasks: &'a [TaskRange],
    #[serde(flatten)]
    output: Output<'a>,
}

#[derive(Serialize)]
enum Output<'a> {
    #[serde(rename = "output")]
    Text(&'a str),
    #[serde(rename = "output_base64")]
    Base64(String),
}

pub async fn run(scan: &Scan, format: Format) -> Result<()> {
    // The bar draws itself only on a terminal.
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::with_template(
        "{spinner} waiting for the first commit ({elapsed})",
    )?);
    bar.enable_steady_tick(Duration::from_millis(100));
    stderr::share_with(&bar);

    let (mut commits, mut excuses) = (scan.commits(), Vec::new());
    while let Some(commit) = next_commit(scan, &mut commits, &mut excuses).await? {
        print(&commit, format)?;
        show_progress(&bar, commits.progress())?;
    }
    drop(bar);
    warn_of_unread_data(scan).await;
    Ok(())
}

/// While none comes, it passes on why replicas could not join. That is otherwise heard only at a stall.
async fn next_commit(
    scan: &Scan,
    commits: &mut Commits,
    told: &mut Vec<Excuse>,
) -> Result<Option<Commit>> {
    let pass_on_excuses = async {
        loop {
            tokio::time::sleep(EXCUSE_CHECK_INTERVAL).await;
            let Ok(report) = scan.report().await else { continue };
            for excuse in report.excuses.iter().filter(|excuse| !told.contains(excuse)) {
                note!(
                    "warning: replica {:?} could not join: {}",
                    excuse.replica,
                    clean(&excuse.reason)
                );
            }
            *told = report.excuses;
        }
    };
    tokio::select! {
        biased;
        commit = commits.next() => match commit {
            Err(error) => {
                let id = allot_data::jobs::successor(scan, error.into()).await?.id().to_owned();
                anyhow::bail!("scan {id:?} has been resumed. Wait for it again, which prints its commits from the first")
            }
            commit => Ok(commit?),
        },
        never = pass_on_excuses => never,
    }
}

fn show_progress(bar: &ProgressBar, progress: Progress) -> Result<()> {
    if bar.length().is_none() {
        bar.set_length(progress.bytes);
        bar.set_style(ProgressStyle::with_template(
            "{wide_bar} {msg} tasks, {bytes}/{total_bytes}, {eta} left",
        )?);
    }
    bar.set_message(format!("{}/{}", progress.committed_tasks, progress.tasks));
    bar.set_position(progress.committed_bytes);
    Ok(())
}

fn print(commit: &Commit, format: Format) -> Result<()> {
    let Commit { replica, tasks, output, .. } = commit;
    if format.json {
        let base64 = || Output::Base64(base64::engine::general_purpose::STANDARD.encode(output));
        let output = str::from_utf8(output).map_or_else(|_| base64(), Output::Text);
        return output::json(&CommitLine { replica, tasks, output });
    }
    let tasks: Vec<_> = tasks.iter().map(super::show::task_name).collect();
    let output = String::from_utf8_lossy(output);
    let fields = [replica, &tasks.join(" "), output.strip_suffix('\n').unwrap_or(&output)];
    output::line(fields.map(clean).join("\t"))
}

/// The answer is whole for the gathered replicas, and the user should know if others had more.
async fn warn_of_unread_data(scan: &Scan) {
    // Another initiator may have closed the scan by now, which does not undo the answer.
    let report = match scan.report().await {
        Ok(report) => report,
        Err(error) => {
            let why = clean(&error.to_string());
            note!("warning: cannot tell whether a replica came too late to be read: {why}");
            return;
        }
    };
    if let Some(resumption) = report.resumption.as_ref().filter(|it| it.gone_parts > 0) {
        let gone = super::some_of(&resumption.gone_names, resumption.gone_parts);
        note!("warning: the scan that this one resumes had parts that are gone: {gone}");
    }
    let gathered = report.replicas.iter().filter(|replica| replica.gathered).count();
    let expected = report.summary.expected_replicas as usize;
    if gathered < expected {
        note!("warning: the scan covers what {gathered} of its {expected} replicas held");
    }
    for ReplicaReport { name, extra_parts, differing_parts, .. } in &report.replicas {
        if *extra_parts > 0 {
            note!(
                "warning: replica {name:?} came too late with data that was not read, in {extra_parts} of its parts"
            );
        }
        if *differing_parts > 0 {
            note!(
                "warning: {differing_parts} of the parts of replica {name:?} differ from the copies that were read"
            );
        }
    }
}
