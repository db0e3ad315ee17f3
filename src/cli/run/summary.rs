//! Prints how many inputs a run did, kept and failed. It does so also when an error or a signal
//! cuts the run short.

use std::time::{Duration, Instant};

use allot_client::{FailedTask, Progress, Resumption, ScanReport, ScanState};
use anyhow::{Result, bail};

use super::Job;
use crate::exit::Exit;
use crate::output::{clean, note};
use crate::{signals, stderr};

pub struct Summary<'a> {
    job: &'a Job<'a>,
    began: Instant,
}

impl<'a> Summary<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        Self { job, began: Instant::now() }
    }

    /// Succeeds only if every input is done.
    pub fn conclude(&self, report: &ScanReport) -> Result<()> {
        self.job.owes_summary.set(false);
        self.job.progress.clear();
        report.resumption.iter().for_each(|it| self.note_gone(it));
        for replica in &report.replicas {
            replica.set_aside.iter().for_each(|why| {
                note!("warning: replica {:?} seems broken: {}", replica.name, clean(why))
            });
        }
        report.failed_tasks.iter().for_each(|task| self.note_failed(task));
        let Progress { tasks, committed_tasks, set_aside_tasks, .. } = report.summary.progress;
        if tasks > 0 || report.summary.state == ScanState::Done {
            self.note_counts(report.summary.progress);
        }
        match report.summary.state {
            ScanState::Done => return Ok(()),
            _ if set_aside_tasks == 0 => bail!(
                "job {:?} failed: {}",
                self.job.args.id,
                report.summary.error.as_deref().unwrap_or_default()
            ),
            _ if committed_tasks + set_aside_tasks == tasks => {
                note!("Run it again to try those that failed.")
            }
            _ if self.job.args.keep_going => {
                note!("{}", clean(report.summary.error.as_deref().unwrap_or_default()))
            }
            _ => note!(
                "Run it again to go on. With --keep-going, a failed input does not stop the rest."
            ),
        }
        Err(Exit::FAILURE.into())
    }

    fn note_counts(&self, progress: Progress) {
        let Progress {
            tasks, committed_tasks, inherited_tasks: kept, set_aside_tasks: failed, ..
        } = progress;
        let (done, left) = (committed_tasks - kept, tasks - committed_tasks - failed);
        let left = if left > 0 { format!(", {left} left") } else { String::new() };
        let unit = if self.job.args.task_marks.is_some() { "task" } else { "input" };
        let plural = if tasks == 1 { "" } else { "s" };
        let time = match self.began.elapsed() {
            time if time < Duration::from_secs(60) => format!("{:.1}s", time.as_secs_f64()),
            time => crate::output::seconds(time.as_millis() as u64),
        };
        note!(
            "{}: {done} done, {kept} kept, {failed} failed{left}, of {tasks} {unit}{plural}, in {time}",
            clean(&self.job.args.id)
        );
    }

    fn note_failed(&self, FailedTask { part, begin, end, error, .. }: &FailedTask) {
        let marks = if self.job.args.task_marks.is_some() {
            format!("[{begin}..{end}]")
        } else {
            String::new()
        };
        let lines = String::from_iter(error.lines().map(|line| format!("    {}\n", clean(line))));
        // Thousands may have failed, and none of them may be dropped.
        stderr::write_last(format!("failed: {}{marks}\n{lines}", clean(part)).as_bytes());
    }

    fn note_gone(&self, Resumption { gone_parts, gone_names, .. }: &Resumption) {
        if *gone_parts > 0 {
            let outputs =
                if self.job.args.output_dir.is_some() { ". Their outputs stay" } else { "" };
            note!(
                "gone since the last run: {}{outputs}",
                crate::scan::some_of(gone_names, *gone_parts)
            );
        }
    }
}

impl Drop for Summary<'_> {
    fn drop(&mut self) {
        self.job.progress.clear();
        if let Some(progress) = self.job.progress.last().filter(|_| self.job.owes_summary.get()) {
            self.note_counts(progress);
            if signals::was_told_to_stop() {
                note!("Run it again to go on.");
            }
        }
    }
}
