//! `allot scan list` and `allot scan show`.

use allot_client::{Grant, Progress, ReplicaReport, Scan, ScanReport, ScanSummary, TaskRange};
use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;

use crate::lease;
use crate::output::{self, Format, clean};

/// `--json` has them all.
const GRANTS_SHOWN: usize = 40;

pub fn list(scans: &[ScanSummary], format: Format) -> Result<()> {
    #[derive(Serialize)]
    struct List<'a> {
        scans: &'a [ScanSummary],
    }
    if format.json {
        return output::json(&List { scans });
    }
    let row = |scan: &ScanSummary| {
        let [tasks, bytes] = committed(scan.progress);
        [
            scan.id.clone(),
            scan.state.to_string(),
            tasks,
            bytes,
            ByteSize(scan.memory_bytes).to_string(),
        ]
    };
    output::table(["ID", "STATE", "TASKS", "DATA", "MEMORY"], scans.iter().map(row))
}

pub async fn report(scan: &Scan, format: Format) -> Result<()> {
    let report = scan.report().await?;
    if format.json {
        return output::json(&report);
    }
    let ScanReport { summary, waiting_for, storages, replicas, grants, .. } = report;
    let [tasks, bytes] = committed(summary.progress);
    let spec =
        Some(String::from_utf8_lossy(scan.spec()).into_owned()).filter(|spec| !spec.is_empty());
    for (label, value) in [
        ("scan", Some(summary.id)),
        ("spec", spec),
        ("state", Some(summary.state.to_string())),
        ("ref on", (!storages.is_empty()).then(|| storages.join(", "))),
        ("committed", (summary.progress.tasks > 0).then(|| format!("{tasks} tasks, {bytes}"))),
        ("waiting for", waiting_for),
        ("error", summary.error),
    ] {
        if let Some(value) = value {
            output::line(format_args!("{label:12} {}", clean(&value)))?;
        }
    }
    if !replicas.is_empty() {
        output::line("")?;
        let header = [
            "REPLICA",
            "LIVE",
            "JOINED",
            "CLAIMS",
            "BACKUPS",
            "HOLDS",
            "COMMITTED",
            "DATA",
            "LEASE",
        ];
        output::table(header, replicas.iter().map(replica_row))?;
    }
    if !grants.is_empty() {
        output::line("")?;
        let row = |Grant { replica, task, pinned, .. }: &Grant| {
            let pinned = if *pinned { " (pinned)" } else { "" };
            [task_name(task), replica.clone(), format!("{}{pinned}", task.token)]
        };
        output::table(["TASK", "HELD BY", "TOKEN"], grants.iter().take(GRANTS_SHOWN).map(row))?;
    }
    if grants.len() > GRANTS_SHOWN {
        output::line(format_args!("and {} more, which --json lists", grants.len() - GRANTS_SHOWN))?;
    }
    Ok(())
}

pub fn task_name(task: &TaskRange) -> String {
    format!("{}[{}..{}]", task.part, task.begin, task.end)
}

fn committed(progress: Progress) -> [String; 2] {
    [
        format!("{} of {}", progress.committed_tasks, progress.tasks),
        format!("{} of {}", ByteSize(progress.committed_bytes), ByteSize(progress.bytes)),
    ]
}

fn replica_row(replica: &ReplicaReport) -> [String; 9] {
    let mut joined = String::from(if replica.gathered { "in time" } else { "late" });
    if replica.extra_parts > 0 {
        joined += &format!("; {} of its parts are not read", replica.extra_parts);
    }
    if replica.differing_parts > 0 {
        joined += &format!("; {} differ from the copies that are read", replica.differing_parts);
    }
    [
        replica.name.clone(),
        if replica.live { "yes" } else { "no" }.into(),
        joined,
        replica.claims.to_string(),
        replica.backups.to_string(),
        replica.held_tasks.to_string(),
        replica.committed_tasks.to_string(),
        ByteSize(replica.committed_bytes).to_string(),
        lease::cell(replica.lease, replica.lease_ends_in_ms),
    ]
}
