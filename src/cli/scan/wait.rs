//! `allot scan wait`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use allot_client::{Commit, Progress, ReplicaReport, Scan, TaskRange};
use anyhow::Result;
use base64::Engine;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::output::{self, Format, clean, note};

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
    let shares_terminal = io::stdout().is_terminal();

    let mut commits = scan.commits();
    while let Some(commit) = commits.next().await? {
        match shares_terminal {
            true => bar.suspend(|| print(&commit, format))?,
            false => print(&commit, format)?,
        }
        show_progress(&bar, commits.progress())?;
    }
    drop(bar);
    warn_of_unread_data(scan).await;
    Ok(())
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
