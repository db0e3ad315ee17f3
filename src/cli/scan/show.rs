//! `allot scan list` and `allot scan show`.

use allot_client::{
    FailedTask, Grant, Progress, ReplicaReport, Resumption, Scan, ScanReport, ScanSummary,
    TaskRange,
};
use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;

use crate::lease;
use crate::output::{self, Format, clean};

/// `--json` has them all.
const TASKS_SHOWN: usize = 40;
const NAMES_SHOWN: usize = 5;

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
    if scans.iter().all(|scan| scan.owner.is_none()) {
        return output::table(["ID", "STATE", "TASKS", "DATA", "MEMORY"], scans.iter().map(row));
    }
    let with_owner = |scan: &ScanSummary| {
        let [id, state, tasks, data, memory] = row(scan);
        [id, state, tasks, data, memory, scan.owner.clone().unwrap_or("-".into())]
    };
    output::table(["ID", "STATE", "TASKS", "DATA", "MEMORY", "OWNER"], scans.iter().map(with_owner))
}

pub async fn report(scan: &Scan, format: Format) -> Result<()> {
    let report = scan.report().await?;
    if format.json {
        return output::json(&report);
    }
    let ScanReport {
        summary,
        waiting_for,
        storages,
        replicas,
        grants,
        failed_tasks,
        resumption,
        ..
    } = report;
    let gone = resumption.as_ref().filter(|it| it.gone_parts > 0);
    let [tasks, bytes] = committed(summary.progress);
    let spec =
        Some(String::from_utf8_lossy(scan.spec()).into_owned()).filter(|spec| !spec.is_empty());
    for (label, value) in [
        ("scan", Some(summary.id)),
        ("owner", summary.owner),
        ("spec", spec),
        ("state", Some(summary.state.to_string())),
        ("ref on", (!storages.is_empty()).then(|| storages.join(", "))),
        ("committed", (summary.progress.tasks > 0).then(|| format!("{tasks} tasks, {bytes}"))),
        ("inherited", resumption.as_ref().map(|it| inheritance(it, summary.progress))),
        ("gone", gone.map(|it| some_of(&it.gone_names, it.gone_parts))),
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
    for ReplicaReport { name, set_aside, .. } in &replicas {
        if let Some(why) = set_aside {
            output::line(format_args!("replica {name:?} is set aside: {}", clean(why)))?;
        }
    }
    let held = |Grant { replica, task, pinned, .. }: &Grant| {
        let pinned = if *pinned { " (pinned)" } else { "" };
        [task_name(task), replica.clone(), format!("{}{pinned}", task.token)]
    };
    task_table(["TASK", "HELD BY", "TOKEN"], grants.iter().map(held))?;
    let failed = |FailedTask { part, begin, end, error, .. }: &FailedTask| {
        [format!("{part}[{begin}..{end}]"), error.clone()]
    };
    task_table(["FAILED TASK", "LAST ERROR"], failed_tasks.iter().map(failed))
}

fn task_table<const N: usize>(
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> Result<()> {
    let count = rows.len();
    if count > 0 {
        output::line("")?;
        output::table(header, rows.take(TASKS_SHOWN))?;
    }
    if count > TASKS_SHOWN {
        output::line(format_args!("and {} more, which --json lists", count - TASKS_SHOWN))?;
    }
    Ok(())
}

fn inheritance(resumption: &Resumption, progress: Progress) -> String {
    match (&resumption.why_nothing_inherited, resumption.changed_parts) {
        (Some(why), _) => format!("nothing, since {why}"),
        _ if progress.tasks == 0 => "known once it is planned".into(),
        (None, 0) => format!("{} tasks", progress.inherited_tasks),
        (None, changed) => format!(
            "{} tasks, and none of {changed} parts that have changed",
            progress.inherited_tasks
        ),
    }
}

/// The first few of so many names.
pub fn some_of(names: &[String], count: u32) -> String {
    let shown = Vec::from_iter(names.iter().take(NAMES_SHOWN).map(|name| format!("{name:?}")));
    match count as usize - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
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
