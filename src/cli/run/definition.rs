//! What makes a job the same job. It is the spec of its scans, so no commit outlives a change to it.

use allot_client::{Scan, ScanOptions};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Args;

/// No part has more marks.
const WHOLE_PART: u64 = 1 << 40;

/// Its JSON is stored with every job. A new field must be left out while it has its default.
#[derive(PartialEq, Serialize, Deserialize)]
struct Definition {
    command: Vec<String>,
    has_output_dir: bool,
    reads_parquet: bool,
    task_marks: Option<u64>,
}

impl Definition {
    fn of(args: &Args) -> Self {
        let text = |word: &std::ffi::OsString| {
            word.to_str().map_or_else(|| format!("{word:?}"), String::from)
        };
        Self {
            command: args.command.iter().map(text).collect(),
            has_output_dir: args.output_dir.is_some(),
            reads_parquet: args.reads_parquet(),
            task_marks: args.task_marks.map(u64::from),
        }
    }
}

pub fn scan_options(args: &Args) -> Result<ScanOptions> {
    let options = match &args.replica_names[..] {
        [] => ScanOptions::new(args.replicas.get()),
        names => ScanOptions::named(names.iter().map(|name| name.trim())),
    };
    Ok(options
        .spec(serde_json::to_vec(&Definition::of(args))?)
        .task_marks(args.task_marks.map_or(WHOLE_PART, u64::from))
        .keep_going(args.keep_going)
        .attempts(args.attempts)
        .keep_until_closed(true))
}

/// Fails if the scan's commits are not those that these arguments would give.
pub fn check_same(args: &Args, scan: &Scan) -> Result<()> {
    let (id, own) = (&args.id, Definition::of(args));
    let earlier =
        serde_json::from_slice::<Definition>(scan.spec()).ok().filter(|_| !scan.has_ref());
    let how = match earlier {
        None => {
            bail!("{id:?} is the id of a scan that `allot run` did not start. Choose another name")
        }
        Some(earlier) if earlier == own => return Ok(()),
        Some(earlier) if earlier.command != own.command => {
            format!("with another COMMAND, {:?}", earlier.command)
        }
        Some(Definition { has_output_dir: true, .. }) if !own.has_output_dir => {
            "with --output-dir".into()
        }
        Some(Definition { has_output_dir: false, .. }) if own.has_output_dir => {
            "without --output-dir".into()
        }
        Some(Definition { reads_parquet: false, .. }) => "with --files, on whole files".into(),
        Some(Definition { task_marks: None, .. }) => "with --dir, on whole files".into(),
        Some(Definition { task_marks: Some(marks), .. }) => {
            format!("with --task-marks {marks}")
        }
    };
    bail!("job {id:?} was run {how}. To drop its record and do every input again, pass --fresh")
}

pub fn is_a_job(scan: &Scan) -> bool {
    serde_json::from_slice::<Definition>(scan.spec()).is_ok()
}
